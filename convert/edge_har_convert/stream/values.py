"""A node's value for the window that ends with this hop. Operators are emitted on demand."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from edge_har_convert.stream.state import StateRegistry
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Tensor, assign_layer

Result = TypeVar("Result", Tensor, list[Tensor])


class Value:
    """A value that is recomputed for every window."""

    layer = ""
    """The layer to which the emitted operators are assigned."""

    def __init__(self, compute: Callable[[], Tensor]) -> None:
        self.get_window = self._memoize_emitter(compute)

    def _memoize_emitter(self, compute: Callable[..., Result]) -> Callable[..., Result]:
        @functools.cache
        def emit_operators(*span: int) -> Result:
            result = compute(*span)
            assign_layer(result if isinstance(result, list) else [result], self.layer)
            return result

        return emit_operators


@dataclass(frozen=True)
class Grid:
    """The layout of a sequence's rows in its window.

    Rows in `body` are shared: a later window has the same values at lower indices. Those before
    and after it (head and tail) depend on the window's padding, and so on the window.

        window k      h h b b b b B B t        B: the new rows, computed in this hop
        window k + 1      h h b b b b B B t
    """

    length: int
    body: range
    stride: int
    """Input steps from one row to the next."""
    hop: int

    @property
    def period(self) -> int:
        """The number of hops until window rows realign: 1 if `stride` divides `hop`."""
        return self.stride // math.gcd(self.hop, self.stride)

    @property
    def new_row_count(self) -> int:
        """Rows that the window advances by in one period."""
        return self.hop // math.gcd(self.hop, self.stride)

    @property
    def open_window_count(self) -> int:
        """The number of open windows: the current window, and later ones with a started body."""
        return math.ceil(len(self.body) / self.new_row_count)

    @property
    def newest_window_offset(self) -> int:
        """Input steps from this window to the newest open window."""
        return (self.open_window_count - 1) * self.new_row_count * self.stride

    @property
    def is_streamable(self) -> bool:
        return len(self.body) > self.new_row_count


ComputeRows = Callable[[int, int, int], Tensor]
"""Computes rows from start to stop, of the window that begins `offset` input steps later."""


class StreamingValue(Value):
    """Computes only the new rows and the edges, and caches the rest."""

    def __init__(self, grid: Grid, compute: ComputeRows, states: StateRegistry, cache: bool = True):
        super().__init__(lambda: self.get_rows(0, grid.length))
        self.grid, self._states, self._cached = grid, states, cache
        self._compute = self._memoize_emitter(compute)
        self._history: Tensor | None = None

    def get_rows(self, start: int, stop: int, offset: int = 0) -> Tensor:
        if not self._cached:
            return self._compute(start, stop, offset)
        body, parts = self.grid.body, []
        if start < body.start:
            early = self._states.early_heads and not offset
            head = self._early_head if early else self._compute(0, body.start, offset)
            parts.append(build.slice_axis(head, start, min(stop, body.start)))
        if shared := range(max(start, body.start), min(stop, body.stop)):
            shift = offset // self.grid.stride
            parts.append(self._get_shared_rows(shared.start + shift, shared.stop + shift))
        if stop > body.stop:
            tail = self._compute(body.stop, self.grid.length, offset)
            parts.append(build.slice_axis(tail, max(start - body.stop, 0), stop - body.stop))
        return build.concat(parts)

    @functools.cached_property
    def _early_head(self) -> Tensor:
        """The head rows, cached when the window opens, to avoid caching their inputs."""
        grid = self.grid
        head = self._compute(0, grid.body.start, grid.newest_window_offset)
        return self._states.delay_value(head, grid.newest_window_offset // grid.hop)

    def _get_shared_rows(self, start: int, stop: int) -> Tensor:
        end, new_count, period = self.grid.body.stop, self.grid.new_row_count, self.grid.period
        assert stop <= end
        if period == 1:
            latest = self._get_latest_rows(max(end - start, new_count), end - start)
            return build.slice_axis(latest, 0, stop - start)
        # Each hop added a chunk of new rows, and every period-th chunk is this window's.
        chunks = math.ceil((end - start) / new_count)
        hops = (chunks - 1) * period + 1
        history = self._get_latest_rows(hops * new_count, hops * new_count)
        aligned = build.slice_axis(build.reshape(history, (hops, -1)), 0, hops, period)
        first = end - chunks * new_count
        rows = build.reshape(aligned, (-1, *history.shape[1:]))
        return build.slice_axis(rows, start - first, stop - first)

    def _get_latest_rows(self, capacity: int, count: int) -> Tensor:
        """Return the last `count` computed rows, from a history of at least `capacity`."""
        end, new_count = self.grid.body.stop, self.grid.new_row_count
        if self._history is None or self._history.shape[0] < capacity:
            new_rows = self._compute(end - new_count, end, 0)
            self._history = self._states.prepend_history(new_rows, capacity - new_count)
        length = self._history.shape[0]
        return build.slice_axis(self._history, length - count, length)
