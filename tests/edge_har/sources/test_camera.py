import sys
import threading
import time
from itertools import islice

import cv2
import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.sources import open_source
from edge_har.sources.video.capture import open_usb
from edge_har.sources.video.timestamps import TimestampMapper
from edge_har.spec import FrameInput, PoseInput, Spec
from tests.picamera2_double import V2, V3


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("modes", "model_input", "shape"),
    [
        (V2, FrameInput(64, 64), (240, 320, 3)),
        (V3, FrameInput(224, 224), (252, 448, 3)),
        (V3, PoseInput(), (360, 640, 3)),
    ],
)
def test_pi_camera_scales_full_field_of_view_in_rgb(picamera, modes, model_input, shape):
    scene = np.full((200, 200, 3), (200, 100, 10), np.uint8)
    scene[3:-3, 3:-3] = 0
    picamera.modes, picamera.scene = modes, lambda _: scene
    with open_source("picamera", Spec(model_input, ("a", "b"), 4, 1, 10)) as source:
        [frame] = next(iter(source)).values
    assert frame.shape == shape
    for edge in (frame[0], frame[-1], frame[:, 0], frame[:, -1]):
        assert (edge == (200, 100, 10)).all()
    assert picamera.cameras[0].closed
    assert picamera.cameras[0].request_count == 0


def test_frame_times_are_sensor_timestamps(picamera):
    with open_source("picamera") as source:
        frames = np.array([chunk.times[0] * 30 for chunk in islice(source, 10)])
    np.testing.assert_allclose(frames, np.rint(frames), atol=1e-4)
    assert (np.diff(frames) > 0.5).all()


def test_slow_reader_receives_latest_frame_and_drops_are_counted(picamera):
    with open_source("picamera") as source:
        chunks = iter(source)
        first = next(chunks)
        lost = source.health.lost
        wait_until(lambda: source.health.lost >= lost + 8)
        assert next(chunks).times[0] - first.times[0] > 8.5 / 30


def test_stalled_camera_is_reopened_and_gap_is_marked(picamera, caplog):
    with open_source("picamera") as source:
        chunks = iter(source)
        before = next(chunks)
        picamera.stalled = True
        wait_until(lambda: source.health.reconnects and source.health.lost > 3)
        after = next(chunks)
    assert after.gap
    assert after.times[0] > before.times[0] + 0.1
    assert "stopped giving frames" in caplog.text
    assert [camera.closed for camera in picamera.cameras] == [True, True]


def test_reconnect_timeout_raises(picamera, monkeypatch):
    monkeypatch.setattr("edge_har.sources.video.camera.RECONNECT_TIMEOUT_SECONDS", 0.2)
    with open_source("picamera") as source, pytest.raises(EdgeHarError, match="check its cable"):
        for _ in source:
            picamera.dead = True
    assert not source.health.connected


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ({"present": False}, "reseat its ribbon cable"),
        ({"present": False, "absent_error": IndexError}, "reseat its ribbon cable"),
        ({"busy": True}, "resource busy.*stop the program"),
        (
            {"dma_heap_error": RuntimeError("Could not open any dmaHeap device")},
            "^cannot open /dev/dma_heap",
        ),
        ({"dma_heap_error": PermissionError(13, "denied", "/dev/dma_heap/linux,cma")}, "adduser"),
        ({"cma_bytes": 1 << 20}, "Cannot allocate memory.*CMA pool"),
        ({"dead": True}, "opens but gives no frames"),
        ({"modes": [{"format": "YUYV"}]}, "usb:0"),
    ],
)
def test_pi_camera_error_includes_remedy(picamera, fault, remedy):
    vars(picamera).update(fault)
    with pytest.raises(EdgeHarError, match=remedy), open_source("picamera") as source:
        next(iter(source))
    assert all(camera.closed for camera in picamera.cameras)


def test_missing_picamera2_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(EdgeHarError, match="apt install python3-picamera2"):
        open_source("picamera")


def test_missing_usb_camera_error_includes_remedy():
    with pytest.raises(EdgeHarError, match=r"no camera at usb:987.*v4l2-ctl"):
        open_source("usb:987")


def test_usb_open_failure_includes_remedy(tmp_path):
    (tmp_path / "video0").touch()
    with pytest.raises(EdgeHarError, match=r"busy or not a camera.*fuser"):
        open_usb(str(tmp_path / "video0"))


@pytest.mark.parametrize("stall", [0, 60], ids=["disconnects", "stalls"])
def test_mjpeg_stream_is_live_and_reconnects(serve, stall):
    start_time, finished = time.monotonic(), threading.Event()
    jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), (10, 100, 200), np.uint8))[1].tobytes()
    part = b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)

    def send_response_body(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=edge")
        handler.end_headers()
        for _ in range(8):
            handler.wfile.write(part + jpeg + b"\r\n")
            time.sleep(0.1)
        finished.wait(stall)

    with open_source(serve(send_response_body) + "/stream") as source:
        assert source.live
        chunk = next(chunk for chunk in source if source.health.reconnects and chunk.gap)
        finished.set()
    assert time.monotonic() - start_time < 29  # FFmpeg's own deadline is 30 s
    np.testing.assert_allclose(chunk.values[0, 0, 0], (200, 100, 10), atol=4)


def test_url_credentials_are_redacted_from_errors(serve, capfd):
    url = serve(lambda handler: handler.send_error(404)).replace("//", "//me:secret@")
    with pytest.raises(EdgeHarError, match=r"^http://127.0.0.1:\d+/cam gives no video") as raised:
        open_source(url + "/cam?token=secret")
    assert "secret" not in str(raised.value) + capfd.readouterr().err


@pytest.mark.parametrize("modes", [V2, V3])
def test_pi_camera_starts_when_full_resolution_buffer_allocation_fails(picamera, modes):
    picamera.modes, picamera.cma_bytes = modes, 32 << 20
    with open_source("picamera") as source:
        assert next(iter(source)).values.shape[2] == 640


def test_reconnect_retries_after_a_buffer_allocation_failure(picamera):
    with open_source("picamera") as source:
        chunks = iter(source)
        next(chunks)
        picamera.cma_bytes, picamera.stalled = 0, True
        wait_until(lambda: len(picamera.cameras) > 2)
        picamera.cma_bytes = 32 << 20
        assert next(chunk for chunk in chunks if chunk.gap)
    assert source.health.reconnects == 1


@pytest.mark.parametrize(("model_rate", "bit_depth"), [(10, 10), (60, 8)])
def test_8_bit_mode_is_used_only_when_the_model_rate_requires_it(picamera, model_rate, bit_depth):
    with open_source("picamera", Spec(PoseInput(), ("a", "b"), 4, 1, model_rate)):
        mode = picamera.cameras[0].mode
    assert (mode["size"], mode["bit_depth"]) == ((1640, 1232), bit_depth)


def test_rotate_applies_to_the_pi_camera_also_after_a_reconnect(picamera):
    scene = np.zeros((48, 64, 3), np.uint8)
    scene[:16, :16] = 255
    picamera.scene = lambda _: scene
    with open_source("picamera", rotate=90) as source:
        chunks = iter(source)
        first = next(chunks)
        picamera.stalled = True
        reconnected = next(chunk for chunk in chunks if chunk.gap)
    for [frame] in (first.values, reconnected.values):
        assert frame.shape == (640, 480, 3)
        assert (frame[0, 0, 0], frame[0, -1, 0]) == (0, 255)


@pytest.mark.parametrize(
    ("timestamps", "arrival_times", "expected"),
    [
        ([14, 15, 0, 24, 25], [0, 1, 9, 10, 11], [0, 1, None, 10, 11]),
        ([14, 15, 0, 0, 16, 17], [0, 1, 9, 9, 9, 9], [0, 1, None, None, 2, 3]),
        ([14, 15, 9000, 9001], [0, 1, 2, 3], [0, 1, 2, 3]),
        ([50, *range(10)], range(11), [0, *[None] * 8, 9, 10]),
        ([0, 0, 0], [0, 1, 3], [0, 1, 3]),
        ([np.nan] * 3, [0, 1, 3], [0, 1, 3]),
        ([0, 1, 2, 3, 8], [0, 0, 0, 0, 5], [0, 1, 2, 3, 8]),
    ],
    ids=["stall", "delayed frames", "jump", "restart", "constant", "missing", "initial burst"],
)
def test_capture_times_remain_valid_after_device_clock_faults(timestamps, arrival_times, expected):
    mapper = TimestampMapper()
    actual = list(map(mapper.map_timestamp, timestamps, np.add(arrival_times, 1000)))
    assert actual == [None if seconds is None else 1000 + seconds for seconds in expected]


def test_capture_times_increase_across_a_reconnect_after_a_burst():
    mapper = TimestampMapper()
    last_time = [mapper.map_timestamp(timestamp, 1000) for timestamp in range(6)][-1]
    mapper.reset_device_clock()
    assert mapper.map_timestamp(0, 1003) > last_time == 1005
