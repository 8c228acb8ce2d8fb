"""A lowering rule for each ONNX operator: `rule(builder, *inputs, **attributes)`.

An input is an IR node or a constant array. Nodes keep ONNX's own layout and batch axis. A rule
declines an attribute by having no parameter for it.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from edge_har_convert import network as net
from edge_har_convert.emit.sliding import compute_same_padding
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Activation, Node
from edge_har_convert.tflite.build import Pads
from edge_har_convert.tflite.graph import Shape

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}
_FLOAT_TYPES = (1, 11)  # TensorProto.FLOAT and DOUBLE


def rule(*names: str, **variants: Any) -> Callable[[R], R]:
    """Register a rule for `names`, and for each of `variants` with that value as first argument."""

    def register_rule(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        RULES.update({name: functools.partial(function, x) for name, x in variants.items()})
        return function

    return register_rule


def _require(is_supported: Any) -> None:
    if not is_supported:
        raise Declined


def _to_negative_axis(x: Any, axis: Any) -> int:
    return int(axis) % len(x.shape) - len(x.shape)


def _make_placeholder_array(x: Node) -> Any:
    """Return a zero-stride array with the shape of `x`, for shape inference with numpy."""
    return np.broadcast_to(False, x.shape)


# Element-wise operators


@rule("Identity", "Dropout")
def lower_identity(builder: GraphBuilder, x: Node, *_: Any, **__: Any) -> Node:
    return x


@rule("Cast", "CastLike")
def lower_cast(builder: GraphBuilder, x: Any, like: Any = None, to: int = 1, **_: Any) -> Any:
    _require(to in _FLOAT_TYPES and (like is None or isinstance(like, Node) or like.dtype == "f"))
    return x if isinstance(x, Node) else np.asarray(x, np.float32)


@rule(Relu="relu", Tanh="tanh", Sigmoid="sigmoid", HardSwish="hard_silu", Erf="erf", Abs="abs")
@rule(Exp="exp", Log="log", Sqrt="sqrt", Sin="sin", Cos="cos")
def lower_activation(name: str, builder: GraphBuilder, x: Node) -> Node:
    return builder.node(Activation(name), x)


@rule(Add="ADD", Sum="ADD", Sub="SUB", Div="DIV", Max="MAXIMUM", Min="MINIMUM")
def lower_arithmetic(code: str, builder: GraphBuilder, *operands: Any) -> Any:
    rank = max(len(x.shape) for x in operands)
    expanded = (
        builder.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) if isinstance(x, Node) else x
        for x in operands
    )
    return functools.reduce(functools.partial(builder.arithmetic, code), expanded)


@rule("Mul")
def lower_multiplication(builder: GraphBuilder, a: Any, b: Any) -> Any:
    """Lower `a * b`, which before opset 20 may be GELU's `x * (1 + erf(x / sqrt(2)))`."""
    for factor, gate in ((a, b), (b, a)):
        (x, gain, offset), (erf, scale, shift) = map(_split_scalar_affine, (factor, gate))
        if isinstance(erf, Node) and isinstance(erf.op, Activation) and erf.op.name == "erf":
            inner, *terms = _split_scalar_affine(erf.inputs[0])
            if inner is x and np.allclose([*terms, offset, shift], [0.5**0.5, 0, 0, scale]):
                return builder.affine(lower_activation("gelu", builder, x), 2 * gain * scale)
    return lower_arithmetic("MUL", builder, a, b)


def _split_scalar_affine(x: Any) -> tuple[Any, float, float]:
    """Return `base, scale, shift` such that `x` is `base * scale + shift`."""
    if not (isinstance(x, Node) and isinstance(x.op, net.Affine) and x.op.scale.size == 1):
        return x, 1, 0
    base, scale, shift = _split_scalar_affine(x.inputs[0])
    return base, scale * x.op.scale[0], shift * x.op.scale[0] + x.op.shift[0]


@rule("Pow")
def lower_power(builder: GraphBuilder, x: Node, exponent: Any) -> Node:
    _require(isinstance(x, Node) and not isinstance(exponent, Node))
    if name := {2: "square", 0.5: "sqrt", -0.5: "rsqrt", 1: "linear"}.get(exponent.item()):
        return builder.node(Activation(name), x)
    if exponent.item() == 3:  # as in the tanh approximation of GELU
        return builder.binary("MUL", builder.node(Activation("square"), x), x)
    return builder.binary("POW", x, exponent)


@rule("Clip")
def lower_clip(builder: GraphBuilder, x: Node, low: Any = None, high: Any = None) -> Node:
    if low == 0 and high in (None, 6):
        return builder.node(Activation("relu6" if high else "relu"), x)
    x = x if low is None else builder.binary("MAXIMUM", x, low)
    return x if high is None else builder.binary("MINIMUM", x, high)


@rule("HardSigmoid")
def lower_hard_sigmoid(
    builder: GraphBuilder, x: Node, alpha: float = 0.2, beta: float = 0.5
) -> Node:
    return builder.node(
        Activation("hard_sigmoid", alpha), builder.affine(x, 1, (beta - 0.5) / alpha)
    )


@rule("PRelu")
def lower_parametric_relu(builder: GraphBuilder, x: Node, slope: Any) -> Node:
    positive = builder.node(Activation("relu"), x)
    return builder.binary("ADD", builder.affine(x, slope), builder.affine(positive, 1 - slope))


@rule("Softplus")
def lower_softplus(builder: GraphBuilder, x: Node) -> Node:
    """Lower to `relu(x) + log(1 + exp(-|x|))`, which cannot overflow."""
    decay = RULES["Exp"](builder, builder.affine(RULES["Abs"](builder, x), -1))
    tail = RULES["Log"](builder, builder.affine(decay, shift=1))
    return builder.binary("ADD", RULES["Relu"](builder, x), tail)


@rule("Where")
def lower_where(builder: GraphBuilder, mask: Any, a: Any, b: Any) -> Any:
    """Lower `masked_fill`, whose mask and fill value are constants."""
    _require(not isinstance(mask, Node))
    x, fill, mask = (a, b, mask) if isinstance(a, Node) else (b, a, ~mask)
    _require(not isinstance(fill, Node))
    return lower_arithmetic(
        "ADD", builder, lower_multiplication(builder, x, mask), np.where(mask, 0, fill)
    )


@rule("LeakyRelu")
def lower_leaky_relu(builder: GraphBuilder, x: Node, alpha: float = 0.01) -> Node:
    return builder.node(Activation("leaky_relu", alpha), x)


@rule("Elu")
def lower_elu(builder: GraphBuilder, x: Node, alpha: float = 1, gamma: float = 1) -> Node:
    return builder.affine(builder.node(Activation("elu", alpha), x), gamma)


@rule("Gelu")
def lower_gelu(builder: GraphBuilder, x: Node, approximate: bytes = b"none") -> Node:
    return builder.node(Activation("gelu", approximate == b"tanh"), x)


RULES |= {
    "Neg": lambda builder, x: builder.affine(x, -1),
    "Reciprocal": lambda builder, x: builder.binary("DIV", 1, x),
    "Selu": functools.partial(lower_elu, alpha=1.67326319, gamma=1.05070102),
    "Mish": lambda builder, x: builder.binary(
        "MUL", x, RULES["Tanh"](builder, lower_softplus(builder, x))
    ),
}


# Data movement


@rule("Reshape")
def lower_reshape(builder: GraphBuilder, x: Node, shape: Any, allowzero: int = 0) -> Node:
    sizes = tuple(int(size) or x.shape[axis] for axis, size in enumerate(shape))
    return builder.reshape(x, sizes or (1,))


@rule(Squeeze=np.squeeze, Unsqueeze=np.expand_dims)
def lower_rank_change(function: Any, builder: GraphBuilder, x: Node, axes: Any = None) -> Node:
    axes = None if axes is None else tuple(np.ravel(axes).tolist())
    return builder.reshape(x, function(_make_placeholder_array(x), axes).shape or (1,))


@rule("Flatten")
def lower_flatten(builder: GraphBuilder, x: Node, axis: int = 1) -> Node:
    return builder.reshape(x, (math.prod(x.shape[:axis]), -1))


@rule("Transpose")
def lower_transpose(builder: GraphBuilder, x: Node, perm: Any = None) -> Node:
    return builder.node(net.Transpose(tuple(perm or range(len(x.shape))[::-1])), x)


def _take_indices(builder: GraphBuilder, x: Node, axis: int, indices: Any) -> Node:
    """Return `np.take(x, indices, axis)` for a list of `indices`, as a slice if possible."""
    first, last = int(indices[0]), int(indices[-1])
    if isinstance(x.op, net.Concat) and x.op.axis == axis:  # as in h_n[-1], of several layers
        start = 0
        for part in x.inputs:
            is_inside = start <= min(indices) and max(indices) < start + part.shape[axis]
            if is_inside and not isinstance(part.op, net.Constant):
                return _take_indices(builder, part, axis, np.subtract(indices, start))
            start += part.shape[axis]
    step = max(1, int(indices[1] - first)) if len(indices) > 1 else 1
    if np.array_equal(indices, range(first, last + 1, step)):
        return builder.slice(x, axis, slice(first, last + 1, step))
    return builder.node(net.Gather(axis, np.asarray(indices)), x)


@rule("Slice")
def lower_slice(
    builder: GraphBuilder, x: Node, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Node:
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = _to_negative_axis(x, index if axes is None else axes[index])
        kept = range(x.shape[axis])[start : end : 1 if steps is None else steps[index]]
        x = _take_indices(builder, x, axis, kept)
    return x


@rule("Gather")
def lower_gather(builder: GraphBuilder, x: Node, indices: Any, axis: int = 0) -> Node:
    _require(isinstance(x, Node) and not isinstance(indices, Node))
    axis = _to_negative_axis(x, axis)
    taken = _take_indices(builder, x, axis, indices.ravel() % x.shape[axis])
    return builder.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis:][1:]) or (1,))


@rule("Split")
def lower_split(
    builder: GraphBuilder, x: Node, split: Any = None, *, num_outputs: int, axis: int = 0
) -> list[Node]:
    sizes = [math.ceil(x.shape[axis] / num_outputs)] * num_outputs if split is None else split
    parts = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
    return [_take_indices(builder, x, _to_negative_axis(x, axis), part) for part in parts]


@rule("Concat")
def lower_concat(builder: GraphBuilder, *inputs: Any, axis: int) -> Node:
    return builder.concat([x for x in inputs if all(x.shape)], _to_negative_axis(inputs[0], axis))


@rule("Tile")
def lower_tile(builder: GraphBuilder, x: Node, repeats: Any) -> Node:
    for axis, count in enumerate(repeats, -len(x.shape)):
        x = _take_indices(builder, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


@rule("Expand")
def lower_expand(builder: GraphBuilder, x: Node, shape: Any) -> Node:
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    x = builder.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return lower_tile(builder, x, np.floor_divide(shape, x.shape))


@rule("Pad")
def lower_pad(
    builder: GraphBuilder,
    x: Node,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    mode: bytes = b"constant",
) -> Node:
    amounts = np.zeros((len(x.shape), 2), int)
    amounts[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    _require(not np.any(value))
    for axis, (before, after) in enumerate(amounts, -len(x.shape)):
        indices = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))  # negative pads crop
        if mode != b"constant":
            indices = np.pad(indices, (max(before, 0), max(after, 0)), mode.decode())  # type: ignore[call-overload]
        x = _take_indices(builder, x, axis, indices)
    return builder.pad(x, amounts.clip(0).tolist()) if mode == b"constant" else x


@rule("ScatterND")
def lower_slice_assignment(
    builder: GraphBuilder, data: Any, indices: Any, updates: Any, reduction: bytes = b"none"
) -> Any:
    """Lower `data[box] = updates`, as in a temporal shift, to `data + pad(updates - data[box])`."""
    _require(reduction == b"none" and not isinstance(indices, Node))
    rank = indices.shape[-1]
    points = indices.reshape(-1, rank) % data.shape[:rank]
    starts, ends = points[0], points[-1] + 1
    _require(np.array_equal(points - starts, np.indices(ends - starts).reshape(rank, -1).T))
    if isinstance(data, Node):
        old = lower_slice(builder, data, starts, ends)
    else:
        old = data[tuple(map(slice, starts, ends))]
    new = (
        builder.reshape(updates, old.shape)
        if isinstance(updates, Node)
        else updates.reshape(old.shape)
    )
    pads = [*zip(starts, data.shape[:rank] - ends, strict=True), *[(0, 0)] * len(data.shape[rank:])]
    return builder.arithmetic("ADD", builder.pad(builder.arithmetic("SUB", new, old), pads), data)


# Reductions and normalization


@rule(ReduceMean="MEAN", ReduceSum="SUM", ReduceMax="REDUCE_MAX")
def lower_reduction(
    code: str,
    builder: GraphBuilder,
    x: Node,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Node:
    if axes is None or not np.size(axes):
        if noop_with_empty_axes:
            return x
        axes = range(len(x.shape))
    reduced = sorted(int(axis) % len(x.shape) for axis in np.ravel(axes))
    shape = [
        1 if i in reduced else size
        for i, size in enumerate(x.shape)
        if keepdims or i not in reduced
    ]
    x = builder.move_axes(x, reduced, range(-len(reduced), 0))
    x = builder.node(
        net.Reduce(-len(reduced), code, len(reduced)), builder.reshape(x, (1, *x.shape))
    )
    return builder.reshape(x, tuple(shape) or (1,))


RULES |= {
    "ReduceMin": lambda builder, x, *args, **kwargs: builder.affine(
        RULES["ReduceMax"](builder, builder.affine(x, -1), *args, **kwargs), -1
    ),
    "ReduceSumSquare": lambda builder, x, *args, **kwargs: RULES["ReduceSum"](
        builder, lower_activation("square", builder, x), *args, **kwargs
    ),
    "ReduceL2": lambda builder, *args, **kwargs: lower_activation(
        "sqrt", builder, RULES["ReduceSumSquare"](builder, *args, **kwargs)
    ),
}


@rule(GlobalAveragePool="MEAN", GlobalMaxPool="REDUCE_MAX")
def lower_global_pooling(code: str, builder: GraphBuilder, x: Node) -> Node:
    return lower_reduction(code, builder, x, range(2, len(x.shape)))


@rule(Softmax=False, LogSoftmax=True)
def lower_softmax(
    is_log: bool, builder: GraphBuilder, x: Node, axis: int = -1, flatten: bool = False
) -> Node:
    """Lower Softmax or LogSoftmax. Before opset 13, both `flatten` the axes starting at `axis`."""
    y = builder.reshape(x, (*x.shape[:axis], -1)) if flatten else x
    axis = -1 if flatten else _to_negative_axis(x, axis)
    if not is_log:
        return builder.reshape(builder.node(net.Softmax(axis), y), x.shape)
    y = builder.binary("SUB", y, lower_reduction("REDUCE_MAX", builder, y, axis))
    total = lower_reduction("SUM", builder, lower_activation("exp", builder, y), axis)
    return builder.reshape(
        builder.binary("SUB", y, lower_activation("log", builder, total)), x.shape
    )


def _scale_channels(builder: GraphBuilder, x: Node, scale: Any, shift: Any) -> Node:
    shape = (-1, *(1,) * (len(x.shape) - 2))
    return builder.affine(x, np.reshape(scale, shape), np.reshape(shift, shape))


@rule("BatchNormalization")
def lower_batch_normalization(
    builder: GraphBuilder,
    x: Node,
    *weights: Any,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    momentum: float = 0,
) -> Node:
    _require(not training_mode)
    gamma, beta, mean, variance = weights
    scale = gamma / np.sqrt(variance + epsilon)
    return _scale_channels(builder, x, scale, beta - mean * scale)


@rule("InstanceNormalization")
def lower_instance_normalization(
    builder: GraphBuilder, x: Node, scale: Any, shift: Any, epsilon: float = 1e-5
) -> Node:
    normal = lower_layer_normalization(builder, x, 1, axis=2, epsilon=epsilon)
    return _scale_channels(builder, normal, scale, shift)


@rule("LayerNormalization")
def lower_layer_normalization(
    builder: GraphBuilder,
    x: Node,
    scale: Any,
    shift: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Node:
    normal = builder.normalize(builder.reshape(x, (1, *x.shape[:axis], -1)), epsilon)
    return builder.affine(builder.reshape(normal, x.shape), scale, 0 if shift is None else shift)


# Products, convolutions and pools


@rule("Einsum")
def lower_einsum(builder: GraphBuilder, a: Any, b: Any, *, equation: bytes) -> Node:
    return builder.einsum(equation.decode(), a, b)


@rule("MatMul")
def lower_matmul(builder: GraphBuilder, a: Any, b: Any) -> Node:
    return builder.matmul(a, b)


@rule("Gemm")
def lower_gemm(
    builder: GraphBuilder,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    equation = f"{'km' if transA else 'mk'},{'nk' if transB else 'kn'}->mn"
    y = builder.affine(builder.einsum(equation, a, b), alpha)
    return y if c is None else builder.arithmetic("ADD", y, c if beta == 1 else c * beta)


def _resolve_pads(x: Node, spans: Shape, strides: Shape, pads: Any, auto_pad: bytes) -> Pads:
    if auto_pad.startswith(b"SAME"):
        same = compute_same_padding(x.shape[2:], spans, strides)
        return tuple(pad if auto_pad == b"SAME_UPPER" else pad[::-1] for pad in same)
    pads = pads or [0] * 2 * len(spans)
    return tuple(zip(pads[: len(spans)], pads[len(spans) :], strict=True))


@rule("Conv")
def lower_convolution(
    builder: GraphBuilder,
    x: Node,
    weights: Any,
    bias: Any = None,
    *,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: bytes = b"",
    group: int = 1,
    kernel_shape: Any = None,
) -> Node:
    _require(isinstance(x, Node) and not isinstance(weights, Node))
    kernel, ones = np.moveaxis(weights, (0, 1), (-1, -2)), (1,) * (weights.ndim - 2)
    bias = np.zeros(len(weights), np.float32) if bias is None else bias
    conv = net.Conv(tuple(strides or ones), (), kernel, bias, tuple(dilations or ones))
    conv = replace(conv, pads=_resolve_pads(x, conv.spans, conv.strides, pads, auto_pad))
    return builder.move_axes(builder.node(conv, builder.move_axes(x, 1, -1)), -1, 1)


@rule(MaxPool="max", AveragePool="mean")
def lower_pooling(
    kind: str,
    builder: GraphBuilder,
    x: Node,
    *,
    kernel_shape: Any,
    strides: Any = None,
    dilations: Any = (),
    pads: Any = None,
    auto_pad: bytes = b"",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
) -> Node:
    _require(set(dilations) <= {1})
    size, strides = tuple(kernel_shape), tuple(strides or [1] * len(kernel_shape))
    pads, extras = _resolve_pads(x, size, strides, pads, auto_pad), []
    for length, span, stride, (before, after) in zip(x.shape[2:], size, strides, pads, strict=True):
        # `ceil_mode` adds a last output if its window starts before the padding does.
        extra = -(length + before + after - span) % stride
        extras.append(extra if ceil_mode and after + extra < span else 0)
    x = builder.move_axes(x, 1, -1)
    if count_include_pad:
        x, pads = builder.pad(x, [*pads, (0, 0)]), [(0, 0)] * len(size)
    pads = tuple(
        (before, after + extra) for (before, after), extra in zip(pads, extras, strict=True)
    )
    return builder.move_axes(builder.pool(x, net.Pool(strides, pads, kind, size)), -1, 1)


@rule("STFT")
def lower_stft(
    builder: GraphBuilder,
    x: Node,
    step: Any,
    window: Any = None,
    length: Any = None,
    onesided: int = 1,
) -> Node:
    """Lower to a strided convolution with the windowed Fourier basis."""
    window = np.ones(length.item()) if window is None else window
    spectra = (np.fft.rfft if onesided else np.fft.fft)(np.diag(window.astype(float)))
    kernel = np.stack([spectra.real, spectra.imag], -1).reshape(len(window), 1, -1).astype("f")
    conv = net.Conv((step.item(),), ((0, 0),), kernel, np.zeros_like(kernel[0, 0]), (1,))
    y = builder.node(conv, builder.reshape(x, (*x.shape[:2], 1)))
    return builder.reshape(y, (*y.shape[:2], -1, 2))


# Recurrences

_GATE_ORDERS = {"lstm": [0, 2, 3, 1], "gru": [0, 1, 2], "simple": [0]}
"""For each gate of the IR, its index in ONNX, which orders an LSTM's as i, o, f, c."""


@rule(LSTM="lstm", GRU="gru", RNN="simple")
def lower_recurrence(
    cell: str,
    builder: GraphBuilder,
    x: Node,
    kernels: Any,
    feedbacks: Any,
    biases: Any = None,
    lengths: Any = None,
    *initial_states: Any,
    hidden_size: int,
    direction: bytes = b"forward",
    activations: Any = None,
    linear_before_reset: int = 0,
    layout: int = 0,
    input_forget: int = 0,
) -> list[Node]:
    """Return the outputs Y and Y_h. Y_h is a slice of Y, which simplifies if Y has no consumer."""
    _require(not (layout or input_forget) and (lengths is None or np.all(lengths == x.shape[0])))
    _require(not any(isinstance(state, Node) or np.any(state) for state in initial_states))
    order = np.arange(kernels.shape[1]).reshape(-1, hidden_size)[_GATE_ORDERS[cell]].ravel()
    biases = np.zeros((len(kernels), 2 * len(order)), np.float32) if biases is None else biases
    names = [name.decode().lower() for name in activations or ()]
    gate, activation = (names * 2 if cell == "simple" else names or ["sigmoid", "tanh"])[:2] or [
        "tanh"
    ] * 2
    _require({gate, activation} <= {"sigmoid", "tanh", "relu"} and set(names) <= {gate, activation})
    x, sequences, finals = builder.move_axes(x, 0, 1), [], []
    for index, (kernel, feedback, bias) in enumerate(zip(kernels, feedbacks, biases, strict=True)):
        bias, feedback_bias = bias.reshape(2, -1)[:, order]
        if not linear_before_reset:
            bias, feedback_bias = bias + feedback_bias, np.zeros_like(bias)
        backwards = direction == b"reverse" or index == 1
        op = net.Recurrent(
            "gru_reset_before" if cell == "gru" and not linear_before_reset else cell,
            net.Conv((), (), feedback[order].T, feedback_bias, keep_float=True),
            Activation(activation),
            Activation(gate),
            True,
            backwards,
            False,
        )
        projected = builder.node(net.Conv((), (), kernel[order].T, bias, keep_float=True), x)
        sequences.append(builder.move_axes(builder.node(op, projected), 1, 0))
        finals.append(builder.slice(sequences[-1], -3, slice(1) if backwards else slice(-1, None)))
    y = lower_concat(builder, *sequences, axis=-1)
    y = builder.move_axes(builder.reshape(y, (*y.shape[:2], -1, hidden_size)), 2, 1)
    return [y, lower_concat(builder, *finals, axis=0)]
