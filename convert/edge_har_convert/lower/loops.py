"""Rerolls a loop over steps, which exporters write as one copy of the loop body per step."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_har_convert import network as net
from edge_har_convert.network import Node


def stack_loop_outputs(outputs: Sequence[Node]) -> Node | None:
    """Return `outputs` stacked on a new first axis, if output i is `f(x[i])` for one `f` and `x`.

    The result applies `f` once, to all of `x`, so it can stream.
    """

    @functools.cache
    def stack_nodes(*nodes: Node) -> Node | None:
        first, shape = nodes[0], (len(nodes), *nodes[0].shape)
        if x := _find_sliced_node(nodes):
            return Node(net.Reshape(first.shape), (x,), shape, first.layer)
        op, arity = first.op, len(first.inputs)
        if not all(
            _are_equal((x.op, x.shape, len(x.inputs)), (op, first.shape, arity)) for x in nodes
        ):
            return None
        if not arity:
            return first if isinstance(op, net.Constant) else None
        inputs = tuple(filter(None, map(stack_nodes, *(x.inputs for x in nodes))))
        variables = [x for x in inputs if not isinstance(x.op, net.Constant)]
        broadcasts = isinstance(op, net.Binary | net.MatMul) or len(variables) == arity
        if len(inputs) < arity or len({len(x.shape) for x in variables}) != 1 or not broadcasts:
            return None
        op = net.Reshape(first.shape) if isinstance(op, net.Reshape) else op
        return Node(op, inputs, shape, first.layer)

    stacked = stack_nodes(*outputs)
    return stacked if stacked and stacked.inputs else None


def _find_sliced_node(nodes: Sequence[Node]) -> Node | None:
    """Return `x` with the sliced axis first, if `nodes` are its slices at each index in order."""
    if not isinstance(op := nodes[0].op, net.Slice):
        return None
    (x,) = nodes[0].inputs
    slices = ((node.op, net.Slice(op.axis, range(i, i + 1))) for i, node in enumerate(nodes))
    is_complete = x.shape[op.axis] == len(nodes) and all(node.inputs == (x,) for node in nodes)
    if not is_complete or not all(_are_equal(*pair) for pair in slices):
        return None
    order = tuple(sorted(range(len(x.shape)), key=lambda axis: axis != len(x.shape) + op.axis))
    return Node(net.Transpose(order), (x,), tuple(x.shape[axis] for axis in order), x.layer)


def _are_equal(a: Any, b: Any) -> bool:
    """Compare primitives, their weights, or tuples of these, by value."""
    if type(a) is not type(b):
        return False
    if isinstance(a, net.Primitive):
        a, b = tuple(vars(a).values()), tuple(vars(b).values())
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
