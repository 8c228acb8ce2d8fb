"""The interface of every source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from edge_har.results import Fault
from edge_har.spec import Channel
from firmware_bridge.samples import Chunk as Chunk


@dataclass
class Health:
    """Cumulative source counters, in samples or frames."""

    received: int = 0
    lost: int = 0
    """Lost in transmission, or dropped because the reader lagged."""
    rejected: int = 0
    """Lines, packets or rows that were not valid data."""
    gaps: int = 0
    reconnects: int = 0
    rate: float | None = None
    connected: bool = True
    fault: Fault | None = None
    """The input fault in the latest window."""
    faults: int = 0
    """The number of input faults that have started."""


class Source(ABC):
    """An iterable of chunks. It reports recoverable errors through `logging`."""

    live: bool = False
    """Data arrives in real time, and may never end."""
    channels: tuple[Channel, ...] = ()
    """A sensor's columns, known after the first chunk. Empty for video."""
    trust_units: bool = False
    """The user has confirmed the unit, so the magnitude of gravity is not checked."""
    captured_at: float | None = None
    """The `time.monotonic` at which a live camera captured the latest chunk's frame."""
    decode_seconds: float = 0.0
    """The CPU time that a live camera's thread has spent converting frames."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.health = Health()

    @abstractmethod
    def __iter__(self) -> Iterator[Chunk]: ...

    @abstractmethod
    def close(self) -> None: ...

    def send_prediction(self, activity: int | None, confidence: float, late: float = 0) -> None:  # noqa: B027
        """Send `activity`, a label index or None for no label, to the device.

        `late` is the seconds of input received after the prediction's window.
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
