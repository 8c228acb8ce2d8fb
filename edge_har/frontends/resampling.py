"""Resamples samples at arbitrary times to steps at a model's rate.

Each step depends only on the samples under its kernel, so the result is independent of chunking.
"""

import math
from typing import NoReturn

import numpy as np

from edge_har._utils.types import Floats, Times
from edge_har.errors import BadValueError
from edge_har.frontends import lanczos
from edge_har.frontends.base import Steps
from edge_har.frontends.lanczos import GRID_TOLERANCE, LOBES, MAX_STEPS_PER_SAMPLE, TICKS_PER_STEP
from edge_har.spec import Spec
from firmware_bridge.timestamps import GAP_STEPS, compute_gap_threshold

MAX_SLOW_INTERVALS = 10
"""This many consecutive intervals that are too long or negative reject the source."""
MAX_SAMPLES_PER_TIMESTAMP = 10_000

_BLOCK_SIZE = 2000  # samples at a time, which keeps the temporaries in the cache
_HISTORY_LENGTH = 2 * LOBES
_HISTORY_ON_GRID = (np.arange(-_HISTORY_LENGTH, 0.0) * TICKS_PER_STEP).tobytes()


class Resampler:
    """Resamples a stream. Step k lies `k / rate` seconds after the first sample of its segment."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._rate, self._width = spec, spec.rate, spec.input.step_shape[0]
        self._rate_array = np.array(float(spec.rate))  # numpy converts a float on every call
        min_window_seconds = max(spec.window, GAP_STEPS) / spec.rate
        self._max_interval = min(compute_gap_threshold(1 / spec.rate, True), min_window_seconds)
        self.reset()

    def reset(self) -> None:
        self.last_time = math.nan
        self._slow_count = 0
        self._buffered_values = bytearray()
        self._buffered_times: list[float] = []
        self._start_segment()

    def _start_segment(self) -> None:
        self._values, self._timestamps = np.empty((self._width, 0), np.float32), b""
        self._origin, self._step_count = math.nan, 0
        self._set_next_deadline([])

    def feed(self, values: Floats, times: Times) -> list[Steps]:
        """Return the resampled steps. Steps that complete no window may be deferred."""
        if len(times) < 32 and self._can_defer_samples(seconds := times.tolist()):
            self._buffered_values += values.tobytes()
            self._buffered_times += seconds
            self.last_time = seconds[-1]
            return []
        if self._buffered_times:
            values = np.frombuffer(self._buffered_values + values.tobytes(), np.float32)
            values = values.reshape(-1, self._width)
            times = np.array(self._buffered_times + times.tolist())
            self._buffered_values, self._buffered_times = bytearray(), []
        segments = self._bypass_resampling(values, times) or self._split_at_gaps(values, times)
        self.last_time = times.item(-1)
        return segments

    def _bypass_resampling(self, values: Floats, times: Times) -> list[Steps]:
        """Return `values` unchanged if `times` match the step times, or else an empty list."""
        if self._timestamps != _HISTORY_ON_GRID or len(times) < _HISTORY_LENGTH:
            return []
        step_times = self._compute_step_times(self._step_count, self._step_count + len(times))
        errors, limit = times - step_times, 0.4 / (self._rate * TICKS_PER_STEP)
        if errors.dot(errors) > limit**2 and abs(errors).max() > limit:  # the first test is faster
            return []
        self._values, self._slow_count = values[-_HISTORY_LENGTH:].copy().T, 0
        self._step_count += len(times)
        self._set_next_deadline([])
        return [Steps(values, step_times)]

    def _split_at_gaps(self, values: Floats, times: Times) -> list[Steps]:
        segments: list[Steps] = []
        start = 0
        while True:
            steps, step_times, start = self._resample_until_gap(values, times, start)
            segments.append(Steps(steps, step_times, bool(segments)))
            if start == len(times):
                return segments
            previous_time = times[start - 1] if start else self.last_time
            self._count_slow_interval(times[start] - previous_time)
            self._start_segment()

    def _can_defer_samples(self, seconds: list[float]) -> bool:
        """Return whether the samples at `seconds` complete no window, so can be buffered."""
        count = len(self._buffered_times) + len(seconds)
        if count >= _BLOCK_SIZE or not (seconds[-1] < self._due_time or count < self._due_samples):
            return False
        previous = self.last_time
        for time in seconds:
            if not 0 <= time - previous <= self._max_interval:
                return False
            previous = time
        return True

    def _set_next_deadline(self, requirements: list[tuple[float, float]]) -> None:
        """Store the minimum time and sample count at which the next window can be complete."""
        last = self._spec.count_steps_to_prediction(self._step_count) - 1
        sample_count, position = 0.0, float(last)
        for min_count, min_position in requirements[: last + 1]:
            sample_count, position = max(sample_count, min_count), max(position, min_position)
        self._due_samples = sample_count
        due_step = self._step_count + position - 2 * GRID_TOLERANCE
        self._due_time = self._origin + due_step / self._rate

    def _resample_until_gap(
        self, values: Floats, times: Times, start: int
    ) -> tuple[Floats, Times, int]:
        """Resample from `start` to the next gap. Return steps, step times and the end index."""
        if not self._timestamps:
            self._origin, self._origin_array = float(times[start]), np.array(times[start])
        first, parts, end = self._step_count, [], start
        while start == end < len(times):
            end = min(start + _BLOCK_SIZE, len(times))
            ticks = np.rint((times[start:end] - self._origin) * (self._rate * TICKS_PER_STEP))
            ticks -= float(self._step_count * TICKS_PER_STEP)
            old_count = self._values.shape[1]
            plan = lanczos.compute_resampling_plan(
                self._timestamps + ticks.tobytes(), old_count, self._max_interval * self._rate
            )
            self._check_plan(plan)
            new = values[start : start + plan.sample_count - old_count]
            samples = np.concatenate((self._values, new.T), axis=1)
            parts.append(plan.kernels.apply(samples).T)
            self._values = samples[:, plan.consumed_count :]
            self._timestamps = plan.remaining_timestamps
            self._step_count += len(parts[-1])
            start += len(new)
        self._set_next_deadline(plan.pending_requirements)
        steps = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return steps, self._compute_step_times(first, self._step_count), start

    def _compute_step_times(self, first: int, end: int) -> Times:
        times: Times = np.arange(float(first), end) / self._rate_array + self._origin_array
        return times

    def _check_plan(self, plan: lanczos.ResamplingPlan) -> None:
        if plan.largest_burst > MAX_SAMPLES_PER_TIMESTAMP:
            self._reject_source(
                f"over {MAX_SAMPLES_PER_TIMESTAMP:,} samples have the same timestamp; "
                "give times in seconds, or state the rate with --rate"
            )
        for steps in plan.slow_intervals:
            self._count_slow_interval(steps / self._rate)

    def _count_slow_interval(self, seconds: float) -> None:
        """Count a long interval of `seconds`, and raise at the limit. 0 resets the count."""
        self._slow_count = self._slow_count + 1 if seconds else 0
        if self._slow_count < MAX_SLOW_INTERVALS:
            return
        if seconds < 0:
            self._reject_source("timestamps keep going backwards; put the oldest sample first")
        self._reject_source(
            f"the source is too slow: its samples are {seconds:.3g} s apart "
            f"({1 / seconds:.3g} Hz) and the model segments at {self._rate:g} Hz; sample at "
            f"{self._rate / MAX_STEPS_PER_SAMPLE:.3g} Hz or more, or check the clock's unit"
        )

    def _reject_source(self, message: str) -> NoReturn:
        self.reset()
        raise BadValueError(message)
