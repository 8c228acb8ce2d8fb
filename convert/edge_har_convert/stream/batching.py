"""Evaluates a recurrence on all open windows as one batch.

Each window starts from zero state, so no arithmetic is saved. But overlapping windows advance
together as the rows of one batch: matrix × matrix, not matrix × vector. With a sequence of 5
rows and 2 new ones, a hop has two timesteps, and batch row 0 is the window that ends:

    timestep       0  1
    batch row 0    3  4     its output is the result
    batch row 1    1  2     batch row 0 in the next hop
    batch row 2       0     starts in mid-hop

A window's edges are not batched: its head runs before the batched timesteps, its tail after.
"""

from collections.abc import Callable

from edge_har_convert.emit import recurrent
from edge_har_convert.network import Recurrent
from edge_har_convert.stream.state import StateRegistry
from edge_har_convert.stream.values import Grid, StreamingValue, Value
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Tensor


class BatchedValue(Value):
    """A sequence that differs in every window: one tensor per timestep, one batch row per window.

    The timesteps are the newest window's head, the new rows, then the oldest window's tail.
    """

    def __init__(self, grid: Grid, compute: Callable[[], list[Tensor]], states: StateRegistry):
        super().__init__(self._collect_window)
        self.states, self.grid = states, grid
        self.get_timesteps = self._memoize_emitter(compute)

    def _collect_window(self) -> Tensor:
        """Append each open window's new rows to the rows that were cached in earlier hops."""
        rows, body, tail = _split_timesteps(self.grid, self.get_timesteps())
        for index in reversed(range(self.grid.open_window_count)):
            rows += [build.slice_axis(x, index, index + 1) for x in body if index < x.shape[0]]
            if index:
                rows = [self.states.delay_value(build.concat(rows), self.grid.period)]
        return build.concat(rows + tail)


def get_timestep_inputs(x: StreamingValue | BatchedValue) -> list[Tensor]:
    """Return the input of each timestep. A row that all windows share is broadcast."""
    if isinstance(x, BatchedValue):
        return x.get_timesteps()
    grid, body = x.grid, x.grid.body
    spans = [
        (0, body.start, grid.newest_window_offset),
        (body.stop - grid.new_row_count, body.stop, 0),
        (body.stop, grid.length, 0),
    ]
    return [row for span in spans if span[0] < span[1] for row in build.unstack(x.get_rows(*span))]


def emit_batched_recurrence(
    op: Recurrent, x: StreamingValue | BatchedValue, states: StateRegistry
) -> list[Tensor]:
    """Emit `op` on all open windows, and return its output at every timestep."""
    grid, batch_size, outputs = x.grid, x.grid.open_window_count, []
    head, body, tail = _split_timesteps(grid, get_timestep_inputs(x))
    join_index = batch_size * grid.new_row_count - len(grid.body)

    def run_timesteps(state: recurrent.State, timesteps: list[Tensor]) -> recurrent.State:
        for projected in timesteps:
            state = recurrent.emit_cell_step(op, projected, state)
            outputs.append(state[0])
        return state

    row = body[0].shape[1:]
    zeros = recurrent.create_zero_state(op, (batch_size - 1, *row))
    older, store = states.create_delay_line(zeros, grid.period)
    newest = run_timesteps(recurrent.create_zero_state(op, (1, *row)), head)
    older = run_timesteps(older, body[:join_index])
    joined = [build.concat(pair) for pair in zip(older, newest, strict=True)]
    batch = run_timesteps(joined, body[join_index:])
    store([build.slice_axis(state, 1, batch_size) for state in batch])
    run_timesteps([build.slice_axis(state, 0, 1) for state in batch], tail)
    return outputs


def _split_timesteps(grid: Grid, timesteps: list[Tensor]) -> tuple[list[Tensor], ...]:
    """Split `timesteps` into head, body and tail."""
    first, last = grid.body.start, grid.body.start + grid.new_row_count
    return timesteps[:first], timesteps[first:last], timesteps[last:]
