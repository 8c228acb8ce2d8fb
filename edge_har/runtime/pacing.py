"""Limits the computation per frame, so that latency does not accumulate with a live camera."""

from collections import deque
from time import perf_counter

from edge_har.frontends import Steps
from edge_har.spec import Spec

DECAY_PER_HOP = 0.7
MAX_LOAD = 0.9
"""A model whose step takes less than this fraction of a step period can catch up."""
MAX_SKIPPED_FRACTION = 0.1
MAX_REPEAT_SECONDS, MAX_REPEATED_FRACTION = 0.35, 0.5
"""Frames further apart than this alias fast exercises, if they fill this fraction of a window."""


class Pacer:
    """Limits the step count per frame, and flags windows distorted by skipped or repeated steps.

    After dropped frames, the front end repeats the newest frame to preserve the window's duration.
    A model that is slower than real time receives only the newest step, to bound the latency.
    """

    def __init__(self, spec: Spec) -> None:
        self._period, self._hop, self._window = 1 / spec.rate, spec.hop, spec.window
        self._start_time = self._step_seconds = 0.0
        self._fed_count, self._has_predicted = 0, False
        # For each step of the window: the steps skipped before it, and whether it is a long repeat.
        self._skip_counts: deque[int] = deque(maxlen=spec.window)
        self._long_repeats: deque[bool] = deque(maxlen=spec.window)

    def limit_steps(self, segments: list[Steps]) -> list[Steps]:
        """Return the subset of `segments` to feed. Call `record_inference` after inference."""
        self._start_time, self._fed_count = perf_counter(), 0
        if not segments:
            return segments
        steps = segments[-1]
        # A model so slow that each step leaves a gap must still fill a window, to report that.
        gap = steps.gap and self._has_predicted
        if gap:
            self._has_predicted = False
            self._skip_counts.clear()
            self._long_repeats.clear()
        can_catch_up = self._step_seconds < MAX_LOAD * self._period
        count = self._fed_count = len(steps.values) if can_catch_up else 1
        skip_count = self._window if steps.gap and not gap else len(steps.values) - count
        is_long_repeat = count > 2 and count * self._period > MAX_REPEAT_SECONDS
        self._skip_counts.extend([skip_count] + [0] * (count - 1))
        self._long_repeats.extend([is_long_repeat] * count)
        faults = steps.faults and steps.faults[-count:]
        if (skip_count and sum(self._skip_counts) > MAX_SKIPPED_FRACTION * self._window) or (
            is_long_repeat and sum(self._long_repeats) > MAX_REPEATED_FRACTION * self._window
        ):
            faults = ["too_slow"] * count
        values, is_empty = steps.values[-count:], steps.is_empty and steps.is_empty[-count:]
        times, joints = (None if x is None else x[-count:] for x in (steps.times, steps.keypoints))
        return [Steps(values, times, gap, joints, faults, is_empty)]

    def record_inference(self, has_predicted: bool) -> None:
        self._has_predicted |= has_predicted
        if self._fed_count:
            # One inference serves a hop. The estimate rises immediately and decays slowly.
            latest = (perf_counter() - self._start_time) / max(self._fed_count, self._hop)
            self._step_seconds = max(latest, self._step_seconds * DECAY_PER_HOP ** (1 / self._hop))
