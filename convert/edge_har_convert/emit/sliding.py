"""Emits convolutions and pooling of every rank as TFLite's optimized 2-D operators."""

import functools
import math
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har._utils.types import Array
from edge_har_convert.network import Conv, Pad, Pool, Sliding
from edge_har_convert.tflite import build
from edge_har_convert.tflite.build import Pads
from edge_har_convert.tflite.graph import Shape, Tensor, make_constant

MIN_PADDING_TAP_FRACTION = 0.15
MIN_SAVED_MULTIPLICATIONS = 50
"""Multiplications that separate edge kernels must save for each weight that they add."""

_FUSED_ACTIVATIONS = {
    None: schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}


def compute_same_padding(sizes: Shape, spans: Shape, strides: Shape) -> Pads:
    """Return the pads of `padding="same"`."""
    axes = zip(sizes, spans, strides, strict=True)
    totals = (max(0, span - (size % stride or stride)) for size, span, stride in axes)
    return tuple((total // 2, total - total // 2) for total in totals)


def _compute_output_sizes(op: Sliding, x: Tensor) -> Shape:
    axes = zip(x.shape[-op.rank : -1], op.spans, op.strides, op.pads, strict=True)
    return tuple((size + sum(pads) - span) // stride + 1 for size, span, stride, pads in axes)


def _find_native_padding(op: Sliding, x: Tensor) -> int | None:
    if not np.any(op.pads):
        return int(schema.Padding.VALID)
    same = op.pads == compute_same_padding(x.shape[1:3], op.spans, op.strides)
    return int(schema.Padding.SAME) if same else None


def emit_pad(op: Pad, x: Tensor) -> Tensor:
    maps = build.reshape(x, (-1, *x.shape[-op.rank :]))
    padded = build.pad(maps, ((0, 0), *op.pads, (0, 0)))
    return build.reshape(padded, (*x.shape[: -op.rank], *padded.shape[1:]))


def emit_conv(op: Conv, x: Tensor) -> Tensor:
    shape = (*x.shape[: -op.rank], *_compute_output_sizes(op, x), len(op.bias))
    op = _drop_padding_only_taps(op, x)
    if op.rank == 4 and op.spans[1:] == op.strides[1:] == (1, 1) and not np.any(op.pads[1:]):
        # A kernel along time only is a 2-D one, on frames whose pixels form one row.
        flat = replace(op, kernel=op.kernel[:, 0], dilation=op.dilation[:2])
        flat = replace(flat, strides=op.strides[:2], pads=op.pads[:2])
        rows = build.reshape(x, (*x.shape[:-3], -1, x.shape[-1]))
        return build.reshape(emit_conv(flat, rows), shape)
    if op.rank == 4 and op.kernel.shape[-2] < x.shape[-1]:
        return build.reshape(_emit_grouped_conv_3d(op, x), shape)
    for axis in range(op.rank - 1):
        if parts := _emit_edges_separately(op, x, axis):
            return build.concat(parts, axis - op.rank)
    x = build.reshape(x, (-1, *x.shape[-op.rank :]))
    if op.rank == 1:
        fused = _FUSED_ACTIVATIONS[op.fused_activation]
        y = build.apply_dense(x, op.kernel.T, op.bias, fused, op.keep_float)
        return build.reshape(y, shape)
    if op.rank == 2:
        x = build.reshape(x, (x.shape[0], 1, *x.shape[1:]))
        op = replace(op, kernel=op.kernel[None], dilation=(1, *op.dilation))
        op = replace(op, strides=(1, *op.strides), pads=((0, 0), *op.pads))
    elif op.rank == 4:
        op, x = _interleave_frames(op, x)
    return build.reshape(_emit_conv_2d(op, x), shape)


def _drop_padding_only_taps(op: Conv, x: Tensor) -> Conv:
    """Remove outer kernel taps that read only padding, as with dilation on small inputs."""
    kernel, pads = op.kernel, list(op.pads)
    sizes = zip(x.shape[-op.rank : -1], _compute_output_sizes(op, x), strict=True)
    for axis, (size, outputs) in enumerate(sizes):
        (before, after), dilation, taps = pads[axis], op.dilation[axis], kernel.shape[axis]
        extent = (outputs - 1) * op.strides[axis]
        first = min(max(0, math.ceil((before - extent) / dilation)), before // dilation, taps - 1)
        unread = taps - 1 - (before + size - 1) // dilation
        dropped = min(max(0, unread), after // dilation, taps - 1 - first)
        kernel = np.split(kernel, [first, taps - dropped], axis)[1]
        pads[axis] = (before - first * dilation, after - dropped * dilation)
    return replace(op, kernel=kernel, pads=tuple(pads))


def _emit_edges_separately(op: Conv, x: Tensor, axis: int) -> list[Tensor]:
    """Emit one convolution per set of non-padding taps along `axis`, if many taps read padding."""
    sizes, taps = _compute_output_sizes(op, x), op.kernel.shape[axis]
    starts = np.arange(sizes[axis]) * op.strides[axis] - op.pads[axis][0]
    indices = starts[:, None] + np.arange(taps) * op.dilation[axis]
    live = (indices >= 0) & (indices < x.shape[axis - op.rank])
    changes = np.flatnonzero(np.diff(live, axis=0).any(1)) + 1
    saved = np.sum(~live) * math.prod((*x.shape[: -op.rank], *sizes)) / sizes[axis]
    added = live[[0, *changes]].sum() - taps
    worthwhile = np.mean(~live) >= MIN_PADDING_TAP_FRACTION and live.any(1).all()
    if not worthwhile or saved < MIN_SAVED_MULTIPLICATIONS * added:
        return []
    parts, pads = [], (*op.pads[:axis], (0, 0), *op.pads[axis + 1 :])
    for segment, kept in zip(np.split(indices, changes), live[[0, *changes]], strict=True):
        read = segment[:, kept]
        part = replace(op, kernel=op.kernel.compress(kept, axis), pads=pads)
        x_part = build.slice_axis(x, read.min(), read.max() + 1, axis=axis - op.rank)
        parts.append(emit_conv(part, x_part))
    return parts


def _slice_tap_frames(op: Conv, frames: Tensor, axis: int) -> tuple[Tensor, list[Tensor]]:
    """Return `frames` padded along the time `axis`, and the slice that each kernel tap reads."""
    pads = tuple(op.pads[0] if i == axis else (0, 0) for i in range(len(frames.shape)))
    frames = build.pad(frames, pads)
    length = frames.shape[axis] - op.spans[0] + 1
    starts = range(0, op.spans[0], op.dilation[0])
    return frames, [build.slice_axis(frames, i, i + length, op.strides[0], axis) for i in starts]


def _emit_grouped_conv_3d(op: Conv, x: Tensor) -> Tensor:
    """Emit a depthwise or grouped 3-D convolution as a sum of 2-D convolutions over time taps."""
    terms = []
    for index, frames in enumerate(_slice_tap_frames(op, x, len(x.shape) - 4)[1]):
        bias = np.zeros_like(op.bias) if index else op.bias
        tap = Conv(op.strides[1:], op.pads[1:], op.kernel[index], bias, op.dilation[1:])
        frames = build.reshape(frames, (-1, *x.shape[-3:]))
        terms.append(_emit_conv_2d(replace(tap, keep_float=op.keep_float), frames))
    total = functools.reduce(build.add, terms)
    return build.apply_activation(total, op.fused_activation or "linear", 0)


def _interleave_frames(op: Conv, x: Tensor) -> tuple[Conv, Tensor]:
    """Rewrite a 3-D convolution as a 2-D convolution on interleaved input frames."""
    taps, (height, width, channels) = op.kernel.shape[0], x.shape[2:]
    frames, tap_frames = _slice_tap_frames(op, build.reshape(x, (*x.shape[:2], 1, -1)), 1)
    stacked = frames.shape[:2] == (1, taps) and tap_frames[0].shape[1] == 1

    # Whole rows are faster to interleave, but kernels need many channels to run at full speed.
    by_rows = channels % 8 == 0 and op.dilation[1] == 1 and not np.any(op.pads[1:])
    rows, depth = (taps, channels) if by_rows else (1, taps * channels)
    chunk_size = width * channels if by_rows else channels
    if by_rows and not stacked:
        interleaved = build.concat([build.reshape(x, (-1, chunk_size)) for x in tap_frames], 1)
    else:
        source = frames if stacked else build.concat(tap_frames)
        interleaved = build.transpose(build.reshape(source, (taps, -1, chunk_size)), (1, 0, 2))
    kernel = np.moveaxis(op.kernel, 0, 1 if by_rows else 2)
    kernel = kernel.reshape(-1, op.kernel.shape[2], depth, len(op.bias))
    strides = rows * op.strides[1], op.strides[2]
    flat = replace(op, kernel=kernel, strides=strides, pads=op.pads[1:], dilation=op.dilation[1:])
    return flat, build.reshape(interleaved, (-1, rows * height, width, depth))


def _emit_conv_2d(op: Conv, x: Tensor) -> Tensor:
    shape = (x.shape[0], *_compute_output_sizes(op, x), len(op.bias))
    padding = _find_native_padding(op, x)
    if padding is None:
        x, padding = emit_pad(Pad((1, 1), op.pads), x), schema.Padding.VALID
    settings = {
        "padding": padding,
        "strideH": op.strides[0],
        "strideW": op.strides[1],
        "dilationHFactor": op.dilation[0],
        "dilationWFactor": op.dilation[1],
        "fusedActivationFunction": _FUSED_ACTIVATIONS[op.fused_activation],
    }
    if op.kernel.shape[2] == 1 < x.shape[3]:
        code, kernel = "DEPTHWISE_CONV_2D", op.kernel.transpose(2, 0, 1, 3)
        multiplier = len(op.bias) // x.shape[3]
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **settings)
    else:
        code, kernel = "CONV_2D", op.kernel.transpose(3, 0, 1, 2)
        options = schema.Conv2DOptionsT(**settings)
    inputs = [x, make_constant(kernel), make_constant(op.bias)]
    return build.apply_operator(code, inputs, shape, options, op.keep_float)


def emit_pool(op: Pool, x: Tensor) -> Tensor:
    shape = (*x.shape[: -op.rank], *_compute_output_sizes(op, x), x.shape[-1])
    if op.rank == 3:
        x = build.reshape(x, (-1, *x.shape[-3:]))
    else:
        x = build.reshape(x, (math.prod(x.shape[: -op.rank]), x.shape[-op.rank], 1, -1))
        op = Pool((op.strides[0], 1), (op.pads[0], (0, 0)), op.kind, (op.size[0], 1))
    pooled_shape = (x.shape[0], *_compute_output_sizes(op, x), x.shape[3])
    padding, correction = _find_native_padding(op, x), np.ones(1)
    if padding is None:
        padding = schema.Padding.VALID
        if op.kind == "max":
            x = _pad_with_edge_values(x, op.pads)
        else:
            x, correction = emit_pad(Pad((1, 1), op.pads), x), _compute_mean_correction(op, x)
    options = schema.Pool2DOptionsT(padding, *op.strides[::-1], *op.size[::-1])
    code = "MAX_POOL_2D" if op.kind == "max" else "AVERAGE_POOL_2D"
    pooled = build.apply_operator(code, [x], pooled_shape, options)
    return build.reshape(build.apply_affine(pooled, correction), shape)


def _pad_with_edge_values(x: Tensor, pads: Pads) -> Tensor:
    """Pad `x` by replicating its edge values, which preserves the result of max pooling."""
    for axis, (before, after) in enumerate(pads, 1):
        size = x.shape[axis]
        first, last = (build.slice_axis(x, i, i + 1, axis=axis) for i in (0, size - 1))
        x = build.concat([*[first] * before, x, *[last] * after], axis)
    return x


def _compute_mean_correction(op: Pool, x: Tensor) -> Array:
    """Return the factors that exclude zero padding from each mean."""
    real = np.pad(np.ones(x.shape[1:3]), op.pads)
    under_pool = np.lib.stride_tricks.sliding_window_view(real, op.size)
    fractions: Array = under_pool[:: op.strides[0], :: op.strides[1]].mean((2, 3))
    return 1 / fractions[..., None]
