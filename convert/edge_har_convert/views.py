"""Lazy transposes and reshapes: a tensor as strides into the memory of an IR node."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_har_convert import network as net
from edge_har_convert.network import Node
from edge_har_convert.tflite.graph import Shape

Factor = tuple[int, int]
"""A length above 1, and its stride in elements."""


@dataclass(frozen=True)
class View:
    """A strided view of a node. Each axis is a product of factors, outermost first."""

    node: Node
    axes: tuple[tuple[Factor, ...], ...]

    @classmethod
    def from_node(cls, node: Node, shape: Shape | None = None) -> "View":
        size = math.prod(node.shape)
        flat = cls(_reshape_node(node, node.shape or (1,)), (((size, 1),) if size > 1 else (),))
        return flat.reshape(node.shape if shape is None else shape)

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(length for length, _ in axis) for axis in self.axes)

    @property
    def time_stride(self) -> float:
        """The stride of the node's first axis, which is time. A vector has none."""
        return math.prod(self.node.shape[1:]) if len(self.node.shape) > 1 else math.inf

    def transpose(self, order: Iterable[int]) -> "View":
        return View(self.node, tuple(self.axes[axis] for axis in order))

    def reshape(self, shape: Shape) -> "View":
        """Regroup the factors, or copy the data if they do not divide `shape`."""
        pending, axes = _merge_factors(x for axis in self.axes for x in axis), []
        for remaining in shape:
            factors: list[Factor] = []
            while remaining > 1:
                length, stride = pending.pop(0)
                if remaining % length and length % remaining:
                    return View.from_node(self.materialize(), shape)
                if length > remaining:
                    pending.insert(0, (length // remaining, stride))
                    length, stride = remaining, stride * length // remaining
                factors.append((length, stride))
                remaining //= length
            axes.append(self._split_at_time(factors))
        return View(self.node, tuple(axes))

    def _split_at_time(self, factors: list[Factor]) -> tuple[Factor, ...]:
        """Split the factor that spans both time and the axes after it."""
        row = self.time_stride
        for index, (length, stride) in enumerate(factors):
            if stride < row < length * stride and not (row % stride or length * stride % row):
                inner = int(row) // stride
                parts = (length // inner, int(row)), (inner, stride)
                return (*factors[:index], *parts, *factors[index + 1 :])
        return tuple(factors)

    def sort_last_axis(self) -> tuple["View", Sequence[int]]:
        """Return a view with its last axis in memory order, and the reordering indices."""
        offsets = np.zeros(1, int)
        for length, stride in self.axes[-1]:
            offsets = np.add.outer(offsets, np.arange(length) * stride).ravel()
        last = tuple(sorted(self.axes[-1], key=lambda factor: -factor[1]))
        return View(self.node, (*self.axes[:-1], last)), np.argsort(offsets).tolist()

    def materialize(self) -> Node:
        """Return an IR node of this view's shape. Any Transpose preserves the leading axes."""
        node, shape = self.node, self.shape or (1,)
        factors = self._split_at_time(_merge_factors(x for axis in self.axes for x in axis))
        stored = sorted(factors, key=lambda factor: -factor[1])
        lengths, order = tuple(x[0] for x in stored), [stored.index(x) for x in factors]
        if isinstance(node.op, net.Constant):
            value = node.op.value.reshape(lengths).transpose(order).reshape(shape)
            return Node(net.Constant(value), (), shape, node.layer)
        if moved := [index for index, axis in enumerate(order) if index != axis]:
            op = net.Transpose(tuple(axis - moved[0] for axis in order[moved[0] :]))
            transposed = tuple(length for length, _ in factors)
            node = Node(op, (_reshape_node(node, lengths),), transposed, node.layer)
        return _reshape_node(node, shape)


def _reshape_node(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else Node(net.Reshape(shape[1:]), (node,), shape, node.layer)


def _merge_factors(factors: Iterable[Factor]) -> list[Factor]:
    """Merge adjacent factors that are contiguous in memory."""
    merged: list[Factor] = []
    for length, stride in factors:
        outer = merged.pop()[0] if merged and merged[-1][1] == length * stride else 1
        merged.append((outer * length, stride))
    return merged
