"""Builds IR nodes for one layer, with the operations that many lowering rules share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_har_convert import network as net
from edge_har_convert.emit import emit_primitive
from edge_har_convert.lower.loops import stack_loop_outputs
from edge_har_convert.network import Node
from edge_har_convert.tflite.build import replace_axis_length
from edge_har_convert.tflite.graph import Shape, Tensor


class Declined(Exception):
    """Raised by a rule that does not support its layer's configuration."""


@dataclass(frozen=True)
class GraphBuilder:
    layer: str
    outer_rank: int = 0
    """Leading axes that TimeDistributed hides from the layer."""

    def node(self, op: net.Primitive, *inputs: Node) -> Node:
        """Create a node for `op` on `inputs`, inferring its shape by emitting `op`."""
        shape = emit_primitive(op, *(Tensor(x.shape) for x in inputs)).shape
        return Node(op, inputs, shape, self.layer)

    def get_shape(self, x: Node) -> Shape:
        """Return the shape of `x` in the layer's coordinates, excluding the batch axis."""
        return x.shape[self.outer_rank :]

    def resolve_axis(self, x: Node, axis: int) -> int:
        """Convert `axis`, which counts the batch axis, to a negative index."""
        rank = len(self.get_shape(x)) + 1
        if axis % rank == 0:
            raise Declined
        return axis % rank - rank

    def reshape(self, x: Node, shape: Shape) -> Node:
        full = np.empty(x.shape, bool).reshape((*x.shape[: self.outer_rank], *shape)).shape
        if not full:
            raise Declined
        return x if full == x.shape else self.node(net.Reshape(full[1:]), x)

    def transpose(self, x: Node, axes: Any) -> Node:
        """Permute the axes of `x`. `keras_order` omits the batch axis and starts at 1."""
        order = [self.resolve_axis(x, axis) + len(axes) for axis in axes]
        return self.node(net.Transpose(tuple(order)), x)

    def move_axes(self, x: Node, source: Any, destination: Any) -> Node:
        """Return `np.moveaxis(x, source, destination)`. Both count from the first axis of `x`."""
        order = np.moveaxis(np.empty(range(len(x.shape)), bool), source, destination).shape
        return self.node(net.Transpose(order), x)

    def slice(self, x: Node, axis: int, part: slice) -> Node:
        kept = range(x.shape[axis])[part]
        if kept.step < 0 or not kept:
            raise Declined
        return x if len(kept) == x.shape[axis] else self.node(net.Slice(axis, kept), x)

    def affine(self, x: Node, scale: Any = 1.0, shift: Any = 0.0) -> Node:
        """Return `x * scale + shift`, with numpy broadcasting."""
        scale, shift = np.broadcast_arrays(np.asarray(scale, float), np.asarray(shift, float))
        if np.all(scale == 1) and not np.any(shift):
            return x
        if scale.size == 1 or scale.size == scale.shape[-1] == x.shape[-1]:
            return self.node(net.Affine(scale.ravel(), shift.ravel()), x)
        x = x if np.all(scale == 1) else self.binary("MUL", x, scale)
        return self.binary("ADD", x, shift) if np.any(shift) else x

    def arithmetic(self, code: str, a: Any, b: Any) -> Node:
        """Apply operator `code` to `a` and `b`. A constant operand produces a foldable Affine."""
        if isinstance(b, Node) and not isinstance(a, Node) and code in ("ADD", "MUL"):
            a, b = b, a
        if (
            isinstance(b, Node)
            or np.broadcast_shapes(a.shape, np.shape(b)[-len(a.shape) :]) != a.shape
        ):
            return self.binary(code, a, b)
        match code:
            case "ADD" | "SUB":
                return self.affine(a, shift=b if code == "ADD" else -np.asarray(b))
            case "MUL" | "DIV":
                return self.affine(a, b if code == "MUL" else 1 / np.asarray(b, float))
        return self.binary(code, a, b)

    def binary(self, code: str, *operands: Any) -> Node:
        rank = max(len(self.get_shape(x)) for x in operands if isinstance(x, Node))
        return self.node(net.Binary(code), *(self._make_operand(x, rank) for x in operands))

    def _make_operand(self, x: Any, rank: int) -> Node:
        if isinstance(x, Node):
            return self.reshape(x, (1,) * (rank - len(self.get_shape(x))) + self.get_shape(x))
        value = np.atleast_1d(np.asarray(x, np.float32))
        if value.ndim > rank and value.shape[:-rank] != (1,):
            raise Declined
        return self.node(net.Constant(value.reshape(value.shape[-rank:])))

    def reduce(self, x: Node, code: str, axis_or_axes: Any, keepdims: bool) -> Node:
        if axis_or_axes is None:
            raise Declined
        axes = sorted(self.resolve_axis(x, axis) for axis in np.atleast_1d(axis_or_axes).tolist())
        shape = self.get_shape(x)
        kept = [1 if axis in axes else size for axis, size in enumerate(shape, -len(shape))]
        if axes != list(range(axes[0], axes[-1] + 1)) or len(axes) == len(x.shape):
            raise Declined
        if axes[0] == -len(x.shape) and len(axes) > 1:
            # Spatial axes first: that part streams, and leaves far less state.
            x = self.node(net.Reduce(axes[1], code, len(axes) - 1), x)
            axes = [-len(x.shape)]
        x = self.node(net.Reduce(axes[0], code, len(axes)), x)
        return self.reshape(x, tuple(kept)) if keepdims else x

    def pad(self, x: Node, pads: Sequence[Sequence[int]]) -> Node:
        """Pad `x` with zeros. `pads` has the amounts before and after each of its last axes."""
        amounts = [(int(before), int(after)) for before, after in pads]
        if not np.any(amounts):
            return x
        if any(amounts[-1]):  # a Pad leaves the last axis alone
            padded = self.pad(self.reshape(x, (*self.get_shape(x), 1)), [*amounts, (0, 0)])
            return self.reshape(padded, self.get_shape(padded)[:-1])
        first = next(index for index, amount in enumerate(amounts) if any(amount))
        return self.node(net.Pad((1,) * len(amounts[first:-1]), tuple(amounts[first:-1])), x)

    def concat(self, parts: Sequence[Any], axis: int) -> Node:
        """Concatenate nodes and arrays. Zeros become padding, which streams along any axis."""

        def is_zero(x: Any) -> bool:
            if isinstance(x, Node):
                return isinstance(x.op, net.Affine) and not np.any([x.op.scale, x.op.shift])
            return not np.any(x)

        match [index for index, x in enumerate(parts) if not is_zero(x)]:
            case [index] if isinstance(parts[index], Node):
                sides = parts[:index], parts[index + 1 :]
                amounts = [sum(x.shape[axis] for x in side) for side in sides]
                return self.pad(parts[index], [amounts, *[(0, 0)] * (-axis - 1)])
        nodes = [x if isinstance(x, Node) else self.node(net.Constant(x)) for x in parts]
        if len(nodes) > 1 and (stacked := stack_loop_outputs(nodes)):
            shape = replace_axis_length(nodes[0].shape, axis, -1)
            return replace(self, outer_rank=0).reshape(self.move_axes(stacked, 0, axis - 1), shape)
        return self.node(net.Concat(axis), *nodes)

    def matmul(self, a: Any, b: Any) -> Node:
        """Return `a @ b`, where one operand may be an array."""
        ranks = (len(self.get_shape(x) if isinstance(x, Node) else x.shape) for x in (a, b))
        rows, columns = (label * (rank > 1) for label, rank in zip("mn", ranks, strict=True))
        return self.einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)

    def pool(self, x: Node, op: net.Pool) -> Node:
        """Apply the pooling `op`. 3-D pooling is split into spatial, then temporal pooling."""
        stages = [op]
        if len(op.size) == 3:
            space = net.Pool(op.strides[1:], op.pads[1:], op.kind, op.size[1:])
            time = replace(op, strides=(op.strides[0], 1, 1), size=(op.size[0], 1, 1))
            stages = [space, replace(time, pads=(op.pads[0], (0, 0), (0, 0)))]
        for stage in stages:
            if max(stage.size) > 1:
                x = self.node(stage, x)
                continue
            for axis, stride in enumerate(stage.strides, -stage.rank):
                x = self.slice(x, axis, slice(None, None, stride))
        return x

    def normalize(self, x: Node, epsilon: float) -> Node:
        """Standardize the last axis to zero mean and unit variance."""
        centred = self.binary("SUB", x, self.reduce(x, "MEAN", -1, keepdims=True))
        squares = self.node(net.Activation("square"), centred)
        variance = self.affine(self.reduce(squares, "MEAN", -1, keepdims=True), shift=epsilon)
        return self.binary("MUL", centred, self.node(net.Activation("rsqrt"), variance))

    def einsum(self, equation: str, a: Any, b: Any) -> Node:
        """Return `np.einsum(equation, a, b)`, where one operand may be an array.

        `equation` has an explicit output, as in `...vc,vw->...wc`.
        """
        inputs, _, output = equation.replace(" ", "").partition("->")
        outer = "!#$%"[: self.outer_rank]

        def expand_labels(labels: str, x: Any) -> str:
            prefix = outer if isinstance(x, Node) else ""
            count = len(x.shape) - len(prefix + labels.replace("...", ""))
            return prefix + labels.replace("...", "0123456789"[:count][::-1])

        left, right = map(expand_labels, inputs.split(","), (a, b))
        implied = sorted(set(filter(str.isdigit, left + right)), reverse=True)
        output = outer + output.replace("...", "".join(implied))
        if not isinstance(a, Node):
            a, b, left, right = b, a, right, left
        sizes = dict(zip(left + right, (*a.shape, *b.shape), strict=False))
        batch = [x for x in left if x in right and x in output]
        summed = [x for x in left if x not in output]
        rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
        labels = batch + rows + columns
        is_product = sorted(labels) == sorted(output) and len(set(labels)) == len(labels)
        if not is_product or (len(set(left)), len(set(right))) != (len(a.shape), len(b.shape)):
            raise Declined
        builder = replace(self, outer_rank=0)

        def group_axes(x: Any, names: str, groups: list[list[str]]) -> Any:
            order = tuple(names.index(name) for group in groups for name in group)
            shape = tuple(math.prod(x.shape[names.index(n)] for n in group) for group in groups)
            if isinstance(x, Node):
                return builder.reshape(self.node(net.Transpose(order), x), shape)
            return np.asarray(x, np.float32).transpose(order).reshape(shape)

        groups = [[name] for name in batch]
        b = group_axes(b, right, [*groups, summed, columns])
        if isinstance(b, Node) or batch:
            a = group_axes(a, left, [*groups, rows, summed])
            y = self.node(net.MatMul(), a, b if isinstance(b, Node) else self.node(net.Constant(b)))
        else:
            dense = net.Conv((), (), b, np.zeros(b.shape[1], np.float32))
            y = self.node(dense, group_axes(a, left, [rows, summed]))
        y = builder.reshape(y, (*y.shape[: len(batch)], *(sizes[x] for x in rows + columns)))
        return self.node(net.Transpose(tuple(map(labels.index, output))), y)
