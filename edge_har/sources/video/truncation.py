"""Detects a video file that is shorter than its container states.

A decoder treats a truncated file as a short one, and the frame counts in headers are often wrong.
"""

from collections.abc import Callable
from pathlib import Path

MAX_BOXES = 1_000_000
HEADER_BYTES, ZERO_TAIL_BYTES, MAX_OGG_PAGE_BYTES = 4096, 4096, 1 << 16
_UNKNOWN_SIZE = 0xFFFFFFFF
_TS_PACKET = 188
_EBML = b"\x1a\x45\xdf\xa3"
_ASF, _ASF_PROPERTIES = b"\x30\x26\xb2\x75", b"\xa1\xdc\xab\x8c"

ByteReader = Callable[[int, int], bytes]
"""Returns a count of bytes from an offset in the file."""


def is_truncated(path: Path) -> bool | None:
    """Return whether `path` is truncated, or None if the container structure is inconclusive."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def read_bytes(count: int, start: int) -> bytes:
            file.seek(max(0, start))
            return file.read(count)

        head = read_bytes(HEADER_BYTES, 0)
        if not any(read_bytes(ZERO_TAIL_BYTES, size - ZERO_TAIL_BYTES)):  # a preallocated download
            return None
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
            return _read_mp4_length(read_bytes, size) > size
        if head[:3] == b"FLV":  # a tag states its length at its start, and again after its end
            last = int.from_bytes(read_bytes(4, size - 4))
            return int.from_bytes(read_bytes(3, size - 3 - last)) != last - 11
        if head[:4] == b"OggS":  # the last page has a flag
            *_, page = read_bytes(MAX_OGG_PAGE_BYTES, size - MAX_OGG_PAGE_BYTES).split(b"OggS\0")
            return page[:1] not in (b"\4", b"\5")
    if head[:4] == b"RIFF":
        return size - 8 < int.from_bytes(head[4:8], "little") < _UNKNOWN_SIZE
    if head[:4] == _ASF:
        return int.from_bytes(head.partition(_ASF_PROPERTIES)[2][36:44], "little") > size
    if head[: 2 * _TS_PACKET : _TS_PACKET] == b"GG" or head[:4] == b"\0\0\1\xba":
        return False  # MPEG's transport and program streams have no end marker
    if head[:4] == _EBML:
        segment = _find_matroska_element_end(head, 0)
        end = segment and _find_matroska_element_end(head, segment)
        return end > size if end else None
    return None


def _read_mp4_length(read: ByteReader, size: int) -> int:
    end = 0
    for _ in range(MAX_BOXES):
        box = read(16, min(end, size))
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8 or not box[4:8].isalnum():  # the end, or a trailer that a phone added
            break
        end += length
    return end


def _find_matroska_element_end(head: bytes, start: int) -> int | None:
    """Return the end offset of the EBML element at `start`, or None if its size is unknown."""
    field = head[start + 4 : start + 12]
    if len(field) < 8 or not field[0]:
        return None
    width = 9 - field[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(field[:width]) & unknown
    return None if size == unknown else start + 4 + width + size
