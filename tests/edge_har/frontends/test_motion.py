import itertools

import numpy as np
import pytest

from edge_har.errors import BadValueError
from edge_har.frontends.lanczos import compute_resampling_plan
from edge_har.frontends.motion import MotionFrontEnd
from edge_har.spec import Channel, MotionInput, Spec

UNIX_TIME = 1.7e9


def create_front_end(rate=20.0, window=40, hop=10, width=3):
    channels = tuple(Channel(f"feature_{index}", "raw") for index in range(width))
    return MotionFrontEnd(Spec(MotionInput(channels), ("a", "b"), window, hop, rate))


def generate_sines(times, frequencies=(0.5, 2.0, 4.0)):
    return np.sin(2 * np.pi * np.outer(times, frequencies))


def generate_noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)


def resample_values(values, times, **settings):
    (segment,) = create_front_end(**settings).process(values, times)
    return segment


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3], [[1, 2, 3]]),
        (((1, 2, 3), (4, 5, 6)), [[1, 2, 3], [4, 5, 6]]),
        (np.array([[1, -2, 3]], np.int16), [[1, -2, 3]]),
        (np.array([[1, -2, 3]], ">f4"), [[1, -2, 3]]),
        (np.array([[1, 4], [2, 5], [3, 6]], np.float32).T, [[1, 2, 3], [4, 5, 6]]),
        (np.array([[2.0**126, -(2.0**126), 0]], np.float32), [[2.0**126, -(2.0**126), 0]]),
        ([], []),
    ],
)
def test_samples_without_times_pass_through_unchanged(values, expected):
    (segment,) = create_front_end().process(values, None)
    assert (segment.values.tolist(), segment.times, segment.gap) == (expected, None, False)
    assert segment.values.dtype == np.float32 and segment.values.shape[1] == 3


def test_flat_list_is_parsed_as_single_channel_samples():
    assert create_front_end(width=1).process([1, 2], None)[0].values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("values", "times", "message"),
    [
        (np.zeros((3, 20), np.float32), None, r"shape \(n, 3\)"),
        (np.zeros((1, 20, 3), np.float32), None, "shape"),
        (np.zeros(6), None, "shape"),
        (1.0, None, "shape"),
        ([[1, 2, 3], [1, 2]], None, "one length"),
        (["1", "2", "3"], None, "real numbers"),
        ([1, None, 3], None, "real numbers"),
        ([1j, 2, 3], None, "real numbers"),
        (np.array([[0, 0, 0], [0, np.nan, 0]], np.float32), None, "sample 1 holds NaN"),
        ([0, -np.inf, 0], 0.0, "NaN or infinity"),
        ([0, 1e300, 0], None, "NaN or infinity"),
        (np.zeros((2, 3)), [0.0], "one for each sample"),
        (np.zeros((2, 3)), [[0.0, 1.0]], "one for each sample"),
        (np.zeros((2, 3)), [0.0, np.nan], "times holds NaN"),
        (np.zeros((1, 3)), np.array(["2020-01-01"], "datetime64[s]"), "real numbers"),
    ],
)
def test_invalid_input_raises_with_its_cause(values, times, message):
    with pytest.raises(BadValueError, match=message):
        create_front_end().process(values, times)


@pytest.mark.parametrize(
    "clock",
    [
        np.arange(3000) / 26,
        np.arange(3000) / 26 + UNIX_TIME,
        np.cumsum(np.full(3000, 1 / 26)),
        (np.arange(3000) / 26).astype(np.float32),
    ],
)
def test_uniform_input_at_model_rate_is_unchanged_and_not_delayed(clock):
    values = generate_noise(len(clock))
    segment = resample_values(values, clock, rate=26.0)
    np.testing.assert_array_equal(segment.values, values)
    np.testing.assert_allclose(segment.times, clock, rtol=0, atol=1e-4)


@pytest.mark.parametrize("rate", [19.86, 20.4, 25, 50, 119, 1000, 44_100])
def test_resampling_preserves_amplitude_and_phase(rate):
    times = np.arange(int(6 * rate)) / rate
    segment = resample_values(generate_sines(times), times + UNIX_TIME)
    assert len(segment.values) >= 6 * 20 - 4
    np.testing.assert_allclose(
        segment.values[4:], generate_sines(segment.times - UNIX_TIME)[4:], atol=0.03
    )


def test_lower_rate_source_is_interpolated():
    times = np.arange(200) / 25
    segment = resample_values(generate_sines(times), times, rate=50.0)
    np.testing.assert_allclose(segment.values[6:], generate_sines(segment.times)[6:], atol=0.03)


@pytest.mark.parametrize("rate", [50, 100, 119, 1000])
def test_frequencies_above_nyquist_do_not_alias(rate):
    times = np.arange(10 * rate) / rate
    segment = resample_values(generate_sines(times, (15, 19, 22)), times)
    assert np.abs(segment.values[4:]).max() < 0.02


@pytest.mark.parametrize("rate", [20, 44, 100])
def test_irregular_samples_are_resampled_by_timestamp(rate):
    times = np.cumsum(np.random.default_rng(1).uniform(0.5, 1.5, 20 * rate)) / rate
    segment = resample_values(generate_sines(times, (0.5, 1, 2)), times)
    error = (segment.values - generate_sines(segment.times, (0.5, 1, 2)))[4:]
    assert np.sqrt(np.mean(error**2)) < 0.015


@pytest.mark.parametrize("spread", [0, 2e-6])
def test_samples_with_duplicate_timestamps_are_spaced_uniformly(spread):
    number = np.arange(1000)
    segment = resample_values(
        generate_sines(number / 50), number // 10 / 5 + number % 10 * spread, rate=50.0
    )
    np.testing.assert_allclose(segment.values, generate_sines(segment.times), atol=1e-5)
    assert len(segment.values) > 980


def test_filter_adapts_to_a_changing_rate():
    times = np.cumsum(np.repeat([1 / 20, 1 / 100, 1 / 20], [100, 500, 100]))
    envelope = np.sin(np.pi * (times - 5) / 5).clip(0) * (times > 5) * (times < 10)
    segment = resample_values(
        generate_sines(times, (1,)) + envelope[:, None] * generate_sines(times, (17, 21, 38)), times
    )
    np.testing.assert_allclose(
        segment.values[4:], generate_sines(segment.times, (1, 1, 1))[4:], atol=0.05
    )


def generate_irregular_times(random, count):
    """Return timestamps at several rates, with jitter, duplicates, losses, gaps and reversals."""
    steps = np.repeat(1 / random.choice([12, 20, 20, 50, 400], count // 100), 100)
    steps *= 1 + random.choice([0, 0.4]) * random.uniform(-1, 1, count)
    for interval, fraction in ((0, 0.02), (0.2, 0.005), (3, 0.002), (-1, 0.002)):
        steps[random.random(count) < fraction] = interval
    return random.choice([0, UNIX_TIME]) + np.cumsum(steps)


def collect_windows(values, times, boundaries, window, hop):
    """Return each complete window with the pushed sample count at its completion."""
    front_end, steps, windows = create_front_end(window=window, hop=hop), [], []
    for start, end in itertools.pairwise([0, *boundaries, len(values)]):
        buffer = values[start:end].copy()
        for segment in front_end.process(buffer, times[start:end]):
            steps = [] if segment.gap else steps
            for step in zip(segment.values.tolist(), segment.times, strict=True):
                steps.append(step)
                if len(steps) >= window and (len(steps) - window) % hop == 0:
                    windows.append((steps[-window:], end))
        buffer.fill(np.nan)  # callers reuse their arrays
    return windows


@pytest.mark.parametrize("seed", range(12))
def test_windows_are_bit_identical_for_any_chunking(seed):
    random = np.random.default_rng(seed)
    values, times = generate_noise(2500, seed), generate_irregular_times(random, 2500)
    shape = [(40, 10), (7, 1), (5, 12)][seed % 3]
    expected = [window for window, _ in collect_windows(values, times, [], *shape)]
    assert len(expected) > 5
    for boundaries in (range(2500), np.sort(random.integers(0, 2500, 200))):
        assert [
            window for window, _ in collect_windows(values, times, boundaries, *shape)
        ] == expected


@pytest.mark.parametrize("after", [12, 20.3, 50, 400])
@pytest.mark.parametrize("on_grid", [1, 2, 5, 8, 57])
def test_windows_are_bit_identical_when_timestamps_become_irregular(on_grid, after):
    times = UNIX_TIME + np.cumsum(np.repeat([1 / 20, 1 / after], [on_grid, 400]))
    values = generate_noise(len(times))
    expected = [window for window, _ in collect_windows(values, times, [], 7, 1)]
    assert len(expected) > 5
    for boundaries in (range(len(times)), [on_grid]):
        assert [
            window for window, _ in collect_windows(values, times, boundaries, 7, 1)
        ] == expected


@pytest.mark.parametrize("rate", [25, 50, 104, 119])
def test_constant_rate_reuses_cached_plans(rate):
    times = UNIX_TIME + np.arange(80 * rate) / rate
    compute_resampling_plan.cache_clear()
    windows = collect_windows(generate_noise(len(times)), times, range(len(times)), 128, 16)
    assert len(windows) > 90 and compute_resampling_plan.cache_info().misses <= 16


@pytest.mark.parametrize(("rate", "delay"), [(20, 0), (100, 3 / 20), (10, 3 / 10)])
def test_window_is_emitted_as_soon_as_its_kernel_is_complete(rate, delay):
    times = np.arange(10 * rate) / rate
    windows = collect_windows(generate_noise(len(times)), times, range(len(times)), 40, 10)
    delays = [times[pushed - 1] - window[-1][1] for window, pushed in windows]
    assert len(delays) > 14 and max(delays) <= delay + 1e-9


@pytest.mark.parametrize("jump", [1.1, 1e9, -0.06, -100])
def test_time_jump_in_either_direction_starts_a_new_segment(jump):
    values, times = generate_noise(100), np.arange(100) / 20
    times[60:] += jump
    before, after = create_front_end().process(values, times)
    assert (before.gap, after.gap, after.times[0]) == (False, True, times[60])
    np.testing.assert_array_equal(after.values, values[60:])


def test_lost_sample_is_interpolated():
    times = np.delete(np.arange(100) / 20, 50)
    segment = resample_values(np.outer(times, [1, 2, 3]), times)
    np.testing.assert_allclose(segment.values, np.outer(np.arange(100) / 20, [1, 2, 3]), atol=1e-5)


def test_switch_between_timed_and_untimed_input_is_a_gap():
    front_end = create_front_end()
    gaps = [
        front_end.process(generate_noise(40), t)[0].gap
        for t in (None, np.arange(40) / 20, None, None)
    ]
    assert gaps == [False, True, True, False]
    front_end.reset()
    assert not front_end.process(generate_noise(40), np.arange(40) / 20)[0].gap


@pytest.mark.parametrize("chunk", [1, 20_000])
@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.arange(100) / 2, r"too slow.*\(2 Hz\).*20 Hz"),
        (np.arange(100) / 5, r"too slow.*\(5 Hz\)"),
        (np.arange(100) * 50, "clock's unit"),
        (np.arange(2000) // 100 * 2, "too slow"),
        (np.arange(100) / -20, "backwards"),
        (np.zeros(20_000), "same timestamp"),
    ],
)
def test_invalid_timestamps_raise_and_reset_the_front_end(times, message, chunk):
    front_end, values = create_front_end(), generate_noise(len(times))
    with pytest.raises(BadValueError, match=message):
        for start in range(0, len(times), chunk):
            front_end.process(values[start : start + chunk], times[start : start + chunk])
    assert len(front_end.process(generate_noise(40), np.arange(40) / 20)[0].values) == 40
