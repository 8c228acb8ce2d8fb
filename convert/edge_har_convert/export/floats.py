"""Converts a graph to the C export's arithmetic: its stored weights, with float activations."""

import numpy as np

from edge_har._utils.types import Array
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Graph, Tensor


def dequantize_constant(constant: Tensor) -> Array:
    """Return the dequantized values of `constant`. Integer index tensors are not converted."""
    data, quantization = constant.data, constant.quantization
    assert data is not None
    if not quantization:
        return data.astype(np.float32 if data.dtype.kind == "f" else int)
    scale = quantization.scale.reshape(-1, *[1] * (data.ndim - 1 - quantization.axis))
    return np.asarray((data.astype(float) - quantization.zero_point) * scale, np.float32)


def convert_to_float32(graph: Graph) -> None:
    """Convert a `graph` of any precision, in place, to the float32 arithmetic of the C export."""
    for op in graph.list_operators():
        if op.code in ("QUANTIZE", "DEQUANTIZE"):
            (x,), (output,) = op.inputs, op.outputs
            if x.data is None:
                op.code, op.inputs, op.options = "RESHAPE", [x, build.make_indices(x.shape)], None
            else:
                output.data = dequantize_constant(x)
                output.quantization = output.producer = None
    for tensor in graph.list_tensors():
        if tensor.quantization:
            tensor.data = None if tensor.data is None else dequantize_constant(tensor)
            tensor.dtype, tensor.quantization = np.dtype(np.float32), None
