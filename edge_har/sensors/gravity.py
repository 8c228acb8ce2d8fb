"""Estimation of gravity to infer the acceleration unit, and a filter that separates gravity."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array, Times
from edge_har.sensors.channels import ACCELERATION_UNITS
from firmware_bridge.timestamps import GAP_SECONDS, compute_median

ASSUMED_RATE = 50
"""The rate of samples that have no times. It only sets how many are averaged."""
CUTOFF_HZ = 0.3


@dataclass(frozen=True)
class GravityThresholds:
    """The limits of `measure_gravity`, in g unless stated otherwise.

    Stillness is the norm of a second's mean over its RMS norm: 1 at rest, 0 for zero-mean motion.
    """

    at_rest_seconds: int = 3
    sustained_seconds: int = 4
    max_seconds: int = 8
    at_rest_stillness: float = 0.99
    steady_stillness: float = 0.75
    first_second_stillness: float = 0.93
    sustained_stillness: float = 0.55  # motion without gravity often averages about 1 m/s2
    short_stillness: float = 0.4  # a second of jogging is above this
    max_ambiguous_magnitude: float = 3  # in the signal's unit; a larger one is not 1 g in g
    min_alignment: float = 0.85  # of the per-second means: 1 if they are parallel
    at_rest_range: tuple[float, float] = (0.75, 1.3)
    moving_range: tuple[float, float] = (0.55, 1.8)  # rotation shrinks the mean; swings enlarge it
    rotating_range: tuple[float, float] = (0.3, 1)  # a kick halves the mean, but not the RMS
    min_rotating_rms: float = 0.9
    max_absent: float = 0.2
    max_absent_in_motion: float = 0.5
    max_unsteady: float = 3
    onset_seconds: float = 0.06
    max_onset_ratio: float = 0.08


THRESHOLDS = GravityThresholds()


class GravityEstimate(NamedTuple):
    """The median of an acceleration's per-second mean vectors, in the signal's unit."""

    magnitude: float
    seconds: int = 0
    is_at_rest: bool = False
    is_steady: bool = False
    """The mean has a constant direction, as gravity does, so it is not a residue of motion."""
    starts_at_zero: bool = False
    rms: float = 0.0

    @property
    def unit(self) -> str | None:
        """The unit in which `magnitude` equals 1 g within tolerance, if any."""
        units = (unit for unit, scale in ACCELERATION_UNITS.items() if self.is_one_g(scale))
        return next(units, None) if self.is_steady else None

    def is_one_g(self, scale: float) -> bool:
        low, high = THRESHOLDS.at_rest_range if self.is_at_rest else THRESHOLDS.moving_range
        return low < self.magnitude * scale < high

    def is_plausible_scale(self, scale: float) -> bool:
        """Return whether a stated unit of `scale` g is plausible, allowing for fast rotation."""
        low, high = THRESHOLDS.rotating_range
        has_full_rms = self.is_steady and self.rms * scale > THRESHOLDS.min_rotating_rms
        return self.is_one_g(scale) or (has_full_rms and low < self.magnitude * scale < high)

    def is_absent(self, scale: float | None) -> bool:
        is_moving = self.seconds >= THRESHOLDS.sustained_seconds and not self.is_steady
        limit = THRESHOLDS.max_absent_in_motion if is_moving else THRESHOLDS.max_absent
        return self.starts_at_zero or (scale is not None and self.magnitude * scale < limit)


def measure_gravity(chunks: Iterable[tuple[Array, Times | None]]) -> GravityEstimate:
    """Estimate gravity from x, y, z `chunks`, consuming 1 s at rest or several in motion."""
    blocks, block_times, elapsed, last_time, seconds = [np.empty((0, 3))], [np.empty(0)], 0, None, 0
    for values, times in chunks:
        steps = np.full(len(values), 1 / ASSUMED_RATE)
        if times is not None:
            # A gap adds no evidence, and constant timestamps must not prevent termination.
            steps = np.diff(times, prepend=times[0] if last_time is None else last_time)
            steps, last_time = steps.clip(1e-5, GAP_SECONDS), times[-1]
        blocks.append(values)
        block_times.append(elapsed + steps.cumsum())
        elapsed = block_times[-1][-1]
        while seconds + 1 <= elapsed:
            seconds += 1
            estimate = _estimate_gravity(np.vstack(blocks), np.hstack(block_times), seconds)
            limit = THRESHOLDS.at_rest_seconds if estimate.is_at_rest else THRESHOLDS.max_seconds
            if estimate.unit or seconds >= limit:
                return estimate
    # The input has ended, so all of it is used, in blocks of about a second.
    seconds = max(round(elapsed), 1)
    times = np.hstack(block_times) * seconds / (elapsed + 1e-6)
    return _estimate_gravity(np.vstack(blocks), times, seconds, is_complete=elapsed > 0.5)


def _estimate_gravity(
    values: Array, times: Array, seconds: int, is_complete: bool = False
) -> GravityEstimate:
    is_valid = (times < seconds) & values.any(axis=1)  # loggers fill dropouts with zeros
    values, times, limits = values[is_valid].astype(float), times[is_valid], THRESHOLDS
    if not len(values):
        return GravityEstimate(0.0)
    blocks = np.split(values, np.flatnonzero(np.diff(times.astype(int))) + 1)
    means = np.array([block.mean(axis=0) for block in blocks])
    norms = np.linalg.norm(means, axis=1)
    rms = np.sqrt([np.square(block).sum(axis=1).mean() for block in blocks])
    norm, stillness = compute_median(norms), compute_median(norms / rms)
    min_stillness = limits.first_second_stillness if len(means) == 1 else limits.steady_stillness
    is_aligned = np.linalg.norm(means.sum(axis=0)) > limits.min_alignment * norms.sum()
    is_ambiguous = norm < limits.max_ambiguous_magnitude
    if is_aligned and len(means) >= limits.sustained_seconds:
        min_stillness = limits.sustained_stillness if is_ambiguous else 0
    elif is_complete:  # a short recording, for which no more evidence will come
        min_stillness = limits.steady_stillness if is_ambiguous else limits.short_stillness
    is_steady, is_at_rest = stillness > min_stillness, stillness > limits.at_rest_stillness
    # A hard swing can average 1 g without gravity, but the samples before it are near zero.
    onset = np.linalg.norm(values[times < times[0] + limits.onset_seconds], axis=1)
    is_zero = not is_steady and len(onset) > 1 and onset.max() < limits.max_onset_ratio * norm
    return GravityEstimate(norm, len(means), is_at_rest, is_steady, is_zero, compute_median(rms))


class GravityFilter:
    """A third-order Butterworth low-pass, as UCI-HAR uses, but causal and for uneven times.

    It is a sum of one-pole filters. Each is an exponentially weighted cumulative sum, so numpy
    processes a block at once.
    """

    _POLES = 2 * np.pi * CUTOFF_HZ * np.array([-1, np.exp(2j * np.pi / 3)])
    _RESIDUES = np.array([1, -2j / np.sqrt(3)])  # the complex pole also represents its conjugate
    _BLOCK_SIZE, _MAX_STEP = 256, 1.0  # together they keep the exponentials from overflowing

    def __init__(self) -> None:
        self._last_time: float | None = None

    def __call__(self, acceleration: Array, times: Times, gap: bool = False) -> Array:
        if gap or self._last_time is None:
            self._state = np.zeros((2, 4, 1), complex)
            self._last_time = times[0] - 1 / ASSUMED_RATE
        steps = np.diff(times, prepend=self._last_time).clip(0, self._MAX_STEP)
        self._last_time = times[-1]
        # Dividing by the step response removes the start-up transient.
        rows = np.ones((4, len(times)))
        rows[:3] = acceleration.T
        for start in range(0, len(times), self._BLOCK_SIZE):
            block = slice(start, start + self._BLOCK_SIZE)
            growth = np.exp(-self._POLES[:, None, None] * steps[block].cumsum())
            sums = self._state + (np.diff(growth, prepend=1) * rows[:, block]).cumsum(axis=2)
            sums *= 1 / growth
            self._state = sums[:, :, -1:]
            rows[:, block] = (self._RESIDUES[:, None, None] * sums).real.sum(axis=0)
        gravity: Array = (rows[:3] / rows[3]).T
        return gravity
