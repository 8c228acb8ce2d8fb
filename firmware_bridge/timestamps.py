"""Conversion of timestamps to times and gaps, shared by boards, recordings and the resampler."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.samples import Doubles

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "days": 86_400.0}
GAP_SECONDS, GAP_STEPS = 0.25, 5.01
"""An interval longer than both is a gap. The extra hundredth of a step allows for rounding."""
MAX_BRIDGED_SECONDS = 1.0
"""The longest loss that is not a gap, if timestamps give its duration."""
ARRIVAL_SECONDS = 0.2
"""The longest interval between polls of a port, and so the resolution of arrival times."""
AMBIGUOUS_UNIT_MESSAGE = "cannot infer the timestamp unit from the sample interval"
PLAUSIBLE_RATES = (0.9, 4000)
PLAUSIBLE_UNIX_TIMES = (9e8, 4e9)
COUNTER_PERIODS = (2**16, 2**30, 2**32)
"""The periods of a uint16, MicroPython's ticks, and Arduino's millis() and micros()."""


def compute_gap_threshold(period: float, is_bridged: bool = False) -> float:
    """Return the longest interval, in seconds, that is not a gap at a sample `period`."""
    return max(MAX_BRIDGED_SECONDS + period if is_bridged else GAP_SECONDS, GAP_STEPS * period)


def find_plausible_units(step: float) -> list[str]:
    """Return the units, longest first, in which a timestamp `step` implies a plausible IMU rate."""
    low, high = PLAUSIBLE_RATES
    units = ("days", "s", "ms", "us", "ns")
    return [unit for unit in units if low <= 1 / (step * SECONDS_PER_UNIT[unit]) <= high]


def infer_time_unit(step: float, start: float) -> str | None:
    """Return the unit of timestamps that are `step` apart, or None if it is ambiguous.

    Unless exactly one unit gives a plausible rate, `start` must also be a plausible Unix time.
    """
    units = find_plausible_units(step) or list(SECONDS_PER_UNIT)
    if len(units) > 1:
        low, high = PLAUSIBLE_UNIX_TIMES
        units = [unit for unit in units if low < start * SECONDS_PER_UNIT[unit] < high]
    return units[0] if len(units) == 1 else None


def compute_median(values: Doubles) -> float:
    """Return the median. `np.median` imports `numpy.ma`, which uses over 1 MB of memory."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


class Timeline:
    """Converts successive blocks of timestamps to gaps and to times that never decrease.

    Steps between timestamps are in ticks of `tick_seconds`, which is None if the unit is unknown.
    """

    MAX_JUMP_SECONDS = 1e8
    """A longer step is a corrupt timestamp or a clock adjustment, not elapsed time."""

    def __init__(self, tick_seconds: float | None, typical_step: float = 0.0) -> None:
        self.rate: float | None = None
        self._tick_seconds, self._has_unit = tick_seconds or 1.0, tick_seconds is not None
        self._typical_step = typical_step
        self._last_timestamp, self._elapsed_ticks = math.nan, 0.0

    def _compute_steps(self, timestamps: Doubles) -> Doubles:
        """Return the differences of consecutive timestamps. The first step of a stream is 0."""
        previous = timestamps[0] if math.isnan(self._last_timestamp) else self._last_timestamp
        self._last_timestamp = timestamps[-1]
        return timestamps - np.concatenate(([previous], timestamps[:-1]))

    def _unwrap_overflows(self, steps: Doubles) -> None:
        """Correct, in place, the `steps` at which a counter overflowed."""
        max_step = GAP_STEPS * self._typical_step
        for period in COUNTER_PERIODS:
            steps[(steps < 0) & (steps > -period) & (steps + period < max_step)] += period

    def _get_max_step(self, is_bridged: bool = False) -> float:
        """Return the longest step that is not a gap."""
        if not self._has_unit:
            return GAP_STEPS * self._typical_step
        period = self._typical_step * self._tick_seconds
        return compute_gap_threshold(period, is_bridged) / self._tick_seconds

    def _find_gaps(self, steps: Doubles, is_bridged: bool = False) -> NDArray[np.bool_]:
        """Return a mask of the `steps` that are gaps. A jump is replaced by a typical step."""
        is_gap = (steps < 0) | (steps > self._get_max_step(is_bridged))
        is_jump = (steps < 0) | (steps > self.MAX_JUMP_SECONDS / self._tick_seconds)
        steps[is_jump] = self._typical_step
        return is_gap

    def _accumulate_times(self, steps: Doubles) -> Doubles:
        """Accumulate `steps`, and return each sample's time in seconds since the first sample."""
        elapsed_ticks = self._elapsed_ticks + steps.cumsum()
        self._elapsed_ticks = float(elapsed_ticks[-1])
        return elapsed_ticks * self._tick_seconds
