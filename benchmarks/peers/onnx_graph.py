"""Export a Keras model as the ONNX graph that ONNX runtimes execute fastest.

tf2onnx converts Keras 3's recurrent layers to slow loops, so this module emits fused LSTM and GRU
operators, with channels-first feature maps. Its input is the lowered network before any
edge-har rewrite; graph optimization is delegated to the runtimes.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_har_convert import network as net
from edge_har_convert.importers.keras.calls import lower_call
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node

NAMES = {"relu": "Relu", "elu": "Elu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
NAMES |= {"ADD": "Add", "MUL": "Mul", "MEAN": "ReduceMean", "REDUCE_MAX": "ReduceMax"}
GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [0, 1, 2]}


def convert_to_onnx(model: Any) -> onnx.ModelProto:
    """Return the ONNX model. Raises NotImplementedError for a layer with no fused operator."""
    source = Node(net.Input(pixels=False), (), tuple(model.inputs[0].shape[1:]))
    root = lower_call(GraphBuilder("input"), model, source)
    writer = _Writer(source)
    for node in root.walk_topologically():
        if node is not source:
            writer.add_node(node)
    output = writer.get_channels_last(root)
    ports = [("input", source.shape), (output, root.shape)]
    inputs, outputs = ([helper.make_tensor_value_info(name, 1, shape)] for name, shape in ports)
    graph = helper.make_graph(writer.nodes, "peer", inputs, outputs, writer.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


class _Writer:
    def __init__(self, source: Node) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.values: dict[Node, tuple[str, int]] = {source: ("input", 0)}
        """Each node's tensor, and its spatial axes if it is (batch, channels, ...)."""

    def add_op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        results = [""] * (outputs - 1) + [f"value_{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, results, results[-1], **attributes))
        return results[-1]

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def get_channels_last(self, node: Node) -> str:
        name, axes = self.values[node]
        if axes:
            name = self.add_op("Transpose", name, perm=[0, *range(2, axes + 2), 1])
            name = self.add_op("Reshape", name, node.shape)
        return name

    def get_channels_first(self, node: Node, axes: int) -> str:
        if self.values[node][1] == axes:
            return self.values[node][0]
        batched = self.add_op(
            "Reshape", self.get_channels_last(node), [-1, *node.shape[-axes - 1 :]]
        )
        return self.add_op("Transpose", batched, perm=[0, axes + 1, *range(1, axes + 1)])

    def _add_dense(self, op: net.Conv, x: Node, node: Node) -> str:
        rows = self.add_op("Reshape", self.get_channels_last(x), [-1, x.shape[-1]])
        sums = self.add_op("Add", self.add_op("MatMul", rows, op.kernel), op.bias[None])
        return self.add_op("Reshape", sums, node.shape)

    def add_node(self, node: Node) -> None:
        op, x = node.op, node.inputs[0]
        name, axes = self.values[x]
        match op:
            case net.Conv(keep_float=True) if not op.strides:
                name, axes = (
                    self.get_channels_last(x),
                    0,
                )  # the fused operator does its own projection
            case net.Conv(strides=()):
                name, axes = self._add_dense(op, x, node), 0
            case net.Sliding():
                axes = (
                    max(axes, len(op.strides)) if not isinstance(op, net.Conv) else len(op.strides)
                )
                name = self._add_sliding_op(op, self.get_channels_first(x, axes), axes, x.shape[-1])
            case net.Activation():
                name = self.add_op(NAMES[op.name], name)
            case net.Affine(scale, shift):
                scale, shift = (value.reshape(-1, *(1,) * axes) for value in (scale, shift))
                name = self.add_op("Add", self.add_op("Mul", name, scale), shift)
            case net.Binary():
                operands = (
                    self.get_channels_first(x, axes) if axes else self.get_channels_last(x)
                    for x in node.inputs
                )
                name = self.add_op(NAMES[op.code], *operands)
            case _:
                name, axes = self._add_channels_last_op(node), 0
        self.values[node] = name, axes

    def _add_sliding_op(self, op: net.Sliding, x: str, axes: int, channels: int) -> str:
        unit = axes - len(op.strides)
        before, after = ([0] * unit + list(side) for side in zip(*op.pads, strict=True))
        if isinstance(op, net.Pad):
            return self.add_op("Pad", x, [0, 0, *before, 0, 0, *after])
        settings = {"strides": [1] * unit + list(op.strides), "pads": before + after}
        if isinstance(op, net.Pool):
            kind = "MaxPool" if op.kind == "max" else "AveragePool"
            return self.add_op(kind, x, kernel_shape=[1] * unit + list(op.size), **settings)
        assert isinstance(op, net.Conv)
        kernel = np.moveaxis(op.kernel, (-1, -2), (0, 1))
        settings |= {"dilations": op.dilation, "group": channels // kernel.shape[1]}
        return self.add_op("Conv", x, kernel, op.bias, **settings)

    def _add_channels_last_op(self, node: Node) -> str:
        op, inputs = node.op, [self.get_channels_last(x) for x in node.inputs]
        match op:
            case net.Reshape():
                return self.add_op("Reshape", *inputs, node.shape)
            case net.Softmax():  # OpenVINO's int8 miscomputes one with no batch axis
                batched = self.add_op("Reshape", *inputs, [1, *node.shape])
                return self.add_op(
                    "Reshape", self.add_op("Softmax", batched, axis=op.axis), node.shape
                )
            case net.Concat():
                return self.add_op("Concat", *inputs, axis=op.axis)
            case net.Reduce():
                axes = range(op.axis, op.axis + op.count)
                return self.add_op(NAMES[op.code], *inputs, axes=axes, keepdims=0)
            case net.Recurrent(cell="lstm" | "gru") if not op.feedback.strides:
                return self._add_recurrent_op(node, op, inputs[0])
        raise NotImplementedError(type(op).__name__)

    def _add_recurrent_op(self, node: Node, op: net.Recurrent, x: str) -> str:
        order, projection = GATE_ORDER[op.cell], node.inputs[0].op
        assert isinstance(projection, net.Conv)

        def reorder_gates(weights: Any) -> Any:
            return np.concatenate([np.split(weights.T, len(order))[at] for at in order])[None]

        bias = np.concatenate([reorder_gates(projection.bias), reorder_gates(op.feedback.bias)], 1)
        result = self.add_op(
            op.cell.upper(),
            self.add_op("Reshape", x, [node.inputs[0].shape[0], 1, -1]),
            *(reorder_gates(projection.kernel), reorder_gates(op.feedback.kernel), bias),
            outputs=1 if op.sequences else 2,
            hidden_size=node.shape[-1],
            direction="reverse" if op.backwards else "forward",
            **{"linear_before_reset": 1} if op.cell == "gru" else {},
        )
        return self.add_op("Reshape", result, node.shape)
