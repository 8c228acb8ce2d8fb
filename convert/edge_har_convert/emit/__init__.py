"""Emits TFLite operators for each primitive, on tensors of any length in time."""

import math
from collections.abc import Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har_convert import network as net
from edge_har_convert.emit import fallback, recurrent, sliding
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Tensor, make_constant

MAX_GATHER_SLICES = 8


def emit_primitive(op: net.Primitive, *inputs: Tensor) -> Tensor:
    return _EMITTERS[type(op)](op, *inputs)


def emit_network(root: net.Node, x: Tensor) -> Tensor:
    """Emit the operators of the network with output node `root`, on the full input tensor `x`."""
    tensors: dict[net.Node, Tensor] = {}
    for node in root.walk_topologically():
        inputs = [tensors[parent] for parent in node.inputs]
        tensors[node] = x if isinstance(node.op, net.Input) else emit_primitive(node.op, *inputs)
    return tensors[root]


def _emit_softmax(op: net.Softmax, x: Tensor) -> Tensor:
    along = build.reshape(x, (math.prod(x.shape[: op.axis]), x.shape[op.axis], -1))
    last = build.softmax(build.transpose(along, (0, 2, 1)))
    return build.reshape(build.transpose(last, (0, 2, 1)), x.shape)


def _emit_gather(op: net.Gather, x: Tensor) -> Tensor:
    """Emit a gather, as concatenated slices if there are few, since XNNPACK has no GATHER."""
    segments = np.split(op.indices, np.flatnonzero(np.diff(op.indices) != 1) + 1)
    if len(segments) <= MAX_GATHER_SLICES:
        parts = [build.slice_axis(x, int(s[0]), int(s[-1]) + 1, axis=op.axis) for s in segments]
        return build.concat(parts, op.axis)
    shape = build.replace_axis_length(x.shape, op.axis, len(op.indices))
    options = schema.GatherOptionsT(axis=len(shape) + op.axis)
    return build.apply_operator("GATHER", [x, build.make_indices(op.indices)], shape, options)


def _emit_matmul(op: net.MatMul, a: Tensor, b: Tensor) -> Tensor:
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return build.apply_operator("BATCH_MATMUL", [a, b], shape, schema.BatchMatMulOptionsT())


def _emit_slice(op: net.Slice, x: Tensor) -> Tensor:
    return build.slice_axis(x, op.kept.start, op.kept.stop, op.kept.step, op.axis)


def _emit_transpose(op: net.Transpose, x: Tensor) -> Tensor:
    batch = len(x.shape) - op.rank
    return build.transpose(x, [*range(batch), *(batch + axis for axis in op.order)])


_EMITTERS: dict[type[net.Primitive], Callable[..., Tensor]] = {
    net.Activation: lambda op, x: build.apply_activation(x, op.name, op.parameter),
    net.Affine: lambda op, x: build.apply_affine(x, op.scale, op.shift),
    net.Binary: lambda op, a, b: build.apply_binary(op.code, a, b),
    net.Concat: lambda op, *parts: build.concat(parts, op.axis),
    net.Constant: lambda op: make_constant(op.value),
    net.Conv: sliding.emit_conv,
    net.Embedding: lambda op, x: x,
    net.FallbackOp: fallback.emit_fallback_op,
    net.Gather: _emit_gather,
    net.MatMul: _emit_matmul,
    net.Pad: sliding.emit_pad,
    net.Pool: sliding.emit_pool,
    net.Recurrent: lambda op, x: recurrent.unroll_recurrence(op, x)[0],
    net.Reduce: lambda op, x: build.reduce(op.code, x, op.axis, op.count),
    net.Reshape: lambda op, x: build.reshape(x, (-1, *op.row)),
    net.Reverse: lambda op, x: build.concat(build.unstack(x, op.axis)[::-1], op.axis),
    net.Slice: _emit_slice,
    net.Softmax: _emit_softmax,
    net.ToFloat: lambda op, x: build.dequantize(x),
    net.Transpose: _emit_transpose,
}
