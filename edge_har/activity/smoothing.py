"""Temporal smoothing of scores into a label, with hysteresis."""

import math

from edge_har._utils.types import Floats
from edge_har.spec import Spec

SMOOTHING_SECONDS = 0.9
SWITCH_MARGIN = 0.07
MIN_LABEL_SCORE, MIN_MARGIN_OVER_CHANCE = 0.4, 0.2
"""A class becomes the label at either threshold, and remains it down to half that score."""
MAX_REGION_EXCESS = 0.35
"""A window this far outside its region sets no new label, and adds the maximum novelty."""
RECOVERY_SECONDS = 3.0
"""The time in which windows at the centre of a region reduce the novelty from 1 to 0."""


class Smoother:
    """Averages recent scores, and switches the label with a hysteresis of `SWITCH_MARGIN`.

    Windows outside their class's region increase a novelty, and those inside decrease it. Motion
    becomes unknown at a novelty of 1 and known at 0, so a small excess takes longer than a large
    one, and a brief outlier keeps the label.
    """

    def __init__(self, spec: Spec) -> None:
        self._labels = [None if label in spec.rest else label for label in spec.labels]
        self._weight = 1 - math.exp(-spec.hop_seconds / SMOOTHING_SECONDS)
        self._novelty_step = spec.hop_seconds / RECOVERY_SECONDS
        self._min_score = min(MIN_LABEL_SCORE, 1 / len(spec.labels) + MIN_MARGIN_OVER_CHANCE)
        self.reset()

    def reset(self) -> None:
        self._average: list[float] = []
        self._index, self._has_label = 0, False
        self._novelty, self._is_unknown = 0.0, False

    def update(self, scores: Floats, distance: float = 0) -> tuple[str | None, float]:
        """Return the label, or None for low scores, unknown motion and rest, and its mean score.

        `distance` is from `Regions.compute_distance`.
        """
        # On a few classes, lists are several times faster than numpy.
        average, weight, previous = scores.tolist(), self._weight, self._average
        if previous:
            pairs = zip(previous, average)  # noqa: B905 (the keyword doubles the cost of zip)
            average = [old + weight * (new - old) for old, new in pairs]
        self._average = average
        best, confidence = max(average), average[self._index]

        excess = distance * distance - best  # a region shrinks as its class's score falls
        if self._novelty or not excess <= 0:
            self._novelty += self._novelty_step * min(MAX_REGION_EXCESS, excess) if previous else 1
            if not 0 < self._novelty < 1:
                self._novelty = self._is_unknown = self._novelty > 0

        if not self._has_label or (best > confidence + SWITCH_MARGIN and best >= self._min_score):
            self._index, confidence = average.index(best), best
            self._has_label = best >= self._min_score and excess < MAX_REGION_EXCESS
        if self._is_unknown or confidence < self._min_score / 2:
            self._has_label = False
        return (self._labels[self._index], confidence) if self._has_label else (None, best)
