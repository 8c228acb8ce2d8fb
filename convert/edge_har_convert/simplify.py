"""Output-preserving rewrites that reduce computation. An inapplicable rule returns None."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_har._utils.types import Array
from edge_har_convert import network as net
from edge_har_convert.layout import track_time_axis
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node

_MONOTONE = {"relu", "relu6", "tanh", "sigmoid", "elu", "leaky_relu", "hard_sigmoid"}
MAX_SCALE_RATIO = 4


def simplify_network(root: Node) -> Node:
    root = track_time_axis(root)
    while (simplified := _apply_rules_once(root)) is not root:
        root = simplified
    return root


def _apply_rules_once(root: Node) -> Node:
    readers = Counter(parent for node in root.walk_topologically() for parent in node.inputs)

    def apply_first_rule(old: Node, node: Node) -> Node | None:
        if len(node.inputs) != 1:
            return None
        rules = FOLD_RULES + (MOVE_RULES if readers[old.inputs[0]] == 1 else [])
        return next(filter(None, (rule(node, node.inputs[0]) for rule in rules)), None)

    return root.rewrite_nodes(apply_first_rule)


def _merge_with_parent(node: Node, parent: Node, op: net.Primitive, layer: str = "") -> Node:
    return Node(op, parent.inputs, node.shape, layer or node.layer)


def _swap_with_parent(node: Node, parent: Node, op: net.Primitive | None = None) -> Node:
    """Swap `node` with its shape-preserving `parent`. `op` overrides the primitive of `parent`."""
    first = replace(node, inputs=parent.inputs)
    return Node(op or parent.op, (first,), node.shape, parent.layer)


def _scale_conv(conv: net.Conv, factors: Array, bias: Array) -> net.Conv:
    return replace(conv, kernel=conv.kernel * factors.astype(np.float32), bias=bias)


def _broadcast_to_kernel(per_channel: Array, conv: net.Conv, channels: int) -> Array:
    """Broadcast one value per input channel to the shape of the kernel's last two axes."""
    groups = np.broadcast_to(per_channel, channels).reshape(-1, conv.kernel.shape[-2])
    return groups.T.repeat(len(conv.bias) // len(groups), axis=1)


def merge_affines(node: Node, parent: Node) -> Node | None:
    match parent.op, node.op:
        case net.Affine(scale, shift), net.Affine() as second:
            both = net.Affine(scale * second.scale, shift * second.scale + second.shift)
            return _merge_with_parent(node, parent, both)
    return None


def fold_affine_into_next_conv(node: Node, parent: Node) -> Node | None:
    match parent.op, node.op:
        case net.Affine(scale, shift), net.Conv() as conv:
            # Scaling that equalizes channels is not folded, or one int8 scale would have to
            # span them all. Raw readings may also have a large offset.
            upstream = (x.op for x in parent.walk_first_inputs())
            raw = not any(isinstance(op, net.Conv | net.ToFloat) for op in upstream)
            uneven = np.abs(scale).max() > MAX_SCALE_RATIO * np.median(np.abs(scale))
            if raw or uneven or (np.any(shift) and np.any(conv.pads)):
                return None
            scales = _broadcast_to_kernel(scale, conv, parent.shape[-1])
            shifts = _broadcast_to_kernel(shift, conv, parent.shape[-1])
            bias = conv.bias + (conv.kernel * shifts).reshape(-1, len(conv.bias)).sum(0)
            return _merge_with_parent(node, parent, _scale_conv(conv, scales, bias))
    return None


def fold_colour_swap_into_conv(node: Node, parent: Node) -> Node | None:
    match parent.op, node.op:
        case net.Reverse(axis=-1), net.Conv(kernel=kernel) if kernel.shape[-2] == parent.shape[-1]:
            return _merge_with_parent(node, parent, replace(node.op, kernel=kernel[..., ::-1, :]))
        case net.Reverse(axis=-1), net.Affine(scale, shift):
            flipped = net.Affine(np.flip(scale), np.flip(shift))
            return _swap_with_parent(replace(node, op=flipped), parent)
        case net.Reverse(axis=-1), net.Reshape() if node.shape[-1] == parent.shape[-1]:
            return _swap_with_parent(node, parent)
    return None


def fold_padding_into_conv(node: Node, parent: Node) -> Node | None:
    match parent.op, node.op:
        case net.Pad() as pad, net.Conv() as conv if pad.rank <= conv.rank:
            pairs = zip(((0, 0),) * (conv.rank - pad.rank) + pad.pads, conv.pads, strict=True)
            pads = tuple((a + c, b + d) for (a, b), (c, d) in pairs)
            return _merge_with_parent(node, parent, replace(conv, pads=pads))
    return None


def fold_slice_into_padding(node: Node, parent: Node) -> Node | None:
    """Fold a slice into the preceding padding, a pattern that PyTorch's causal layers produce."""
    match parent.op, node.op:
        case net.Conv() as conv, net.Slice(axis, kept) if 1 < -axis <= conv.rank and kept.step == 1:
            pads, index = list(conv.pads), axis + 1
            stride, (before, after) = conv.strides[index], pads[index]
            pads[index] = (
                before - kept.start * stride,
                after - (parent.shape[axis] - kept.stop) * stride,
            )
            if min(pads[index]) >= 0:
                return _merge_with_parent(
                    node, parent, replace(conv, pads=tuple(pads)), parent.layer
                )
    return None


def compute_selected_step_only(node: Node, parent: Node) -> Node | None:
    """Compute only the first or last step of a recurrence, if a slice reads only that step."""
    if not isinstance(cut := node.op, net.Slice) or len(cut.kept) > 1 or node.shape == parent.shape:
        return None
    op, length = parent.op, parent.shape[cut.axis]
    if isinstance(op, net.Recurrent) and op.sequences and op.rank == -cut.axis and not op.stateful:
        first, last = (length - 1, 0) if op.backwards else (0, length - 1)
        if cut.kept.start == first:
            return replace(parent, inputs=(_copy_slice(node, parent.inputs[0]),), shape=node.shape)
        if cut.kept.start == last:
            shape = (*node.shape[: cut.axis], *node.shape[cut.axis + 1 :])
            final = replace(parent, op=replace(op, sequences=False), shape=shape)
            return replace(node, op=net.Reshape(node.shape[1:]), inputs=(final,))
    by_rows = -cut.axis == len(parent.shape) and all(x.shape[0] == length for x in parent.inputs)
    if by_rows and isinstance(op, net.Concat | net.Reshape):  # as between two directions
        inputs = tuple(_copy_slice(node, x, -len(x.shape)) for x in parent.inputs)
        return replace(parent, inputs=inputs, shape=node.shape)
    return None


def _copy_slice(node: Node, x: Node, axis: int | None = None) -> Node:
    """Apply the slice `node` to `x`, along `axis` if given, otherwise along the axis of `node`."""
    assert isinstance(node.op, net.Slice)
    return GraphBuilder(node.layer).node(replace(node.op, axis=axis or node.op.axis), x)


def merge_reshapes(node: Node, parent: Node) -> Node | None:
    if isinstance(node.op, net.Reshape) and isinstance(parent.op, net.Reshape):
        (x,) = parent.inputs
        return x if x.shape == node.shape else _merge_with_parent(node, parent, node.op)
    return None


def fold_into_previous_conv(node: Node, parent: Node) -> Node | None:
    match parent.op, node.op:
        case net.Conv(fused_activation=None) as conv, net.Affine(scale, shift):
            scaled = _scale_conv(conv, scale, conv.bias * scale + shift)
            return _merge_with_parent(node, parent, scaled, parent.layer)
        case net.Conv(fused_activation="relu") as conv, net.Affine(scale, shift) if any(scale % 1):
            # A positive factor commutes with a ReLU. Only its sign and the shift remain after it.
            size = np.abs(scale)
            scaled = _scale_conv(conv, size, conv.bias * size)
            rest = net.Affine(np.sign(scale), shift)
            return replace(node, op=rest, inputs=(replace(parent, op=scaled),))
        case net.Conv(fused_activation=None) as conv, net.Activation(name="relu" | "relu6" as name):
            fused = replace(conv, fused_activation=name)
            return _merge_with_parent(node, parent, fused, parent.layer)
    return None


def move_pool_earlier(node: Node, parent: Node) -> Node | None:
    """Pool before a monotone function, which then processes fewer values."""
    match parent.op, node.op:
        case net.Activation(name, slope), net.Pool(kind="max") if name in _MONOTONE and slope >= 0:
            return _swap_with_parent(node, parent)
        case net.Affine(scale), net.Pool(kind=kind) if kind == "mean" or np.all(scale >= 0):
            return _swap_with_parent(node, parent)
    return None


def move_reshape_earlier(node: Node, parent: Node) -> Node | None:
    """Move a normalization past Flatten, so that it folds into the next Dense layer."""
    match parent.op, node.op:
        case net.Affine(scale, shift), net.Reshape() if node.shape[-1] % parent.shape[-1] == 0:
            tiled = (np.resize(values, node.shape[-1]) for values in (scale, shift))
            return _swap_with_parent(node, parent, net.Affine(*tiled))
    return None


Rule = Callable[[Node, Node], Node | None]

FOLD_RULES: list[Rule] = [merge_affines, fold_affine_into_next_conv, fold_padding_into_conv]
FOLD_RULES += [fold_colour_swap_into_conv, merge_reshapes]
"""These add no work even if the parent has other readers."""

MOVE_RULES: list[Rule] = [fold_into_previous_conv, move_pool_earlier, move_reshape_earlier]
MOVE_RULES += [fold_slice_into_padding, compute_selected_step_only]
"""These need the node to be its parent's only reader."""
