"""The protocol that every output implements."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from edge_har._utils.types import Floats
from edge_har.activity.events import Event
from edge_har.results import Prediction
from edge_har.sources import Chunk, Source
from edge_har.spec import Spec


class Update(NamedTuple):
    """One chunk from the source, with the predictions and events that it produced."""

    chunk: Chunk | None
    """None with the prediction for a clip shorter than a window, and with the last `bout_end`."""
    predictions: list[Prediction]
    keypoints: Floats | None
    """The latest `(17, 3)` in the frame's pixels, if the model tracks a person and detects one."""
    events: Sequence[Event] = ()


Write = Callable[[Update], None]
"""Called between inferences, so slow work belongs on the output's own thread."""


class Output(Protocol):
    shows_frames: bool = False
    """Whether the output needs every frame, not only those that the model samples."""

    def open(self, source: Source, spec: Spec) -> AbstractContextManager[Write]:
        """Return a context manager for one run, which yields the function that receives updates."""
