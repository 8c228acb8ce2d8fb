"""The chunk of samples that decoders, clocks, sources and front ends exchange."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
Doubles = NDArray[np.float64]

MAX_VALUE = 1e30
"""A larger reading or timestamp is corrupt, and would overflow later arithmetic."""


@dataclass(slots=True, eq=False)
class Chunk:
    """Consecutive samples or frames. It unpacks as `values, times, gap`."""

    values: NDArray[Any]
    """Samples `(n, channels)`, or uint8 frames `(n, height, width, channels)`, RGB or grey."""
    times: Doubles | None
    """Seconds since the first sample. None if the rate is unknown."""
    gap: bool = False
    """Data was lost before this chunk, so no window may span its start."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.values, self.times, self.gap))


@dataclass(frozen=True)
class Layout:
    """The channel layout of a board. Fields that the board does not report are None."""

    names: tuple[str, ...]
    units: tuple[str | None, ...]
    has_stated_names: bool = True
    """False if the names are inferred from the values alone."""
    rate: float | None = None
    time_unit: str | None = None
    selectors: Mapping[str, int] | None = field(default=None, compare=False)
    """The channel index for each title and `#N` of a text line. N also counts a timestamp."""


@dataclass(slots=True, eq=False, kw_only=True)
class DecodedChunk(Chunk):
    """A decoder's output. Its `times` are the board's raw timestamps, until a `Clock` maps them."""

    layout: Layout
    lost_count: int = 0
    """Samples known to be missing before this chunk. A short loss does not set `gap`."""
