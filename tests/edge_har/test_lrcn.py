"""Tests that a converted third-party Keras 2 video model matches the Keras outputs."""

from itertools import islice

import cv2
import numpy as np
import pytest

import edge_har_convert
from edge_har import Recognizer

LABELS = ("HorseRace", "BenchPress", "PullUps", "PushUps", "HorseRiding", "HighJump", "Swing")
WINDOW, RATE = 25, 12.5

pytestmark = pytest.mark.filterwarnings("ignore:Do not pass an `input_shape`")


@pytest.fixture(scope="module")
def keras_path(shared):
    return shared / "models/third_party/lrcn_ucf50.h5"


@pytest.fixture(scope="module")
def recognizer(keras_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("lrcn") / "lrcn.tflite"
    flags = {"labels": LABELS, "span": WINDOW / RATE, "color": "bgr", "pixels": "0..1"}
    edge_har_convert.convert(keras_path, path, **flags)
    return Recognizer(path)


@pytest.fixture(scope="module")
def keras_scores(keras_path):
    """Return a function that scores BGR frame windows with the model's original preprocessing."""
    model = edge_har_convert.load_model(keras_path)

    def compute_scores(windows):
        resized = [[cv2.resize(frame, (64, 64)) for frame in window] for window in windows]
        return np.asarray(model(np.array(resized, np.float32) / 255))

    return compute_scores


def read_bgr_frames(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


def select_spread_frames(frames):
    return [frames[int(index + 0.5001)] for index in np.linspace(0, len(frames) - 1, WINDOW)]


@pytest.mark.parametrize("label", ["PullUps", "PushUps"])
def test_clip_classification_matches_keras(shared, recognizer, keras_scores, label):
    paths = sorted(shared.glob(f"video/ucf101_workout/{label}/*.mp4"))[::4]
    predictions = [recognizer.classify(path) for path in paths]
    expected = keras_scores(select_spread_frames(read_bgr_frames(path)) for path in paths)
    np.testing.assert_allclose(
        [prediction.scores for prediction in predictions], expected, atol=1e-4
    )
    assert np.mean([prediction.label == label for prediction in predictions]) > 0.6


def test_scores_of_every_window_match_keras(shared, recognizer, keras_scores):
    path = min(shared.glob("video/ucf101_workout/PushUps/*.mp4"))
    frames = read_bgr_frames(path)[::2]  # the clip is 25 fps
    expected = keras_scores(frames[i : i + WINDOW] for i in range(len(frames) - WINDOW + 1))
    assert len(expected) > 1
    np.testing.assert_allclose([p.scores for p in recognizer.run(path)], expected, atol=1e-4)


@pytest.mark.parametrize("label", ["PullUps", "PushUps"])
def test_picamera_run_predicts_the_scene_label(shared, recognizer, keras_scores, picamera, label):
    # The camera rescales and retimes the clip, so use one that Keras classifies confidently.
    clips = map(read_bgr_frames, sorted(shared.glob(f"video/ucf101_workout/{label}/*.mp4")))
    starts = (frames[: 2 * WINDOW] for frames in clips if len(frames) >= 2 * WINDOW)
    frames = next(f for f in starts if keras_scores([f[::2]])[0, LABELS.index(label)] > 0.95)
    picamera.scene = lambda seconds: frames[int(seconds * 25) % len(frames)][..., ::-1]
    assert [p.label for p in islice(recognizer.run("picamera"), 3)] == [label] * 3
