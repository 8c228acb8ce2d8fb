import numpy as np
import pytest

from edge_har import Prediction
from edge_har.activity.bouts import END_SECONDS, BoutDetector
from edge_har.activity.reps import Rep
from edge_har.activity.smoothing import Smoother
from edge_har.spec import FrameInput, PoseInput, Spec

LABELS = ("a", "b", "rest")
SPEC = Spec(FrameInput(8, 8), LABELS, window=40, hop=5, rate=10, rest=("rest",))
SCORES = {"a": (0.9, 0.05, 0.05), "b": (0.05, 0.9, 0.05), ".": (0.05, 0.05, 0.9)}
SCORES |= {"~": (0.47, 0.5, 0.03), "-": (0.34, 0.33, 0.33), "?": SCORES["a"], "!": SCORES["a"]}
DISTANCES = {"?": 2, "!": 1}


def smooth_scores(script):
    """Return the smoother's outputs for `script`, which has one letter per window.

    A letter is a class, rest `.`, a near tie `~`, uniform scores `-`, or an `a` that is far from
    its region `?` or just outside it `!`.
    """
    smoother = Smoother(SPEC)
    return [
        smoother.update(np.float32(SCORES[letter]), DISTANCES.get(letter, 0.3)) for letter in script
    ]


def detect_events(script, ends=(), confirmation_time=0):
    """Return the events for `script` (0.5 s hop from 4 s) and 2 s reps that end at `ends`."""
    bouts, events = BoutDetector(SPEC), []
    reps = [Rep(number, end - 2, end, 30, None) for number, end in enumerate(ends, 1)]
    for index, (letter, smoothed) in enumerate(zip(script, smooth_scores(script), strict=True)):
        now = 4 + index / 2
        while reps and max(reps[0].end, confirmation_time) <= now:
            events += bouts.add_reps([reps.pop(0)])
        events += bouts.add_prediction(Prediction(now, np.float32(SCORES[letter]), *smoothed))
    return events + bouts.finish()


def detect_bout_ends(*arguments, **options):
    return [event for event in detect_events(*arguments, **options) if event.kind == "bout_end"]


@pytest.mark.parametrize(
    ("script", "labels"),
    [
        ("aaabaaa", "aaaaaaa"),
        ("aa~~~~~~~~", "aaaaaaaaaa"),
        ("aabbb", "aaabb"),
        ("---aa", "...aa"),
        ("..aaa", "...aa"),
        ("aa?a??????aa", "a" * 12),
        ("aa" + "?" * 20 + "a" * 10, "a" * 19 + "." * 10 + "a" * 3),
        ("aa" + "!" * 50, "a" * 52),
        ("aa" + "!" * 62, "a" * 61 + "." * 3),
        ("bbb???aa", "bbbb..aa"),
        ("?", "."),
    ],
)
def test_smoothed_label_matches_script(script, labels):
    assert "".join(label or "." for label, _ in smooth_scores(script)) == labels


def test_label_threshold_decreases_with_class_count():
    smoother = Smoother(Spec(PoseInput(), tuple("abcdefghij"), window=40, hop=5, rate=10))
    assert smoother.update(np.float32([0.37] + [0.07] * 9))[0] == "a"


def test_transient_label_does_not_start_a_bout():
    assert [e.label for e in detect_bout_ends("a" * 20 + "bbb" + "a" * 20 + "...." + "a" * 10)] == [
        "a"
    ]
    assert not detect_events("." * 20 + "aaa" + "." * 20)


@pytest.mark.parametrize(("letter", "gap"), [(".", 25), ("?", 25 - 5 - END_SECONDS)])
def test_rest_and_unknown_motion_end_a_bout(letter, gap):
    first, second = detect_bout_ends("a" * 20 + letter * 50 + "a" * 20)
    assert (first.id, second.id) == (1, 2)
    assert second.start - first.time == pytest.approx(gap, abs=2)


@pytest.mark.parametrize("script", ["?", "?" * 40, "." * 10 + "?" * 40])
def test_unknown_motion_starts_no_bout(script):
    assert not detect_events(script)


def test_bout_includes_brief_unknown_motion():
    [expected] = detect_bout_ends("." * 20 + "a" * 40)
    assert detect_bout_ends("." * 20 + "?" * 6 + "a" * 14 + "?" * 6 + "a" * 14) == [expected]


def test_bouts_are_backdated_and_extend_to_input_bounds():
    first, second = detect_bout_ends("a" * 20 + "b" * 20)
    assert (first.start, second.time) == (0, 23.5)
    assert first.time == second.start == pytest.approx(12, abs=0.5)  # the first b's middle


def test_single_prediction_produces_one_bout():
    assert [(e.kind, e.time) for e in detect_events("b")] == [("bout_start", 0), ("bout_end", 4)]


@pytest.mark.parametrize("before", ".a")
@pytest.mark.parametrize("confirmation_time", [15, 22])
def test_set_is_assigned_to_bout_at_any_confirmation_time(before, confirmation_time):
    events = detect_events(before * 20 + "b" * 20 + "." * 20, range(13, 23, 2), confirmation_time)
    bout_events = [event for event in events if event.label == "b"]
    assert [event.kind for event in bout_events] == ["bout_start", *["rep"] * 5, "bout_end"]
    assert [event.count for event in bout_events] == [0, 1, 2, 3, 4, 5, 5]
    assert bout_events[-1].start == pytest.approx(11, abs=1)
    assert bout_events[-1].cadence == 30
    assert not any(event.count for event in events if event.label == "a")


def test_set_spanning_two_bouts_is_split():
    first, second = detect_bout_ends("a" * 30 + "b" * 30, range(2, 34, 2))
    assert first.count + second.count == 16
    assert 7 <= first.count <= 9
    assert first.time <= second.start


def test_set_outside_bouts_is_not_assigned_later():
    assert [e.count for e in detect_bout_ends("." * 40 + "a" * 20, range(4, 12, 2))] == [0]


@pytest.mark.parametrize("seed", range(40))
def test_events_are_well_formed_for_random_scores(seed):
    rng = np.random.default_rng(seed)
    script = "".join(str(rng.choice(list(SCORES))) * int(rng.integers(1, 14)) for _ in range(20))
    ends = range(rng.integers(2, 30), rng.integers(30, 70), 2)
    previous = None
    for event in detect_events(script, ends, confirmation_time=ends[0] + 5):
        if event.kind == "bout_start":
            assert previous is None or previous.kind == "bout_end"
            assert event.id == (previous.id if previous else 0) + 1
            min_start = previous.time if previous else 0
        else:
            assert (event.id, event.label) == (previous.id, previous.label)
            assert event.count == previous.count + (event.kind == "rep")
            assert previous.kind == "bout_start" or event.time >= previous.time
        assert min_start <= event.start <= event.time
        previous = event
    assert previous.kind == "bout_end"


@pytest.mark.parametrize(
    ("label", "window_count", "expected_counts"),
    [("BodyWeightSquats", 6, []), ("BodyWeightSquats", 20, [3]), ("Plank", 20, [0])],
    ids=["single movement", "set", "hold"],
)
def test_pose_bout_requires_sustained_scores_and_static_exercise_has_no_reps(
    label, window_count, expected_counts
):
    spec = Spec(PoseInput(), (label, "b", "rest"), window=24, hop=5, rate=10, rest=("rest",))
    bouts, smoother, events = BoutDetector(spec), Smoother(spec), []
    for index, letter in enumerate("...." + "a" * window_count + "." * 12):
        scores, now = np.float32(SCORES[letter]), 2.5 + index / 2
        if index in (10, 14, 18):
            events += bouts.add_reps([Rep((index - 6) // 4, now - 2, now, 30, None)])
        events += bouts.add_prediction(Prediction(now, scores, *smoother.update(scores)))
    ends = [event for event in events if event.kind == "bout_end"]
    assert [event.count for event in ends] == expected_counts
    assert all(event.duration == pytest.approx(window_count / 2, abs=1.5) for event in ends)
