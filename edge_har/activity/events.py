"""The events of a bout: its start, each repetition, and its end."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from edge_har.activity.form import Form

Kind = Literal["bout_start", "rep", "bout_end"]


@dataclass(frozen=True, slots=True)
class Event:
    """A bout's start, repetition or end. Times are in seconds, on the input's clock."""

    kind: Kind
    id: int
    """The bout's number, from 1. All of its events share it."""
    label: str
    start: float
    """The bout's start, which precedes its detection. A `rep` can move it earlier."""
    time: float
    """The time of the bout's start, the repetition's end or the bout's end."""
    count: int
    """Repetitions so far."""
    cadence: float | None = None
    """Repetitions per minute: a moving average for `rep`, and the mean for `bout_end`."""
    form: Form | None = None
    """Set only for a `rep` from keypoints."""

    @property
    def duration(self) -> float:
        return self.time - self.start

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "id": self.id,
            "label": self.label,
            "start": round(self.start, 6),
            "time": round(self.time, 6),
            "duration": round(self.duration, 6),
            "count": self.count,
            "cadence": None if self.cadence is None else round(self.cadence, 1),
            "form": self.form and asdict(self.form),
        }
