"""Tests of common failure modes whose handling spans multiple modules."""

import re
import shutil
import sys
import threading
from contextlib import closing
from itertools import islice
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har.datasets import load_dataset
from edge_har.model.interpreter import Interpreter
from edge_har.outputs import video
from edge_har.sources import open_source
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from edge_har_convert.tflite import flatbuffer
from firmware_bridge.simulator import encode_text
from firmware_bridge.wearer import Wearer
from tests.models import write_tiny_model
from tests.runs import wait_until
from tests.virtual_port import VirtualPort

SENSOR = Spec(MotionInput(tuple(Channel(f"acc_{x}", "m/s2") for x in "xyz")), ("a", "b"), 40, 5, 20)


def test_unsupported_operator_version_is_included_in_error_message(tmp_path):
    graph = flatbuffer.read_graph(write_tiny_model(tmp_path / "m.tflite", SENSOR).read_bytes())
    graph.list_operators()[-1].version = 99
    (tmp_path / "new.tflite").write_bytes(flatbuffer.write_graph(graph))
    with pytest.raises(EdgeHarError, match=r"SOFTMAX.*99.*this runtime lacks"):
        Interpreter(tmp_path / "new.tflite")


def test_tflite_runtime_with_numpy_2_error_includes_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    monkeypatch.setitem(sys.modules, "tflite_runtime.interpreter", ModuleType("interpreter"))
    monkeypatch.setattr(np, "__version__", "2.2.4")
    with pytest.raises(EdgeHarError, match='pip install "numpy<2"'):
        Recognizer("pocket")


@pytest.mark.parametrize(("stored", "colour"), [("bgra", (200, 100, 10)), ("gray", (90, 90, 90))])
def test_rgba_or_grayscale_video_is_decoded_to_three_channels(clip, stored, colour):
    path = clip(np.full((2, 16, 16, 3), colour), options=("-c:v", "ffv1", "-pix_fmt", stored))
    with open_source(path) as source:
        np.testing.assert_allclose(next(iter(source)).values[0, 0, 0], colour, atol=1)


def test_camera_loop_does_not_block_on_drawing(picamera, tmp_path, monkeypatch):
    model = write_tiny_model(tmp_path / "m.tflite", Spec(FrameInput(8, 8), ("a", "b"), 2, 1, 30))
    has_predicted, drawn = threading.Event(), []

    def draw_frame_blocking(frame, *_):
        drawn.append(has_predicted.wait(20))
        return frame

    monkeypatch.setattr(video, "draw_overlay", draw_frame_blocking)
    with closing(Recognizer(model).run("picamera", [video.DrawnVideo(tmp_path / "a.avi")])) as run:
        assert len(list(islice(run, 2 * video.MAX_QUEUED_FRAMES))) == 2 * video.MAX_QUEUED_FRAMES
        has_predicted.set()
    assert drawn and all(drawn)


def send_bytes(port, data):
    wait_until(lambda: port.read(0) or port.is_open)
    while data:
        data = data[port.write(data, 60) :]


def test_no_window_spans_a_disconnection(tmp_path):
    model, walk = write_tiny_model(tmp_path / "m.tflite", SENSOR), Wearer(20).bout(0)
    before, after = walk[:63], walk[100:160]
    recognizer, scores = Recognizer(model), []

    def run_board():
        send_bytes(port, b"ax,ay,az\n" + encode_text(before))
        wait_until(lambda: len(scores) == 5)
        port.unplug()
        port.plug_in()
        send_bytes(port, b"\n" + encode_text(after))

    with closing(VirtualPort()) as port, closing(recognizer.run(port.name, rate=20)) as run:
        threading.Thread(target=run_board, daemon=True).start()
        scores.extend(prediction.scores for prediction in islice(run, 10))
    expected = [p.scores for part in (before, after) for p in Recognizer(model).push(part)]
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_serial_backlog_is_read_in_bulk():
    def count_reads():
        return int(re.search(r"syscr: (\d+)", Path("/proc/self/io").read_text())[1])

    with closing(VirtualPort()) as port, open_source(port.name, rate=20) as source:
        before, chunks = count_reads(), iter(source)
        send_bytes(port, b"ax,ay,az\n" + b"0.1,0.2,9.8\n" * 300)
        while source.health.received < 300:
            next(chunks)
        assert count_reads() - before < 300  # fewer than one a line


def test_wisdm_loader_logs_the_dropped_row_count(shared, tmp_path, caplog):
    shutil.copy(shared / "sensor/wisdm_v1.1/raw_lines.txt", tmp_path / "WISDM_ar_v1.1_raw.txt")
    load_dataset(tmp_path)
    assert "skipped 2 malformed rows" in caplog.text
