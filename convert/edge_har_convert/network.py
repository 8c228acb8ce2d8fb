"""The intermediate representation (IR): a graph of a few primitives with numpy weights.

Shapes have no batch axis, and time, where there is any, is the first axis. A primitive acts on
the last axes and treats those before them as a batch. So TimeDistributed needs no primitive:
it is the same Conv or Pool on a shape with one more axis. An importer may emit any layout, with
a batch axis of length 1, and `layout.py` then restores this one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import dataclass_transform

from edge_har._utils.types import Array
from edge_har_convert.tflite.build import Pads
from edge_har_convert.tflite.graph import Shape
from edge_har_convert.traversal import sort_topologically


@dataclass_transform(eq_default=False, frozen_default=True)
class Primitive:
    """The base class of the IR operators. Every subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False)

    @property
    def rank(self) -> int:
        """The number of trailing axes that the primitive operates on."""
        return 0


class Input(Primitive):
    pixels: bool


class Constant(Primitive):
    value: Array


class ToFloat(Primitive):
    pass


class Embedding(Primitive):
    """An identity that marks its input as the graph's embedding."""


class Affine(Primitive):
    """`x * scale + shift`, each with one value or one per channel."""

    scale: Array
    shift: Array


class Activation(Primitive):
    name: str
    parameter: float = 0.0


class Binary(Primitive):
    """A TFLite operator such as ADD, on two inputs that broadcast."""

    code: str


class MatMul(Primitive):
    """A product of two inputs on their last two axes. The other axes broadcast."""

    @property
    def rank(self) -> int:
        return 2


class Sliding(Primitive):
    """A sliding-window operator over the `len(strides)` axes that precede the channel axis."""

    strides: Shape
    pads: Pads

    @property
    def spans(self) -> Shape:
        """The receptive field of one output along each axis."""
        return (1,) * len(self.strides)

    @property
    def rank(self) -> int:
        return len(self.strides) + 1


class Pad(Sliding):
    pass


class Pool(Sliding):
    """Max or mean pooling that excludes padding. With three axes, the size is (k, 1, 1)."""

    kind: str
    size: Shape

    @property
    def spans(self) -> Shape:
        return self.size


class Conv(Sliding):
    """A convolution over 1 to 3 axes, or a Dense layer if it has no spatial axes."""

    kernel: Array
    """(*size, inputs of one group, outputs)"""
    bias: Array
    dilation: Shape = ()
    fused_activation: str | None = None
    """A fused relu or relu6."""
    keep_float: bool = False
    """Its activations stay float at every precision."""

    @property
    def spans(self) -> Shape:
        sizes = zip(self.kernel.shape, self.dilation, strict=False)
        return tuple((size - 1) * dilation + 1 for size, dilation in sizes)


class OnAxis(Primitive):
    axis: int
    """Negative: counted from the last."""

    @property
    def rank(self) -> int:
        return -self.axis


class Concat(OnAxis):
    pass


class Reverse(OnAxis):
    pass


class Softmax(OnAxis):
    pass


class Slice(OnAxis):
    kept: range


class Gather(OnAxis):
    """`np.take(x, indices, axis)`, such as a reordering or padding by reflection."""

    indices: Array


class Reduce(OnAxis):
    """MEAN, SUM or REDUCE_MAX, which removes `count` axes starting at `axis`."""

    code: str
    count: int = 1


class Reshape(Primitive):
    """A reshape to `(-1, *row)`."""

    row: Shape


class Transpose(Primitive):
    """Reorders the last `len(order)` axes."""

    order: Shape

    @property
    def rank(self) -> int:
        return len(self.order)


class Recurrent(Primitive):
    """A recurrence over inputs that a Conv before it has projected onto the gates."""

    cell: str
    feedback: Conv
    """From the previous output to the gates."""
    activation: Activation
    gate: Activation
    sequences: bool
    backwards: bool
    """Runs from the last step to the first. Its outputs keep the order of its inputs."""
    stateful: bool
    cell_limit: float = 0
    """If nonzero, the magnitude to which an LSTM's cell state is clipped."""

    @property
    def rank(self) -> int:
        return self.feedback.rank + 1


class FallbackOp(Primitive):
    """A layer with no lowering rule, which its importer converts to TFLite directly."""

    convert: Callable[[tuple[Shape, ...]], bytes]
    """Returns a TFLite file for these batched input shapes. Input i is named `input_i`."""
    ranks: Shape
    """The rank of each input as the layer sees it, without the batch axis."""
    layer: str

    @property
    def rank(self) -> int:
        return max(self.ranks)


@dataclass(frozen=True, eq=False)
class Node:
    op: Primitive
    inputs: tuple["Node", ...] = field(repr=False)
    shape: Shape
    layer: str = ""
    """The name of the source model's layer that it comes from."""

    def walk_topologically(self) -> Iterator["Node"]:
        """Yield this node and its dependencies, each after its own inputs."""
        return sort_topologically([self], lambda node: node.inputs)

    def rewrite_nodes(self, rule: Callable[["Node", "Node"], "Node | None"]) -> "Node":
        """Rebuild the graph. `rule(old, new)` may replace `new`, a copy on rewritten inputs."""
        rewritten: dict[Node, Node] = {}
        for node in self.walk_topologically():
            inputs = tuple(rewritten[parent] for parent in node.inputs)
            new = node if inputs == node.inputs else replace(node, inputs=inputs)
            rewritten[node] = rule(node, new) or new
        return rewritten[self]

    def walk_first_inputs(self) -> Iterator["Node"]:
        """Yield this node, its first input, that node's first input, and so on."""
        node = self
        while node.inputs:
            yield node
            node = node.inputs[0]
        yield node

    @property
    def stateful(self) -> bool:
        ops = (node.op for node in self.walk_topologically())
        return any(isinstance(op, Recurrent) and op.stateful for op in ops)
