"""Translates TFLite operators to kernel calls. Activations are float, whatever the file's type."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError
from edge_har_convert.export.floats import dequantize_constant
from edge_har_convert.export.program import Program, Struct, get_base_array
from edge_har_convert.tflite.graph import ABSENT, Graph, Operator, Tensor

OUTPUT_BLOCK_SIZE = 8
FLOAT32_MAX = float(np.finfo(np.float32).max)
_ACTIVATION_RANGES = {
    schema.ActivationFunctionType.NONE: (-FLOAT32_MAX, FLOAT32_MAX),
    schema.ActivationFunctionType.RELU: (0.0, FLOAT32_MAX),
    schema.ActivationFunctionType.RELU6: (0.0, 6.0),
}


def translate_graph(graph: Graph, program: Program) -> dict[Tensor, Array]:
    """Add the calls for `graph` to `program`, and return the view of each tensor."""
    operators = graph.list_operators()
    if unknown := ", ".join(sorted({op.code for op in operators} - RULES.keys())):
        raise _make_unsupported_error(unknown)
    views: dict[Tensor, Any] = {ABSENT: None}
    views |= {x: dequantize_constant(x) for x in graph.list_tensors() if x.data is not None}
    views |= {x: program.allocate_buffer(x.shape) for x in graph.inputs.values()}
    for op in operators:
        results = RULES[op.code](program, op, *(views[x] for x in op.inputs))
        outputs = results if op.code == "SPLIT" else [results]
        for tensor, view in zip(op.outputs, outputs, strict=True):
            views[tensor] = program.reshape_view(view, tensor.shape)
        if op.code not in ("FULLY_CONNECTED", "CONV_2D"):  # the dense kernel clamps its output
            low, high = _get_activation_range(op)
            for kernel, limit in (("maximum", low), ("minimum", high)):
                if abs(limit) < FLOAT32_MAX:
                    program.add_elementwise(kernel, results, results, limit)
    return views


def _make_unsupported_error(feature: str) -> EdgeHarError:
    return EdgeHarError(
        f"the C export has no kernel for {feature}; rebuild the network without the layer that "
        "needs it (docs/export.md lists the operators)"
    )


def _get_activation_range(op: Operator) -> tuple[float, float]:
    fused = getattr(op.options, "fusedActivationFunction", schema.ActivationFunctionType.NONE)
    if fused not in _ACTIVATION_RANGES:
        raise _make_unsupported_error(f"{op.code} with this activation")
    return _ACTIVATION_RANGES[fused]


def _translate_elementwise(program: Program, op: Operator, *operands: Any) -> Array:
    out = program.allocate_buffer(op.outputs[0].shape)
    inputs = (np.broadcast_to(x, out.shape) for x in operands)
    program.add_elementwise(op.code.lower(), out, *inputs)
    return out


def _make_slices(begin: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(begin, shape, strict=True))


def _translate_concatenation(program: Program, op: Operator, *parts: Array) -> Array:
    out, axis = program.allocate_buffer(op.outputs[0].shape), op.options.axis
    targets = np.split(out, np.cumsum([part.shape[axis] for part in parts[:-1]]), axis)
    for target, part in zip(targets, parts, strict=True):
        program.add_elementwise("copy", target, part)
    return out


def _emit_padding(program: Program, x: Array, pads: Array, fill_value: float = 0.0) -> Array:
    if not pads.any():
        return x
    out = program.allocate_buffer((x.shape + pads.sum(axis=1)).tolist())
    program.add_elementwise("copy", out, fill_value)
    program.add_elementwise("copy", out[_make_slices(pads[:, 0], x.shape)], x)
    return out


def _emit_reduction(program: Program, kernel: str, x: Array, axes: Any) -> Array:
    """Emit a reduction of `x` along `axes`, which are preserved with length 1."""
    axes = np.ravel(axes) % x.ndim
    out = program.allocate_buffer([1 if i in axes else size for i, size in enumerate(x.shape)])
    program.add_elementwise("copy", out, 0.0 if kernel == "add" else -FLOAT32_MAX)
    program.add_elementwise(kernel, out, out, x)
    return out


def _translate_mean(program: Program, op: Operator, x: Array, axes: Array) -> Array:
    out = _emit_reduction(program, "add", x, axes)
    program.add_elementwise("mul", out, out, out.size / x.size)
    return out


def _view_windows(op: Operator, x: Array, size: Any, pad: Callable[..., Array]) -> Array:
    """Return each output's input patch as (batch, row, column, height, width, channel)."""
    o, output_size = op.options, np.array(op.outputs[0].shape[1:3])
    row_step, column_step = getattr(o, "dilationHFactor", 1), getattr(o, "dilationWFactor", 1)
    spans = (np.array(size) - 1) * (row_step, column_step) + 1
    missing = ((output_size - 1) * (o.strideH, o.strideW) + spans - x.shape[1:3]).clip(0)
    x = pad(x, np.array([(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)]))
    windows = sliding_window_view(x, spans.tolist(), (1, 2))
    windows = windows[:, :: o.strideH, :: o.strideW, :, ::row_step, ::column_step]
    return np.moveaxis(windows, 3, -1)


def _translate_max_pool(program: Program, op: Operator, x: Array) -> Array:
    size = op.options.filterHeight, op.options.filterWidth
    windows = _view_windows(op, x, size, partial(_emit_padding, program, fill_value=-FLOAT32_MAX))
    return _emit_reduction(program, "maximum", windows, (3, 4))


def _translate_average_pool(program: Program, op: Operator, x: Array) -> Array:
    size = op.options.filterHeight, op.options.filterWidth
    windows = _view_windows(op, x, size, partial(_emit_padding, program))
    out = _emit_reduction(program, "add", windows, (3, 4))
    mask = _view_windows(op, np.ones((1, *x.shape[1:3], 1)), size, np.pad)
    factors = 1 / mask.sum((3, 4), keepdims=True)
    program.add_elementwise("mul", out, out, factors if np.ptp(factors) else factors.max())
    return out


def _translate_depthwise_conv(
    program: Program, op: Operator, x: Array, kernel: Array, bias: Array
) -> Array:
    windows = _view_windows(op, x, kernel.shape[1:3], partial(_emit_padding, program))[..., None]
    out = program.allocate_buffer((*windows.shape[:3], 1, 1, x.shape[3], len(bias) // x.shape[3]))
    program.add_elementwise("copy", out, bias.reshape(out.shape[-2:]))
    kernel = kernel.reshape(*kernel.shape[:3], *out.shape[-2:])
    program.add_elementwise("mul_add", out, windows, kernel)
    return out


def _translate_conv(program: Program, op: Operator, x: Array, kernel: Array, bias: Array) -> Array:
    if kernel.shape[3] != x.shape[3]:
        raise _make_unsupported_error("CONV_2D with groups")
    windows = _view_windows(op, x, kernel.shape[1:3], partial(_emit_padding, program))
    return _translate_dense(program, op, windows, kernel, bias)


def _translate_dense(
    program: Program, op: Operator, x: Array, kernel: Array, bias: Any = None
) -> Array:
    if any(id(get_base_array(a)) in program.buffers for a in (kernel, bias) if a is not None):
        raise _make_unsupported_error(f"{op.code} with computed weights")
    stored, outputs, inputs = op.inputs[1], len(kernel), math.prod(kernel.shape[1:])
    scale, (low, high) = np.ones(1), _get_activation_range(op)
    if stored.quantization and stored.data is not None:
        kernel, scale = stored.data, stored.quantization.scale
    padded = np.pad(kernel.reshape(outputs, inputs), ((0, -outputs % OUTPUT_BLOCK_SIZE), (0, 0)))
    layer = {"inputs": inputs, "outputs": outputs, "low": low, "high": high}
    arrays = {
        "bias": np.full(outputs, 0 if bias is None else bias, np.float32),
        "scale": np.full(outputs, scale, np.float32),
        kernel.dtype.name: padded.reshape(-1, OUTPUT_BLOCK_SIZE, inputs).transpose(0, 2, 1).ravel(),
    }
    rows = program.reshape_view(x, (-1, inputs))
    rows = rows if rows[0].flags.c_contiguous else program.copy_view(rows)
    out = program.allocate_buffer((len(rows), outputs))
    stride = rows.strides[0] // 4
    program.add_call("dense", out, rows, len(rows), stride, Struct("Layer", layer | arrays))
    return out


def _translate_softmax(program: Program, op: Operator, x: Array) -> Array:
    if op.options.beta != 1:
        raise _make_unsupported_error("SOFTMAX with a temperature")
    out = program.allocate_buffer(x.shape)
    x = x if x.flags.c_contiguous else program.copy_view(x)
    program.add_call("softmax", out, x, x.size // x.shape[-1], x.shape[-1])
    return out


_ELEMENTWISE = (
    *("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "ABS", "SQUARE", "SQRT", "RSQRT"),
    *("EXP", "LOG", "LOGISTIC", "TANH", "RELU", "RELU6", "ELU", "HARD_SWISH"),
)

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ELEMENTWISE, _translate_elementwise),
    **dict.fromkeys(("RESHAPE", "QUANTIZE", "DEQUANTIZE"), lambda program, op, x, *_: x),
    "AVERAGE_POOL_2D": _translate_average_pool,
    "CONCATENATION": _translate_concatenation,
    "CONV_2D": _translate_conv,
    "DEPTHWISE_CONV_2D": _translate_depthwise_conv,
    "FULLY_CONNECTED": _translate_dense,
    "LEAKY_RELU": lambda program, op, x: _translate_elementwise(
        program, op, x, np.float32(op.options.alpha)
    ),
    "MAX_POOL_2D": _translate_max_pool,
    "MEAN": _translate_mean,
    "PAD": lambda program, op, x, pads: _emit_padding(program, x, pads),
    "REDUCE_MAX": lambda program, op, x, axes: _emit_reduction(program, "maximum", x, axes),
    "SLICE": lambda program, op, x, begin, _: x[_make_slices(begin, op.outputs[0].shape)],
    "SOFTMAX": _translate_softmax,
    "SPLIT": lambda program, op, axis, x: np.split(x, len(op.outputs), axis.item()),
    "SUM": lambda program, op, x, axes: _emit_reduction(program, "add", x, axes),
    "TRANSPOSE": lambda program, op, x, order: x.transpose(order),
}
"""Each takes views of the operator's inputs, and returns its output's values in any shape."""
