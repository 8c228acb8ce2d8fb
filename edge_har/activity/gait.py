"""Classification of cycles as strides, which contain two steps.

The signal's period is one stride at the wrist or thigh, and one step at the waist. A stride has two
peaks in the acceleration magnitude, so the step count is independent of the sensor placement.
"""

import numpy as np

from edge_har._utils.types import Array

STRIDE_SECONDS = (0.62, 1.33)
RUNNING_SECONDS = 0.88
MIN_FOOTFALL, MAX_WALKING_SWING = 0.05, 0.6
"""In g. A wider swing at a walking pace is an exercise, such as a jumping jack."""
FOOTFALL_OVER_STRIDE, WRIST_FOOTFALL_OVER_STRIDE = 0.85, 0.2
MAX_WRIST_SECONDS, MAX_WRIST_SWING = 1.1, 0.4
"""A walker's arm swings this fast and this little, and its swing can dominate the footfalls."""
DECAY = 0.8


class StrideClassifier:
    """Averages the harmonics of one set of three-axis cycles."""

    def __init__(self) -> None:
        self._totals = np.zeros(5)

    def is_stride(self, cycle: Array, rate: float) -> bool:
        """Return whether `cycle` contains two steps, from the moving average of harmonics."""
        if len(cycle) < 5 or cycle.shape[1:] != (3,):
            return False
        magnitude = np.linalg.norm(cycle, axis=1)
        waves = np.exp(2j * np.pi * np.outer((1, 2), np.arange(len(cycle))) / len(cycle))
        # Not `@`, whose BLAS kernels would add a third of a megabyte to every run.
        spectrum = np.einsum("ws,sc->wc", waves, np.column_stack((magnitude, cycle)))
        gravity = 1e-30 + len(cycle) * np.linalg.norm(cycle.mean(axis=0))
        amplitudes = 2 * np.abs(spectrum) / gravity
        latest = 1, len(cycle) / rate, *amplitudes[:, 0], np.linalg.norm(amplitudes[0, 1:])
        self._totals = DECAY * self._totals + np.array(latest)
        seconds, stride, footfall, swing = self._totals[1:] / self._totals[0]
        is_wrist = seconds <= MAX_WRIST_SECONDS and swing <= MAX_WRIST_SWING
        min_ratio = WRIST_FOOTFALL_OVER_STRIDE if is_wrist else FOOTFALL_OVER_STRIDE
        return bool(
            STRIDE_SECONDS[0] <= seconds <= STRIDE_SECONDS[1]
            and footfall > max(MIN_FOOTFALL, min_ratio * stride)
            and (seconds <= RUNNING_SECONDS or swing <= MAX_WALKING_SWING)
        )
