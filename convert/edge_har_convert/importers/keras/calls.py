"""Lowers a call of any Keras layer, operation or model. These are tried in order:

1. its own rule;
2. the layers and operations inside it, if it is a model, a Lambda or a custom layer;
3. the stock converter, on it alone.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import keras
from keras import tree

from edge_har.errors import EdgeHarError
from edge_har_convert.importers.keras import operations, stock
from edge_har_convert.lower import layers
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.traversal import sort_topologically


def lower_call(builder: GraphBuilder, operation: Any, *args: Any, **kwargs: Any) -> Node:
    # As in a model's summary, a layer inside TimeDistributed takes the wrapper's name.
    builder = builder if builder.outer_rank else GraphBuilder(operation.name)
    kwargs = {k: x for k, x in kwargs.items() if any(y is not None for y in tree.flatten(x))}
    kwargs.pop("training", None)
    for lower in (_lower_by_rule, _lower_sublayers):
        with contextlib.suppress(Declined):
            return lower(builder, operation, args, kwargs)
    return _lower_as_fallback(builder, operation, args, kwargs)


def _find_rule(operation: Any) -> Any:
    if isinstance(operation, keras.Layer):
        channels_last = getattr(operation, "data_format", None) != "channels_first"
        return layers.RULES.get(type(operation)) if channels_last else None
    built_in = type(operation).__module__.startswith("keras.src.")
    return operations.RULES.get(type(operation).__name__) if built_in else None


def _lower_by_rule(builder: GraphBuilder, operation: Any, args: Any, kwargs: Any) -> Node:
    if type(operation) is keras.layers.TimeDistributed:
        inside = GraphBuilder(builder.layer, builder.outer_rank + 1)
        return lower_call(inside, operation.layer, *args, **kwargs)
    if type(operation) is keras.layers.Conv1D and operation.data_format == "channels_first":
        # The stock converter, which handles the other channels-first layers, fails on it.
        x = layers.lower_convolution(builder, operation, builder.transpose(args[0], (2, 1)))
        return builder.transpose(x, (2, 1))
    rule = _find_rule(operation)
    try:
        inspect.signature(rule).bind(builder, operation, *args, **kwargs)
    except TypeError:  # there is no rule, or it has no parameter for a mask or an initial state
        raise Declined from None
    node: Node = rule(builder, operation, *args, **kwargs)
    return node


def _lower_sublayers(builder: GraphBuilder, layer: Any, args: Any, kwargs: Any) -> Node:
    if not isinstance(layer, keras.Layer):
        raise Declined
    if any(isinstance(part, keras.layers.Masking) for part in layer._flatten_layers()):
        raise Declined
    nodes = _collect_nodes(args, kwargs)
    if type(layer) is keras.Sequential:
        (x,) = nodes
        for part in layer.layers:
            x = lower_call(builder, part, x)
        return x
    if type(layer).__name__ == "Functional":
        return _lower_graph(builder, layer.inputs, nodes, layer.outputs)
    if type(layer).__module__.startswith("keras.src.") and type(layer) is not keras.layers.Lambda:
        raise Declined
    inputs = [keras.Input(builder.get_shape(node), batch_size=1) for node in nodes]
    try:
        outputs = tree.flatten(_call_with_tensors(layer, layer.call, args, kwargs, inputs))
    except Exception as error:  # code written for TensorFlow cannot take symbolic Keras tensors
        raise Declined from error
    return _lower_graph(builder, inputs, nodes, outputs, inside_layer=True)


def _lower_graph(
    builder: GraphBuilder, inputs: Any, nodes: list[Node], outputs: Any, inside_layer: bool = False
) -> Node:
    def find_producer_calls(tensors: list[Any]) -> Iterator[Any]:
        for tensor in tensors:
            if id(tensor) not in lowered:
                if not getattr(tensor, "_keras_history", None):
                    raise Declined
                operation, call_index, _ = tensor._keras_history
                yield operation._inbound_nodes[call_index]

    def resolve_node(value: Any) -> Any:
        return lowered[id(value)] if isinstance(value, keras.KerasTensor) else value

    lowered = dict(zip(map(id, inputs), nodes, strict=True))
    roots = find_producer_calls(outputs)
    calls = list(sort_topologically(roots, lambda call: find_producer_calls(call.input_tensors)))
    # Declining passes the whole enclosing model or layer to the stock converter.
    ops = (call.operation for call in calls)
    unknown = (not isinstance(op, keras.Layer) and not _find_rule(op) for op in ops)
    several_outputs = len(outputs) > 1 or any(len(call.outputs) > 1 for call in calls)
    not_floats = any("float" not in call.outputs[0].dtype for call in calls)
    if several_outputs or not_floats or (inside_layer and any(unknown)):
        raise Declined
    for call in calls:
        arguments = call.arguments.args, call.arguments.kwargs
        args, kwargs = tree.map_structure(resolve_node, arguments)
        lowered[id(call.outputs[0])] = lower_call(builder, call.operation, *args, **kwargs)
    return lowered[id(outputs[0])]


def _lower_as_fallback(builder: GraphBuilder, operation: Any, args: Any, kwargs: Any) -> Node:
    def call_operation(*tensors: Any) -> Any:
        with unroll_recurrent_layers(operation):
            return _call_with_tensors(operation, operation, args, kwargs, list(tensors))

    for part in _list_sublayers(operation):
        if isinstance(part, keras.layers.RNN) and part.stateful:
            raise EdgeHarError(
                f"cannot convert layer {part.name}: its state cannot be carried; use a plain LSTM, "
                "GRU or SimpleRNN with a usual activation and no Masking, or set stateful=False"
            )
    nodes = _collect_nodes(args, kwargs)
    shapes = [builder.get_shape(node) for node in nodes]
    with stock.translate_errors(builder.layer):
        (sample,) = tree.flatten(call_operation(*(keras.ops.zeros((1, *x)) for x in shapes)))
    if sample.shape[:1] != (1,) and not isinstance(operation, keras.Model):
        raise Declined  # it folds steps into the batch, so it converts together with its inverse
    op = stock.make_fallback_op(call_operation, tuple(map(len, shapes)), builder.layer)
    shape = (*nodes[0].shape[: builder.outer_rank], *sample.shape[1:])
    return Node(op, tuple(nodes), shape, builder.layer)


@contextlib.contextmanager
def unroll_recurrent_layers(operation: Any) -> Iterator[None]:
    """Temporarily unroll recurrent layers and disable dropout, which advances its seed."""
    with contextlib.ExitStack() as stack:
        for part in _list_sublayers(operation):
            for name, value in (("unroll", True), ("dropout", 0), ("recurrent_dropout", 0)):
                if isinstance(vars(part).get(name), bool | float):
                    stack.callback(setattr, part, name, getattr(part, name))
                    setattr(part, name, value)
        yield


def _list_sublayers(operation: Any) -> list[Any]:
    return operation._flatten_layers() if isinstance(operation, keras.Layer) else []


def _collect_nodes(args: Any, kwargs: Any) -> list[Node]:
    return [value for value in tree.flatten((args, kwargs)) if isinstance(value, Node)]


def _call_with_tensors(layer: Any, function: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
    """Call `function`, which runs `layer`, in inference mode with `tensors` replacing the nodes."""
    # Some layers require `training`, and augmentation layers default it to True.
    if "training" in inspect.signature(layer.call).parameters:
        kwargs = kwargs | {"training": False}
    remaining = iter(tensors)
    flat = [next(remaining) if isinstance(x, Node) else x for x in tree.flatten((args, kwargs))]
    args, kwargs = tree.pack_sequence_as((args, kwargs), flat)
    return function(*args, **kwargs)
