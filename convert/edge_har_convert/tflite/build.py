"""Array operations that emit TFLite operators, nearly all of which XNNPACK delegates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har_convert.tflite.graph import Operator, Quantization, Shape, Tensor, make_constant

Pads = tuple[tuple[int, int], ...]
"""Amounts before and after, for each axis."""
MAX_CONCAT_INPUTS = 4  # tflite-runtime 2.14 does not delegate more to XNNPACK


def apply_operator(
    code: str, inputs: Sequence[Tensor], shape: Shape, options: Any = None, keep_float: bool = False
) -> Tensor:
    """Emit an operator whose one output has its first input's type."""
    output = Tensor(shape, inputs[0].dtype, quantization=inputs[0].quantization)
    Operator(code, list(inputs), [output], options, keep_float)
    return output


def make_indices(values: Any) -> Tensor:
    return make_constant(values, np.int32)


def zeros(shape: Sequence[int]) -> Tensor:
    return make_constant(np.zeros(shape))


def make_input_tensor(shape: Shape, pixels: bool) -> Tensor:
    """Return a graph input: float32, or uint8 with a scale of 1 for `pixels`."""
    if pixels:
        return Tensor(shape, np.dtype(np.uint8), quantization=Quantization(np.ones(1)))
    return Tensor(shape)


def replace_axis_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis:][1:])


def copy(x: Tensor) -> Tensor:
    return apply_operator("RESHAPE", [x, make_indices(x.shape)], x.shape)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    known = math.prod(length for length in shape if length != -1)
    shape = tuple(x.size // known if length == -1 else length for length in shape)
    if earlier := x.match_producer("RESHAPE"):
        x = earlier.inputs[0]
    if x.data is not None:
        return make_constant(x.data.reshape(shape))
    return x if x.shape == shape else apply_operator("RESHAPE", [x, make_indices(shape)], shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] > 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return apply_operator("TRANSPOSE", [x, make_indices(order)], shape)


def slice_axis(x: Tensor, start: int, stop: int, step: int = 1, axis: int = 0) -> Tensor:
    """Emit `x[start:stop:step]` along `axis`."""
    length = len(range(start, stop, step))
    if length == x.shape[axis]:
        return x
    shape = replace_axis_length(x.shape, axis, length)
    if step > 1 and length > 1:
        # XNNPACK has no strided slice, so take the first of each group of `step`.
        last = start + (length - 1) * step
        outer = math.prod(x.shape[:axis])
        groups = reshape(slice_axis(x, start, last, axis=axis), (outer, length - 1, step, -1))
        firsts_shape = replace_axis_length(x.shape, axis, length - 1)
        firsts = reshape(slice_axis(groups, 0, 1, axis=2), firsts_shape)
        return concat([firsts, slice_axis(x, last, last + 1, axis=axis)], axis)
    if part := _slice_before_concat(x, start, start + length, axis):
        return part
    begin = np.array(replace_axis_length((0,) * len(shape), axis, start))
    if (earlier := x.match_producer("SLICE")) and (offsets := earlier.inputs[1].data) is not None:
        x, begin = earlier.inputs[0], begin + offsets  # one copy, not two
    return apply_operator("SLICE", [x, make_indices(begin), make_indices(shape)], shape)


def _slice_before_concat(x: Tensor, start: int, stop: int, axis: int) -> Tensor | None:
    """Slice an input of the concatenation `x` directly, if that input contains the whole range."""
    joined = x.match_producer("CONCATENATION")
    if joined and joined.options.axis == axis % len(x.shape):
        for part in joined.inputs:
            if start >= 0 and stop <= part.shape[axis]:
                return slice_axis(part, start, stop, axis=axis)
            start, stop = start - part.shape[axis], stop - part.shape[axis]
    return None


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    """Slice `x` at every index along `axis`, which is preserved with length 1."""
    return [slice_axis(x, index, index + 1, axis=axis) for index in range(x.shape[axis])]


def split(x: Tensor, parts: int) -> list[Tensor]:
    """Split the last axis into equal `parts`."""
    outputs = [Tensor(replace_axis_length(x.shape, -1, x.shape[-1] // parts)) for _ in range(parts)]
    options = schema.SplitOptionsT(numSplits=parts)
    Operator("SPLIT", [make_indices(len(x.shape) - 1), x], outputs, options)
    return outputs


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > MAX_CONCAT_INPUTS:
        starts = range(0, len(parts), MAX_CONCAT_INPUTS)
        return concat([concat(parts[i : i + MAX_CONCAT_INPUTS], axis) for i in starts], axis)
    shape = replace_axis_length(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    options = schema.ConcatenationOptionsT(axis=axis % len(shape))
    return apply_operator("CONCATENATION", parts, shape, options)


def pad(x: Tensor, pads: Pads) -> Tensor:
    """Pad every axis with zeros."""
    shape = tuple(length + sum(both) for length, both in zip(x.shape, pads, strict=True))
    return x if shape == x.shape else apply_operator("PAD", [x, make_indices(pads)], shape)


def dequantize(x: Tensor) -> Tensor:
    output = Tensor(x.shape)
    Operator("DEQUANTIZE", [x], [output])
    return output


def quantize(x: Tensor, quantization: Quantization | None, dtype: Any = np.int8) -> Tensor:
    if x.data is not None and quantization:
        levels = np.rint(x.data / quantization.scale) + quantization.zero_point
        limits = np.iinfo(dtype)
        return make_constant(levels.clip(limits.min, limits.max), dtype, quantization)
    output = Tensor(x.shape, np.dtype(dtype), quantization=quantization)
    Operator("QUANTIZE", [x], [output])
    return output


def apply_dense(
    x: Tensor, weights: Any, bias: Any = 0, fused_activation: int = 0, keep_float: bool = False
) -> Tensor:
    """Emit `x @ weights.T + bias`, with the schema's `fused_activation`."""
    inputs = [x, make_constant(weights), make_constant(np.broadcast_to(bias, len(weights)))]
    options = schema.FullyConnectedOptionsT(fused_activation)
    shape = x.shape[0], len(weights)
    return apply_operator("FULLY_CONNECTED", inputs, shape, options, keep_float)


def apply_unary(code: str, x: Tensor, options: Any = None) -> Tensor:
    return apply_operator(code, [x], x.shape, options)


def apply_binary(code: str, a: Tensor, b: Tensor) -> Tensor:
    kind = getattr(schema, f"{code.title()}OptionsT", None)  # MAXIMUM and MINIMUM have none
    return apply_operator(code, [a, b], np.broadcast_shapes(a.shape, b.shape), kind and kind())


def add(a: Tensor, b: Tensor) -> Tensor:
    return apply_binary("ADD", a, b)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return apply_binary("MUL", a, b)


def apply_affine(x: Tensor, scale: Any, shift: Any = 0.0) -> Tensor:
    if np.any(np.not_equal(scale, 1)):
        x = multiply(x, make_constant(np.atleast_1d(scale)))
    return add(x, make_constant(np.atleast_1d(shift))) if np.any(shift) else x


def softmax(x: Tensor) -> Tensor:
    return apply_unary("SOFTMAX", x, schema.SoftmaxOptionsT(beta=1.0))


def reduce(code: str, x: Tensor, first: int, count: int) -> Tensor:
    """Reduce and remove `count` consecutive axes, from `first`."""
    outer, inner = x.shape[:first], x.shape[first:][count:]
    options = schema.ReducerOptionsT(keepDims=True)
    if not inner and count == 1:
        reduced = apply_operator(code, [x, make_indices([len(outer)])], (*outer, 1), options)
        return reshape(reduced, outer)
    # The layout of global pooling is the one that every XNNPACK release supports.
    maps = reshape(x, (math.prod(outer), 1, -1, math.prod(inner)))
    shape = (math.prod(outer), 1, 1, math.prod(inner))
    reduced = apply_operator(code, [maps, make_indices([1, 2])], shape, options)
    return reshape(reduced, (*outer, *inner))


def apply_activation(x: Tensor, name: str, parameter: float) -> Tensor:
    """Emit the activation with Keras's `name`. Most activations ignore `parameter`."""
    match name:
        case "linear":
            return x
        case "elu" if parameter != 1:
            scaled_elu = apply_affine(apply_unary("ELU", x), parameter)
            return add(scaled_elu, apply_affine(apply_unary("RELU", x), 1 - parameter))
        case "gelu":
            return apply_unary("GELU", x, schema.GeluOptionsT(approximate=bool(parameter)))
        case "silu":
            return multiply(x, apply_unary("LOGISTIC", x))
        case "leaky_relu":
            return apply_unary("LEAKY_RELU", x, schema.LeakyReluOptionsT(parameter))
        case "hard_sigmoid":
            return apply_affine(apply_unary("RELU6", apply_affine(x, 6 * parameter, 3)), 1 / 6)
    code = {"sigmoid": "LOGISTIC", "hard_silu": "HARD_SWISH"}.get(name, name.upper())
    return apply_unary(code, x)
