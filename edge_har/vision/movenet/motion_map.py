"""A low-resolution map of recent motion in the frame."""

import cv2
import numpy as np

from edge_har._utils.types import Array
from edge_har.vision.resize import Box

GRID_CELLS = 80
"""The number of cells along the frame's longer side."""
NOISE_THRESHOLD = 20
"""The maximum brightness change between frames of a static scene."""
DECAY_RATE = 0.25


class MotionMap:
    """For each cell, a moving average of the fraction of neighbouring cells that changed."""

    def __init__(self) -> None:
        self._previous = self._motion = np.zeros((0, 0), np.float32)
        self._cell_size = 1

    def add_frame(self, frame: Array) -> None:
        self._cell_size = step = max(1, max(frame.shape) // GRID_CELLS)
        current = frame[::step, ::step, frame.shape[2] // 2].astype(np.float32)
        if current.shape != self._previous.shape:
            self._previous, self._motion = current, np.zeros_like(current)
        changed = (np.abs(current - self._previous) > NOISE_THRESHOLD).astype(np.float32)
        cv2.accumulateWeighted(cv2.blur(changed, (7, 7)), self._motion, DECAY_RATE)
        self._previous = current

    @property
    def max_motion(self) -> float:
        return float(self._motion.max())

    def get_motion_at(self, keypoints: Array) -> float:
        rows, columns = (keypoints[:, :2] // self._cell_size).astype(int).T
        cells = np.ravel_multi_index((rows, columns), self._motion.shape, mode="clip")
        return float(self._motion.take(cells).mean())

    def get_motion_box(self) -> Box:
        """Return a square `Box` around the motion peak, sized to contain a person."""
        moments = cv2.moments(np.maximum(self._motion - 0.3 * self.max_motion, 0))
        y, x, *variances = (moments[key] / moments["m00"] for key in ("m01", "m10", "mu02", "mu20"))
        rows = len(self._motion)
        side = min(max(7 * max(variances) ** 0.5, 0.35 * rows), 1.1 * rows)
        return Box.from_centre(*(self._cell_size * cells for cells in (y, x, side, side)))
