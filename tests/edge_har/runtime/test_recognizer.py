import time
from functools import partial
from itertools import islice

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har.errors import TooShortError
from edge_har.sources import Chunk, Source, open_source
from edge_har.spec import Channel, FrameInput, MotionInput, PoseInput, Spec
from tests.models import write_tiny_model

LABELS = ("squat", "jump", "rest")
FRAMES = np.random.default_rng(0).integers(0, 256, (41, 16, 16, 3), np.uint8)
MOTION = MotionInput(tuple(Channel(f"acc_{axis}", "g") for axis in "xyz"))


@pytest.fixture
def create_recognizer(tmp_path):
    def build_recognizer(model_input, window=5, hop=1, rate=25):
        write_tiny_model(tmp_path / "model.tflite", Spec(model_input, LABELS, window, hop, rate))
        return Recognizer(tmp_path / "model.tflite")

    return build_recognizer


def save_recording(directory, sample_count):
    values = np.random.default_rng(0).normal((0, 0, 1), 0.05, (sample_count, 3))
    table = np.column_stack([np.arange(sample_count) / 25, values])
    np.savetxt(directory / "walk.csv", table, "%.4f", ",", header="time,x,y,z", comments="")
    return directory / "walk.csv"


def stack_scores(predictions):
    return np.array([prediction.scores for prediction in predictions])


def test_file_predictions_match_push_of_sampled_frames(create_recognizer, clip):
    recognizer = create_recognizer(FrameInput(8, 8), rate=12.5)
    expected = recognizer.push(FRAMES[::2])
    predictions = list(recognizer.run(clip(FRAMES)))
    np.testing.assert_array_equal(stack_scores(predictions), stack_scores(expected))
    np.testing.assert_allclose([p.time for p in predictions], np.arange(5, 22) / 12.5)
    assert (recognizer.health.received, recognizer.health.lost) == (41, 0)


def test_classify_returns_mean_of_window_scores(create_recognizer, clip, tmp_path):
    for model_input, source in (
        (FrameInput(8, 8), clip(FRAMES)),
        (MOTION, save_recording(tmp_path, 200)),
    ):
        recognizer = create_recognizer(model_input, hop=2)
        mean = stack_scores(recognizer.run(source)).mean(axis=0)
        np.testing.assert_allclose(recognizer.classify(source).scores, mean, rtol=1e-6)


def test_spread_model_classifies_one_window_over_the_clip(create_recognizer, clip):
    recognizer = create_recognizer(FrameInput(8, 8, spread=True))
    [expected] = recognizer.push(FRAMES[::10])
    prediction = recognizer.classify(clip(FRAMES))
    np.testing.assert_array_equal(prediction.scores, expected.scores)
    assert prediction.time == pytest.approx(41 / 25)


def test_clip_shorter_than_a_window_yields_one_spread_prediction(create_recognizer, clip):
    recognizer, path = create_recognizer(FrameInput(8, 8), rate=2), clip(FRAMES[:9])
    expected = stack_scores(recognizer.push(FRAMES[:9:2]))
    np.testing.assert_array_equal(stack_scores(recognizer.run(path)), expected)
    np.testing.assert_array_equal(stack_scores([recognizer.classify(path)]), expected)


def test_short_recording_raises_with_the_required_length(create_recognizer, tmp_path):
    recognizer, path = create_recognizer(MOTION, window=100), save_recording(tmp_path, 60)
    for call in (recognizer.classify, lambda source: list(recognizer.run(source))):
        with pytest.raises(TooShortError, match=r"walk\.csv is too short.*needs 4 s.*100 samples"):
            call(path)


def test_model_with_a_rest_class_repeats_a_short_recording(tmp_path):
    spec = Spec(MOTION, LABELS, window=100, hop=1, rate=25, rest=("rest",))
    recognizer = Recognizer(write_tiny_model(tmp_path / "m.tflite", spec))
    [prediction] = recognizer.run(save_recording(tmp_path, 60))
    assert prediction.time == pytest.approx(60 / 25)


def test_source_object_and_source_name_yield_identical_predictions(create_recognizer, tmp_path):
    recognizer, path = create_recognizer(MOTION), save_recording(tmp_path, 60)
    opened = partial(open_source, path, recognizer.spec)
    np.testing.assert_array_equal(
        stack_scores(recognizer.run(opened())), stack_scores(recognizer.run(path))
    )
    np.testing.assert_array_equal(
        recognizer.classify(opened()).scores, recognizer.classify(path).scores
    )
    with opened() as source, pytest.raises(EdgeHarError, match="leave out units"):
        recognizer.classify(source, units="g")


def test_classify_rejects_a_live_source(create_recognizer, picamera):
    with pytest.raises(EdgeHarError, match="is live"):
        create_recognizer(FrameInput(8, 8)).classify("picamera")
    assert picamera.cameras[0].closed


@pytest.mark.parametrize("spread", [False, True])
def test_video_without_a_person_has_no_label(create_recognizer, clip, movenet, spread):
    recognizer, path = create_recognizer(PoseInput(spread=spread)), clip(10)
    predictions = [*recognizer.run(path), recognizer.classify(path)]
    assert [(p.label, p.confidence, p.is_empty) for p in predictions] == [(None, 0, True)] * 7


def test_breaking_out_of_run_closes_the_camera(create_recognizer, picamera):
    for prediction in create_recognizer(FrameInput(8, 8)).run("picamera"):
        assert prediction.delay > 0
        break
    assert picamera.cameras[0].closed


def test_slow_consumer_receives_latest_prediction_without_lag(create_recognizer, picamera):
    recognizer, times = create_recognizer(FrameInput(8, 8), rate=30), []
    for prediction in islice(recognizer.run("picamera"), 10):
        times.append(prediction.time)
        time.sleep(0.15)
    assert (np.diff(times[-8:]) > 2.5 / 30).all()
    assert recognizer.health.lost > 20


def test_spread_window_uses_the_url_and_rate_of_the_open_source(create_recognizer, clip, serve):
    recognizer, path = create_recognizer(FrameInput(8, 8, spread=True)), clip(FRAMES)

    def send_response(handler):
        content = path.read_bytes() if handler.path.endswith("?key=1") else b""
        handler.send_response(200 if content else 403)
        handler.send_header("Content-Length", len(content))
        handler.end_headers()
        handler.wfile.write(content)

    signed = recognizer.classify(f"{serve(send_response)}/clip.mkv?key=1")
    np.testing.assert_array_equal(signed.scores, recognizer.classify(path).scores)
    assert recognizer.classify(open_source(path, recognizer.spec, rate=10)).time == pytest.approx(
        4.1
    )


def test_spread_window_requires_a_video_file(create_recognizer, clip):
    class CustomSource(Source):
        def __iter__(self):
            yield Chunk(FRAMES[:2], np.arange(2) / 25)

        def close(self):
            pass

    with pytest.raises(EdgeHarError, match="is not a video file"):
        create_recognizer(FrameInput(8, 8)).classify(CustomSource(str(clip(FRAMES))))


def test_classify_applies_rotate_to_a_spread_window(clip, tmp_path):
    spec = Spec(FrameInput(8, 8, spread=True), ("a", "b"), 4, 1, 10)
    recognizer = Recognizer(write_tiny_model(tmp_path / "spread.tflite", spec))
    frames = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3))
    expected = recognizer.classify(clip(frames, name="upright.mkv")).scores
    sideways_path = clip(np.rot90(frames, 1, (1, 2)), name="sideways.mkv")
    np.testing.assert_array_equal(recognizer.classify(sideways_path, rotate=90).scores, expected)
    assert not np.array_equal(recognizer.classify(sideways_path).scores, expected)
