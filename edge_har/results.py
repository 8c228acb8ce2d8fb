"""A prediction, and the input faults that it can report."""

from dataclasses import dataclass
from typing import Any, Literal

from edge_har._utils.types import Floats
from edge_har.spec import ACTIVE_THRESHOLD, CLASSIFY, MULTILABEL, Spec

Fault = Literal["stuck", "all_zero", "wrong_scale", "frozen", "too_slow"]
FAULT_MESSAGES: dict[Fault, str] = {
    "stuck": "the sensor repeats one value; check its wiring and restart the board",
    "all_zero": "the sensor reads zero on every channel; check its wiring and power",
    "wrong_scale": "gravity does not read 1 g; check the sensor's unit and range setting",
    "frozen": "the video repeats one frame; restart the camera or check the file",
    "too_slow": (
        "the loop is too slow for the camera; do less work per prediction, "
        "or convert the model with a larger --hop or a lower precision"
    ),
}


@dataclass(slots=True, eq=False)
class Prediction:
    """The result for one window."""

    time: float
    """The window's end in seconds, on the input's clock."""
    scores: Floats
    """One probability per label, or the raw outputs of a regression model. Never smoothed."""
    label: str | None
    """The smoothed label, or None when the model is unsure."""
    confidence: float
    """The smoothed score of the leading label. Zero unless `has_valid_input`."""
    delay: float | None = None
    """Seconds from the newest frame's capture to this prediction, for a live camera."""
    task: str = CLASSIFY
    labels: tuple[str, ...] | None = None
    """Every active label of a multi-label model, most probable first. None for other tasks."""
    fault: Fault | None = None
    """The input fault in this window. With one, there is no label and `scores` is meaningless."""
    is_empty: bool = False
    """Whether a pose model detected no person at the window's end. There is then no label."""

    @property
    def has_valid_input(self) -> bool:
        return not (self.fault or self.is_empty)

    def apply_task(self, spec: Spec) -> None:
        """Set the fields of a multi-label or regression model's prediction from `scores`."""
        self.task = spec.task
        if spec.task == MULTILABEL:
            self.labels = ()
            if self.has_valid_input:
                ranked = sorted(zip(self.scores.tolist(), spec.labels, strict=True), reverse=True)
                self.labels = tuple(label for score, label in ranked if score >= ACTIVE_THRESHOLD)
                self.label = self.labels[0] if self.labels else None
                self.confidence = max(ranked[0][0], 1 - ranked[0][0])

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "time": round(self.time, 6),
            "label": self.label,
            "confidence": self.confidence,
            "scores": self.scores.tolist(),
        }
        if self.delay is not None:
            fields["delay"] = self.delay
        if self.task != CLASSIFY:
            fields["task"] = self.task
        if self.labels is not None:
            fields["labels"] = list(self.labels)
        if self.fault:
            fields["fault"] = self.fault
        return fields
