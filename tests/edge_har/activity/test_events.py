import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from edge_har import Recognizer, count_reps
from edge_har.outputs.summary import Summary, format_event
from edge_har.spec import Channel, MotionInput, Spec
from tests.models import write_tiny_model

KEYS = {"kind", "id", "label", "start", "time", "duration", "count", "cadence", "form"}


@pytest.fixture(scope="module")
def walking_samples(shared):
    """Return 40 s of WISDM phone accelerometer samples of walking, at 20 Hz."""
    path = next(shared.glob("sensor/wisdm2019/phone/*1604*"))
    return np.loadtxt(path, delimiter=",", usecols=(3, 4, 5), converters=parse_number)[200:1000]


def parse_number(text):
    return float(text.rstrip(";"))


@pytest.fixture
def model(tmp_path):
    """Return a model that predicts a constant label, since gravity dominates its logits."""
    channels = tuple(Channel(f"acc_{axis}", "m/s2") for axis in "xyz")
    spec = Spec(MotionInput(channels), ("this", "that"), 60, 6, 20)
    return write_tiny_model(tmp_path / "model.tflite", spec, seed=1)


@pytest.fixture
def lift_samples():
    vertical = np.concatenate((np.zeros(80), np.sin(np.linspace(0, 12 * np.pi, 240)), np.zeros(80)))
    noise = np.random.default_rng(0).normal(0, 0.001, (400, 3))  # without it the sensor is stuck
    return np.column_stack((0 * vertical, 0 * vertical, 9.8 + 2 * vertical)) + noise


def save_recording(path, values, times):
    np.savetxt(
        path, np.column_stack((times, values)), "%.4f", ",", header="time,x,y,z", comments=""
    )
    return path


def test_events_do_not_depend_on_chunking(walking_samples):
    recognizer, times = Recognizer("pocket"), 100 + np.arange(len(walking_samples)) / 20
    whole = recognizer.push_events(walking_samples, times) + recognizer.finish()
    recognizer.reset()
    parts = [
        e
        for row, time in zip(walking_samples, times, strict=True)
        for e in recognizer.push_events(row, time)
    ]
    assert [e.to_dict() for e in parts + recognizer.finish()] == [e.to_dict() for e in whole]
    assert whole[0].start == 100
    assert sum(event.kind == "rep" for event in whole) > 50
    assert recognizer.finish() == []


def test_gap_ends_bout_in_file_and_in_push(model, lift_samples, tmp_path):
    values, times = (
        np.vstack((lift_samples, lift_samples)),
        np.append(np.arange(400), 1000 + np.arange(400)) / 20,
    )
    recognizer = Recognizer(model)
    pushed = recognizer.push_events(values, times) + recognizer.finish()
    from_file = list(recognizer.events(save_recording(tmp_path / "gap.csv", values, times)))
    for events in (pushed, from_file):
        ends = [(e.id, e.start, e.count) for e in events if e.kind == "bout_end"]
        assert ends == [(1, 0, 6), (2, 50, 6)]
    assert format_event(from_file[-1]).startswith(f"{from_file[-1].label}, 6 reps, 20 s, 3")


def test_rep_counting_uses_only_acceleration_and_does_not_require_gravity(lift_samples, tmp_path):
    names = [f"{kind}_{axis}" for kind in ("gyro", "body_acc") for axis in "xyz"]
    channels = tuple(Channel(name, "deg/s" if "gyro" in name else "g") for name in names)
    path = write_tiny_model(
        tmp_path / "m.tflite", Spec(MotionInput(channels), ("a", "b"), 20, 5, 20)
    )
    body = lift_samples / 9.8 - (0, 0, 1)
    assert count_reps(body / 50, 20) >= 6  # with nothing to compare it with
    for acceleration, count in ((body, 6), (body / 50, 0)):
        recognizer, gyro = Recognizer(path), np.full((400, 3), 50)
        events = recognizer.push_events(np.hstack((gyro, acceleration))) + recognizer.finish()
        assert events[-1].count == count


class InterruptingOutput:
    shows_frames = False

    @contextmanager
    def open(self, source, spec):
        def write(update):
            if update.chunk and update.events:
                raise KeyboardInterrupt

        yield write


def test_bout_ends_before_keyboard_interrupt_is_raised(model, lift_samples, tmp_path):
    path, kinds = save_recording(tmp_path / "set.csv", lift_samples, np.arange(400) / 20), []
    with pytest.raises(KeyboardInterrupt):
        kinds.extend(event.kind for event in Recognizer(model).events(path, [InterruptingOutput()]))
    assert kinds[-1] == "bout_end"


def test_closing_the_iterator_sends_bout_end_to_outputs(model, lift_samples, tmp_path):
    path, summary = (
        save_recording(tmp_path / "set.csv", lift_samples, np.arange(400) / 20),
        Summary(),
    )
    for _ in Recognizer(model).events(path, [summary]):
        break
    assert [total.bouts for total in summary.totals.values()] == [1]


def test_run_prints_events_and_a_summary(cli, model, lift_samples, tmp_path):
    result = cli(
        "run", model, save_recording(tmp_path / "set.csv", lift_samples, np.arange(400) / 20)
    )
    events = [line for line in map(json.loads, result.stdout.splitlines()) if "kind" in line]
    assert [event["kind"] for event in events] == ["bout_start", *["rep"] * 6, "bout_end"]
    assert all(set(event) == KEYS for event in events)
    assert result.stderr.splitlines()[-1].split() == [events[0]["label"], "1", "6", "20"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_termination_signal_ends_bout(model, lift_samples, signal_number):
    with subprocess.Popen(
        [sys.executable, "-m", "edge_har.cli", "run", model, "-", "--rate", "20"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        np.savetxt(run.stdin, lift_samples, "%.3f", ",")
        run.stdin.flush()
        next(line for line in run.stdout if b"bout_start" in line)
        run.send_signal(signal_number)
        assert json.loads(run.stdout.readlines()[-1])["kind"] == "bout_end"
        assert b"activity" in run.stderr.read()
        assert run.wait(30) == 0
