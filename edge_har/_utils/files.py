"""Atomic file writes, and the rule for which existing files a command may replace.

A command appends a signature to each output: its own name and a checksum. Without `force`, it
replaces only a file that has its signature. Recordings have none.
"""

import os
import stat
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edge_har.errors import BadValueError, EdgeHarError

PathLike = str | os.PathLike[str]

CHECKSUM_BYTES = 16 << 20
"""The checksum covers the file's size and this many bytes at its end, to bound the time taken."""
_CHECKSUM_DIGITS = 8
_MAX_TRAILER_BYTES = 64


def get_cache_directory() -> Path:
    """Return edge-har's directory in the user's cache, and create it if necessary."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edge-har")
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def check_output(
    path: PathLike,
    suffixes: Collection[str],
    *inputs: PathLike | None,
    command: str | None = None,
    force: bool = False,
) -> None:
    """Raise unless `path` has one of `suffixes`, can be created, and passes `check_replacement`."""
    target = Path(path)
    if not force:
        _check_is_not_input(target, inputs)
    if target.suffix.lower() not in suffixes:
        raise BadValueError(f"cannot write {path}; use a name that ends in {' or '.join(suffixes)}")
    if not target.parent.is_dir():
        raise BadValueError(f"cannot write {path}: no directory {target.parent}; create it")
    check_replacement(path, command=command, force=force)


def check_replacement(
    path: PathLike, *inputs: PathLike | None, command: str | None = None, force: bool = False
) -> None:
    """Raise if `path` exists, unless it is an unmodified output of `command` and not an input.

    `force` allows any regular file to be replaced. Call this before the work starts.
    """
    target = Path(path)
    _check_regular_file(path)
    if force or not target.exists():
        return
    _check_is_not_input(target, inputs)
    if not (command and _has_signature(target, command)):
        reason = f", and `{command}` did not write it or it was modified" if command else ""
        raise BadValueError(f"{path} exists{reason}; give another name, or --force to replace it")


def _check_regular_file(path: PathLike) -> None:
    if Path(path).exists() and not Path(path).is_file():
        raise BadValueError(f"cannot write {path}: it is not a regular file; give a file name")


def _check_is_not_input(target: Path, inputs: Collection[PathLike | None]) -> None:
    for name in (os.fspath(given) for given in inputs if given):
        # FFmpeg opens the rest of a file: URL as a path, with no percent-decoding.
        for candidate in (name, name.removeprefix("file:"), name.removeprefix("file://")):
            if os.path.exists(candidate) and target.exists() and target.samefile(candidate):  # noqa: PTH110
                raise BadValueError(
                    f"the output would overwrite the input {name}; give another name, or --force"
                )


@contextmanager
def write_atomically(path: PathLike, command: str | None = None) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` on success.

    The new file inherits the mode of `path`, and the signature of `command` is appended.
    """
    import tempfile  # imported on demand, to save memory in a run that writes no file

    target = Path(path).resolve()
    _check_regular_file(path)
    try:
        directory = tempfile.TemporaryDirectory(prefix=".tmp-", dir=target.parent)
    except OSError as error:
        raise EdgeHarError(f"cannot write {path}: {error.strerror}; check the path") from error
    with directory:
        temporary_path = Path(directory.name, target.name)
        yield temporary_path
        if command:
            _append_signature(temporary_path, Path(path).suffix.lower(), command)
        with temporary_path.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError, PermissionError):  # FAT and SMB have no modes
            temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary_path.replace(target)


def _append_signature(path: Path, suffix: str, command: str) -> None:
    """Append the signature in a field that readers of the format `suffix` ignore."""
    signature = _format_prefix(command) + b"0" * _CHECKSUM_DIGITS
    size = len(signature)
    if suffix in (".tflite", ".keras"):
        import zipfile

        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = signature
    else:
        match suffix:
            case ".mp4" | ".mov":
                trailer = (size + 8).to_bytes(4) + b"free" + signature
            case ".mkv" | ".webm":  # an EBML Void element
                trailer = bytes([0xEC, 0x80 | size]) + signature
                _extend_matroska_segment(path, len(trailer))
            case ".avi":
                trailer = b"JUNK" + size.to_bytes(4, "little") + signature + bytes(size % 2)
            case ".c" | ".cc" | ".h":
                trailer = b"// %s\n" % signature
            case ".properties":
                trailer = b"# %s\n" % signature
            case _:
                trailer = b"<!-- %s -->\n" % signature
        with path.open("ab") as appended:
            appended.write(trailer)
    with path.open("rb+") as file:
        offset = _find_checksum_offset(file, command)
        assert offset is not None
        checksum = _compute_checksum(file, offset)
        file.seek(offset)
        file.write(checksum)


def _extend_matroska_segment(path: Path, byte_count: int) -> None:
    """Add `byte_count` to the Segment's size. FFmpeg warns about data that follows the Segment."""
    with path.open("rb+") as file:
        before, marker, after = file.read(256).partition(b"\x18\x53\x80\x67\x01")
        if marker:  # the Segment's ID, and the first byte of a size field of 8 bytes
            file.seek(len(before + marker))
            file.write((int.from_bytes(after[:7]) + byte_count).to_bytes(7))


def _has_signature(path: Path, command: str) -> bool:
    with path.open("rb") as file:
        offset = _find_checksum_offset(file, command)
        if offset is None:
            return False
        file.seek(offset)
        return file.read(_CHECKSUM_DIGITS) == _compute_checksum(file, offset)


def _format_prefix(command: str) -> bytes:
    return f"edge-har {command} ".encode()


def _find_checksum_offset(file: BinaryIO, command: str) -> int | None:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_TRAILER_BYTES))
    before, prefix, _ = file.read().rpartition(_format_prefix(command))
    return start + len(before) + len(prefix) if prefix else None


def _compute_checksum(file: BinaryIO, offset: int) -> bytes:
    """Return the CRC-32, in hex, of the file's size and of the bytes that precede `offset`."""
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(0, offset - CHECKSUM_BYTES))
    return b"%08x" % zlib.crc32(file.read(offset - start), zlib.crc32(size.to_bytes(8)))
