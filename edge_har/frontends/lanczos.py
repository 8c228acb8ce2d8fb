"""Computes the samples and weights of each step, from the timestamps alone.

A step is a windowed-sinc average of the samples around it. The kernel is as wide as the slower
of the two rates requires, so it serves as both interpolation and anti-aliasing filter:

    samples    . . . . . . . . . . . . . . . . .
    steps      |     |     |     |     |     |
    kernel     <-----------------+----------------->    three steps, or samples, each way

Timestamps are integer ticks from the next step. A constant rate therefore repeats a few patterns,
and their plans are cached.
"""

import functools
from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array, Floats

LOBES = 3
TICKS_PER_STEP = 1024
MAX_TIMESTAMPS_PER_STEP = 8
"""Timestamps at a higher density count as one: their samples came in a burst."""
GRID_TOLERANCE = 0.01
"""A timestamp within this fraction of a step from the grid is rounded to it."""
MAX_STEPS_PER_SAMPLE = 3

_KERNEL_POINTS = 1024 * LOBES
_DISTANCES = np.linspace(0, LOBES, _KERNEL_POINTS + 1)
_KERNEL = np.sinc(_DISTANCES) * np.sinc(_DISTANCES / LOBES)


class Kernels(NamedTuple):
    """One kernel per step. They differ in length, so their taps are concatenated."""

    taps: Array
    weights: Floats | None = None
    """None where every step is a sample."""
    offsets: Array | None = None

    def apply(self, values: Floats) -> Floats:
        """Filter `values` of shape (channels, samples) to (channels, steps)."""
        taken: Floats = values.take(self.taps, axis=1)
        if self.weights is None or self.offsets is None:
            return taken
        taken *= self.weights
        return np.add.reduceat(taken, self.offsets, axis=1)


class ResamplingPlan(NamedTuple):
    sample_count: int
    """The number of samples before the first gap. The plan covers only those."""
    kernels: Kernels
    """The kernels of the steps that are ready."""
    consumed_count: int
    """The number of samples that no later step needs."""
    remaining_timestamps: bytes
    """The timestamps of the other samples, relative to the first pending step."""
    pending_requirements: list[tuple[float, float]]
    """For each pending step: the minimum count of further samples, and timestamp in steps."""
    slow_intervals: list[float]
    """For each new timestamp: the steps per sample if above the limit, otherwise zero."""
    largest_burst: int
    """The size of the largest burst, or zero if there is no burst."""


@functools.lru_cache(maxsize=16)
def compute_resampling_plan(ticks: bytes, old_count: int, max_steps: float) -> ResamplingPlan:
    """Return the plan for float64 `ticks`. The first `old_count` are from the previous plan."""
    times = np.frombuffer(ticks) / TICKS_PER_STEP
    intervals = times[1:] - times[:-1]
    if len(gaps := ((intervals < 0) | (intervals > max_steps)).nonzero()[0]):
        times = times[: gaps[0] + 1]
    knots, knot_times = _find_burst_starts(times)

    # Each step's fractional sample index, and its kernel's radius in samples.
    padded_grid = np.arange(-LOBES, max(knot_times[-1] // 1 + 1, 0) + LOBES, dtype=float)
    positions = _interpolate_values(padded_grid, knot_times, knots)
    grid, centres = padded_grid[LOBES:-LOBES], positions[LOBES:-LOBES]
    behind, ahead = centres - positions[: -2 * LOBES], positions[2 * LOBES :] - centres
    radius = np.maximum(np.minimum(behind, ahead), LOBES)
    radius[(radius == LOBES) & (centres == np.rint(centres))] = 1  # the sample is the step

    ends, min_times = np.ceil(centres + radius), grid + LOBES * (behind > LOBES)
    pending = ((ends > knots[-1] + 1) | (min_times > knot_times[-1])).nonzero()[0]
    count = int(pending[0]) if len(pending) else len(grid)
    if np.count_nonzero(radius[:count] > 1):
        uniform = knot_times
        if len(knots) < len(times):  # space the samples of each burst uniformly
            uniform = _interpolate_values(np.arange(len(times)), knots, knot_times)
        kernels = _compute_kernels(uniform, grid[:count], centres[:count], radius[:count])
    else:
        kernels = Kernels(centres[:count].astype(np.intp))

    consumed = int(knots[max(knots.searchsorted(positions[count] - LOBES, "right") - 1, 0)])
    required = zip(ends[count:].tolist(), min_times[count:].tolist(), strict=True)
    periods = (knot_times[1:] - knot_times[:-1]) / (knots[1:] - knots[:-1])
    periods = periods[knots[1:].searchsorted(old_count) :]
    slow = periods > MAX_STEPS_PER_SAMPLE + GRID_TOLERANCE
    slow_intervals = (periods * slow).tolist() if np.count_nonzero(slow) else [0.0][: len(periods)]
    return ResamplingPlan(
        len(times),
        kernels,
        consumed,
        remaining_timestamps=((times[consumed:] - count) * TICKS_PER_STEP).tobytes(),
        pending_requirements=[(end - len(times), time - count) for end, time in required],
        slow_intervals=slow_intervals,
        largest_burst=len(times) - len(knots) and int(np.diff(knots, append=len(times)).max()),
    )


def _find_burst_starts(times: Array) -> tuple[Array, Array]:
    """Return the indices and times of the samples that begin a burst."""
    cells = np.rint(times * MAX_TIMESTAMPS_PER_STEP)
    knots = np.concatenate(([True], cells[1:] > cells[:-1])).nonzero()[0]
    starts = times[knots]
    nearest = np.rint(starts)
    return knots.astype(float), np.where(np.abs(starts - nearest) < GRID_TOLERANCE, nearest, starts)


def _interpolate_values(x: Array, known_x: Array, known_y: Array) -> Array:
    """Interpolate with an offset that makes rounding independent of the first index."""
    offset = 1.5 * 2**30
    return np.asarray(np.interp(x, known_x, known_y + offset) - offset)


def _compute_kernels(times: Array, grid: Array, centres: Array, radius: Array) -> Kernels:
    starts = np.maximum(np.floor(centres - radius) + 1, 0).astype(np.intp)
    sizes = np.ceil(centres + radius).astype(np.intp) - starts
    offsets = sizes.cumsum() - sizes

    def sum_per_kernel(per_tap: Array) -> Array:
        return np.add.reduceat(per_tap, offsets)

    taps = np.arange(offsets[-1] + sizes[-1]) + (starts - offsets).repeat(sizes)
    distances = np.abs(taps - centres.repeat(sizes)) * (_KERNEL_POINTS / radius).repeat(sizes)
    weights = _KERNEL.take((distances + 0.5).astype(np.intp))
    weights /= sum_per_kernel(weights).repeat(sizes)

    # Irregular timestamps shift a kernel's centroid. A linear correction keeps a ramp exact.
    lags = times.take(taps) - grid.repeat(sizes)
    error = sum_per_kernel(weights * lags)
    slope = weights * weights
    lags -= (sum_per_kernel(slope * lags) / sum_per_kernel(slope)).repeat(sizes)
    slope *= lags
    weights -= slope * (error / (sum_per_kernel(slope * lags) + 1e-12)).repeat(sizes)
    return Kernels(taps, weights.astype(np.float32), offsets)
