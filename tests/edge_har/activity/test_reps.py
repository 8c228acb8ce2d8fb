import numpy as np
import pytest

from edge_har import EdgeHarError, RepCounter, count_reps
from edge_har.activity.reps import find_reps
from edge_har.datasets import load_dataset
from edge_har.sources import open_source
from firmware_bridge.wearer import Wearer


def make_curls(count, seconds=2.0, rate=50, pause=0.0, rest=4, seed=0):
    """Return the gravity vector, in g, for 70° wrist rotations with a variable period."""
    rng, parts = np.random.default_rng(seed), [np.zeros(round(rest * rate))]
    for _ in range(count):
        size = round(seconds * rate * rng.uniform(0.9, 1.1))
        parts.append(0.6 * (1 - np.cos(np.linspace(0, 2 * np.pi, size, endpoint=False))))
        parts.append(np.zeros(round(rng.uniform(0, pause) * rate)))
    angle = np.concatenate([*parts, parts[0]])
    gravity = np.column_stack((np.sin(angle), np.cos(angle), 0 * angle))
    return gravity + rng.normal(0, 0.02, gravity.shape)


def read_samples(path):
    with open_source(path) as source:
        return np.concatenate([chunk.values for chunk in source])


@pytest.mark.parametrize("seconds", [0.6, 1, 2, 4, 6])
@pytest.mark.parametrize("rate", [12.5, 29.97, 200])
def test_count_is_independent_of_tempo_and_rate(seconds, rate):
    assert count_reps(make_curls(8, seconds, rate), rate) == 8


@pytest.mark.parametrize("seed", range(4))
def test_variable_length_pauses_do_not_change_rep_count(seed):
    assert count_reps(make_curls(10, pause=2, seed=seed), 50) == 10


@pytest.mark.parametrize("unit", [9.81, 1000, 16384])
def test_count_is_independent_of_unit_and_orientation(unit):
    rotation, _ = np.linalg.qr(np.random.default_rng(unit > 10).normal(size=(3, 3)))
    assert count_reps(make_curls(7) @ rotation * unit, 50) == 7


def test_reps_are_counted_in_six_channel_input():
    assert count_reps(np.hstack((np.zeros_like(make_curls(7)), make_curls(7))), 50) == 7


def test_counter_is_reusable_after_finish():
    counter, samples = RepCounter(50), make_curls(5)
    first, second = (counter.push(samples) + counter.finish() for _ in range(2))
    assert (second, counter.count) == (first, 10)


@pytest.mark.parametrize("count", [2, 3, 11, 100])
def test_count_is_not_biased_to_ten(count):
    assert count_reps(make_curls(count), 50) == count


def test_reps_are_counted_in_single_channel_input():
    assert count_reps(make_curls(7)[:, 0].tolist(), 50) == 7


def test_trimmed_set_includes_first_and_last_rep():
    assert count_reps(make_curls(6, rest=0), 50) == 6


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros((0, 3)),
        np.zeros((500, 3)),
        np.full((500, 3), 1e38),
        make_curls(0, rest=30),
        make_curls(1),
        np.linspace((0, 1, 0), (1, 0, 0), 1000),
        np.random.default_rng(0).normal(size=(3000, 3)),
    ],
    ids=["empty", "zeros", "huge", "still", "single movement", "slow tilt", "noise"],
)
def test_aperiodic_input_has_zero_rep_count(samples):
    assert count_reps(samples, 50) == 0


def test_low_amplitude_motion_after_set_is_not_counted():
    movement = 0.4 * make_curls(1, rest=1) + (0, 0.6, 0)
    assert count_reps(np.vstack((make_curls(6, rest=0), movement)), 50) == 6


def test_low_frequency_press_reps_are_counted(shared):
    samples = np.loadtxt(shared / "sensor/muvr/chest_s2_10.csv.xz", delimiter=",", usecols=range(3))
    assert count_reps(samples, 50) == 6


def test_walking_followed_by_jogging_is_split_into_two_sets():
    wearer = Wearer()  # 12 s at 114 steps a minute, then 12 s at 162
    reps = find_reps(np.vstack((wearer.bout(0), wearer.bout(1))), wearer.rate)
    _, jog = (index for index, rep in enumerate(reps) if rep.number == 1)
    assert (jog, len(reps) - jog) == pytest.approx((23, 32), abs=2)
    last_complete = reps[-3]  # the end of the input truncates a step
    assert (reps[jog - 1].cadence, last_complete.cadence) == pytest.approx((114, 162), rel=0.05)


def test_cadence_excludes_pause():
    reps = find_reps(np.vstack((make_curls(6, rest=1.5), make_curls(3, rest=1.5))), 50)
    assert (reps[-1].number, reps[-1].cadence) == (9, pytest.approx(30, rel=0.1))


def test_rep_latency_is_bounded_and_numbering_restarts_per_set():
    samples, counter, reported = (
        np.vstack((make_curls(6, rest=6), make_curls(4, rest=6))),
        RepCounter(50),
        [],
    )
    for index, sample in enumerate(samples, 1):
        reported += [(rep, index / 50) for rep in counter.push(sample)]
    assert [rep.number for rep, _ in reported] == [1, 2, 3, 4, 5, 6, 1, 2, 3, 4]
    assert counter.count == 10
    assert reported[0][0].start == pytest.approx(6, abs=0.5)
    assert all(0 < time - rep.end < 1 for rep, time in reported if rep.number > 2)
    assert reported[5][0].cadence == pytest.approx(30, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_reps_are_independent_of_chunking_and_buffer_reuse(seed):
    samples, counter, reps = make_curls(20, rate=33.3), RepCounter(33.3), []
    for part in np.split(samples, np.sort(np.random.default_rng(seed).integers(0, 1600, 200))):
        reps += counter.push(buffer := part.copy())
        buffer.fill(9)
    assert reps + counter.finish() == find_reps(samples, 33.3)


@pytest.mark.parametrize(
    ("values", "rate", "message"),
    [
        ([[0, 0, 1]], 0, "rate must be"),
        ([[0, 0, 1]], np.nan, "rate must be"),
        ([[0, np.nan, 1]], 50, "NaN"),
        ([[0, 1], [0]], 50, "rows of one length"),
        (np.ones((3, 500)), 50, "a row for each sample"),
        (np.ones((5, 33, 3)), 50, r"\(n, 17, 3\)"),
    ],
)
def test_invalid_input_error_includes_cause(values, rate, message):
    with pytest.raises(EdgeHarError, match=message):
        count_reps(values, rate)


@pytest.mark.parametrize(
    ("name", "count"),
    [("A-bench-heavy3*", 5), ("A-ohp-medium1*", 10), ("C-row-heavy*15.05*", 5), ("*-rest-*", 0)],
)
def test_barbell_recordings_match_expected_rep_count(shared, name, count):
    counts = {
        count_reps(read_samples(path), 12.5) for path in shared.glob(f"sensor/barbell/{name}")
    }
    assert counts == {count}


@pytest.mark.parametrize("device", ["watch", "phone"])
def test_walking_is_counted_in_steps_on_wrist_and_in_pocket(shared, device):
    path = next(shared.glob(f"sensor/wisdm2019/{device}/*1604*"))
    assert load_dataset(path)[0].label == "walking"
    samples = read_samples(path)[400:1000]
    magnitude = np.linalg.norm(samples, axis=1)
    steps = 40 + np.abs(np.fft.rfft(magnitude))[40:70].argmax()  # in these 30 s
    reps = find_reps(samples, 20)
    assert len(reps) == pytest.approx(steps, rel=0.1)
    assert np.median([rep.cadence for rep in reps]) == pytest.approx(2 * steps, rel=0.05)


def test_arm_swing_with_low_amplitude_step_impacts_is_counted_in_steps():
    angle = 2 * np.pi * np.arange(1500) / 50  # 30 strides of 1 s
    vertical = 1 + 0.2 * np.sin(angle) + 0.1 * np.sin(2 * angle)
    samples = np.column_stack((0.2 * np.cos(angle), vertical, 0 * angle))
    assert count_reps(samples, 50) == pytest.approx(60, rel=0.05)
