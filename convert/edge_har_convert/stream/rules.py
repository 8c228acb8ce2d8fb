"""A streaming rule for each primitive. The first rule that applies determines a node's value."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_har_convert import network as net
from edge_har_convert.emit import emit_primitive, recurrent
from edge_har_convert.network import Node
from edge_har_convert.stream import batching
from edge_har_convert.stream.batching import BatchedValue
from edge_har_convert.stream.state import StateRegistry
from edge_har_convert.stream.values import Grid, StreamingValue, Value
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Tensor

CHEAP_FAN_IN = 32
"""With at most this many inputs, recomputing a value is faster than caching it."""
MAX_COLLECTED_WINDOWS = 32
"""Storing every open window's outputs takes copies quadratic in the number of windows."""


def _get_receptive_field(node: Node) -> tuple[int, int, int] | None:
    """Return `span, stride, before`, or None if each output row reads the whole input.

    Output row i reads `span` input rows, from `i * stride - before`.
    """
    op, shape = node.op, node.inputs[0].shape
    match op:
        case net.Reshape():
            rows, remainder = divmod(shape[0], node.shape[0])
            return None if remainder else (rows, rows, 0)
        case _ if op.rank < len(shape):
            return 1, 1, 0
        case net.Sliding():
            return op.spans[0], op.strides[0], op.pads[0][0]
        case net.Slice(kept=kept):
            return 1, kept.step, -kept.start
    return None


def _is_time_invariant(parent: Node, node: Node) -> bool:
    """Return whether `parent` is a constant that `node` broadcasts along time."""
    if not isinstance(parent.op, net.Constant) or not isinstance(node.op, net.Binary | net.MatMul):
        return False
    return len(parent.shape) < len(node.shape) or parent.shape[0] == 1


def _get_input_grids(
    node: Node, inputs: list[Value], kind: type[StreamingValue | BatchedValue]
) -> list[Grid]:
    """Return the time-varying inputs' grids, if all are of `kind` and row i reads only row i."""
    pairs = zip(node.inputs, inputs, strict=True)
    varying = {x: value for x, value in pairs if not _is_time_invariant(x, node)}
    grids = [value.grid for value in varying.values() if isinstance(value, kind)]
    ranks = {len(x.shape) for x in varying}
    aligned = len(ranks) == 1 and all(x.shape[:1] == node.shape[:1] for x in varying)
    by_rows = aligned and (min(ranks) > node.op.rank or isinstance(node.op, net.Reshape))
    return grids if by_rows and len(grids) == len(varying) else []


def stream_pointwise(node: Node, inputs: list[Value], states: StateRegistry) -> Value | None:
    """Stream Dense, activations, merges and everything under TimeDistributed."""
    grids = _get_input_grids(node, inputs, StreamingValue)
    if len({grid.stride for grid in grids}) != 1:
        return None
    body = range(max(grid.body.start for grid in grids), min(grid.body.stop for grid in grids))
    grid = replace(grids[0], body=body)

    def compute_rows(*span: int) -> Tensor:
        rows = (
            x.get_rows(*span) if isinstance(x, StreamingValue) else x.get_window() for x in inputs
        )
        return emit_primitive(node.op, *rows)

    op = node.op
    cheap = isinstance(op, net.Conv) and op.keep_float and op.kernel[..., 0].size <= CHEAP_FAN_IN
    return StreamingValue(grid, compute_rows, states, not cheap) if grid.is_streamable else None


def stream_batched_pointwise(
    node: Node, inputs: list[Value], states: StateRegistry
) -> Value | None:
    """Stream a pointwise layer between recurrent layers."""
    grids = _get_input_grids(node, inputs, BatchedValue)
    if len(set(grids)) != 1:
        return None

    def compute_timesteps() -> list[Tensor]:
        count = grids[0].length - len(grids[0].body) + grids[0].new_row_count
        columns = [
            x.get_timesteps() if isinstance(x, BatchedValue) else [x.get_window()] * count
            for x in inputs
        ]
        return [emit_primitive(node.op, *timestep) for timestep in zip(*columns, strict=True)]

    return _limit_collected_windows(node, inputs, BatchedValue(grids[0], compute_timesteps, states))


def stream_temporal_op(node: Node, inputs: list[Value], states: StateRegistry) -> Value | None:
    """Stream a convolution, pool, crop or reshape that reads a few neighbouring rows."""
    x = inputs[0] if len(inputs) == 1 else None
    if not isinstance(x, StreamingValue) or not (receptive_field := _get_receptive_field(node)):
        return None
    (span, stride, before), length, source = receptive_field, node.shape[0], x.grid
    body_start = max(0, math.ceil((source.body.start + before) / stride))
    body_stop = min(length, (source.body.stop + before - span) // stride + 1)
    grid = Grid(length, range(body_start, body_stop), source.stride * stride, source.hop)

    def compute_rows(start: int, stop: int, offset: int) -> Tensor:
        first, last = start * stride - before, (stop - 1) * stride - before + span
        if last <= 0 or first >= source.length:  # rows that read only padding
            zeros = build.zeros((last - first, *node.inputs[0].shape[1:]))
            padding = build.multiply(zeros, x.get_rows(source.body.stop - 1, source.body.stop))
            return emit_primitive(_set_time_padding(node.op, padding, 0, 0), padding)
        rows = x.get_rows(max(first, 0), min(last, source.length), offset)
        op = _set_time_padding(node.op, rows, max(-first, 0), max(last - source.length, 0))
        return emit_primitive(op, rows)

    if grid.is_streamable:
        return StreamingValue(grid, compute_rows, states)
    return Value(lambda: compute_rows(0, length, 0))


def _set_time_padding(op: net.Primitive, rows: Tensor, before: int, after: int) -> net.Primitive:
    """Return `op` adapted to `rows` of its input, with `before` and `after` rows of padding."""
    match op:
        case net.Sliding() if op.rank == len(rows.shape):
            return replace(op, pads=((before, after), *op.pads[1:]))
        case net.Slice(kept=kept) if op.rank == len(rows.shape):
            return replace(op, kept=range(0, rows.shape[0], kept.step))
    return op


def stream_gather(node: Node, inputs: list[Value], states: StateRegistry) -> Value | None:
    """Stream padding by reflection or repetition: the body is the longest contiguous row range."""
    op = node.op
    if not isinstance(op, net.Gather) or op.rank < len(node.shape):
        return None
    if not isinstance(x := inputs[0], StreamingValue):
        return None
    shifts = np.arange(len(op.indices)) - op.indices
    values, counts = np.unique(shifts, return_counts=True)
    shift, source = int(values[counts.argmax()]), x.grid.body
    rows = np.flatnonzero(shifts == shift).tolist()
    # A window's head is computed when its body begins, so it must read no later row.
    start = max(rows[0], shift + int(op.indices[: rows[0]].max(initial=source.start)))
    body = range(start, min(rows[-1] + 1, source.stop + shift))
    grid = replace(x.grid, length=len(shifts), body=body)

    def compute_rows(start: int, stop: int, offset: int) -> Tensor:
        indices = op.indices[start:stop]
        read = x.get_rows(int(indices.min()), int(indices.max()) + 1, offset)
        return emit_primitive(replace(op, indices=indices - indices.min()), read)

    streamable = grid.is_streamable and len(rows) == rows[-1] - rows[0] + 1
    return StreamingValue(grid, compute_rows, states, cache=False) if streamable else None


def stream_recurrence(node: Node, inputs: list[Value], states: StateRegistry) -> Value | None:
    """Batch an LSTM, GRU or SimpleRNN. Convolutional cells do not benefit from batching."""
    op = node.op
    if not isinstance(op, net.Recurrent) or op.backwards or op.feedback.strides:
        return None
    if not isinstance(x := inputs[0], StreamingValue | BatchedValue):
        return None
    outputs = BatchedValue(x.grid, lambda: batching.emit_batched_recurrence(op, x, states), states)
    if op.sequences:
        return _limit_collected_windows(node, inputs, outputs)
    return FinalOutputValue(
        lambda: build.reshape(build.slice_axis(outputs.get_timesteps()[-1], 0, 1), node.shape)
    )


class FinalOutputValue(Value):
    """The last output of the window that ends in this hop."""


def _limit_collected_windows(node: Node, inputs: list[Value], value: BatchedValue) -> BatchedValue:
    if value.grid.open_window_count > MAX_COLLECTED_WINDOWS:
        value.get_window = compute_whole_window(node, inputs, value.states).get_window
    return value


def stream_stateful_recurrence(
    node: Node, inputs: list[Value], states: StateRegistry
) -> Value | None:
    """Start each window of a stateful RNN from the previous window's final state."""
    op = node.op
    if not isinstance(op, net.Recurrent) or not op.stateful:
        return None

    def compute_rows() -> Tensor:
        zeros = recurrent.create_zero_state(op, (1, *node.inputs[0].shape[1:]))
        first, store = states.create_delay_line(zeros, 1)
        output, last = recurrent.unroll_recurrence(op, inputs[0].get_window(), first)
        store(last)
        return output

    return Value(compute_rows)


def compute_whole_window(node: Node, inputs: list[Value], states: StateRegistry) -> Value:
    """Run `node` on the whole window, which its streaming inputs cache."""
    return Value(lambda: emit_primitive(node.op, *(x.get_window() for x in inputs)))


RULES: list[Callable[[Node, list[Value], StateRegistry], Value | None]] = [
    stream_stateful_recurrence,
    stream_pointwise,
    stream_batched_pointwise,
    stream_temporal_op,
    stream_gather,
    stream_recurrence,
    compute_whole_window,
]
