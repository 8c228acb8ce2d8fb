"""Calls to the C kernels, on buffers that have no address yet.

A buffer is an empty numpy array, and an operand is a view of one. So numpy computes the offsets
and strides of every slice, transpose, broadcast and sliding window, and checks their bounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError

MAX_CALLS = 20_000
MAX_FLOATS = 1 << 22
_REMEDY = ", too much for a microcontroller; shrink it"


def get_base_array(view: Any) -> Array:
    """Return the array that owns the memory of `view`."""
    while view.base is not None:
        view = view.base
    return cast(Array, view)


@dataclass(frozen=True, eq=False)
class Pointer:
    buffer: Array
    offset: int

    @classmethod
    def from_view(cls, view: Array, offset: int = 0) -> "Pointer":
        buffer = get_base_array(view)
        return cls(buffer, (view.ctypes.data - buffer.ctypes.data + offset) // view.itemsize)


class Struct(NamedTuple):
    """A constant of one of the types in kernels.c."""

    kind: str
    fields: dict[str, Any]


class Call(NamedTuple):
    kernel: str
    arguments: tuple[Any, ...]
    """The first is the output pointer."""

    def get_buffer_ids(self) -> list[int]:
        return [id(x.buffer) for x in self.arguments if isinstance(x, Pointer)]


@dataclass
class Program:
    calls: list[Call] = field(default_factory=list)
    buffers: dict[int, Array] = field(default_factory=dict)
    """The buffers by id. Any other array that a call points to is a constant."""

    def allocate_buffer(self, shape: Sequence[int]) -> Array:
        if math.prod(shape) > MAX_FLOATS:
            raise EdgeHarError(f"the model needs a tensor of over {MAX_FLOATS:,} values{_REMEDY}")
        buffer = np.empty(shape, np.float32)
        self.buffers[id(buffer)] = buffer
        return buffer

    def add_call(self, kernel: str, *arguments: Any) -> None:
        if len(self.calls) >= MAX_CALLS:
            raise EdgeHarError(f"the model needs over {MAX_CALLS:,} kernel calls a hop{_REMEDY}")
        converted = (Pointer.from_view(x) if isinstance(x, np.ndarray) else x for x in arguments)
        self.calls.append(Call(kernel, tuple(converted)))

    def add_elementwise(
        self, kernel: str, out: Array, a: Array | float, b: Array | float | None = None
    ) -> None:
        """Add calls to an elementwise `kernel`. If `out` is broadcast too, it is a reduction."""
        views = [np.asarray(x, np.float32) for x in (out, a, a if b is None else b)]
        merged = np.nditer(views, op_flags=[["readonly"]] * 3, order="C").itviews
        steps = zip(*(view.strides for view in merged), strict=True)
        axes = sorted(zip(merged[0].shape, steps, strict=True))
        # A kernel loops over two axes, so it gets the longest, and is called for all the others.
        *outer, (rows, row), (columns, column) = [(1, (0, 0, 0))] * max(0, 2 - len(axes)) + axes
        strides = {"rows": rows, "columns": columns}
        for name, row_stride, column_stride in zip(("out", "a", "b"), row, column, strict=True):
            strides |= {f"{name}_row": row_stride // 4, f"{name}_column": column_stride // 4}
        for index in np.ndindex(*(length for length, _ in outer)):
            offset = np.array(index, int) @ np.array([x for _, x in outer], int).reshape(-1, 3)
            pointers = list(map(Pointer.from_view, views, offset.tolist()))
            if kernel == "copy" and rows == 1 and column[:2] == (4, 4):
                self.add_call("move", *pointers[:2], columns)
            else:
                self.add_call(kernel, *pointers, Struct("Strides", strides))

    def copy_view(self, view: Array) -> Array:
        out = self.allocate_buffer(view.shape)
        self.add_elementwise("copy", out, view)
        return out

    def reshape_view(self, view: Array, shape: Sequence[int]) -> Array:
        """Reshape `view`, with a copy only if no strides can describe the result."""
        is_view = get_base_array(result := view.reshape(shape)) is get_base_array(view)
        return result if is_view else self.copy_view(view).reshape(shape)
