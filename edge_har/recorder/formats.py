"""Encoding samples as CSV and frames as Matroska, so that the file is valid after each block."""

import csv
import io
import struct
from collections.abc import Iterator, Sequence
from itertools import groupby

from edge_har._utils.types import Array, Times
from edge_har.spec import Channel

CHUNK_SECONDS = 0.5
JPEG_QUALITY = 90
FORMULA_PREFIXES = "=+-@"
"""A spreadsheet evaluates a cell that starts with one of these as a formula."""

_UNKNOWN_SIZE = b"\x01" + b"\xff" * 7


def encode_csv_header(channels: Sequence[Channel]) -> bytes:
    names = [c.name if not c.unit or "(" in c.name else f"{c.name} ({c.unit})" for c in channels]
    line = io.StringIO()
    cells = ["time (s)", *(name.lstrip(FORMULA_PREFIXES) for name in names)]
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def encode_csv_rows(values: Array, times: Times) -> Iterator[bytes]:
    # numpy writes the shortest decimal that round-trips to the same float32.
    rows = zip(times.tolist(), values.astype(str).tolist(), strict=True)
    for _, chunk in groupby(rows, key=lambda row: row[0] // CHUNK_SECONDS):
        yield "".join(f"{time:.6f},{','.join(cells)}\n" for time, cells in chunk).encode()


def encode_video_header(frame: Array, seconds: float | None = None) -> bytes:
    """Return the header of a Motion JPEG file. Its length does not depend on `seconds`.

    OpenCV's writers buffer frames, need a clean close and assume a constant frame rate. Matroska is
    a stream of elements in which each frame has its own timestamp, and has no such constraints.
    """
    height, width = frame.shape[:2]
    duration = _encode_element(0xEC, bytes(9))  # Void
    if seconds:
        duration = _encode_element(0x4489, struct.pack(">d", 1000 * seconds))  # Duration
    ebml = _encode_element(0x1A45DFA3, _encode_element(0x4282, b"matroska"))  # DocType
    info = _encode_element(
        0x1549A966,
        _encode_element(0x2AD7B1, 1_000_000),  # TimestampScale: milliseconds
        _encode_element(0x4D80, b"edge-har"),  # MuxingApp
        _encode_element(0x5741, b"edge-har"),  # WritingApp
        duration,
    )
    track = _encode_element(
        0xAE,
        _encode_element(0xD7, 1),  # TrackNumber
        _encode_element(0x73C5, 1),  # TrackUID
        _encode_element(0x83, 1),  # TrackType: video
        _encode_element(0x86, b"V_MJPEG"),  # CodecID
        _encode_element(0xE0, _encode_element(0xB0, width), _encode_element(0xBA, height)),  # Video
    )
    segment = b"\x18\x53\x80\x67" + _UNKNOWN_SIZE
    return ebml + segment + info + _encode_element(0x1654AE6B, track)


def encode_video_frames(values: Array, times: Times) -> Iterator[bytes]:
    import cv2

    for frame, time in zip(values, times, strict=True):
        _, jpeg = cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        block = _encode_element(0xA3, b"\x81\x00\x00\x80", jpeg.tobytes())  # track 1, key frame
        timestamp = _encode_element(0xE7, round(1000 * time))
        yield _encode_element(0x1F43B675, timestamp, block)  # Cluster


def _encode_element(element_id: int, *parts: bytes | int) -> bytes:
    body = b"".join(part.to_bytes(8) if isinstance(part, int) else part for part in parts)
    return element_id.to_bytes(4).lstrip(b"\0") + (1 << 56 | len(body)).to_bytes(8) + body
