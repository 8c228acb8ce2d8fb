"""Splices in the TFLite graph that an importer supplies for a layer with no rule."""

from edge_har.errors import EdgeHarError
from edge_har_convert.network import FallbackOp
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import Tensor

# Operators with subgraphs, hidden state or dynamic shapes.
_UNSUPPORTED = {"WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "CUSTOM", "WHERE", "UNIQUE"}


def emit_fallback_op(op: FallbackOp, *inputs: Tensor) -> Tensor:
    item_shapes = [x.shape[len(x.shape) - rank :] for x, rank in zip(inputs, op.ranks, strict=True)]
    batch = inputs[0].shape[: len(inputs[0].shape) - op.ranks[0]]
    batched = [build.reshape(x, (-1, *shape)) for x, shape in zip(inputs, item_shapes, strict=True)]
    graph = flatbuffer.read_graph(op.convert(tuple(x.shape for x in batched)))
    bound = {x: batched[int(name.split("_")[-1])] for name, x in graph.inputs.items()}
    for operator in graph.list_operators():
        if operator.code in _UNSUPPORTED:
            raise make_conversion_error(op.layer, f"it needs the operator {operator.code}")
        operator.inputs = [bound.get(x, x) for x in operator.inputs]
    output, *others = graph.outputs.values()
    if others:
        raise make_conversion_error(op.layer, "it has several outputs")
    return build.reshape(bound.get(output, output), (*batch, *output.shape[1:]))


def make_conversion_error(layer: str, reason: str) -> EdgeHarError:
    return EdgeHarError(
        f"cannot convert layer {layer}: {reason}; rebuild it from built-in Keras layers, "
        "or remove it from the model and compute it before or after the recognizer"
    )
