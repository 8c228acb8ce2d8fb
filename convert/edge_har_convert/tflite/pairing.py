"""Reshapes an image's first convolution to suit the int8 kernels.

Most kernels read eight channels at a time, so three channels underutilize them. As pairs of pixels,
the same bytes are half as wide with six channels, and a row requires fewer taps.
"""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har._utils.types import Array
from edge_har_convert.tflite import build, weights
from edge_har_convert.tflite.graph import Graph, Operator, Tensor, assign_layer, make_constant

KERNEL_CHANNELS = 8


def pair_pixels(graph: Graph) -> None:
    """Rewrite a float32 `graph` in place, without changing its outputs."""
    for op, kernel in weights.find_float_kernels(graph).items():
        if op.code == "CONV_2D" and not op.keep_float and _benefits_from_pairing(op, kernel):
            _rewrite_conv_on_pairs(op, kernel)


def _benefits_from_pairing(op: Operator, kernel: Array) -> bool:
    (x, *_), (_, height, width, channels), options = op.inputs, kernel.shape, op.options
    steps = (options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor)
    few_channels = x.shape[3] == channels <= KERNEL_CHANNELS / 2
    fits = max(steps) == 1 and width % 2 == 1 and op.outputs[0].shape[2] % 2 == 0
    return few_channels and fits and min(height, width) > 1


def _rewrite_conv_on_pairs(op: Operator, kernel: Array) -> None:
    (x, _, bias), (output,) = op.inputs, op.outputs
    assert bias.data is not None
    outputs, height, width, channels = kernel.shape
    rows = output.shape[1] + height - 1 - x.shape[1]
    margin = (output.shape[2] + width - 1 - x.shape[2]) // 2 * channels
    sides = ((0, 1), (1, 0))
    both = np.concatenate([np.pad(kernel, ((0, 0), (0, 0), side, (0, 0))) for side in sides])
    both = both.reshape(2 * outputs, height, -1, 2, channels)
    if (frames := _find_grey_frames(x)) and not margin:  # interleaving pairs takes half as long
        pairs = build.transpose(build.reshape(frames, (channels, -1, 2)), (1, 0, 2))
        x, both = build.reshape(pairs, x.shape), both.swapaxes(3, 4)
    lines = build.reshape(x, (*x.shape[:2], -1))
    if margin:  # PAD is slow on short rows
        border = build.zeros((*x.shape[:2], margin))
        lines = build.concat([border, lines, border], -1)
    x = build.reshape(lines, (*x.shape[:2], -1, 2 * channels))
    x = build.pad(x, ((0, 0), (rows // 2, rows - rows // 2), (0, 0), (0, 0)))
    options = copy.copy(op.options)
    options.padding = schema.Padding.VALID
    kernel = both.reshape(*both.shape[:3], -1)
    inputs = [x, make_constant(kernel), make_constant(np.tile(bias.data, 2))]
    shape = (*output.shape[:2], output.shape[2] // 2, 2 * outputs)
    pairs = build.apply_operator("CONV_2D", inputs, shape, options)
    Operator("RESHAPE", [pairs, build.make_indices(output.shape)], [output])
    assign_layer([output], op.layer)


def _find_grey_frames(x: Tensor) -> Tensor | None:
    """Return the single-channel frames that a 3-D convolution interleaved into `x`, if any."""
    reshape = x.match_producer("RESHAPE")
    transpose = reshape.inputs[0].match_producer("TRANSPOSE") if reshape else None
    frames = transpose.inputs[0] if transpose else None
    return frames if frames and frames.shape == (x.shape[3], x.size // x.shape[3], 1) else None
