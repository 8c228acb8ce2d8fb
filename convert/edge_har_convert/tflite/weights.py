"""Weight quantization. Each `convert_to_` function changes a float32 graph in place."""

import numpy as np

from edge_har._utils.types import Array
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Graph, Operator, Quantization, Tensor, make_constant

MIN_DYNAMIC_KERNEL_SIZE = 2048
"""With fewer weights, quantizing the input on every call costs more than it saves."""

OUTPUT_AXES = {"CONV_2D": 0, "FULLY_CONNECTED": 0, "DEPTHWISE_CONV_2D": 3}


def convert_to_float16(graph: Graph) -> None:
    for operator, kernel in find_float_kernels(graph).items():
        operator.inputs[1] = build.dequantize(make_constant(kernel, np.float16))


def convert_to_dynamic_range(graph: Graph) -> None:
    """Quantize weights to int8. The runtime quantizes their operators' inputs on each call."""
    for operator, kernel in find_float_kernels(graph).items():
        if kernel.size < MIN_DYNAMIC_KERNEL_SIZE or operator.code == "DEPTHWISE_CONV_2D":
            continue
        peaks = compute_max_abs_per_output(kernel, 0)
        if operator.code == "FULLY_CONNECTED":
            operator.options.asymmetricQuantizeInputs = True
            peaks = peaks.max(keepdims=True)  # tflite-runtime 2.14 takes only one scale here
        operator.inputs[1] = quantize_kernel(kernel, peaks / 127, 0)


def find_float_kernels(graph: Graph) -> dict[Operator, Array]:
    """Return the float32 weights of each operator that is not yet quantized."""
    return {
        op: kernel.data
        for op in graph.list_operators()
        if op.code in OUTPUT_AXES and (kernel := op.inputs[1]).data is not None
        if kernel.dtype == np.float32 and op.layer not in graph.float_layers
    }


def compute_max_abs_per_output(kernel: Array, axis: int) -> Array:
    """Return the largest absolute weight of each output, at least 1e-12."""
    by_output = np.moveaxis(kernel, axis, 0).reshape(kernel.shape[axis], -1)
    return np.asarray(np.abs(by_output).max(1, initial=1e-12))


def quantize_kernel(kernel: Array, scales: Array, axis: int) -> Tensor:
    rounded = np.rint(np.moveaxis(kernel, axis, -1) / scales)
    return make_constant(np.moveaxis(rounded, -1, axis), np.int8, Quantization(scales, axis=axis))


def quantize_weights(op: Operator, kernel: Array) -> None:
    """Quantize the `kernel` and bias of `op`, whose input is int8 already."""
    x, bias = op.inputs[0], op.inputs[2].data
    assert x.quantization
    axis, input_scale = OUTPUT_AXES[op.code], x.quantization.scale
    offsets = np.zeros(kernel.shape[axis]) if bias is None else bias
    # An output whose weights are nearly zero must not overflow its int32 bias.
    min_scales = np.abs(offsets) / input_scale / 2**30
    scales = np.maximum(compute_max_abs_per_output(kernel, axis) / 127, min_scales)
    sum_scales = scales * input_scale
    op.inputs[1] = quantize_kernel(kernel, scales, axis)
    op.inputs[2] = make_constant(np.rint(offsets / sum_scales), np.int32, Quantization(sum_scales))
