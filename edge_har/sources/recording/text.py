"""Reads a plain or compressed file as blocks of complete text lines."""

import bz2
import csv
import gzip
import io
import lzma
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from edge_har._utils.archives import translate_read_errors
from edge_har.errors import EdgeHarError

BLOCK_CHARS = 1 << 17
MAX_LINE_CHARS = 1 << 16
BLOCK_ROWS = 1024

Blocks = Generator[str, None, None]

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_blocks(path: Path) -> Blocks:
    """Yield blocks of bounded size. The file is read once, so it may be a pipe."""
    with translate_read_errors(path), path.open("rb") as raw:
        yield from decode_blocks(decompress_stream(raw))


def decompress_stream(raw: io.BufferedReader) -> io.BufferedReader:
    """Return a stream of the decompressed content of `raw` that supports `peek` of a block."""
    magic = raw.peek(6)
    unpack = next((f for m, f in _UNPACKERS.items() if magic.startswith(m)), lambda f: f)
    return io.BufferedReader(unpack(raw), BLOCK_CHARS)


def decode_blocks(stream: IO[bytes]) -> Blocks:
    with io.TextIOWrapper(stream, "utf-8-sig", "replace") as text:
        block = text.read(BLOCK_CHARS)
        if block.rstrip("\0")[:1024].count("\0") > 32:
            raise EdgeHarError("it is not UTF-8 text; save it as UTF-8 CSV")
        while block:
            line_end = text.readline(MAX_LINE_CHARS)
            if len(line_end) == MAX_LINE_CHARS:
                raise EdgeHarError(
                    f"it has a line of over {MAX_LINE_CHARS:,} characters, so it is corrupt "
                    "or not a table; copy it again, or save it with one row per line"
                )
            yield block + line_end
            block = text.read(BLOCK_CHARS)


def format_blocks(rows: Iterable[Sequence[Any]]) -> Blocks:
    """Yield `rows` as tab-separated text."""
    remaining = iter(rows)
    while batch := list(islice(remaining, BLOCK_ROWS)):
        csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(batch)
        yield text.getvalue()
