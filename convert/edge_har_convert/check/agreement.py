"""The agreement between a converted model's scores and the source model's, for each task."""

import numpy as np

from edge_har._utils.types import Floats
from edge_har.spec import ACTIVE_THRESHOLD, CLASSIFY, MULTILABEL

MIN_RELATIVE_SPREAD = 0.01
"""A fraction of a regression output's magnitude, so a nearly constant one tolerates rounding."""


def compute_agreement(task: str, scores: Floats, expected: Floats) -> float:
    """Return a value from 0 to 1 for two `(windows, outputs)` arrays.

    It is the fraction of windows with the same top class or the same active labels. For
    regression it is 1 minus the worst output's RMS error over its standard deviation.
    """
    finite = np.isfinite(scores).all(1)
    if task == CLASSIFY:
        return float(np.mean(finite & (scores.argmax(1) == expected.argmax(1))))
    if task == MULTILABEL:
        same = (scores >= ACTIVE_THRESHOLD) == (expected >= ACTIVE_THRESHOLD)
        return float(np.mean(finite & same.all(1)))
    if not finite.all():
        return 0.0
    error = np.sqrt(np.square(scores - expected, dtype=float).mean(0))
    spread = np.maximum(expected.std(0, float), MIN_RELATIVE_SPREAD * np.abs(expected).max(0))
    return max(0.0, 1 - float((error / spread.clip(1e-30)).max()))
