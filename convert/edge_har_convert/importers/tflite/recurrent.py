"""Lowers recurrent layers: fused, as the stock converter's WHILE loop, or unrolled."""

import contextlib
from collections import defaultdict
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har._utils.types import Array
from edge_har.model.interpreter import Interpreter
from edge_har_convert import network as net
from edge_har_convert.emit import emit_network
from edge_har_convert.importers.tflite.fusion import SLICING_OPS, has_value
from edge_har_convert.importers.tflite.operators import (
    FUSED_ACTIVATIONS,
    RULE_ERRORS,
    Rule,
    make_dense,
    require_support,
)
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Activation, Node
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import Graph, Operator, Tensor, assign_layer

_CELLS = {1: "simple", 3: "gru", 4: "lstm"}
"""By the number of gates."""
_CELL_OPS = {"FULLY_CONNECTED", "ADD", "SUB", "MUL", "LOGISTIC", "TANH", "RELU", "CAST"}
_CELL_OPS |= {
    "GATHER",
    "SPLIT",
    "SLICE",
    "STRIDED_SLICE",
    "RESHAPE",
    "CONCATENATION",
    "EXPAND_DIMS",
}


def _build_recurrence(
    builder: GraphBuilder, x: Node, denses: list[net.Conv], activation: str, limit: float = 0
) -> Node:
    """Return the outputs for every step of `x`. `denses` are the projection and the feedback."""
    projection, feedback = denses
    cell = _CELLS[len(feedback.bias) // len(feedback.kernel)]
    functions = Activation(activation), Activation("sigmoid")
    op = net.Recurrent(cell, feedback, *functions, True, False, False, limit)
    return builder.node(op, builder.node(projection, x))


def lower_fused_lstm(builder: GraphBuilder, op: Operator, x: Node, *weights: Any) -> Node:
    # No peepholes, projection or layer normalization, and all four gates.
    options, extras = op.options, (*weights[8:11], *weights[15:17], *weights[19:])
    require_support(all(x is None for x in extras) and not options.diagonalRecurrentTensors)
    kernel, feedback, bias = (np.concatenate(weights[start : start + 4]) for start in (0, 4, 11))
    denses = [make_dense(kernel, bias, keep_float=True), make_dense(feedback, keep_float=True)]
    activation, time = (
        FUSED_ACTIVATIONS[options.fusedActivationFunction],
        int(not options.timeMajor),
    )
    y = _build_recurrence(
        builder, builder.move_axes(x, time, 1), denses, activation, options.cellClip
    )
    return builder.move_axes(y, 1, time)


def lower_loop(builder: GraphBuilder, op: Operator, *inputs: Any) -> list[Node | None]:
    """Lower a WHILE loop to a standard cell with the body's weights, if the outputs match."""
    (index,) = (i for i, x in enumerate(inputs) if isinstance(x, Node))
    require_support(not any(np.any(x) for x in inputs if not isinstance(x, Node) and x.ndim))
    expected = _evaluate_cell(op.body, op.inputs[index].sample)
    y = _lower_cell(builder, op.body, inputs[index])
    choices = (y, expected), (builder.slice(y, -2, slice(-1, None)), expected[-1])
    outputs = [
        next((node for node, value in choices if has_value(x, value)), None) for x in op.outputs
    ]
    require_support(any(outputs))
    return outputs


def restore_loops(operators: list[Operator]) -> None:
    """Replace each unrolled recurrent layer with a WHILE loop, in place."""
    by_weights = defaultdict(list)
    for op in operators:
        if op.code == "FULLY_CONNECTED" and op.outputs[0].data is None:
            by_weights[_skip_casts(op.inputs[1])].append(op)
    groups = [group for group in by_weights.values() if len(group) > 2]
    for group in sorted(groups, key=lambda x: len(_list_ancestors(x[0].inputs[0]))):
        with contextlib.suppress(*RULE_ERRORS):  # they are not the feedback of a standard cell
            _restore_loop([op.inputs[0] for op in group], operators[operators.index(group[-1]) :])


def _restore_loop(states: list[Tensor], later: list[Operator]) -> None:
    """Rebuild one loop from `states`, its outputs except the last, which is computed in `later`."""
    earlier = set(_list_ancestors(states[-2]))
    body = [op for op in _list_ancestors(states[-1]) if op not in earlier]
    (projection,) = (
        x for x in body if x.code == "FULLY_CONNECTED" and x.inputs[0] is not states[-2]
    )
    step: Any = _skip_casts(projection.inputs[0]).match_producer(*SLICING_OPS)
    x = build.copy(build.reshape(step.inputs[0], (len(states) + 1, 1, projection.inputs[0].size)))
    x.sample = step.inputs[0].sample.reshape(x.shape)
    body = [projection, *(op for op in body if op not in (projection, step))]
    expected = _evaluate_cell(body, x.sample)
    candidates = (op.outputs[0] for op in later if states[-1].match_producer(op.code))
    last, *_ = (y for y in candidates if has_value(y, expected[-1]))
    require_support(all(map(has_value, states, expected)))
    sequence = Tensor(expected.shape, sample=expected)
    Operator("WHILE", [x], [sequence], body=body)
    for index, y in enumerate([*states, last]):
        Operator("GATHER", [sequence, build.make_indices(index)], [y], schema.GatherOptionsT())
        assign_layer([y], projection.layer)


def _list_ancestors(x: Tensor) -> list[Operator]:
    return Graph({}, {"x": x}).list_operators()


def _lower_cell(builder: GraphBuilder, body: list[Operator], x: Node) -> Node:
    """Return the recurrence on `x`, whose first axis is time, with the weights in `body`."""
    require_support({op.code for op in body} <= _CELL_OPS)
    products = [op for op in body if op.code == "FULLY_CONNECTED"]
    projection, feedback = sorted(products, key=lambda op: not _skip_casts(op.inputs[0]).producer)
    biases = {
        op: [y.data for y in map(_skip_casts, op.inputs[2:]) if y.data is not None]
        for op in products
    }
    for addition in (op for op in body if op.code == "ADD" and op.outputs[0].dtype == np.float32):
        term, bias = sorted(map(_skip_casts, addition.inputs), key=lambda y: y.data is not None)
        if bias.data is not None:
            biases[feedback if term.producer is feedback else projection].append(bias.data)
    denses = []
    for product in (projection, feedback):
        weights: Any = _skip_casts(product.inputs[1]).data
        total = sum(biases[product], np.zeros(len(weights), np.float32)).ravel()
        denses.append(make_dense(weights, total, keep_float=True))
    activation = "tanh" if any(op.code == "TANH" for op in body) else "relu"
    return _build_recurrence(builder, builder.reshape(x, (x.shape[0], -1)), denses, activation)


def _skip_casts(x: Tensor) -> Tensor:
    while cast := x.match_producer("CAST"):  # what remains of quantization
        x = cast.inputs[0]
    return x


def _evaluate_cell(body: list[Operator], values: Array) -> Array:
    x = Tensor(values.shape)
    root = _lower_cell(GraphBuilder(""), body, Node(net.Input(pixels=False), (), x.shape))
    interpreter = Interpreter(flatbuffer.write_graph(Graph({"x": x}, {"y": emit_network(root, x)})))
    interpreter.inputs["x"][...] = values
    interpreter.invoke()
    return interpreter.outputs["y"].copy()


RULES: dict[str, Rule] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": lower_fused_lstm, "WHILE": lower_loop}
