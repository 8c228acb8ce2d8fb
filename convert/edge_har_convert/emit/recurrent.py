"""Emits one timestep of each recurrent cell, and a recurrence unrolled over a window."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_har_convert.emit.sliding import emit_conv
from edge_har_convert.network import Activation, Conv, Recurrent
from edge_har_convert.tflite import build
from edge_har_convert.tflite.build import add, multiply
from edge_har_convert.tflite.graph import Shape, Tensor, make_constant

State = list[Tensor]
"""A cell's output, then any other state. The first axis is the batch."""


def emit_cell_step(op: Recurrent, projected: Tensor, state: State) -> State:
    """Emit one timestep. `projected` has one row for each row of `state`, or one shared row."""
    return _CELL_EMITTERS[op.cell](op, projected, *state)


def create_zero_state(op: Recurrent, projected: Shape) -> State:
    """Return the initial state for a timestep whose projected input has shape `projected`."""
    shape = (*projected[:-1], op.feedback.kernel.shape[-2])
    return [build.zeros(shape) for _ in range(2 if op.cell == "lstm" else 1)]


def unroll_recurrence(op: Recurrent, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
    """Return the layer's output for the whole window `x`, and its final state."""
    batch, row = x.shape[: -op.rank], x.shape[-op.rank + 1 :]
    by_step = build.transpose(build.reshape(x, (math.prod(batch), -1, math.prod(row))), (1, 0, 2))
    rows, size = build.reshape(by_step, (-1, *row)), math.prod(batch)
    steps = [build.slice_axis(rows, i, i + size) for i in range(0, rows.shape[0], size)]
    state = state or create_zero_state(op, steps[0].shape)
    order = -1 if op.backwards else 1
    outputs = []
    for projected in steps[::order]:
        state = emit_cell_step(op, projected, state)
        outputs.append(state[0])
    if not op.sequences:
        return build.reshape(state[0], (*batch, *state[0].shape[1:])), state
    by_step = build.reshape(build.concat(outputs[::order]), (len(steps), size, -1))
    shape = (*batch, len(steps), *state[0].shape[1:])
    return build.reshape(build.transpose(by_step, (1, 0, 2)), shape), state


def _emit_gate_inputs(feedback: Conv, projected: Tensor, output: Tensor) -> Tensor:
    """Emit `projected + feedback(output)`."""
    projection = projected.match_producer("FULLY_CONNECTED")
    if projection and projected.shape[0] == output.shape[0] > 1:
        # Stacked cells on batched windows: one product on both inputs is faster than two and a sum.
        x, kernel, bias = projection.inputs
        if kernel.data is not None and bias.data is not None:
            both = np.concatenate([kernel.data.T, feedback.kernel])
            fused = replace(feedback, kernel=both, bias=feedback.bias + bias.data)
            return emit_conv(fused, build.concat([x, output], -1))
    return add(_emit_feedback(feedback, output), projected)


def _emit_feedback(feedback: Conv, output: Tensor) -> Tensor:
    if output.data is None:
        return emit_conv(feedback, output)
    # A zero state. The runtimes do not take a constant as a product's input.
    zeros = build.zeros(build.replace_axis_length(output.shape, -1, len(feedback.bias)))
    return build.apply_affine(zeros, 1, feedback.bias)


def _emit_activation(activation: Activation, x: Tensor) -> Tensor:
    return build.apply_activation(x, activation.name, activation.parameter)


def _emit_simple_cell(op: Recurrent, projected: Tensor, output: Tensor) -> State:
    return [_emit_activation(op.activation, _emit_gate_inputs(op.feedback, projected, output))]


def _emit_lstm_cell(op: Recurrent, projected: Tensor, output: Tensor, cell_state: Tensor) -> State:
    gate_inputs = _emit_gate_inputs(op.feedback, projected, output)
    i, f, candidate, o = build.split(gate_inputs, 4)
    input_gate, forget_gate, output_gate = (_emit_activation(op.gate, x) for x in (i, f, o))
    retained = multiply(forget_gate, cell_state)
    cell_state = add(retained, multiply(input_gate, _emit_activation(op.activation, candidate)))
    for code, limit in (
        (("MINIMUM", op.cell_limit), ("MAXIMUM", -op.cell_limit)) if op.cell_limit else ()
    ):
        cell_state = build.apply_binary(code, cell_state, make_constant([limit]))
    return [multiply(output_gate, _emit_activation(op.activation, cell_state)), cell_state]


def _emit_gru_cell(op: Recurrent, projected: Tensor, output: Tensor) -> State:
    recurrent = _emit_feedback(op.feedback, output)
    # A third of these are unused, which costs less than slicing both terms.
    update, reset, _ = _slice_gru_gates(_emit_activation(op.gate, add(recurrent, projected)))
    candidate = add(multiply(reset, _slice_gru_gates(recurrent)[2]), _slice_gru_gates(projected)[2])
    return _emit_gru_update(op, update, output, candidate)


def _emit_reset_before_gru_cell(op: Recurrent, projected: Tensor, output: Tensor) -> State:
    gates = 2 * output.shape[-1]
    to_gates, to_candidate = (
        replace(op.feedback, kernel=op.feedback.kernel[:, part], bias=op.feedback.bias[part])
        for part in (slice(gates), slice(gates, None))
    )
    x_gates = build.slice_axis(projected, 0, gates, axis=-1)
    gate_inputs = _emit_gate_inputs(to_gates, x_gates, output)
    update, reset = build.split(_emit_activation(op.gate, gate_inputs), 2)
    x_candidate = _slice_gru_gates(projected)[2]
    candidate = _emit_gate_inputs(to_candidate, x_candidate, multiply(reset, output))
    return _emit_gru_update(op, update, output, candidate)


def _slice_gru_gates(x: Tensor) -> list[Tensor]:
    """Slice `x` into its three gates. Unlike with a split, unused slices are never emitted."""
    size = x.shape[-1] // 3
    return [build.slice_axis(x, i * size, (i + 1) * size, axis=-1) for i in range(3)]


def _emit_gru_update(op: Recurrent, update: Tensor, output: Tensor, candidate: Tensor) -> State:
    candidate = _emit_activation(op.activation, candidate)
    return [add(candidate, multiply(update, build.apply_binary("SUB", output, candidate)))]


_CELL_EMITTERS: dict[str, Callable[..., State]] = {
    "simple": _emit_simple_cell,
    "lstm": _emit_lstm_cell,
    "gru": _emit_gru_cell,
    "gru_reset_before": _emit_reset_before_gru_cell,
}
