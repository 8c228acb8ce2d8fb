"""Detects a camera or video that repeats one frame."""

from edge_har._utils.types import Array

FROZEN_SECONDS = 1.5
"""Longer than a frame lasts in a 1 fps video that was padded to a higher rate."""


class FreezeDetector:
    """Compares frames exactly: sensor noise changes some pixel even in a static scene."""

    def __init__(self, frame_rate: float) -> None:
        self._max_ticks = max(2, FROZEN_SECONDS * frame_rate)
        self.reset()

    def reset(self) -> None:
        self._middle_row = self._frame = b""
        self._repeated_ticks = self._total_ticks = 0

    @property
    def is_still_image(self) -> bool:
        """Whether there were several frames since `reset`, and all were identical."""
        return 0 < self._repeated_ticks == self._total_ticks - 1

    def check_frame(self, frame: Array, tick_count: int = 1) -> bool:
        """Return whether the input is frozen. `frame` spans `tick_count` sampler ticks."""
        # The whole frame is copied only once its middle row has repeated, or if it is the first.
        middle_row = frame[len(frame) // 2].tobytes()
        content = (
            frame.tobytes() if middle_row == self._middle_row or not self._total_ticks else b""
        )
        is_repeated = bool(content) and content == self._frame
        self._middle_row, self._frame = middle_row, content
        self._repeated_ticks = self._repeated_ticks + tick_count if is_repeated else 0
        self._total_ticks += tick_count
        return self._repeated_ticks >= self._max_ticks
