import csv
import os
import shutil

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.sources import open_source
from edge_har.spec import Channel, FrameInput, MotionInput, Spec

H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-preset", "veryfast")
CONTAINERS = {
    "clip.mp4": (*H264, "-movflags", "faststart"),
    "index_last.mp4": H264,
    "fragments.mp4": (*H264, "-g", "10", "-movflags", "frag_keyframe+empty_moov"),
    "clip.mkv": H264,
    "clip.webm": ("-c:v", "libvpx", "-deadline", "realtime"),
    "clip.avi": ("-c:v", "mpeg4", "-bf", "2"),
    "clip.flv": H264,
    "clip.wmv": ("-c:v", "wmv2"),
    "clip.ogv": ("-c:v", "libtheora", "-g", "1"),
}
NOISE = np.random.default_rng(0).integers(0, 256, (75, 48, 64, 3))


def read_video(name, spec=None, **options):
    with open_source(name, spec, **options) as source:
        chunks = list(source)
    return np.concatenate([c.values for c in chunks]), np.concatenate([c.times for c in chunks])


def make_spec(rate):
    return Spec(FrameInput(8, 8), ("a", "b"), 4, 1, rate)


def test_real_world_clips_have_expected_shape_and_duration(shared, caplog):
    with (shared / "video/wild/expected.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == 5
    for row in rows:
        with open_source(shared / "video/wild" / row["file"]) as source:
            shapes = [chunk.values.shape for chunk in source]
        assert shapes == [(1, int(row["height"]), int(row["width"]), 3)] * int(row["frames"])
        assert source.duration == pytest.approx(float(row["duration_s"]), abs=0.002)
    assert not caplog.records


def test_frames_are_rgb(clip):
    frames, _ = read_video(clip(np.full((3, 16, 16, 3), (200, 100, 10))))
    assert (frames == (200, 100, 10)).all()


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_tag_matches_ffmpeg(clip, ffmpeg, tmp_path, degrees):
    original = np.zeros((3, 48, 64, 3))
    original[:, :16, :16] = 255
    stored = clip(original, name="stored.mp4", options=H264)
    # The tag is the track header's matrix; FFmpeg's flag for it differs between versions.
    cos, sin = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[degrees]
    content = bytearray(stored.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = (np.array([cos, sin, 0, -sin, cos]) << 16).astype(">i4").tobytes()
    stored.write_bytes(content)
    ffmpeg("-i", stored, "-c:v", "ffv1", tmp_path / "upright.mkv")
    frames, upright = read_video(stored)[0], read_video(tmp_path / "upright.mkv")[0]
    assert frames[0, 4, 4, 0] < 50
    np.testing.assert_allclose(frames, upright, atol=8)
    assert read_video(stored, rotate=360 - degrees)[0][0, 4, 4, 0] > 200


@pytest.mark.parametrize("name", CONTAINERS)
def test_complete_file_is_decoded_and_truncated_file_raises(clip, name, caplog):
    path = clip(NOISE, name=name, options=CONTAINERS[name])
    np.testing.assert_allclose(read_video(path)[1], np.arange(75) / 25, atol=0.041)
    assert not caplog.records
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(EdgeHarError, match="truncated"):
        read_video(path)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi"])
def test_zero_padded_partial_download_raises(clip, name):
    path = clip(NOISE, name=name, options=CONTAINERS[name])
    size = path.stat().st_size
    os.truncate(path, size // 2)
    os.truncate(path, size)
    with pytest.raises(EdgeHarError, match="truncated"):
        read_video(path)


@pytest.mark.parametrize("name", [*CONTAINERS, "clip.ts", "clip.mpg"])
def test_longer_audio_track_is_not_reported_as_truncation(clip, name, caplog):
    audio_options = ("-f", "lavfi", "-i", "sine=duration=3", *CONTAINERS.get(name, ()))
    assert len(read_video(clip(NOISE[:25], name=name, options=audio_options))[0]) == 25
    assert not caplog.records


def test_corrupt_packets_are_logged_and_skipped(clip, caplog):
    path = clip(NOISE, name="clip.mp4", options=(*H264, "-g", "5"))
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 8000] = bytes(8000)
    path.write_bytes(content)
    assert read_video(path)[1][-1] == pytest.approx(74 / 25)
    assert "damaged" in caplog.text


@pytest.mark.parametrize("name", ["raw.h264", "raw.mp4"])
@pytest.mark.parametrize(
    "options",
    [
        (*H264, "-f", "h264"),
        (
            *H264,
            "-x264-params",
            "nal-hrd=cbr:bitrate=99:vbv-maxrate=99:vbv-bufsize=99",
            "-f",
            "h264",
        ),
        ("-x265-params", "log-level=none", "-pix_fmt", "yuv420p", "-f", "hevc"),
        ("-f", "mjpeg"),
        ("-f", "mpjpeg"),
    ],
    ids=["h264", "h264 cbr", "hevc", "mjpeg", "multipart"],
)
def test_raw_stream_requires_rate_regardless_of_suffix(clip, name, options):
    path = clip(10, name=name, options=options)
    for location in (path, path.as_uri()):
        with pytest.raises(EdgeHarError, match=r"without timestamps.*--rate"):
            open_source(location)
    np.testing.assert_allclose(read_video(path, rate=50)[1], np.arange(10) / 50)


def test_container_without_frame_count_preserves_timestamps(clip):
    path = clip(10, 10, name="clip.h264", options=("-c:v", "mjpeg", "-f", "matroska", "-live", "1"))
    np.testing.assert_allclose(read_video(path)[1], np.arange(10) / 10)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotate_is_clockwise(clip, degrees):
    frames, _ = read_video(clip(NOISE[:2]), rotate=degrees)
    np.testing.assert_array_equal(frames, np.rot90(NOISE[:2], -degrees // 90, (1, 2)))


def test_rotate_rejects_other_angles(clip):
    with pytest.raises(EdgeHarError, match=r"--rotate must be 90, 180 or 270 .* not 45"):
        read_video(clip(2), rotate=45)


@pytest.mark.parametrize("name", ["a b%03d.MKV", "concat:x.mkv", os.fsdecode(b"caf\xe9.mkv")])
def test_special_characters_in_file_name_are_supported(clip, tmp_path, monkeypatch, name):
    shutil.copy(clip(3), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_video(name)[0]) == 3


@pytest.mark.parametrize("content", [None, b"", b"not a video" * 100])
def test_invalid_video_error_includes_file_name_without_library_logs(tmp_path, content, capfd):
    if content is not None:
        (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(EdgeHarError, match=r"clip\.mp4"):
        read_video(tmp_path / "clip.mp4")
    assert capfd.readouterr().err == ""


def test_oversized_frame_error_includes_file_name(clip):
    with pytest.raises(EdgeHarError, match=r"clip\.mkv.*over the limit of 8192"):
        read_video(clip(np.zeros((1, 2, 8200, 3))))


def test_spec_limits_output_to_sampled_frames(clip):
    path = clip(50)
    assert read_video(path, make_spec(5))[0][:, 0, 0, 0].tolist() == list(range(0, 50, 5))
    assert len(read_video(path, make_spec(5), every_frame=True)[0]) == 50


def test_low_frame_rate_warns_and_very_low_rate_raises(clip, caplog):
    path = clip(12, fps=2)
    read_video(path, make_spec(6))
    assert "gives 2 fps" in caplog.text
    with pytest.raises(EdgeHarError, match="gives 2 fps and the model needs 25"):
        read_video(path, make_spec(25))


def test_raw_feature_model_rejects_camera():
    channels = tuple(Channel(f"feature_{i}", "raw") for i in range(132))
    with pytest.raises(EdgeHarError, match=r"MediaPipe.*push.*standard input"):
        open_source("picamera", Spec(MotionInput(channels), ("a", "b"), 10, 1, 30))


def test_sensor_options_are_rejected(clip):
    with pytest.raises(EdgeHarError, match="--units is not an option of a video source"):
        read_video(clip(3), units="g")


def test_file_at_url_drops_no_frames(clip, serve):
    content = clip(100).read_bytes()

    def send_file(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", len(content))
        handler.end_headers()
        handler.wfile.write(content)

    assert read_video(serve(send_file) + "/clip.mkv")[0][:, 0, 0, 0].tolist() == list(range(100))
