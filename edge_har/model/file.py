"""Locates a model file, and reads and writes the spec and arrays in its zip.

A `.tflite` gets the zip appended; a `.keras` file is a zip already. The same code serves both.
"""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from edge_har._utils.archives import iterate_members, read_array, translate_read_errors
from edge_har._utils.files import PathLike
from edge_har._utils.types import Floats
from edge_har.errors import EdgeHarError
from edge_har.model.damage import check_zeroed_blocks
from edge_har.model.interpreter import MAX_FILE_BYTES
from edge_har.spec import Spec

BUNDLED = Path(__file__).parent.parent / "bundled"
SPEC_MEMBER = "edge_har.json"
CHECKSUM_MEMBER = "graph.crc32"
"""The graph's CRC-32 as eight hexadecimal digits. The zip has its own for each member."""
MAX_SPEC_BYTES = 4 << 20
MAX_ARRAY_BYTES = 256 << 20
MAX_WEIGHT = 1e12
"""Larger weights would overflow when they are squared."""
_REMEDY = "copy or convert it again"


def find_model(model: PathLike) -> Path:
    """Return the file for `model`, which is a path or a bundled model's name."""
    if Path(model).is_file():
        return Path(model)
    bundled = {path.stem: path for path in sorted(BUNDLED.glob("*.tflite"))}
    if str(model) in bundled:
        return bundled[str(model)]
    raise EdgeHarError(f"no model at {model}; give a file or a bundled name: {', '.join(bundled)}")


def read_spec(path: PathLike) -> Spec | None:
    """Return the file's spec, or None if it has none. Raises if the graph is damaged."""
    with translate_read_errors(path, _REMEDY):
        if zipfile.is_zipfile(path):
            is_verified = False
            for _, content in iterate_members(path, CHECKSUM_MEMBER, MAX_SPEC_BYTES):
                if content.read(MAX_SPEC_BYTES) != _compute_checksum(read_graph_bytes(Path(path))):
                    raise ValueError("the graph does not match its checksum")
                is_verified = True
            for _, content in iterate_members(path, SPEC_MEMBER, MAX_SPEC_BYTES):
                if not is_verified:
                    check_zeroed_blocks(Path(path), read_graph_bytes(Path(path)))
                return Spec.from_json(content.read(MAX_SPEC_BYTES))
    return None


def read_arrays(path: PathLike) -> dict[str, Floats]:
    """Return a converted file's arrays by name. Raises unless all are finite float32."""
    with translate_read_errors(path, _REMEDY):
        members = iterate_members(path, r".*\.npy", MAX_ARRAY_BYTES)
        arrays = {name.removesuffix(".npy"): read_array(content) for name, content in members}
        for name, array in arrays.items():
            limit = np.inf if name == "regions.limits" else MAX_WEIGHT
            if array.dtype != np.float32 or not np.abs(array).max() < limit:
                raise ValueError(f"{name} must be float32 with magnitudes below {limit:g}")
    return arrays


def read_graph_bytes(path: Path) -> bytes:
    """Return the bytes of a converted file that precede its zip."""
    with translate_read_errors(path, _REMEDY), zipfile.ZipFile(path) as archive:
        size = min(member.header_offset for member in archive.infolist())
        with path.open("rb") as file:
            return file.read(min(size, MAX_FILE_BYTES))


def _compute_checksum(graph: bytes) -> bytes:
    return b"%08x" % zlib.crc32(graph)


def attach_spec(path: PathLike, spec: Spec) -> None:
    """Add the spec to a file that has none yet, and to a `.tflite` also its graph's checksum."""
    with zipfile.ZipFile(path, "a") as archive:
        if not archive.namelist():
            checksum = _compute_checksum(Path(path).read_bytes())
            archive.writestr(zipfile.ZipInfo(CHECKSUM_MEMBER), checksum)
        # A ZipInfo has a fixed date, so equal specs give equal bytes.
        archive.writestr(zipfile.ZipInfo(SPEC_MEMBER), spec.to_json(), zipfile.ZIP_DEFLATED)


def attach_arrays(path: PathLike, arrays: dict[str, Floats]) -> None:
    """Add arrays to a file that has none of their names yet."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, np.ascontiguousarray(array, "<f4"))
