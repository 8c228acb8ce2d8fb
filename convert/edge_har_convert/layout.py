"""Makes time the first axis of every node, regardless of the source model's layout.

An importer emits transposes and reshapes in source order. This pass turns them into views, and
runs each primitive in the order of its input's existing memory layout. Time is outermost at
the input, so it remains outermost until a primitive consumes it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from edge_har_convert import network as net
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.tflite.graph import Shape
from edge_har_convert.views import View

MAX_SPATIAL_AXES = 3
Materialize = Callable[[View], Node]


def track_time_axis(root: Node) -> Node:
    """Return an equivalent network with time first, and only the transposes that it needs."""
    materialize = functools.cache(View.materialize)  # readers share one copy, and so one cache
    views: dict[Node, View] = {}
    for node in root.walk_topologically():
        views[node] = _rebuild_node(node, [views[x] for x in node.inputs], materialize)
    return materialize(views[root])


class _Layout:
    """An order of axes: that of `x` in memory, with the `trailing` axes moved to the end.

    The `whole` and `trailing` axes are preserved. Others are factorized, and so are removed if
    their length is 1.
    """

    def __init__(self, x: View, whole: Iterable[int] = (), trailing: int = 0) -> None:
        rank = len(x.axes)
        self._x, self._whole = x, {axis % rank for axis in (*whole, *range(-trailing, 0))}
        self._parts: list[tuple[int, float]] = []
        for axis, factors in enumerate(x.axes):
            strides: list[float] = [stride for _, stride in factors]
            if axis >= rank - trailing:
                strides = [-1]
            elif axis in self._whole:
                # An axis of length 1 goes before the next axis, but never before time.
                following = next((later[0][1] + 0.5 for later in x.axes[axis:] if later), 0)
                strides = [max(strides, default=min(following, x.time_stride - 0.25))]
            self._parts += [(axis, stride) for stride in strides]
        self.order = sorted(range(len(self._parts)), key=lambda index: -self._parts[index][1])

    @property
    def axes(self) -> list[int]:
        """The source axis in `x` of each axis of an arranged tensor."""
        return [self._parts[index][0] for index in self.order]

    def _split_shape(self, shape: Shape) -> Shape:
        return tuple(
            length
            for axis, (size, factors) in enumerate(zip(shape, self._x.axes, strict=True))
            for length in ([size] if axis in self._whole else [min(x[0], size) for x in factors])
        )

    def arrange_view(self, x: View) -> View:
        return x.reshape(self._split_shape(x.shape)).transpose(self.order)

    def arrange_shape(self, shape: Shape) -> Shape:
        lengths = self._split_shape(shape)
        return tuple(lengths[index] for index in self.order) or (1,)

    def restore_view(self, node: Node, shape: Shape) -> View:
        """Return the arranged `node` as a view of `shape`, in the original order of axes."""
        inverse = map(self.order.index, range(len(self.order)))
        return View.from_node(node, self.arrange_shape(shape)).transpose(inverse).reshape(shape)


def _rebuild_node(node: Node, inputs: list[View], materialize: Materialize) -> View:
    match op := node.op:
        case net.Input() | net.Constant():
            return View.from_node(node)
        case net.Reshape():
            return inputs[0].reshape(node.shape)
        case net.Transpose(order):
            batch = len(node.shape) - len(order)
            return inputs[0].transpose([*range(batch), *(batch + axis for axis in order)])
        case net.Affine() if op.scale.size > 1 and not _has_time_last(inputs[0]):
            builder, (x,) = GraphBuilder(node.layer), inputs
            for code, values in (("MUL", op.scale), ("ADD", op.shift)):
                step = builder.binary(code, node.inputs[0], values)
                x = _rebuild_elementwise(step, [x, View.from_node(step.inputs[1])], materialize)
            return x
        case net.Activation() | net.ToFloat() | net.Affine() if _is_uniform(op):
            x = inputs[0]
            return View(replace(node, inputs=(x.node,), shape=x.node.shape), x.axes)
        case net.Binary() | net.MatMul():
            return _rebuild_elementwise(node, inputs, materialize)
        case net.Conv() | net.Pool():
            return _rebuild_sliding(node, op, inputs[0], materialize)
        case net.Reduce():
            return _rebuild_reduction(node, op, inputs[0], materialize)
        case net.OnAxis() | net.Pad():
            return _rebuild_on_any_axis(node, inputs, materialize)
    if len(inputs) > 1:
        return View.from_node(replace(node, inputs=tuple(map(materialize, inputs))))
    return _rebuild_on_trailing_axes(node, inputs[0], materialize)


def _is_uniform(op: net.Primitive) -> bool:
    return not isinstance(op, net.Affine) or op.scale.size == 1


def _has_time_last(x: View) -> bool:
    return any(stride >= x.time_stride for _, stride in x.axes[-1])


def _find_reference_input(inputs: list[View]) -> View:
    """Return the largest non-constant view in `inputs`, whose layout the other inputs adopt."""
    return max(inputs, key=lambda x: (not isinstance(x.node.op, net.Constant), math.prod(x.shape)))


def _rebuild_on_trailing_axes(node: Node, x: View, materialize: Materialize) -> View:
    """Rebuild a primitive that requires its axes last and in order, and may change the rank."""
    rank = max(node.op.rank, 1)
    layout, batch = _Layout(x, trailing=rank), len(x.shape) - rank
    arranged, own = materialize(layout.arrange_view(x)), node.shape[batch:]
    result = replace(node, inputs=(arranged,), shape=(*arranged.shape[:-rank], *own))
    merged = (*x.shape[:batch], *(1,) * (rank - 1), math.prod(own))
    return layout.restore_view(result, merged).reshape(node.shape)


def _rebuild_elementwise(node: Node, inputs: list[View], materialize: Materialize) -> View:
    """Rebuild a primitive whose inputs broadcast along every axis that it does not operate on."""
    inputs = [x.reshape((1,) * (len(node.shape) - len(x.shape)) + x.shape) for x in inputs]
    leader = _find_reference_input(inputs)
    broadcast = [axis for axis, size in enumerate(node.shape) if size != leader.shape[axis]]
    layout = _Layout(leader, broadcast, node.op.rank)
    a, b = (materialize(layout.arrange_view(x)) for x in inputs)
    result = replace(node, inputs=(a, b), shape=layout.arrange_shape(node.shape))
    if isinstance(node.op, net.Binary) and isinstance(b.op, net.Constant):
        per_channel = b.op.value.size == b.shape[-1] and a.shape == result.shape
        if per_channel and node.op.code in ("MUL", "ADD"):  # an Affine folds into a neighbour
            result = GraphBuilder(node.layer).arithmetic(node.op.code, a, b.op.value.ravel())
    return layout.restore_view(result, node.shape)


def _rebuild_on_any_axis(node: Node, inputs: list[View], materialize: Materialize) -> View:
    """Rebuild a primitive that supports any axis position, without transposing that axis."""
    op, rank = node.op, len(node.shape)
    if isinstance(op, net.Pad):
        pads = {axis: x for axis, x in enumerate(op.pads, rank - op.rank) if any(x)}
        layout = _Layout(inputs[0], pads)
        x = materialize(layout.arrange_view(inputs[0]))
        result = GraphBuilder(node.layer).pad(x, [pads.get(axis, (0, 0)) for axis in layout.axes])
    else:
        assert isinstance(op, net.OnAxis)
        layout = _Layout(_find_reference_input(inputs), [op.axis])
        op = replace(op, axis=layout.axes.index(rank + op.axis) - len(layout.axes))
        arranged = tuple(materialize(layout.arrange_view(x)) for x in inputs)
        result = Node(op, arranged, layout.arrange_shape(node.shape), node.layer)
    return layout.restore_view(result, node.shape)


def _rebuild_reduction(node: Node, op: net.Reduce, x: View, materialize: Materialize) -> View:
    """Reduce each group of adjacent axes in turn, time last, so that earlier reductions stream."""
    layout, reduced = _Layout(x), range(len(x.shape))[op.axis :][: op.count]
    result, builder = materialize(layout.arrange_view(x)), GraphBuilder(node.layer)
    keys = [(axis in reduced, index > 0) for index, axis in enumerate(layout.axes)]
    kept_count = 0
    for (is_reduced, _), group in itertools.groupby(reversed(keys)):
        count = len(list(group))
        if not is_reduced:
            kept_count += count
            continue
        if count == len(result.shape):  # a node cannot be a scalar
            result, kept_count = builder.reshape(result, (*result.shape, 1)), 1
        result = builder.node(net.Reduce(-kept_count - count, op.code, count), result)
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    return layout.restore_view(result, shape).reshape(node.shape)


def _rebuild_sliding(
    node: Node, op: net.Conv | net.Pool, x: View, materialize: Materialize
) -> View:
    """Rebuild `op` by permuting its kernel, not `x`. Interleaved batch axes get kernel size 1."""
    if isinstance(op, net.Conv) and op.kernel.shape[-2] == x.shape[-1] and len(x.axes[-1]) > 1:
        x, indices = x.sort_last_axis()
        op = replace(op, kernel=op.kernel[..., indices, :])
    first = len(x.shape) - op.rank
    spatial = list(range(first, len(x.shape) - 1))
    if any(x.shape[axis] > 1 for axis in spatial):  # an image of height 1 is a sequence
        spatial = [
            a for a in spatial if not _is_unit_axis(op, a - first, x.shape[a], node.shape[a])
        ]
    layout = _Layout(x, spatial, trailing=1)
    own = list(itertools.dropwhile(lambda axis: axis not in spatial, layout.axes[:-1]))
    if len(own) > MAX_SPATIAL_AXES:
        return _rebuild_on_trailing_axes(replace(node, op=op), x, materialize)

    def permute_values(values: tuple[Any, ...], default: Any) -> tuple[Any, ...]:
        return tuple(values[axis - first] if axis in spatial else default for axis in own)

    strides, pads = permute_values(op.strides, 1), permute_values(op.pads, (0, 0))
    arranged = materialize(layout.arrange_view(x))
    if isinstance(op, net.Pool):
        pool = net.Pool(strides, pads, op.kind, permute_values(op.size, 1))
        return layout.restore_view(GraphBuilder(node.layer).pool(arranged, pool), node.shape)
    taps = [
        slice(None) if axis in spatial else pad[0] // dilation
        for axis, (pad, dilation) in enumerate(zip(op.pads, op.dilation, strict=True), first)
    ]
    kernel = op.kernel[tuple(taps)]
    kernel = kernel.transpose(*(spatial.index(axis) for axis in own if axis in spatial), -2, -1)
    kernel = kernel.reshape(*permute_values(op.kernel.shape, 1), *kernel.shape[-2:])
    op = replace(op, kernel=kernel, strides=strides, pads=pads)
    op = replace(op, dilation=permute_values(op.dilation, 1))
    result = Node(op, (arranged,), layout.arrange_shape(node.shape), node.layer)
    return layout.restore_view(result, node.shape)


def _is_unit_axis(op: net.Sliding, index: int, input_size: int, output_size: int) -> bool:
    """Return whether one tap of `op` maps the only input to the only output along an axis."""
    before, dilation = op.pads[index][0], op.dilation[index] if isinstance(op, net.Conv) else 1
    return input_size == output_size == 1 and not before % dilation and before < op.spans[index]
