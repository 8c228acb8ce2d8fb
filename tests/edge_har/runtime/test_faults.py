"""Tests that stuck, rescaled or frozen input, or a loop below the frame rate, yields no label."""

import json
import time
from contextlib import closing, nullcontext
from itertools import islice

import cv2
import numpy as np
import pytest

from edge_har import Recognizer
from edge_har.frontends.clip import clip_keypoints
from edge_har.outputs.status import Status
from edge_har.outputs.summary import format_prediction
from edge_har.sources import Chunk, Source
from edge_har.spec import FrameInput, Spec
from firmware_bridge.simulator import SimulatedBoard
from firmware_bridge.wearer import Wearer
from tests.models import write_tiny_model
from tests.runs import Run

RATE = 20
WALK = np.tile(Wearer(RATE).bout(0), (3, 1)).astype(np.float32)
DURATION = len(WALK) / RATE
FAULTY_INPUTS = {
    "last sample": ("stuck", np.tile(WALK[-1], (len(WALK), 1))),
    "1 g": ("stuck", np.tile([0, 0, 9.81], (len(WALK), 1))),
    "zeros": ("all_zero", 0 * WALK),
    "in g": ("wrong_scale", WALK / 9.81),
    "halved": ("wrong_scale", WALK / 2),
    "quadrupled": ("wrong_scale", WALK * 4),
    "times 9.81": ("wrong_scale", WALK * 9.81),
}


def save_recording(directory, samples):
    table = np.column_stack([np.arange(len(samples)) / RATE, samples])
    np.savetxt(directory / "a.csv", table, "%.4f", ",", header="time,x,y,z", comments="")
    return directory / "a.csv"


def get_bouts(events):
    return [event for event in events if event.kind == "bout_end"]


@pytest.mark.parametrize("name", FAULTY_INPUTS)
def test_sensor_fault_ends_the_bout_and_clears_when_input_recovers(name, tmp_path, caplog):
    expected, faulty = FAULTY_INPUTS[name]
    path = save_recording(tmp_path, np.concatenate([WALK, faulty, WALK]))
    recognizer = Recognizer("pocket-tiny")
    predictions = list(recognizer.run(path))
    during = [p for p in predictions if DURATION + 5 < p.time < 2 * DURATION + 5]
    assert {(p.fault, p.label, p.confidence) for p in during} == {(expected, None, 0)}
    assert not any(p.fault for p in predictions if not DURATION < p.time < 2 * DURATION + 10)
    assert (recognizer.health.fault, recognizer.health.faults) == (None, 1)
    assert caplog.text.count("input fault, so") == 1
    first, second = get_bouts(recognizer.events(path))
    assert first.label == second.label == "Walking"
    assert first.time < DURATION + 2 and second.start > 2 * DURATION


@pytest.mark.parametrize("name", FAULTY_INPUTS)
@pytest.mark.parametrize("timed", [False, True])
def test_initially_faulty_pushed_input_produces_no_label_or_bout(name, timed):
    expected, faulty = FAULTY_INPUTS[name]
    jitter = np.random.default_rng(0).uniform(0, 0.01, len(faulty))
    times = np.arange(len(faulty)) / 23 + jitter if timed else None
    recognizer = Recognizer("pocket-tiny")
    assert {(p.fault, p.label) for p in recognizer.push(faulty, times)} == {(expected, None)}
    assert recognizer.health.fault == expected
    recognizer.reset()
    assert recognizer.push_events(faulty, times) + recognizer.finish() == []


@pytest.mark.parametrize("chunk_size", [1, 7, 100])
def test_faults_and_events_do_not_depend_on_chunk_size(chunk_size):
    samples = np.concatenate([WALK, 0 * WALK[:200], WALK, WALK / 9.81])
    chunks = np.split(samples, range(chunk_size, len(samples), chunk_size))
    for method, fields in (("push", ("fault", "label")), ("push_events", ("kind", "count"))):
        results = []
        for parts in ([samples], chunks):
            push = getattr(Recognizer("pocket-tiny"), method)
            results.append([[getattr(x, f) for f in fields] for part in parts for x in push(part)])
        assert results[0] == results[1]


def test_classify_reports_a_stuck_recording(tmp_path):
    prediction = Recognizer("pocket-tiny").classify(
        save_recording(tmp_path, FAULTY_INPUTS["1 g"][1])
    )
    assert (prediction.label, format_prediction(prediction)) == (None, "input fault: stuck")


class StatusOutput:
    shows_frames = False

    def open(self, source, spec):
        self.status = Status(source, spec)
        return nullcontext(self.status.write)


def test_board_unit_change_is_reported_in_status():
    recognizer = Recognizer("pocket")
    with SimulatedBoard([WALK, WALK / 9.81], RATE, binary=True, real_time=False) as board:
        output = StatusOutput()
        with closing(recognizer.run(board.port, [output])) as run:
            next(p for p in run if p.time > DURATION + 10)
            assert output.status.get_health()["fault"] == "wrong_scale"
            assert output.status.get_state()["prediction"]["label"] is None


def test_run_command_reports_the_fault_in_json_and_on_stderr(tmp_path):
    path = save_recording(tmp_path, FAULTY_INPUTS["1 g"][1])
    with Run(model="pocket-tiny", source=[path]) as run:
        assert run.wait() == 0
    assert {json.loads(line)["fault"] for line in run.lines} == {"stuck"}
    assert "repeats one value" in run.log and "no bouts" in run.log


def test_trust_units_disables_the_scale_check(tmp_path):
    path = save_recording(tmp_path, WALK / 2)
    predictions = list(Recognizer("pocket").run(path, units="m/s2", trust_units=True))
    assert predictions and not any(p.fault for p in predictions)


@pytest.mark.parametrize(
    "reading_g", [(0.032, -0.112, -1.008), (0.03, 0.98, -0.11), (2 / 64, 63 / 64, 0)]
)
def test_constant_low_resolution_input_has_no_bout_and_faults_after_300_s(reading_g):
    samples = np.tile(reading_g, (600 * RATE, 1)) * 9.80665
    recognizer = Recognizer("pocket-tiny")
    predictions = recognizer.push(samples)
    assert not any(p.label for p in predictions)
    assert all(p.fault == ("stuck" if p.time >= 300 else None) for p in predictions)
    recognizer.reset()
    assert recognizer.push_events(samples) + recognizer.finish() == []


@pytest.mark.parametrize("step_g", [0.016, 0.032])
def test_initially_constant_low_resolution_input_is_labelled_after_first_change(step_g):
    counts = np.tile(np.round(np.array([0.03, -0.11, -1.01]) / step_g), (60 * RATE, 1))
    counts[20 * RATE, 0] += 1
    predictions = Recognizer("pocket-tiny").push(counts * step_g * 9.80665)
    assert not any(p.fault for p in predictions)
    assert all(p.label for p in predictions if p.time > 25)


def test_high_resolution_input_varying_by_one_quantization_step_is_not_a_fault():
    counts = np.tile([8, -28, -252], (60 * RATE, 1))
    counts[50::400, 0] += 1
    predictions = Recognizer("pocket-tiny").push(counts * 0.004 * 9.80665)
    assert predictions and not any(p.fault for p in predictions)


@pytest.mark.parametrize("step_g", [0.01, 1 / 64, 1 / 16])
@pytest.mark.parametrize("rate", [20, 50])
def test_stationary_low_resolution_sensor_is_not_a_fault(step_g, rate):
    step = step_g * 9.80665
    at_rest = np.tile([2.1, 3.0, 9.1], (60 * rate, 1))
    samples = np.round(np.concatenate([Wearer(rate).bout(0), at_rest]) / step) * step
    predictions = Recognizer("pocket").push(samples, np.arange(len(samples)) / rate)
    assert predictions and not any(p.fault for p in predictions)


@pytest.mark.parametrize(
    "name",
    [
        "wild/actigraph_raw.csv",
        "wild/microbit_datalog.csv",
        "harth/harth_S020.csv.xz",
        "ulift/p03_s2.csv.xz",
        "motionsense/p23_sitting_t05.csv.xz",
        "wisdm_v1_raw/user_32.csv.xz",
    ],
)
def test_real_recordings_have_no_fault(shared, name):
    recognizer = Recognizer("pocket")
    assert list(recognizer.run(shared / "sensor" / name))
    assert recognizer.health.faults == 0


@pytest.fixture
def frame_model(tmp_path):
    return Recognizer(
        write_tiny_model(tmp_path / "m.tflite", Spec(FrameInput(8, 8), ("a", "b"), 20, 2, 10))
    )


FRAMES = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)


@pytest.mark.parametrize("times", [None, np.arange(120) / 10])
def test_frozen_fault_persists_while_window_contains_frozen_frames(frame_model, times):
    frames = np.concatenate([FRAMES, np.repeat(FRAMES[:1], 40, axis=0), FRAMES[::-1]])
    faulty = [p for p in frame_model.push(frames, times) if p.fault]
    np.testing.assert_allclose([p.time for p in faulty], np.arange(5.8, 9.9, 0.2))
    assert {(p.fault, p.label) for p in faulty} == {("frozen", None)}


def test_duplicated_frames_and_one_changing_pixel_are_not_frozen(frame_model):
    one_pixel = np.repeat(FRAMES[:1], 60, axis=0)
    one_pixel[:, 0, 0, 0] = np.arange(60)
    frame_model.push(np.concatenate([np.repeat(FRAMES[:8], 10, axis=0), one_pixel]))
    assert frame_model.health.faults == 0


@pytest.mark.parametrize("seconds", [1, 5])
def test_frozen_video_of_a_person_has_no_label_or_bout(shared, movenet, clip, seconds):
    frame = cv2.VideoCapture(str(shared / "video/home/plank.mp4")).read()[1]
    frame = cv2.resize(frame, None, fx=256 / frame.shape[1], fy=256 / frame.shape[1])
    path, recognizer = clip([frame[..., ::-1]] * 10 * seconds, 10), Recognizer("workout")
    assert list(recognizer.events(path)) == []
    prediction = recognizer.classify(path)
    assert (prediction.label, prediction.fault, recognizer.health.faults) == (None, "frozen", 1)


class SlowLoopCamera(Source):
    """Camera stub that yields every `stride`-th keypoint frame, to simulate dropped frames."""

    live = True

    def __init__(self, keypoints, times, stride):
        super().__init__("camera")
        self._chunks = map(Chunk, keypoints[::stride, None], times[::stride, None])

    def __iter__(self):
        return self._chunks

    def close(self):
        pass


def test_slow_loop_does_not_emit_incorrect_bout(shared, movenet):
    recognizer = Recognizer("workout")
    keypoints, times = clip_keypoints(shared / "video/home/jumping_jacks.mp4", recognizer.spec)
    for stride in range(1, 10):
        bouts = get_bouts(recognizer.events(SlowLoopCamera(keypoints, times, stride)))
        if stride < 4:
            assert [bout.label for bout in bouts] == ["JumpingJack"]
            assert abs(bouts[0].count - 20) <= 2
        else:
            assert (bouts, recognizer.health.fault) == ([], "too_slow")


def test_model_slower_than_frame_rate_emits_no_label(tmp_path, picamera, caplog):
    spec = Spec(FrameInput(8, 8), ("a", "b"), 5, 1, 30)
    recognizer = Recognizer(write_tiny_model(tmp_path / "m.tflite", spec))
    invoke = recognizer._model._invoke
    recognizer._model._invoke = lambda: (time.sleep(0.1), invoke())
    predictions = list(islice(recognizer.run("picamera"), 6))
    assert {(p.fault, p.label) for p in predictions[2:]} == {("too_slow", None)}
    assert "too slow" in caplog.text
