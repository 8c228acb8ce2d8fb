"""A TFLite graph in memory. Tensors link to their producers, so dead code is never written."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_har._utils.types import Array
from edge_har_convert.traversal import sort_topologically

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (stored - zero_point) × scale, with one scale or one for each index along `axis`."""

    scale: Array
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    data: Array | None = field(default=None, repr=False)
    quantization: Quantization | None = None
    producer: "Operator | None" = field(default=None, repr=False)
    sample: Any = field(default=None, repr=False)
    """Its value in one run of a file that is being imported."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def match_producer(self, *codes: str) -> "Operator | None":
        return self.producer if self.producer and self.producer.code in codes else None


ABSENT = Tensor((0,), np.dtype(bool))
"""The placeholder for an omitted optional input."""


@dataclass(eq=False)
class Operator:
    code: str
    """A name from the schema's BuiltinOperator."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None
    keep_float: bool = False
    """Its activations stay float at every precision, as quantizing them loses too much accuracy."""
    version: int = 1
    layer: str = ""
    """The name of the source model's layer that it computes, if known."""
    body: list["Operator"] = field(default_factory=list)
    """The operators of a loop or a reduction that is being imported."""

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self


@dataclass
class Graph:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    float_layers: Collection[str] = ()
    """The layers whose weights are not quantized."""

    def list_operators(self) -> list[Operator]:
        """Return the operators that the outputs depend on, in topological order."""
        roots = list_producers(self.outputs.values())
        return list(sort_topologically(roots, lambda op: list_producers(op.inputs)))

    def list_tensors(self) -> list[Tensor]:
        used = [x for op in self.list_operators() for x in (*op.inputs, *op.outputs)]
        return list(dict.fromkeys([*self.inputs.values(), *self.outputs.values(), *used]))


def list_producers(tensors: Iterable[Tensor]) -> list[Operator]:
    return [tensor.producer for tensor in tensors if tensor.producer]


def assign_layer(tensors: Iterable[Tensor], layer: str) -> None:
    """Assign `layer` to the upstream operators of `tensors`, stopping at already assigned ones."""
    pending = list_producers(tensors)
    while pending and layer:
        if not (op := pending.pop()).layer:
            op.layer = layer
            pending += list_producers(op.inputs)


def make_constant(
    value: Any, dtype: Any = np.float32, quantization: Quantization | None = None
) -> Tensor:
    """Wrap `value` without a copy if possible, since unrolled timesteps share their weights."""
    data = np.asarray(value, dtype)
    return Tensor(data.shape, data.dtype, data, quantization)
