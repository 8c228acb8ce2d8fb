"""The preprocessing and postprocessing around an imported or wrapped network."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_har.spec import Spec
from edge_har_convert import network as net
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.settings import find_channels_first_split
from edge_har_convert.task import OutputLayout


def build_input_adapter(spec: Spec, shape: Sequence[int], scaled: bool = True) -> Node:
    """Return the node that converts a window of steps to the network's input of `shape`."""
    builder, input_spec = GraphBuilder("input"), spec.input
    x = Node(net.Input(input_spec.takes_pixels), (), (spec.window, *input_spec.step_shape))
    if scaled and input_spec.takes_pixels:
        x = builder.node(net.ToFloat(), x)
    if input_spec.color == "bgr":
        x = builder.node(net.Reverse(-1), x)
    if scaled:
        mean, std = map(np.array, input_spec.get_normalization())
        x = builder.affine(x, 1 / std, -mean / std)
    outer, channels = find_channels_first_split(shape, spec)
    if channels > 1:
        x = builder.move_axes(builder.reshape(x, (outer, -1, channels)), 2, 1)
    return builder.reshape(x, tuple(shape))


def build_output_adapter(x: Node, layout: OutputLayout) -> Node:
    """Return the node that computes one window's scores from the network's output `x`."""
    builder = GraphBuilder("output")
    if len(x.shape) != 1:  # with an output for each step, the last has seen the whole window
        count = x.shape[layout.class_axis] if x.shape else 1
        if layout.class_axis != -1:
            inner_size = math.prod(x.shape[layout.class_axis + 1 :])
            x = builder.transpose(builder.reshape(x, (-1, count, inner_size)), (1, 3, 2))
        last_row = builder.slice(builder.reshape(x, (-1, count)), -2, slice(-1, None))
        x = builder.reshape(last_row, (-1,))
    x = _mark_embedding(x)
    if layout.activation:
        softmax = layout.activation == "softmax"
        x = builder.node(net.Softmax(-1) if softmax else net.Activation("sigmoid"), x)
    return builder.node(net.Concat(-1), builder.affine(x, -1, 1), x) if layout.binary else x


def _mark_embedding(root: Node) -> Node:
    """Mark the last Dense layer's input as the embedding. That layer is float, for near ties."""
    vectors = (x for x in root.walk_first_inputs() if len(x.shape) == 1)
    last = next((x for x in vectors if isinstance(x.op, net.Conv)), None)

    def mark_dense_input(old: Node, new: Node) -> Node | None:
        if old is not last or not isinstance(new.op, net.Conv):
            return None
        marked = GraphBuilder(new.layer).node(net.Embedding(), *new.inputs)
        return replace(new, op=replace(new.op, keep_float=True), inputs=(marked,))

    return root.rewrite_nodes(mark_dense_input)
