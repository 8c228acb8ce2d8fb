"""Measures the latency of calls."""

import gc
import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from edge_har._utils.types import Array
from edge_har.progress import track_progress

Name = TypeVar("Name")
Item = TypeVar("Item")

ROUNDS = 10
WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Latency:
    """Microseconds per call, excluding warm-up calls."""

    p50_us: float
    p90_us: float
    p99_us: float
    max_us: float
    spread: float
    """The standard deviation of the rounds' medians, as a fraction of `p50_us`."""
    rounds_us: list[float]
    per_second: float
    calls: int
    cpu_us: float
    """The mean CPU time of all the process's threads."""


class Timer:
    """Accumulates the `seconds` spent inside its context: by default, the thread's CPU time."""

    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self.seconds, self._clock = 0.0, clock

    def __enter__(self) -> None:
        self._start = self._clock()

    def __exit__(self, *_: object) -> None:
        self.seconds += self._clock() - self._start

    def iterate(self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield `items`, and accumulate the time spent in the iterator."""
        while True:
            with self:
                item = next(items, None)
            if item is None:
                return
            yield item


def measure_interleaved(
    calls: Mapping[Name, Callable[[], object]], seconds: float
) -> dict[Name, Latency]:
    """Time each call for about `seconds`, interleaved so that load and heat affect all equally."""
    measurements: dict[Name, list[tuple[Array, float]]] = {name: [] for name in calls}
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        for _ in track_progress(range(ROUNDS), "timing rounds"):
            for name, call in calls.items():
                measurements[name].append(_measure_round(call, seconds / ROUNDS))
    finally:
        if was_gc_enabled:
            gc.enable()
    return {name: _summarize_rounds(rounds) for name, rounds in measurements.items()}


def _measure_round(call: Callable[[], object], seconds: float) -> tuple[Array, float]:
    """Return the latency of each call and the total CPU time, in microseconds."""
    clock = time.perf_counter_ns
    deadline = clock() + int(seconds * 1e9)
    for _ in range(WARM_UP_CALLS):  # the other calls have evicted the caches
        call()
        if clock() > deadline:
            break
    cpu = time.process_time_ns()
    durations_ns = array("q")
    while True:
        start = clock()
        call()
        end = clock()
        durations_ns.append(end - start)
        if end > deadline:
            cpu = time.process_time_ns() - cpu
            return np.asarray(durations_ns) / 1e3, cpu / 1e3


def _summarize_rounds(measurements: list[tuple[Array, float]]) -> Latency:
    rounds, cpu = zip(*measurements, strict=True)
    durations_us, medians = np.concatenate(rounds), [float(np.median(each)) for each in rounds]
    p50, p90, p99, maximum = np.percentile(durations_us, [50, 90, 99, 100]).tolist()
    return Latency(
        p50,
        p90,
        p99,
        maximum,
        spread=float(np.std(medians, ddof=1)) / p50,
        rounds_us=medians,
        per_second=1e6 / float(durations_us.mean()),
        calls=len(durations_us),
        cpu_us=sum(cpu) / len(durations_us),
    )
