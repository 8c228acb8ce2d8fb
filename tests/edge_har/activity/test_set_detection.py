"""Tests of bout detection for a sensor model with a rest class, which pools exercise scores."""

import numpy as np
import pytest

from edge_har import Prediction
from edge_har.activity.bouts import BoutDetector
from edge_har.activity.reps import Rep
from edge_har.activity.smoothing import Smoother
from edge_har.spec import Channel, MotionInput, Spec

SENSOR = MotionInput(tuple(Channel(f"acc_{axis}", "g") for axis in "xyz"))
SPEC = Spec(SENSOR, ("a", "b", "c", "rest"), window=160, hop=16, rate=20, rest=("rest",))
SCORES = {
    "A": (0.91, 0.03, 0.03, 0.03),
    "B": (0.03, 0.91, 0.03, 0.03),
    "a": (0.55, 0.3, 0.12, 0.03),
    "b": (0.3, 0.55, 0.12, 0.03),
    ".": (0.03, 0.03, 0.03, 0.91),
}
REST = "." * 12


def detect_events(script, rep_count=0):
    """Return the events for `script` (one letter per window) and `rep_count` reps of 2 s."""
    detector, smoother, events = BoutDetector(SPEC), Smoother(SPEC), []
    reps = [Rep(n, 12 + 2 * n, 14 + 2 * n, 30, None) for n in range(1, rep_count + 1)]
    for index, letter in enumerate(script):
        time, scores = 8 + 0.8 * index, np.float32(SCORES[letter])
        while reps and reps[0].end <= time:
            events += detector.add_reps([reps.pop(0)])
        events += detector.add_prediction(Prediction(time, scores, *smoother.update(scores)))
    return events + detector.finish()


def detect_sets(script, rep_count=0):
    events = detect_events(script, rep_count)
    return [(event.label, event.count) for event in events if event.kind == "bout_end"]


@pytest.mark.parametrize(
    "windows",
    [
        "b" * 7 + "a" * 18,
        "A" * 10 + "b" * 15,
        "A" * 10 + "B" * 5 + "A" * 10,
        "aaaabbbb" * 3 + "a",
    ],
)
def test_set_with_ambiguous_labels_produces_one_bout_with_all_reps(windows):
    assert detect_sets(REST + windows + REST, rep_count=10) == [("a", 10)]


def test_long_ambiguous_set_starts_before_its_first_reps_expire():
    [(_, count)] = detect_sets(REST + "aaabbb" * 12 + "aaa" + REST, rep_count=30)
    assert count == 30


def test_superset_without_rest_is_two_bouts():
    first, second = detect_sets(REST + "A" * 25 + "B" * 25 + REST, rep_count=20)
    assert (first[0], second[0], first[1] + second[1]) == ("a", "b", 20)
    assert 9 <= first[1] <= 11


@pytest.mark.parametrize(
    ("window_count", "rep_count", "set_count"), [(2, 2, 0), (5, 2, 1), (5, 0, 0), (9, 0, 1)]
)
def test_set_detection_threshold_is_higher_without_reps(window_count, rep_count, set_count):
    assert len(detect_sets(REST + "A" * window_count + REST, rep_count)) == set_count


@pytest.mark.parametrize("seed", range(30))
def test_bouts_are_ordered_and_have_constant_labels_for_random_scores(seed):
    rng = np.random.default_rng(seed)
    script = "".join(str(rng.choice(list(SCORES))) * int(rng.integers(1, 14)) for _ in range(20))
    previous, min_start = None, 0
    for event in detect_events(script, rep_count=int(rng.integers(40))):
        if event.kind == "bout_start":
            assert previous is None or previous.kind == "bout_end"
            min_start = previous.time if previous else 0
        else:
            assert (event.id, event.label) == (previous.id, previous.label)
            assert event.count == previous.count + (event.kind == "rep")
        assert min_start <= event.start <= event.time
        previous = event
    assert previous.kind == "bout_end"
