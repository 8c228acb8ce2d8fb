"""A lowering rule for each TFLite operator: `rule(builder, op, *inputs)`.

An input is a node, an array if it is constant, or None if it is omitted. Nodes keep the batch
axis. The caller applies a fused activation, and reshapes each result to its output's shape. Most
operators have an ONNX equivalent, whose rule they share.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har._utils.types import Array
from edge_har_convert import network as net
from edge_har_convert.emit.sliding import compute_same_padding
from edge_har_convert.importers.onnx.rules import RULES as ONNX
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Operator, Shape

Rule = Callable[..., Any]
"""Returns a node, or a list with one for each output."""

RULE_ERRORS = (Declined, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule may raise on operands that it does not expect."""
FUSED_ACTIVATIONS = {0: "linear", 1: "relu", 3: "relu6", 4: "tanh"}
_SAME_AS_ONNX = {x.upper(): x for x in ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Tile")}
_SAME_AS_ONNX |= {x.upper(): x for x in ("Relu", "PRelu", "Elu", "Tanh", "Exp", "Log", "Sqrt")}
_SAME_AS_ONNX |= {"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "LOG_SOFTMAX": "LogSoftmax"}
_SAME_AS_ONNX |= {"MAXIMUM": "Max", "MINIMUM": "Min", "ADD_N": "Sum", "BROADCAST_TO": "Expand"}
_SAME_AS_ONNX |= {"MEAN": "ReduceMean", "SUM": "ReduceSum", "SIN": "Sin", "COS": "Cos"}
_SAME_AS_ONNX |= {"REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin", "SELECT_V2": "Where"}


def require_support(condition: object) -> None:
    if not condition:
        raise Declined


def make_dense(weights: Any, bias: Any = None, keep_float: bool = False) -> net.Conv:
    """Return the Dense layer of `weights`, whose shape is (outputs, inputs)."""
    bias = np.zeros(len(weights), np.float32) if bias is None else bias
    return net.Conv((), (), weights.T, bias, keep_float=keep_float)


def lower_as_onnx(builder: GraphBuilder, op: Operator, *inputs: Any) -> Any:
    return ONNX[_SAME_AS_ONNX[op.code]](builder, *inputs)


def lower_activation(builder: GraphBuilder, op: Operator, x: Node) -> Node:
    parameter = getattr(op.options, "alpha", getattr(op.options, "approximate", 0))
    return builder.node(net.Activation(op.code.lower(), float(parameter)), x)


def lower_dense(builder: GraphBuilder, op: Operator, x: Any, weights: Any, bias: Any = None) -> Any:
    rows = builder.reshape(x, (-1, weights.shape[1])) if isinstance(x, Node) else x
    return ONNX["Gemm"](builder, rows, weights, bias, transB=1)


def lower_matrix_product(builder: GraphBuilder, op: Operator, *inputs: Any) -> Any:
    def swap_axes(x: Any) -> Any:
        return builder.node(net.Transpose((1, 0)), x) if isinstance(x, Node) else x.swapaxes(-1, -2)

    pairs = zip(inputs, (op.options.adjX, op.options.adjY), strict=True)
    return ONNX["MatMul"](builder, *(swap_axes(x) if swapped else x for x, swapped in pairs))


def _get_axis_options(op: Operator, template: str) -> Shape:
    """Return an option for each spatial axis. `template` has `{}` for the axis's letter."""
    names = (template.format(axis) for axis in "DHW")
    return tuple(getattr(op.options, name) for name in names if hasattr(op.options, name))


def _compute_padding(op: Operator, x: Node, spans: Shape, strides: Shape) -> build.Pads:
    if op.options.padding == schema.Padding.SAME:
        return compute_same_padding(x.shape[1:-1], spans, strides)
    return ((0, 0),) * len(spans)


def lower_conv(builder: GraphBuilder, op: Operator, x: Node, kernel: Any, bias: Any = None) -> Node:
    require_support(not isinstance(kernel, Node) and not isinstance(bias, Node))
    if op.code != "CONV_3D":
        kernel = np.moveaxis(kernel, 0, 3 if op.code == "CONV_2D" else 2)
    bias = np.zeros(kernel.shape[-1], np.float32) if bias is None else bias
    strides, dilation = (_get_axis_options(op, x) for x in ("stride{}", "dilation{}Factor"))
    conv = net.Conv(strides, (), kernel, bias, dilation)
    return builder.node(replace(conv, pads=_compute_padding(op, x, conv.spans, strides)), x)


def lower_pool(builder: GraphBuilder, op: Operator, x: Node, fused_pads: Any = None) -> Node:
    size, strides = (
        (op.options.filterHeight, op.options.filterWidth),
        _get_axis_options(op, "stride{}"),
    )
    pads = _compute_padding(op, x, size, strides)
    if fused_pads is not None:
        require_support(not np.any(pads) and not fused_pads[[0, -1]].any())
        pads = tuple(map(tuple, fused_pads[1:-1].tolist()))
    return builder.pool(x, net.Pool(strides, pads, "max" if "MAX" in op.code else "mean", size))


def lower_reduce_window(builder: GraphBuilder, op: Operator, x: Node, initial: Array) -> Any:
    """Lower litert-torch's 3-D pooling, whose channels are on the second axis."""
    options, (code,) = op.options, (x.code for x in op.body)
    size, strides = options.windowDimensions.tolist(), options.windowStrides.tolist()
    require_support(
        max(*options.baseDilations, *options.windowDilations, *size[:2], *strides[:2]) == 1
    )
    require_support(
        {"MAXIMUM": initial < -1e30, "ADD": initial == 0}[code] and min(options.padding) >= 0
    )
    pads = options.padding.reshape(-1, 2)[2:].T.ravel().tolist()
    window = {"kernel_shape": size[2:], "strides": strides[2:], "pads": pads}
    if code == "MAXIMUM":
        return ONNX["MaxPool"](builder, x, **window)
    return builder.affine(
        ONNX["AveragePool"](builder, x, count_include_pad=1, **window), np.prod(size)
    )


def lower_concatenation(builder: GraphBuilder, op: Operator, *parts: Any) -> Any:
    shape = build.replace_axis_length(op.outputs[0].shape, op.options.axis, -1)
    reshaped = (
        builder.reshape(x, shape) if isinstance(x, Node) else x.reshape(shape) for x in parts
    )
    return ONNX["Concat"](builder, *reshaped, axis=op.options.axis)


def lower_split(builder: GraphBuilder, op: Operator, *inputs: Any) -> list[Node]:
    x, axis = inputs[::-1] if op.code == "SPLIT" else (inputs[0], inputs[-1])
    axis = op.options.axis if op.code == "UNPACK" else axis.item()
    sizes = (1 if op.code == "UNPACK" else y.shape[axis] for y in op.outputs)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [ONNX["Slice"](builder, x, [start], [stop], [axis]) for start, stop in bounds]


def lower_reverse(builder: GraphBuilder, op: Operator, x: Node, axes: Array) -> Node:
    for axis in axes.ravel().tolist():
        x = builder.node(net.Reverse(axis % len(x.shape) - len(x.shape)), x)
    return x


def lower_strided_slice(builder: GraphBuilder, op: Operator, x: Node, *bounds: Array) -> Node:
    options, axis = op.options, 0
    require_support(not options.offset)
    for index, (start, stop, step) in enumerate(np.transpose(bounds).tolist()):
        if options.ellipsisMask >> index & 1:
            axis = index + 1 - len(bounds[0]) + (options.newAxisMask >> index).bit_count()
        elif not options.newAxisMask >> index & 1:
            start = None if options.beginMask >> index & 1 else start
            stop = None if options.endMask >> index & 1 else stop
            if options.shrinkAxisMask >> index & 1:
                stop, step = (start or 0) + 1 or None, 1
            x, axis = ONNX["Slice"](builder, x, [start], [stop], [axis], [step]), axis + 1
    return x


def lower_gather(builder: GraphBuilder, op: Operator, x: Node, indices: Array) -> Any:
    require_support(not op.options.batchDims)
    return ONNX["Gather"](builder, x, indices, op.options.axis)


def lower_pad(builder: GraphBuilder, op: Operator, x: Node, pads: Array, value: Any = None) -> Any:
    mode = (b"reflect", b"symmetric")[op.options.mode] if op.code == "MIRROR_PAD" else b"constant"
    return ONNX["Pad"](builder, x, pads.T, value, mode=mode)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_SAME_AS_ONNX, lower_as_onnx),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"), lambda builder, op, x, *_: x),
    **dict.fromkeys(("RELU6", "LEAKY_RELU", "GELU", "SQUARE", "RSQRT"), lower_activation),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), lower_conv),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), lower_pool),
    **dict.fromkeys(("CONCATENATION", "PACK"), lower_concatenation),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), lower_split),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), lower_pad),
    "BATCH_MATMUL": lower_matrix_product,
    "FULLY_CONNECTED": lower_dense,
    "GATHER": lower_gather,
    "REVERSE_V2": lower_reverse,
    "SLICE": lambda builder, op, x, begin, _: ONNX["Slice"](
        builder, x, begin, begin + op.outputs[0].shape
    ),
    "SOFTMAX": lambda builder, op, x: ONNX["Softmax"](builder, builder.affine(x, op.options.beta)),
    "SQUARED_DIFFERENCE": lambda builder, op, a, b: builder.node(
        net.Activation("square"), ONNX["Sub"](builder, a, b)
    ),
    "STABLEHLO_REDUCE_WINDOW": lower_reduce_window,
    "STRIDED_SLICE": lower_strided_slice,
    "TRANSPOSE": lambda builder, op, x, order: ONNX["Transpose"](
        builder, x, (order % len(order)).tolist()
    ),
}
