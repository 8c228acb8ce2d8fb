"""Classification metrics from true labels and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edge_har._utils.types import Array
from edge_har.evaluation.recordings import RecordingEvaluation


class ClassMetrics(NamedTuple):
    """Per-class metrics. An undefined metric, such as the recall of an absent class, is None."""

    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    false_negative_rate: float | None
    auc: float | None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores and the true labels. Every metric is between 0 and 1."""

    labels: tuple[str, ...]
    truth: Array
    scores: Array
    groups: Array
    """The `split_group` of each prediction's clip."""
    protocol: str = ""
    """A sentence that states which groups were tested, and whether they were training data."""
    whole_clips: "Evaluation | None" = None
    """For video: one prediction for each clip. The other metrics are for live-rate windows."""
    recordings: RecordingEvaluation | None = None
    """Smoothed labels and bouts on whole recordings. None for array windows, and in `train`."""

    @cached_property
    def confusion(self) -> Array:
        """Counts, with a row for each true label and a column for each predicted label."""
        size = len(self.labels)
        cells = self.truth * size + self.scores.argmax(axis=1)
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / len(self.truth))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that have windows in the data."""
        return float(np.mean([row.f1 for row in self.per_class.values() if row.f1 is not None]))

    @cached_property
    def per_class(self) -> dict[str, ClassMetrics]:
        return {
            label: self._compute_class_metrics(index) for index, label in enumerate(self.labels)
        }

    @property
    def per_person(self) -> dict[str, float]:
        """Accuracy for each of the `groups`."""
        names, group_indices = np.unique(self.groups, return_inverse=True)
        correct_counts = np.bincount(group_indices, self.scores.argmax(axis=1) == self.truth)
        return dict(
            zip(names.tolist(), (correct_counts / np.bincount(group_indices)).tolist(), strict=True)
        )

    def compute_roc(self, index: int) -> tuple[Array, Array] | None:
        """Return the one-vs-rest false and true positive rates of label `index`, if defined."""
        order = np.argsort(-self.scores[:, index])
        positive = self.truth[order] == index
        if positive.all() or not positive.any():
            return None
        # Quantized models give many equal scores, and no threshold falls between those.
        ends = np.append(np.diff(self.scores[order, index]) != 0, True)
        fpr, tpr = (np.append(0, np.cumsum(mask)[ends]) for mask in (~positive, positive))
        return fpr / fpr[-1], tpr / tpr[-1]

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "protocol": self.protocol,
            "labels": list(self.labels),
            "confusion": self.confusion.tolist(),
            "per_class": {label: row._asdict() for label, row in self.per_class.items()},
            "per_person": self.per_person,
            "whole_clips": self.whole_clips.to_dict() if self.whole_clips else None,
            "recordings": self.recordings.to_dict() if self.recordings else None,
        }

    def _compute_class_metrics(self, index: int) -> ClassMetrics:
        true_positives = int(self.confusion[index, index])
        support, predicted = int(self.confusion[index].sum()), int(self.confusion[:, index].sum())
        auc = None
        if curve := self.compute_roc(index):
            fpr, tpr = curve
            auc = float(np.diff(fpr) @ (tpr[1:] + tpr[:-1]) / 2)
        return ClassMetrics(
            support=support,
            precision=_compute_ratio(true_positives, predicted),
            recall=_compute_ratio(true_positives, support),
            f1=_compute_ratio(2 * true_positives, support + predicted) if support else None,
            false_negative_rate=_compute_ratio(support - true_positives, support),
            auc=auc,
        )


def pool_evaluations(folds: Sequence[Evaluation], protocol: str) -> Evaluation:
    """Concatenate the predictions of `folds` into one evaluation."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(fold, name) for fold in folds])
        for name in ("truth", "scores", "groups")
    }
    clips = [fold.whole_clips for fold in folds if fold.whole_clips]
    whole_clips = pool_evaluations(clips, protocol) if clips else None
    return replace(folds[0], **arrays, protocol=protocol, whole_clips=whole_clips)


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
