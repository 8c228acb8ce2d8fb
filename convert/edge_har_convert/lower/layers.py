"""A lowering rule for each Keras layer type: `rule(builder, layer, x)` returns its IR node."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from keras import activations, config, layers

from edge_har._utils.types import Array
from edge_har_convert import network as net
from edge_har_convert.emit.sliding import compute_same_padding
from edge_har_convert.importers.keras.keras2 import keras2_hard_sigmoid
from edge_har_convert.importers.keras.stock import make_fallback_op
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Activation, Node
from edge_har_convert.tflite.build import Pads
from edge_har_convert.tflite.graph import Shape

Rule = Callable[..., Node]
RULES: dict[type, Rule] = {}
"""By exact type, since a subclass may override `call`."""

_SAME_NAMES = ("linear", "relu", "relu6", "tanh", "sigmoid", "gelu", "silu", "hard_silu")
_ACTIVATIONS = {getattr(activations, name): Activation(name) for name in _SAME_NAMES} | {
    activations.exponential: Activation("exp"),
    activations.elu: Activation("elu", 1.0),
    activations.leaky_relu: Activation("leaky_relu", 0.2),
    activations.hard_sigmoid: Activation("hard_sigmoid", 1 / 6),
    keras2_hard_sigmoid: Activation("hard_sigmoid", 0.2),
}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule for the layers `names`, in which `ND` expands to 1D, 2D and 3D."""

    def register_rule(function: Rule) -> Rule:
        expanded = {name.replace("ND", f"{rank}D") for name in names for rank in (1, 2, 3)}
        RULES.update({getattr(layers, name): function for name in expanded & set(dir(layers))})
        return function

    return register_rule


def _get_activation(function: Any) -> Activation:
    if function not in _ACTIVATIONS:
        raise Declined
    return _ACTIVATIONS[function]


def _apply_activation(builder: GraphBuilder, x: Node, function: Any) -> Node:
    if function in (None, activations.linear):
        return x
    if function is activations.softmax:
        return builder.node(net.Softmax(-1), x)
    if function in _ACTIVATIONS:
        return builder.node(_ACTIVATIONS[function], x)
    # Built-in functions act on one row at a time, so they stream. A custom one may not.
    built_in = getattr(function, "__module__", "").startswith("keras.src.")
    if not built_in or getattr(function, "weights", None) or function is activations.glu:
        raise Declined
    return Node(make_fallback_op(function, (1,), builder.layer), (x,), x.shape, builder.layer)


def _to_array(weight: Any, default: Any = None) -> Array:
    return np.asarray(default if weight is None else weight, np.float32)


def _make_conv(kernel: Any, bias: Any = None, **settings: Any) -> net.Conv:
    kernel, bias = _to_array(kernel), _to_array(bias, np.zeros(kernel.shape[-1]))
    ones = (1,) * (kernel.ndim - 2)
    defaults = {"strides": ones, "pads": ((0, 0),) * len(ones), "dilation": ones}
    return net.Conv(kernel=kernel, bias=bias, **defaults | settings)


def _compute_padding(padding: str, x: Node, spans: Shape, strides: Shape) -> Pads:
    if padding == "same":
        return compute_same_padding(x.shape[-len(spans) - 1 : -1], spans, strides)
    return tuple((span - 1 if padding == "causal" else 0, 0) for span in spans)


def _make_layer_conv(layer: Any, x: Node, kernel: Any, bias: Any, **settings: Any) -> net.Conv:
    """Return a convolution with the strides, dilation and padding of `layer`."""
    settings |= {"strides": tuple(layer.strides), "dilation": tuple(layer.dilation_rate)}
    conv = _make_conv(kernel, bias, **settings)
    return replace(conv, pads=_compute_padding(layer.padding, x, conv.spans, conv.strides))


def _reshape_depthwise_kernel(kernel: Any) -> Array:
    """Reshape Keras's (..., channels, multiplier) to one group for each channel."""
    return _to_array(kernel).reshape(*kernel.shape[:-2], 1, -1)


@rule("Dropout", "SpatialDropoutND", "GaussianDropout", "AlphaDropout", "GaussianNoise")
@rule("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomContrast")
@rule("RandomBrightness", "ActivityRegularization", "Identity")
def lower_training_only_layer(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return x


@rule("Dense")
def lower_dense(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    if layer.quantization_mode:
        raise Declined
    x = builder.node(_make_conv(layer.kernel, layer.bias), x)
    return _apply_activation(builder, x, layer.activation)


@rule("ConvND")
def lower_convolution(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    x = builder.node(_make_layer_conv(layer, x, layer.kernel, layer.bias), x)
    return _apply_activation(builder, x, layer.activation)


@rule("DepthwiseConvND")
def lower_depthwise_conv(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    kernel = _reshape_depthwise_kernel(layer.kernel)
    x = builder.node(_make_layer_conv(layer, x, kernel, layer.bias), x)
    return _apply_activation(builder, x, layer.activation)


@rule("SeparableConvND")
def lower_separable_conv(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    kernel = _reshape_depthwise_kernel(layer.depthwise_kernel)
    x = builder.node(_make_layer_conv(layer, x, kernel, None), x)
    x = builder.node(_make_conv(layer.pointwise_kernel, layer.bias), x)
    return _apply_activation(builder, x, layer.activation)


@rule("MaxPoolingND", "AveragePoolingND")
def lower_pooling(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    kind, size, strides = layer.pool_mode.replace("average", "mean"), layer.pool_size, layer.strides
    pads = _compute_padding(layer.padding, x, size, strides)
    return builder.pool(x, net.Pool(strides, pads, kind, size))


@rule("GlobalMaxPoolingND", "GlobalAveragePoolingND")
def lower_global_pooling(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    code = "REDUCE_MAX" if "Max" in type(layer).__name__ else "MEAN"
    return builder.reduce(x, code, range(1, len(builder.get_shape(x))), layer.keepdims)


@rule("ZeroPaddingND")
def lower_zero_padding(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.pad(x, [*np.reshape(layer.padding, (-1, 2)), (0, 0)])


@rule("CroppingND")
def lower_cropping(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    crops = np.reshape(layer.cropping, (-1, 2)).tolist()
    for axis, (start, end) in enumerate(crops, -len(crops) - 1):
        x = builder.slice(x, axis, slice(start, -end or None))
    return x


@rule("BatchNormalization")
def lower_batch_normalization(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    scale = _to_array(layer.gamma, 1) / np.sqrt(_to_array(layer.moving_variance) + layer.epsilon)
    shift = _to_array(layer.beta, 0) - _to_array(layer.moving_mean) * scale
    shape = (-1, *(1,) * (-builder.resolve_axis(x, layer.axis) - 1))
    return builder.affine(x, scale.reshape(shape), shift.reshape(shape))


@rule("Normalization")
def lower_normalization(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    mean, std = _to_array(layer.mean), np.maximum(np.sqrt(_to_array(layer.variance)), 1e-7)
    return builder.affine(x, *((std, mean) if layer.invert else (1 / std, -mean / std)))


@rule("Rescaling")
def lower_rescaling(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.affine(x, layer.scale, layer.offset)


@rule("LayerNormalization")
def lower_layer_normalization(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    axes = [builder.resolve_axis(x, axis) for axis in np.atleast_1d(layer.axis)]
    if axes != [-1] or layer.rms_scaling:
        raise Declined
    normal = builder.normalize(x, layer.epsilon)
    return builder.affine(normal, _to_array(layer.gamma, 1), _to_array(layer.beta, 0))


@rule("Activation")
def lower_activation(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return _apply_activation(builder, x, layer.activation)


@rule("ReLU")
def lower_relu(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    if layer.threshold or layer.negative_slope or layer.max_value not in (None, 6):
        raise Declined
    return builder.node(Activation("relu6" if layer.max_value else "relu"), x)


@rule("LeakyReLU")
def lower_leaky_relu(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.node(Activation("leaky_relu", float(layer.negative_slope)), x)


@rule("PReLU")
def lower_parametric_relu(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    slope, positive = _to_array(layer.alpha), builder.node(Activation("relu"), x)
    return builder.binary("ADD", builder.affine(x, slope), builder.affine(positive, 1 - slope))


@rule("ELU")
def lower_elu(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.node(Activation("elu", float(layer.alpha)), x)


@rule("Softmax")
def lower_softmax(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    axis, *others = np.atleast_1d(layer.axis).tolist()
    if others or axis is None:
        raise Declined
    return builder.node(net.Softmax(builder.resolve_axis(x, axis)), x)


@rule("Flatten", "Reshape")
def lower_reshape(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.reshape(x, getattr(layer, "target_shape", (-1,)))


@rule("Permute")
def lower_permute(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.transpose(x, layer.dims)


@rule("RepeatVector")
def lower_repeat_vector(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    return builder.node(net.Concat(-2), *[builder.reshape(x, (1, -1))] * layer.n)


@rule("Concatenate")
def lower_concatenate(builder: GraphBuilder, layer: Any, parts: list[Any]) -> Node:
    if not all(isinstance(part, Node) for part in parts):
        raise Declined
    return builder.concat(parts, builder.resolve_axis(parts[0], layer.axis))


_MERGES = {"Add": "ADD", "Average": "ADD", "Subtract": "SUB", "Multiply": "MUL"}
_MERGES |= {"Maximum": "MAXIMUM", "Minimum": "MINIMUM"}


@rule(*_MERGES)
def lower_merge(builder: GraphBuilder, layer: Any, parts: list[Node]) -> Node:
    kind = type(layer).__name__
    merged = functools.reduce(functools.partial(builder.binary, _MERGES[kind]), parts)
    return builder.affine(merged, 1 / len(parts) if kind == "Average" else 1)


def lower_product(builder: GraphBuilder, equation: str | None, *operands: Any) -> Node:
    """Lower an einsum whose `equation` labels the batch axis, or a matmul if it is None."""
    if len(operands) != 2 or not any(isinstance(x, Node) for x in operands):
        raise Declined
    a, b = (
        builder.reshape(x, (1, *builder.get_shape(x))) if isinstance(x, Node) else _to_array(x)
        for x in operands
    )
    y = builder.einsum(equation, a, b) if equation else builder.matmul(a, b)
    batch, *shape = builder.get_shape(y)
    if batch != 1:
        raise Declined
    return builder.reshape(y, tuple(shape))


@rule("EinsumDense")
def lower_einsum_dense(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    if layer.quantization_mode:
        raise Declined
    y = lower_product(builder, layer.equation, x, layer.kernel)
    return _apply_activation(
        builder, builder.affine(y, 1, _to_array(layer.bias, 0)), layer.activation
    )


@rule("MultiHeadAttention")
def lower_attention(
    builder: GraphBuilder, layer: Any, query: Node, value: Node, key: Node | None = None
) -> Node:
    """Lower attention along one axis other than the first, which then streams."""
    is_plain = not any(getattr(layer, name, None) for name in ("_use_gate", "_sliding_window"))
    if not is_plain or len(layer._attention_axes) > 1 or 1 in layer._attention_axes:
        raise Declined
    projections = layer.query_dense, layer.key_dense, layer.value_dense
    q, k, v = map(lower_einsum_dense, [builder] * 3, projections, (query, key or value, value))
    scores = lower_product(
        builder, layer._dot_product_equation, k, builder.affine(q, layer.key_dim**-0.5)
    )
    y = lower_product(builder, layer._combine_equation, builder.node(net.Softmax(-1), scores), v)
    return lower_einsum_dense(builder, layer.output_dense, y)


@rule("STFTSpectrogram")
def lower_spectrogram(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    if layer.mode not in ("log", "magnitude", "psd"):
        raise Declined
    signals, strides = builder.reshape(x, (*builder.get_shape(x), 1)), (layer._frame_step, 1)
    pads = _compute_padding(layer.padding, signals, (layer.frame_length, 1), strides)
    kernels = (_to_array(kernel)[:, None] for kernel in (layer.real_kernel, layer.imag_kernel))
    parts = (builder.node(_make_conv(k, strides=strides, pads=pads), signals) for k in kernels)
    y = builder.binary("ADD", *(builder.node(Activation("square"), part) for part in parts))
    if layer.mode == "psd":
        y = builder.affine(y, np.pad(np.full(y.shape[-1] - 2, 2), 1, constant_values=1))
    else:
        y = builder.node(Activation("sqrt"), builder.binary("MAXIMUM", y, config.epsilon()))
        y = builder.node(Activation("log"), y) if layer.mode == "log" else y
    if layer.expand_dims:
        return builder.transpose(y, (1, 3, 2))
    return builder.reshape(y, (builder.get_shape(y)[0], -1))


@rule("LSTM", "GRU", "SimpleRNN", "ConvLSTM1D", "ConvLSTM2D")
def lower_recurrent(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    outputs = _build_recurrence(builder, layer, x)
    if layer.go_backwards and layer.return_sequences:
        return builder.node(net.Reverse(builder.resolve_axis(outputs, 1)), outputs)
    return outputs


@rule("Bidirectional")
def lower_bidirectional(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    halves = [layer.forward_layer, layer.backward_layer]
    supported = all(RULES.get(type(half)) is lower_recurrent for half in halves)
    if not supported or halves[0].go_backwards:
        raise Declined
    both = [_build_recurrence(builder, half, x) for half in halves]
    if layer.merge_mode == "concat":
        return builder.node(net.Concat(-1), *both)
    merged = builder.binary("MUL" if layer.merge_mode == "mul" else "ADD", *both)
    return builder.affine(merged, 0.5 if layer.merge_mode == "ave" else 1)


def _build_recurrence(builder: GraphBuilder, layer: Any, x: Node) -> Node:
    """Lower `layer`, with its input projection as a separate node so that it can stream."""
    cell, kind = layer.cell, {"SimpleRNN": "simple", "GRU": "gru"}.get(type(layer).__name__, "lstm")
    bias, feedback_bias = cell.bias, None
    if kind == "gru" and not cell.reset_after:
        kind = "gru_reset_before"
    elif kind == "gru" and bias is not None:
        bias, feedback_bias = _to_array(bias)
    if size := getattr(cell, "kernel_size", None):
        x = builder.node(_make_layer_conv(cell, x, cell.kernel, bias, keep_float=True), x)
        pads = _compute_padding("same", x, size, (1,) * len(size))
    else:
        x, pads = builder.node(_make_conv(cell.kernel, bias, keep_float=True), x), ()
    op = net.Recurrent(
        kind,
        feedback=_make_conv(cell.recurrent_kernel, feedback_bias, pads=pads, keep_float=True),
        activation=_get_activation(cell.activation),
        gate=_get_activation(getattr(cell, "recurrent_activation", cell.activation)),
        sequences=layer.return_sequences,
        backwards=layer.go_backwards,
        stateful=layer.stateful,
    )
    return builder.node(op, x)
