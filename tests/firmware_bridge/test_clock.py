import numpy as np
import pytest

from firmware_bridge.clock import Clock
from firmware_bridge.samples import DecodedChunk, Layout


def make_chunk(count, ticks=None, gap=False, lost_count=0, **layout_fields):
    values, layout = np.zeros((count, 1), np.float32), Layout(("a",), (None,), **layout_fields)
    return DecodedChunk(values, ticks, gap, layout=layout, lost_count=lost_count)


def feed_timestamps(ticks, size=20, rate=None, **layout_fields):
    clock, parts = Clock(rate), np.split(np.float64(ticks), range(20, len(ticks), size))
    return clock, [
        t for p in parts for t in clock.assign_times(make_chunk(len(p), p, **layout_fields), None)
    ]


def feed_bursts(clock, rate, seconds, interval, start=100.0, **layout_fields):
    """Feed samples at `rate` to `clock`, in bursts with up to 30 ms of jitter."""
    random, sent, timed = np.random.default_rng(0), 0, []
    for now in np.arange(interval, seconds, interval):
        if count := int(now * rate) - sent:
            timed += clock.assign_times(
                make_chunk(count, **layout_fields), start + now + random.uniform(0, 0.03)
            )
            sent += count
    return timed


def get_times_and_gaps(timed):
    starts = np.cumsum([0] + [len(each.values) for each in timed]).tolist()
    times = np.concatenate([each.times for each in timed])
    assert (np.diff(times) > 0).all()
    return times, [start for start, each in zip(starts, timed, strict=False) if each.gap]


@pytest.mark.parametrize(("rate", "interval"), [(119, 0.05), (47.3, 0.3), (2, 0.05), (1600, 0.016)])
def test_rate_is_measured_from_bursty_arrivals(rate, interval):
    clock = Clock()
    timed = feed_bursts(clock, rate, 20, interval)
    times, gaps = get_times_and_gaps(timed)
    np.testing.assert_allclose(np.diff(times), 1 / rate, rtol=0.03)
    assert clock.rate == pytest.approx(rate, rel=0.002)
    assert len(times) >= (20 - 2 * interval) * rate - 1
    assert gaps == []


def test_periodic_writer_flush_is_not_a_gap():
    clock = Clock()
    assert get_times_and_gaps(feed_bursts(clock, 50, 100, interval=8))[1] == []
    assert clock.rate == pytest.approx(50, rel=0.002)


def test_initial_backlog_does_not_bias_rate():
    clock = Clock()
    clock.assign_times(make_chunk(500), 100.0)
    feed_bursts(clock, 30, 3, 0.05)
    assert clock.rate == pytest.approx(30, rel=0.02)


@pytest.mark.parametrize("given_rate", [None, 50])
@pytest.mark.parametrize("pause_start", [1, 5])
def test_pause_is_a_gap_and_does_not_change_rate(given_rate, pause_start):
    clock = Clock(given_rate)
    timed = feed_bursts(clock, 50, pause_start, 0.1) + feed_bursts(
        clock, 50, 5, 0.1, start=101.0 + pause_start
    )
    times, (gap,) = get_times_and_gaps(timed)
    assert times[gap] == pytest.approx(pause_start + 1, abs=0.15)
    assert clock.rate == pytest.approx(50, rel=0.01)


@pytest.mark.parametrize(("next_count", "gaps"), [(2, [11]), (32, [])], ids=["pause", "late burst"])
def test_gap_decision_after_sleep_is_deferred_to_next_arrival(next_count, gaps):
    clock = Clock(50)
    timed = clock.assign_times(make_chunk(1), 100.0) + clock.assign_times(
        make_chunk(10), 100.8, is_arrival_exact=False
    )
    assert get_times_and_gaps(timed + clock.assign_times(make_chunk(next_count), 100.85))[1] == gaps


def test_rate_is_measured_again_after_gap():
    clock = Clock()
    feed_bursts(clock, 50, 10, 0.1)
    times, _ = get_times_and_gaps(feed_bursts(clock, 100, 5, 0.1, start=115.0))
    np.testing.assert_allclose(np.diff(times), 0.01, rtol=0.03)


def test_stale_samples_before_reset_use_subsequently_measured_rate():
    clock = Clock()
    timed = (
        clock.assign_times(make_chunk(100), 97.0)
        + clock.handle_silence()
        + clock.assign_times(make_chunk(12, gap=True), 100.0)
    )
    times, gaps = get_times_and_gaps(timed + feed_bursts(clock, 50, 3, 0.1))
    np.testing.assert_allclose(np.diff(times), 0.02, rtol=0.03)
    assert gaps == [100]


def test_unthrottled_input_has_no_timestamps():
    clock = Clock()
    timed = [
        t for n in range(30) for t in clock.assign_times(make_chunk(200), n * 1e-3)
    ] + clock.flush()
    assert sum(len(each.values) for each in timed) == 6000
    assert all(each.times is None for each in timed)


def test_pause_in_unthrottled_input_is_not_a_gap():
    clock = Clock(50)
    timed = clock.assign_times(make_chunk(3000), 1.0) + clock.assign_times(make_chunk(3), 2.5)
    assert get_times_and_gaps(timed)[1] == []


def test_rate_precedence_is_flag_then_hello_then_arrival_time():
    for given_rate, expected in [(None, 50), (40, 40)]:
        (timed,) = Clock(given_rate).assign_times(make_chunk(10, rate=50), 1.0)
        np.testing.assert_allclose(timed.times, np.arange(10) / expected)


@pytest.mark.parametrize("gap", [False, True])
def test_lost_samples_advance_timestamps(gap):
    clock = Clock()
    clock.assign_times(make_chunk(10, rate=50), None)
    (timed,) = clock.assign_times(make_chunk(10, gap=gap, lost_count=15, rate=50), None)
    assert (timed.gap, timed.times[0], clock.lost_count) == (gap, pytest.approx(0.5), 15)


@pytest.mark.parametrize("rate", [2, 20, 119, 1000])
@pytest.mark.parametrize("tick", [1, 1e-3, 1e-6, 1e-9])
def test_timestamp_unit_is_inferred(rate, tick):
    seconds = (np.arange(200) + np.random.default_rng(0).uniform(0, 0.2, 200)) / rate
    clock, timed = feed_timestamps((seconds + 77) / tick)
    np.testing.assert_allclose(get_times_and_gaps(timed)[0], seconds - seconds[0], atol=1e-9)
    assert clock.rate == pytest.approx(rate, rel=0.02)


@pytest.mark.parametrize("step", [300, 1000, 5000])
@pytest.mark.parametrize(("tick", "count"), [(1e-3, 1), (1e-6, 50)])
def test_arrival_times_distinguish_milliseconds_from_microseconds(step, tick, count):
    clock, ticks, rate = Clock(), np.arange(12.0 + count) * step, 1 / (step * tick)
    timed = clock.assign_times(make_chunk(12, ticks[:12]), 100.0)
    timed += clock.assign_times(make_chunk(count, ticks[12:]), 100.0 + count / rate)
    np.testing.assert_allclose(
        get_times_and_gaps(timed)[0], np.arange(12 + count) / rate, atol=1e-9
    )
    assert not clock.is_unit_ambiguous


@pytest.mark.parametrize(("pause", "gaps"), [(1000, []), (1040, [30])])
def test_loss_of_over_one_second_is_gap(pause, gaps):
    regular = np.arange(30) * 20
    assert get_times_and_gaps(feed_timestamps([*regular, *regular + 580 + pause])[1])[1] == gaps


@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize("rate", [None, 50])
def test_short_sample_losses_preserve_timestamps_and_are_reported(size, rate):
    kept = np.delete(np.arange(200), [5, 40, *range(60, 85), *range(150, 153)])
    clock, timed = feed_timestamps(kept * 20, size, rate)
    times, gaps = get_times_and_gaps(timed)
    np.testing.assert_allclose(times, kept / 50, atol=1e-9)
    assert (gaps, clock.lost_count, clock.rate) == ([], 30, pytest.approx(50))


@pytest.mark.parametrize(("start", "is_ambiguous"), [(1.7e12, False), (2e9, True), (2e4, True)])
def test_ambiguous_timestamp_unit_is_resolved_only_by_valid_unix_time(start, is_ambiguous):
    clock, _ = feed_timestamps(start + np.arange(40) * 1000)
    assert (clock.is_unit_ambiguous, clock.rate) == (is_ambiguous, 1000 if is_ambiguous else 1)


@pytest.mark.parametrize(
    "ticks",
    [
        np.arange(500) * 20 + np.random.default_rng(0).uniform(0, 12, 500),
        np.arange(500) // 0.9,
        np.cumsum([20] * 20 + [1, 1, 1, 77] * 100),
    ],
    ids=["jitter", "rounding", "bursts"],
)
def test_irregular_timestamps_are_not_counted_as_sample_loss(ticks):
    assert feed_timestamps(ticks, time_unit="ms")[0].lost_count == 0


def test_explicit_rate_overrides_timestamps():
    times, _ = get_times_and_gaps(feed_timestamps(np.arange(100) * 20, rate=100)[1])
    np.testing.assert_allclose(times, np.arange(100) / 100, atol=1e-9)


@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize(("wrap", "step"), [(2**16, 20), (2**30, 20), (2**32, 20_000)])
def test_counter_overflow_is_not_a_gap(wrap, step, size):
    times, gaps = get_times_and_gaps(feed_timestamps((np.arange(-50, 50) * step) % wrap, size)[1])
    np.testing.assert_allclose(times, np.arange(100) / 50, atol=1e-9)
    assert gaps == []


@pytest.mark.parametrize("size", [1, 7, 500])
def test_timestamp_jumps_are_gaps_and_duplicates_are_dropped(size, caplog):
    regular = np.arange(30) * 20
    ticks = [*regular + 9000, 9580, *regular + 12_000, *regular, *regular + 1e15]
    clock, timed = feed_timestamps(ticks, size)
    times, gaps = get_times_and_gaps(timed)
    assert (gaps, clock.duplicate_count) == ([30, 60, 90], 1)
    assert times[30] == pytest.approx(3)
    assert times[-1] < 6
    assert caplog.text.count("reset") == 1


@pytest.mark.parametrize(
    "ticks",
    [np.arange(100), np.arange(100) // 25, 25 + np.arange(100) % 3 / 10],
    ids=["count", "coarse", "a temperature"],
)
def test_unusable_timestamp_column_is_ignored(ticks):
    clock, timed = feed_timestamps(ticks)
    assert [each.times for each in timed + clock.flush()] == [None] * 5
