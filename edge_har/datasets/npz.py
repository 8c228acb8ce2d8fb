"""Precomputed windows in `.npy` and `.npz` files, which are never unpickled."""

from pathlib import Path

import numpy as np

from edge_har._utils.archives import iterate_members, read_array, translate_read_errors
from edge_har._utils.types import Array
from edge_har.datasets.clip import Clip
from edge_har.errors import EdgeHarError

SUFFIXES = (".npy", ".npz")
MAX_UNPACKED_BYTES = 8 << 30
MAX_WINDOWS = 5_000_000


def load_array_windows(path: Path, person: str | None = None) -> list[Clip]:
    """Load a `.npy` of windows, or an `.npz` with windows `x` and indices `y` into `classes`."""
    remedy = "copy it again, or save plain numbers and strings with no Python objects"
    with translate_read_errors(path, remedy), np.errstate(over="raise"):
        if path.suffix.lower() == ".npy":
            return make_clips({"x": np.asarray(np.lib.format.open_memmap(path, "r"))}, path, person)
        members = iterate_members(path, r"(?i)(x|y|classes)\.npy", MAX_UNPACKED_BYTES)
        arrays = {name[:-4].lower(): read_array(content) for name, content in members}
        return make_clips(arrays, path, person)


def make_clips(arrays: dict[str, Array], path: Path, person: str | None = None) -> list[Clip]:
    x = arrays.get("x")
    if x is None or x.ndim < 2 or not x.size or x.dtype.kind not in "fiu":
        raise EdgeHarError(f"{path} has no numeric array x; save it as (windows, steps, ...)")
    if x.ndim == 2 and "y" not in arrays:  # a single segment
        x = x[None]
    if len(x) > MAX_WINDOWS:
        raise EdgeHarError(f"{path} has over {MAX_WINDOWS:,} windows; save them with a longer hop")
    if "y" not in arrays:
        return [Clip(path, None, person, window=window) for window in x]
    y, classes = arrays["y"], arrays.get("classes")
    if y.ndim == 2:
        y = y.argmax(axis=1) if y.shape[1] > 1 else y.ravel()
    if y.shape != x.shape[:1]:
        raise EdgeHarError(f"{path} has {len(x)} windows but y is {y.shape}; give one label each")
    if y.dtype.kind not in "US":
        if classes is None or classes.ndim != 1 or not np.isin(y, range(len(classes))).all():
            raise EdgeHarError(f"{path} needs classes, an array with a name for each index in y")
        y = classes[y.astype(int)]
    labels = np.char.decode(y if y.dtype.kind == "S" else np.char.encode(y.astype(str))).tolist()
    return [Clip(path, label, person, window=w) for w, label in zip(x, labels, strict=True)]
