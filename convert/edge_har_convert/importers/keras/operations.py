"""Lowering rules for `keras.ops`, between layers and inside Lambda and custom layers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edge_har_convert.lower import layers
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Activation, Node


def _lower_arithmetic(code: str, builder: GraphBuilder, op: Any, a: Any, b: Any) -> Node:
    return builder.arithmetic(code, a, b)


def _lower_unary(name: str, builder: GraphBuilder, op: Any, x: Node) -> Node:
    return builder.node(Activation(name), x)


def _lower_reduction(code: str, builder: GraphBuilder, op: Any, x: Node) -> Node:
    if getattr(op, "initial", None) is not None:
        raise Declined
    return builder.reduce(x, code, op.axis, op.keepdims)


def _lower_get_item(builder: GraphBuilder, op: Any, x: Node, key: Any) -> Node:
    rank, parts = len(builder.get_shape(x)), list(key) if isinstance(key, tuple | list) else [key]
    if not all(part is ... or isinstance(part, int | slice) for part in parts):
        raise Declined
    if ... not in parts:
        parts.append(...)
    ellipsis = parts.index(...)
    parts[ellipsis : ellipsis + 1] = [slice(None)] * (rank + 2 - len(parts))
    if parts.pop(0) != slice(None):
        raise Declined
    for axis, part in enumerate(parts, -rank):
        indices = part if isinstance(part, slice) else slice(part, part + 1 or None)
        x = builder.slice(x, axis, indices)
    sizes = zip(builder.get_shape(x), parts, strict=True)
    return builder.reshape(x, tuple(size for size, part in sizes if isinstance(part, slice)))


def _lower_rank_change(builder: GraphBuilder, op: Any, x: Node, *arguments: Any) -> Node:
    """Lower to a reshape, whose shape comes from running `op` on a batch of one."""
    batch, *shape = op(np.zeros((1, *builder.get_shape(x)), np.float32), *arguments).shape
    if batch != 1:
        raise Declined
    return builder.reshape(x, tuple(shape))


def _lower_reshape(builder: GraphBuilder, op: Any, x: Node) -> Node:
    """Lower a reshape whose first dimension is the batch size, for any batch size."""
    batch, *shape = np.atleast_1d(op.newshape).tolist()
    if math.prod(shape) != math.prod(builder.get_shape(x)) and (batch != 1 or -1 not in shape):
        raise Declined
    return builder.reshape(x, tuple(shape))


def _lower_transpose(builder: GraphBuilder, op: Any, x: Node) -> Node:
    if not op.axes or op.axes[0]:
        raise Declined
    return builder.transpose(x, op.axes[1:])


def _lower_cast(builder: GraphBuilder, op: Any, x: Node) -> Node:
    if not op.dtype.startswith("float"):
        raise Declined
    return x


def _lower_product(builder: GraphBuilder, op: Any, a: Any, b: Any) -> Node:
    return layers.lower_product(builder, getattr(op, "subscripts", None), a, b)


def _lower_pad(builder: GraphBuilder, op: Any, x: Node, constant_values: Any = None) -> Node:
    pads = np.broadcast_to(op.pad_width, (len(builder.get_shape(x)) + 1, 2))
    if op.mode != "constant" or np.any(constant_values) or np.any(pads[0]):
        raise Declined
    return builder.pad(x, pads[1:].tolist())


def _bind_rules(rule: Callable[..., Node], **arguments: str) -> dict[str, Callable[..., Node]]:
    return {name: functools.partial(rule, argument) for name, argument in arguments.items()}


RULES: dict[str, Callable[..., Node]] = {
    **_bind_rules(_lower_arithmetic, Add="ADD", Subtract="SUB", Multiply="MUL", Divide="DIV"),
    **_bind_rules(_lower_arithmetic, TrueDivide="DIV", Maximum="MAXIMUM", Minimum="MINIMUM"),
    **_bind_rules(_lower_unary, Abs="abs", Absolute="abs", Square="square", Sqrt="sqrt"),
    **_bind_rules(_lower_unary, Rsqrt="rsqrt", Exp="exp", Log="log", Tanh="tanh", Silu="silu"),
    **_bind_rules(_lower_unary, Relu="relu", Relu6="relu6", HardSilu="hard_silu"),
    **_bind_rules(_lower_unary, Sigmoid="sigmoid"),
    **_bind_rules(_lower_reduction, Mean="MEAN", Sum="SUM", Max="REDUCE_MAX", Amax="REDUCE_MAX"),
    "Cast": _lower_cast,
    "Concatenate": layers.lower_concatenate,
    "Einsum": _lower_product,
    "ExpandDims": _lower_rank_change,
    "GetItem": _lower_get_item,
    "Matmul": _lower_product,
    "Negative": lambda builder, op, x: builder.affine(x, scale=-1),
    "Pad": _lower_pad,
    "Reshape": _lower_reshape,
    "Softmax": layers.lower_softmax,
    "Squeeze": _lower_rank_change,
    "Transpose": _lower_transpose,
    "ZerosLike": lambda builder, op, x: builder.affine(x, 0),
}
"""By the name of the operation's class, which Keras does not export."""
