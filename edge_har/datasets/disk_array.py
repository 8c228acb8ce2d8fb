"""Arrays in a temporary file, for windows that may not fit in memory."""

import math
import os
import tempfile
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_har._utils.files import get_cache_directory
from edge_har._utils.types import Array


class ArrayFile:
    """An append-only file in the cache directory, deleted on garbage collection or at exit."""

    def __init__(self) -> None:
        # The default temporary directory is often a tmpfs, which is backed by memory.
        self._file = tempfile.TemporaryFile(dir=get_cache_directory())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_rows(self, rows: Array) -> Array:
        """Write `rows`, and return the byte offset of each."""
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(rows).data)
        return start + np.arange(len(rows), dtype=np.int64) * rows[:1].nbytes

    def read_into_buffer(self, array: Array, offset: int) -> None:
        self._file.seek(offset)
        self._file.readinto(array.data)


@dataclass(frozen=True, eq=False)
class DiskArray:
    """A read-only array whose rows start at `offsets` in `file`, and may overlap there.

    An integer index reads one row. Any other index selects rows without reading them, and
    `np.asarray` reads the selection. Unlike a memory map, it adds nothing to the resident size.
    """

    file: ArrayFile
    offsets: Array
    row_shape: tuple[int, ...]
    dtype: type[np.generic]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: Any) -> Any:
        selection = replace(self, offsets=self.offsets[index])
        return selection if selection.offsets.ndim else np.asarray(self[[index]])[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.empty(self.shape, self.dtype)
        for row, offset in zip(array, self.offsets.tolist(), strict=True):
            self.file.read_into_buffer(row, offset)
        return np.asarray(array, dtype)
