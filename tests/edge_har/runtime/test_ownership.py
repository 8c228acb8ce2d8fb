"""Tests that Recognizer raises on concurrent use that would interleave or drop windows."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from tests.edge_har.runtime.test_faults import RATE, WALK, save_recording

INPUTS = [("pocket", WALK), ("workout", np.random.default_rng(0).uniform(0.5, 1, (100, 17, 3)))]


def test_second_run_loop_raises_without_affecting_first_loop(tmp_path):
    recognizer, path = Recognizer("pocket"), save_recording(tmp_path, WALK)
    expected = [p.to_dict() for p in recognizer.run(path)]
    run = recognizer.run(path)
    first = next(run)
    for call in (
        lambda: next(recognizer.run(path)),
        lambda: next(recognizer.events(path)),
        lambda: recognizer.classify(path),
        lambda: recognizer.push(WALK),
        lambda: recognizer.push_events(WALK),
    ):
        with pytest.raises(EdgeHarError, match="one Recognizer per loop"):
            call()
    assert [p.to_dict() for p in (first, *run)] == expected
    assert recognizer.push(WALK)


def test_closed_or_failed_run_releases_the_recognizer(tmp_path):
    recognizer = Recognizer("pocket")
    run = recognizer.run(save_recording(tmp_path, WALK))
    next(run)
    run.close()
    with pytest.raises(EdgeHarError, match="no file"):
        recognizer.classify(tmp_path / "missing.csv")
    assert recognizer.push(WALK)


@pytest.mark.parametrize("method", ["push", "push_events"])
@pytest.mark.parametrize("has_times", [False, True])
def test_threads_may_alternate_if_their_calls_do_not_overlap(method, has_times):
    times = np.arange(len(WALK)) / RATE
    times[len(WALK) // 2 :] += 5  # a gap still continues the stream
    chunks = [
        (WALK[indices], times[indices] if has_times else None)
        for indices in np.array_split(np.arange(len(WALK)), 30)
    ]
    push, threaded_push = (getattr(Recognizer("pocket"), method) for _ in range(2))
    expected = [result.to_dict() for chunk in chunks for result in push(*chunk)]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        pools = itertools.cycle([first, second])
        results = [next(pools).submit(threaded_push, *chunk).result() for chunk in chunks]
    assert expected and [each.to_dict() for result in results for each in result] == expected


@pytest.mark.parametrize("method", ["push", "push_events"])
def test_overlapping_calls_raise(method):
    recognizer = Recognizer("pocket")

    class OverlappingValues:
        def __array__(self, dtype=None, copy=None):
            for call in (recognizer.push, recognizer.push_events, recognizer.classify):
                with pytest.raises(EdgeHarError, match="overlapping push"):
                    pool.submit(call, WALK).result()
            return WALK

    with ThreadPoolExecutor(1) as pool:
        assert getattr(recognizer, method)(OverlappingValues())
    assert recognizer.push(WALK)


@pytest.mark.parametrize(("model", "values"), INPUTS, ids=["samples", "keypoints"])
def test_decreasing_timestamps_from_another_thread_raise_until_reset(model, values):
    recognizer, times = Recognizer(model), np.arange(len(values)) / RATE
    recognizer.push(values, times)
    assert recognizer.push(values, times)  # in one thread, this is a clock that restarted
    with ThreadPoolExecutor(1) as pool:
        for push in (recognizer.push, recognizer.push_events):
            with pytest.raises(EdgeHarError, match="starts at 0 s, but thread 'MainThread'"):
                pool.submit(push, values, times).result()
        recognizer.reset()
        assert pool.submit(recognizer.push, values, times).result()
    assert recognizer.push(values, times)  # the other thread has exited


@pytest.mark.parametrize(("model", "values"), INPUTS, ids=["samples", "keypoints"])
def test_float32_timestamps_raise_only_on_precision_loss(model, values):
    recognizer, times = Recognizer(model), np.arange(len(values)) / RATE
    with pytest.raises(EdgeHarError, match="times is float32, which resolves only 128 s"):
        recognizer.push(values, (1.7e9 + times).astype(np.float32))
    assert recognizer.push(values, times.astype(np.float32))
    assert recognizer.push(values, 1.7e9 + times)
