"""Assigns times to a board's samples: by a stated rate, else timestamps, else arrival times."""

import logging
import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import timestamps
from firmware_bridge.samples import Chunk, DecodedChunk, Doubles, Values
from firmware_bridge.timestamps import ARRIVAL_SECONDS, SECONDS_PER_UNIT, find_plausible_units

log = logging.getLogger(__name__)

MAX_SKIP_SECONDS = 3600
MIN_LOSS_PERIODS = 1.7
"""A step between timestamps of over this many sample periods may span lost samples."""
MIN_INFERRED_RATE = 1.5
"""An ambiguous timestamp unit defaults to the longest one that gives at least this rate."""
MAX_SLOW_START_SAMPLES = 20
"""The maximum sample count of the first chunk of a board with a low rate."""
MEASURE_SECONDS, MEASURE_ARRIVALS, FIT_DECAY_SECONDS = 2.0, 4, 30.0
MAX_ARRIVAL_RATE = 5000
MAX_STALE_SAMPLES, MAX_BUFFERED_VALUES = 256, 1 << 22


class Clock:
    """Assigns monotonic sample times. Short losses advance the time; long losses produce a gap."""

    def __init__(self, rate: float | None = None) -> None:
        self.rate = self._given_rate = rate
        self.is_unit_ambiguous = False
        """The timestamps fit two units, and arrival times did not select one."""
        self.duplicate_count = self.lost_count = 0
        """Totals of samples dropped for a repeated timestamp, and of samples known to be lost."""
        self._timeline: BoardTimeline | None = None
        self._first_chunks: list[tuple[DecodedChunk, float | None]] | None = []
        self._next_time = self._lead_seconds = self._carried_pause = 0.0
        self._last_arrival: float | None = None
        self._fit = ArrivalFit()
        self._buffered: list[Chunk] = []
        self._buffered_count, self._is_unthrottled = 0, False

    def assign_times(
        self, chunk: DecodedChunk, arrival: float | None, is_arrival_exact: bool = True
    ) -> list[Chunk]:
        """Return timed chunks. Samples may be buffered until the rate is measured.

        `arrival` is the time of `chunk`'s last byte: an upper bound, unless `is_arrival_exact`.
        """
        if self._first_chunks is not None:
            self._first_chunks.append((chunk, arrival))
            is_first = len(self._first_chunks) == 1 and arrival is not None
            return [] if is_first and self._needs_arrivals(chunk) else self._detect_timestamps()
        if (timeline := self._timeline) and chunk.times is not None:
            timed = timeline.assign_times(chunk.values, chunk.times, chunk.gap)
            self.rate, self.duplicate_count = timeline.rate, timeline.duplicate_count
            self.lost_count = timeline.lost_count
            return timed
        values, lost_count, pause = chunk.values, chunk.lost_count, 0.0
        if arrival is not None:
            pause, self._last_arrival = arrival - (self._last_arrival or arrival), arrival
        stated_rate = self._given_rate or chunk.layout.rate
        rate = stated_rate or self._fit.estimate_rate(converged=False) or self.rate
        pause = self._compute_unexplained_pause(pause, len(values) / rate) if rate else 0.0
        # Too few samples after a sleep complete no window, so the next arrival decides on the gap.
        pause += self._carried_pause
        self._carried_pause = 0.0 if is_arrival_exact else max(pause, 0.0)
        # Sequence numbers reveal every loss. In plain text, only a pause does.
        max_pause = timestamps.compute_gap_threshold(1 / (rate or 1)) + ARRIVAL_SECONDS
        gap = chunk.gap or (chunk.layout.rate is None and is_arrival_exact and pause > max_pause)
        timed = []
        if gap:
            timed, self._fit = self.flush() if rate else [], ArrivalFit()
            self._next_time += min(max(pause, lost_count / (rate or 1), 0), MAX_SKIP_SECONDS)
        elif lost_count and rate:
            self._next_time += lost_count / rate
        self.lost_count += lost_count
        if not stated_rate:
            return timed + self._assign_times_by_arrival(values, arrival, gap)
        self.rate = stated_rate
        return [self._assign_uniform_times(values, gap)]

    def flush(self) -> list[Chunk]:
        """Return the buffered samples, timed by the best estimate of the rate so far."""
        if not self._buffered:
            return self._detect_timestamps() if self._first_chunks else []
        self.rate = self.rate or self._fit.estimate_rate(converged=False)
        if not self.rate or self.rate > MAX_ARRIVAL_RATE:
            self._is_unthrottled, self.rate = True, None
        buffered, self._buffered, self._buffered_count = self._buffered, [], 0
        return [self._assign_uniform_times(chunk.values, chunk.gap) for chunk in buffered]

    def handle_silence(self) -> list[Chunk]:
        """Flush after a read timeout, unless the buffer may be only stale pre-reset samples."""
        rate = self.rate or self._fit.estimate_rate(converged=False)
        first_count = len(self._first_chunks[0][0].values) if self._first_chunks else 0
        is_long = first_count > MAX_SLOW_START_SAMPLES or self._buffered_count > MAX_STALE_SAMPLES
        return self.flush() if rate or is_long else []

    def _compute_unexplained_pause(self, pause: float, duration: float) -> float:
        """Return the seconds of `pause` that the `duration` of the next chunk does not cover."""
        # Input faster than real time builds a lead, so that a stall of its writer is not a gap.
        unexplained = pause - duration - self._lead_seconds
        self._lead_seconds = max(0.0, self._lead_seconds + duration / 2 - pause)
        return unexplained

    def _assign_uniform_times(self, values: Values, gap: bool) -> Chunk:
        if self._is_unthrottled or not self.rate:
            return Chunk(values, None, gap)
        times = np.arange(len(values)) / self.rate + self._next_time
        self._next_time += len(values) / self.rate
        return Chunk(values, times, gap)

    def _assign_times_by_arrival(
        self, values: Values, arrival: float | None, gap: bool
    ) -> list[Chunk]:
        if self._is_unthrottled:
            return [Chunk(values, None, gap)]
        self._buffered.append(Chunk(values, None, gap))
        self._buffered_count += len(values)
        self._fit.add_arrival(len(values), arrival)
        if rate := self._fit.estimate_rate(converged=True):
            self.rate = rate
        is_full = self._buffered_count * values.shape[1] > MAX_BUFFERED_VALUES
        return self.flush() if rate or is_full else []

    def _needs_arrivals(self, chunk: DecodedChunk) -> bool:
        """Return whether inferring the unit requires arrival times (step 1000: 1 Hz or 1 kHz)."""
        step = 0 if chunk.layout.time_unit or self._given_rate else _compute_median_step(chunk)
        is_short = len(chunk.values) <= MAX_SLOW_START_SAMPLES
        return step > 0 and (is_short or len(find_plausible_units(step)) > 1)

    def _detect_timestamps(self) -> list[Chunk]:
        """Create a timeline if the first chunks have usable timestamps, and assign their times."""
        chunks, self._first_chunks = self._first_chunks or [], None
        (first, first_arrival), (last, last_arrival) = chunks[0], chunks[-1]
        if first.times is not None and (step := _compute_median_step(first)):
            unit, max_period = first.layout.time_unit, 1 / MIN_INFERRED_RATE
            tick_count = 0 if last.times is None else last.times[-1] - first.times[-1]
            if first_arrival and last_arrival and tick_count > 0:
                period = (last_arrival - first_arrival) * step / tick_count
                max_period = max(10 * period, timestamps.GAP_SECONDS)
            elif not (unit := unit or timestamps.infer_time_unit(step, first.times[0])):
                self.is_unit_ambiguous = not self._given_rate and bool(find_plausible_units(step))
            units = (u for u in ("s", "ms", "us") if SECONDS_PER_UNIT[u] * step < max_period)
            tick_seconds = SECONDS_PER_UNIT[unit or next(units, "ns")]
            self._timeline = BoardTimeline(tick_seconds, step, first.times[0], self._given_rate)
        return [timed for chunk, arrival in chunks for timed in self.assign_times(chunk, arrival)]


class BoardTimeline(timestamps.Timeline):
    """A live timeline, which also drops duplicates, counts short losses and tracks drift."""

    MAX_JUMP_SECONDS = MAX_SKIP_SECONDS

    def __init__(self, tick_seconds: float, step: float, start: float, rate: float | None) -> None:
        super().__init__(tick_seconds, step)
        self.rate: float = rate or 1 / (step * tick_seconds)
        self.duplicate_count = self.lost_count = 0
        self._mean_step, self._given_step = step, rate and 1 / (rate * tick_seconds)
        self._last_timestamp, self._elapsed_ticks = start - step, -(self._given_step or step)
        self._last_step, self._is_first = step, True

    def assign_times(self, values: Values, raw_times: Doubles, gap: bool) -> list[Chunk]:
        """Return `values` with times in seconds, split at each gap."""
        steps, max_step = self._compute_steps(raw_times), self._get_max_step()
        if has_reversal := steps.min() <= 0:
            self._unwrap_overflows(steps)
        previous_step, self._last_step = self._last_step, steps[-1]
        gap_indices, longest_step, sample_counts = [], steps.max(), None
        if longest_step > MIN_LOSS_PERIODS * self._mean_step:
            lost_counts = self._count_losses(steps, previous_step)
            lost_counts[0] *= not gap
            self.lost_count += int(lost_counts.sum())
            sample_counts = lost_counts + 1
            steps /= sample_counts  # so that a short loss is not a gap
        uniform: slice | NDArray[np.bool_] = slice(None)
        if has_reversal or longest_step > max_step:
            if (steps < 0).any() and not gap:
                log.warning("the board's timestamps decreased: it was probably reset")
            if gap and not steps[0]:
                steps[0] = self._typical_step
            is_new = steps != 0
            self.duplicate_count += int((~is_new).sum())
            values, steps = values[is_new], steps[is_new]
            sample_counts = None if sample_counts is None else sample_counts[is_new]
            if not len(steps):
                return []
            gap_indices = np.flatnonzero(self._find_gaps(steps)).tolist()
            uniform = steps <= max_step
        if self._given_step:
            steps[uniform] = self._given_step
        elif not gap_indices:
            ticks = float(steps.sum())
            weight = 1 if self._is_first else min(1, ticks * self._tick_seconds / MEASURE_SECONDS)
            self._mean_step += weight * (ticks / len(steps) - self._mean_step)
            self.rate = 1 / (self._mean_step * self._tick_seconds)
        times = self._accumulate_times(steps if sample_counts is None else steps * sample_counts)
        self._is_first = False
        return [
            Chunk(values[start:end], times[start:end], gap or start in gap_indices)
            for start, end in pairwise(sorted({0, *gap_indices, len(steps)}))
        ]

    def _count_losses(self, steps: Doubles, previous_step: float) -> NDArray[np.intp]:
        """Return how many lost samples each of `steps` spans; 0 unless it is a short loss.

        A loss follows a regular step. That excludes jitter, bursts and a change of rate.
        """
        period, resolution = self._mean_step, min(1, 1e-3 / self._tick_seconds)
        follows_regular = np.abs(np.append(previous_step, steps[:-1]) - period) < period / 3
        is_long = steps - resolution > MIN_LOSS_PERIODS * period
        is_short = steps <= period + timestamps.MAX_BRIDGED_SECONDS / self._tick_seconds
        counts = np.where(follows_regular & is_long & is_short, steps / period - 1, 0)
        return np.rint(counts).astype(np.intp)


def _compute_median_step(chunk: DecodedChunk) -> float:
    """Return the median step in ticks, or 0 for a coarse, non-monotonic or counter column."""
    if chunk.times is None or len(chunk.times) < 2:
        return 0.0
    steps = np.diff(chunk.times[:12])
    is_counter = chunk.layout.time_unit is None and (steps == 1).all()
    return 0.0 if is_counter or (steps < 0).sum() > 1 else max(timestamps.compute_median(steps), 0)


class ArrivalFit:
    """Estimates the rate by exponentially weighted least squares of arrival time on sample count.

    Samples arrive in bursts, so only their total over several seconds determines the rate.
    """

    def __init__(self) -> None:
        self._sample_count = self._arrival_count = 0
        self._first_time = self._last_time = 0.0
        self._weight = self._mean_count = self._mean_time = self._variance = self._covariance = 0.0

    def add_arrival(self, sample_count: int, arrival: float | None) -> None:
        self._sample_count += sample_count
        if arrival is None:
            return
        self._arrival_count += 1
        if self._arrival_count <= 2:  # the first may be stale or a backlog, so the fit excludes it
            self._first_time = self._last_time = arrival
            self._weight = 0.0
        decay, self._last_time = math.exp((self._last_time - arrival) / FIT_DECAY_SECONDS), arrival
        self._weight = self._weight * decay + 1
        offset = self._sample_count - self._mean_count
        self._mean_count += offset / self._weight
        self._mean_time += (arrival - self._mean_time) / self._weight
        self._variance = self._variance * decay + offset * (self._sample_count - self._mean_count)
        self._covariance = self._covariance * decay + offset * (arrival - self._mean_time)

    def estimate_rate(self, converged: bool) -> float | None:
        """Return the rate in Hz, or None if there is too little data. `converged` requires more."""
        min_seconds = MEASURE_SECONDS if converged else MEASURE_SECONDS / 8
        seconds = self._last_time - self._first_time
        has_enough = self._arrival_count >= MEASURE_ARRIVALS and seconds >= min_seconds
        return self._variance / self._covariance if has_enough and self._covariance > 0 else None
