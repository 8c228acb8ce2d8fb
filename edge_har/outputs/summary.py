"""A run's current prediction, open bout and totals, and their text formats."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from edge_har._utils.formatting import format_count, sanitize_text
from edge_har.activity.events import Event
from edge_har.outputs.base import Output, Update, Write
from edge_har.results import Prediction
from edge_har.sources import Source
from edge_har.spec import REGRESSION, Spec

MAX_VALUES = 6
"""The maximum number of regression outputs in one line."""


@dataclass
class Total:
    bouts: int = 0
    reps: int = 0
    seconds: float = 0


class Summary(Output):
    """Accumulates a run's state. It is an output, and also a part of outputs that display it."""

    def __init__(self) -> None:
        self.prediction: Prediction | None = None
        """The latest prediction, or None after a gap."""
        self.bout: Event | None = None
        """The open bout's latest event."""
        self.totals: dict[str, Total] = {}
        """The totals of the ended bouts, by label."""

    def open(self, source: Source, spec: Spec) -> AbstractContextManager[Write]:
        return nullcontext(self.write)

    def write(self, update: Update) -> None:
        if update.predictions:
            self.prediction = update.predictions[-1]
        elif update.chunk and update.chunk.gap:
            self.prediction = None
        for event in update.events:
            self.bout = None if event.kind == "bout_end" else event
            if not self.bout:
                total = self.totals.setdefault(event.label, Total())
                total.bouts += 1
                total.reps += event.count
                total.seconds += event.duration


def format_prediction(prediction: Prediction) -> str:
    if prediction.fault:
        return f"input fault: {prediction.fault.replace('_', ' ')}"
    if prediction.is_empty:
        return "nobody in view"
    if prediction.task == REGRESSION:
        return "  ".join(f"{value:.4g}" for value in prediction.scores[:MAX_VALUES])
    if prediction.labels is not None:
        return sanitize_text(", ".join(prediction.labels)) or "no active label"
    if prediction.label is None:
        return "unsure"
    return f"{sanitize_text(prediction.label)}  {prediction.confidence:.0%}"


def format_event(event: Event, now: float | None = None) -> str:
    """Return a description such as `squats, 12 reps, 38 s, 19 a minute`."""
    reps = event.count and format_count(event.count, "rep")
    cadence = event.cadence and f"{event.cadence:.0f} a minute"
    seconds = f"{(event.time if now is None else now) - event.start:.0f} s"
    return ", ".join(part for part in (sanitize_text(event.label), reps, seconds, cadence) if part)
