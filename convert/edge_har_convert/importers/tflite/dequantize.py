"""Rewrites a quantized `.tflite` as the float network that it approximates."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har_convert.tflite import build
from edge_har_convert.tflite.flatbuffer import ModelEditor
from edge_har_convert.tflite.graph import Graph, Operator, Tensor

_SATURATING_OPS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "QUANTIZE"}
_SATURATING_OPS |= {"ADD", "SUB", "MUL", "SUM", "MEAN", "RELU", "LEAKY_RELU", "ELU", "HARD_SWISH"}


def dequantize_file(content: bytes) -> bytes | None:
    """Return the float32 file, or None if nothing in `content` is quantized.

    Rounding is dropped, but saturation is preserved, since a tensor's range may implement its ReLU.
    """
    file, ranges, is_quantized = ModelEditor(content), {}, False
    for subgraph in file.model.subgraphs:
        for index, stored in enumerate(subgraph.tensors):
            x = file.parse_tensor(stored)
            if not x.quantization and x.dtype != np.float16:
                continue
            is_quantized, data = True, x.data
            if quantization := x.quantization:
                values = (
                    np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max])
                    if data is None
                    else data
                )
                shape = [-1 if axis == quantization.axis else 1 for axis in range(values.ndim)]
                scale = quantization.scale.reshape(shape if values.ndim > 1 else -1)
                values = (values.astype(float) - quantization.zero_point) * scale
                if data is not None:
                    data = values
                elif subgraph is file.main:
                    ranges[index] = values
            stored.type, stored.quantization = schema.TensorType.FLOAT32, None
            stored.buffer = file.add_buffer(b"" if data is None else data.astype("<f4").tobytes())
    if not is_quantized:
        return None

    def insert_clamp(index: int, position: int) -> int:
        """Compute tensor `index` by clamping a new tensor, and return the new tensor's index."""
        y, (low, high) = file.get_tensor(index), ranges[index]
        # As a scaled ReLU6, the clamp folds into the layers on both sides.
        x, gain = Tensor(y.shape), 6 / (high - low)
        clamped = build.apply_unary("RELU6", build.apply_affine(x, gain, -low * gain))
        Operator("CAST", [build.apply_affine(clamped, 1 / gain, low)], [y])
        file.insert_operators(Graph({}, {"y": y}).list_operators(), position)
        file.main.tensors[file.add_tensor(x)].name = file.main.tensors[index].name  # its layer
        return file.add_tensor(x)

    for position, op in reversed(list(enumerate(file.main.operators))):
        if file.codes[op.opcodeIndex][0] in _SATURATING_OPS and op.outputs[0] in ranges:
            fused = getattr(op.builtinOptions, "fusedActivationFunction", None)
            if fused == schema.ActivationFunctionType.RELU and ranges[op.outputs[0]][0] >= 0:
                op.builtinOptions.fusedActivationFunction = 0  # the clamp includes it
            op.outputs = [insert_clamp(op.outputs[0], position + 1)]
    file.main.inputs = [insert_clamp(x, 0) if x in ranges else x for x in file.main.inputs]
    for (name, _), code in zip(file.codes, file.model.operatorCodes, strict=True):
        if name in ("QUANTIZE", "DEQUANTIZE"):  # from float to float, a CAST is an identity
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
            code.version = 1
    file.model.signatureDefs = None
    return file.pack_model()
