"""Sampling frames by timestamp, so that a model's steps are independent of the camera's rate."""

import math

from edge_har.spec import Spec

GAP_SECONDS = 1.0
JITTER_SECONDS = 0.015


def get_frame_rate(spec: Spec) -> float:
    """Return the number of frames per second that the model consumes."""
    return spec.rate * spec.input.merge


class FrameSampler:
    """A fixed-rate clock from the first frame. A tick selects the first frame at or after it.

        ticks    |     |     |     |     |
        frames   a  b  c  d           e  f        output: a c e e f

    Unselected frames do not affect the result, so a source need not convert them.
    """

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._tolerance = min(JITTER_SECONDS, 0.49 / rate)
        self.reset()

    def reset(self) -> None:
        self._start = self._last_time = math.inf
        self._tick_count = 0

    def sample_frame(self, time: float) -> tuple[list[float], bool]:
        """Return the times of the ticks that select this frame, and whether a gap precedes it."""
        gap = False
        if not self._last_time <= time <= self._start + self._tick_count / self._rate + GAP_SECONDS:
            gap = self._tick_count > 0
            self._start, self._tick_count = time, 0
        first, self._last_time = self._tick_count, time
        self._tick_count = math.floor((time - self._start + self._tolerance) * self._rate) + 1
        return [self._start + tick / self._rate for tick in range(first, self._tick_count)], gap
