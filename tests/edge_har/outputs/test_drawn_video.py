import numpy as np
import pytest

from edge_har import EdgeHarError, Prediction, Recognizer
from edge_har.outputs.drawing import draw_overlay
from edge_har.outputs.video import CODECS, DrawnVideo, open_video_writer
from edge_har.sources import open_source
from edge_har.spec import FrameInput, Spec
from tests.models import write_tiny_model

ORANGE = np.full((30, 120, 160, 3), (200, 100, 10), np.uint8)


@pytest.fixture
def recognizer(tmp_path):
    write_tiny_model(tmp_path / "model.tflite", Spec(FrameInput(8, 8), ("up", "down"), 3, 1, 5))
    return Recognizer(tmp_path / "model.tflite")


def read_frames(path):
    with open_source(path) as video:
        return np.concatenate([chunk.values for chunk in video])


@pytest.mark.parametrize("suffix", CODECS)
def test_every_frame_is_written_and_labelled_from_the_first_prediction(recognizer, clip, suffix):
    source = clip(ORANGE)
    output = source.with_name(f"drawn{suffix}")
    drawn = [p.scores for p in recognizer.run(source, [DrawnVideo(output)])]
    np.testing.assert_array_equal(drawn, [p.scores for p in recognizer.run(source)])
    frames = read_frames(output)
    np.testing.assert_allclose(frames[:, 60:], ORANGE[:, 60:], atol=12)
    assert (frames[:, 1, 1, 0] < 100).tolist() == [False] * 10 + [True] * 20


def test_short_clip_prediction_is_drawn_on_every_frame(recognizer, clip, tmp_path):
    list(recognizer.run(clip(ORANGE[:6]), [DrawnVideo(tmp_path / "out.mp4")]))
    assert (read_frames(tmp_path / "out.mp4")[:, 1, 1, 0] < 100).tolist() == [True] * 6


def test_skeleton_edges_are_drawn_only_between_high_confidence_keypoints():
    keypoints = np.zeros((17, 3), np.float32)
    keypoints[[5, 7, 9]] = (60, 20, 0.9), (60, 80, 0.9), (60, 140, 0.1)
    canvas = draw_overlay(np.zeros_like(ORANGE[0]), Prediction(0, np.ones(2), None, 0), keypoints)
    assert canvas[60, 20:80].any(axis=1).all()
    assert not canvas[60, 90:].any()


def test_stopping_camera_preserves_output_video(recognizer, picamera, tmp_path):
    for _ in recognizer.run("picamera", [DrawnVideo(tmp_path / "out.avi")]):
        break
    assert len(read_frames(tmp_path / "out.avi")) >= 10


def test_dropped_frames_are_padded_to_preserve_timestamps(tmp_path):
    with open_video_writer(tmp_path / "out.avi", 10) as save:
        for time in (0, 0.1, 0.5):
            save(ORANGE[0], time)
    assert len(read_frames(tmp_path / "out.avi")) == 6


def test_failed_run_modifies_no_existing_file(recognizer, clip, tmp_path):
    source, output = clip(ORANGE), tmp_path / "out.mp4"
    output.write_text("existing")
    with pytest.raises(EdgeHarError, match="would overwrite"):
        list(recognizer.run(source, [DrawnVideo(source)]))
    source.write_bytes(source.read_bytes()[:-500])
    with pytest.raises(EdgeHarError, match="truncated"):
        list(recognizer.run(source, [DrawnVideo(output, force=True)]))
    assert output.read_text() == "existing"
    assert not list(tmp_path.glob(".tmp*"))
