"""Reading untrusted files within size limits, with a one-line error for any failure."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.formatting import sanitize_text
from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError

MAX_MESSAGE_LENGTH = 600


@contextmanager
def prefix_errors(name: PathLike) -> Iterator[None]:
    """Prefix an `EdgeHarError` from the block with `name`, and limit it to one short line."""
    try:
        yield
    except EdgeHarError as error:
        name = "standard input" if name == "-" else name
        text = str(error) if str(error).startswith(str(name)) else f"{name}: {error}"
        if len(text) > MAX_MESSAGE_LENGTH:  # the remedy is at the end
            text = f"{text[: MAX_MESSAGE_LENGTH // 2]} ... {text[-MAX_MESSAGE_LENGTH // 3 :]}"
        raise type(error)(sanitize_text(text)) from error


@contextmanager
def translate_read_errors(path: PathLike, remedy: str = "copy it again") -> Iterator[None]:
    """Apply `prefix_errors`, and convert any parser exception to an `EdgeHarError`."""
    with prefix_errors(path):
        try:
            yield
        except (EdgeHarError, ModuleNotFoundError):  # the command names the missing extra
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.filename:
                raise EdgeHarError(f"{error.strerror}; check the path") from error
            raise EdgeHarError(f"it is truncated or damaged ({error}); {remedy}") from error


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # With any other method, zipfile may decompress gigabytes for one read.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise EdgeHarError("its zip has an unusual compression; unpack it, or use deflate")
    return archive.open(member)


def iterate_members(
    path: PathLike, pattern: str, max_bytes: int
) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and stream of each zip member that matches `pattern`.

    No checksum covers the central directory, so every member is opened to validate its entry.
    """
    with zipfile.ZipFile(path) as archive:
        selected = {m for m in archive.infolist() if re.fullmatch(pattern, m.filename)}
        if sum(member.file_size for member in selected) > max_bytes:
            raise EdgeHarError(f"it unpacks to over the limit of {max_bytes >> 20:,} MiB")
        for member in archive.infolist():
            if b"PK\1\2" in member.comment:
                raise ValueError("its directory hides a member")
            with open_member(archive, member) as content:
                if member in selected:
                    yield member.filename, content


def read_array(content: IO[bytes]) -> Array:
    """Read a `.npy` member without unpickling, up to EOF so that its CRC is verified."""
    array: Array = np.lib.format.read_array(content, allow_pickle=False)
    if content.read(1) or not array.nbytes:
        raise ValueError("an array is empty, or not of its stated size")
    return array
