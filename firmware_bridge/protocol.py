"""The binary protocol of docs/protocol.md: COBS frames that end in a CRC-32."""

import logging
import math
import re
import struct
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.column_names import UNITS
from firmware_bridge.errors import EdgeHarError
from firmware_bridge.samples import MAX_VALUE, DecodedChunk, Layout
from firmware_bridge.timestamps import GAP_SECONDS, MAX_BRIDGED_SECONDS

log = logging.getLogger(__name__)

VERSION = 1
HELLO, SAMPLES, ACTIVITY = 1, 2, 3
HELLO_HEAD = struct.Struct("<BBfB")  # kind, version, rate, channel count
SAMPLES_HEAD = struct.Struct("<BHII")  # kind, hello id, sequence number, microseconds
ACTIVITY_BODY = struct.Struct("<BhB")  # kind, label index, percent
MAX_MESSAGE = 249  # with its CRC, one COBS block: stuffing adds exactly one byte
MAX_FRAME = MAX_MESSAGE + 5
MAX_RATE = 1e6
RATE_CHECK_SECONDS = 5
_COUNTER_PERIOD = 1 << 32
_CHANNEL_PATTERN = re.compile(rf"(\w+)(?::({'|'.join(UNITS)}))?")


def encode_frame(message: bytes) -> bytes:
    """Return `message` and its CRC, COBS-encoded between two zero bytes."""
    if len(message) > MAX_MESSAGE:
        raise EdgeHarError(f"a message holds at most {MAX_MESSAGE} bytes; send fewer channels")
    parts = (message + zlib.crc32(message).to_bytes(4, "little")).split(b"\0")
    return b"\0" + b"".join(bytes([len(part) + 1]) + part for part in parts) + b"\0"


def decode_frame(stuffed: bytes) -> bytearray | None:
    """Return the message in the bytes between two zeros, or None if they are corrupt."""
    data, position, size = bytearray(stuffed), 0, len(stuffed)
    if not 5 < size <= MAX_FRAME:
        return None
    while position < size:
        data[position] = 0
        position += stuffed[position]
    message = data[1:-4]
    is_valid = position == size and zlib.crc32(message) == int.from_bytes(data[-4:], "little")
    return message if is_valid else None


def encode_hello(rate: float, channels: Sequence[str], scales: Sequence[float]) -> bytes:
    """Return a hello. `channels` are `name:unit`; `scales` give one count in that unit."""
    head = HELLO_HEAD.pack(HELLO, VERSION, rate, len(channels))
    return head + struct.pack(f"<{len(scales)}f", *scales) + ",".join(channels).encode()


def encode_samples(hello: bytes, sequence: int, micros: int, counts: NDArray[np.int16]) -> bytes:
    counters = sequence % _COUNTER_PERIOD, micros % _COUNTER_PERIOD
    head = SAMPLES_HEAD.pack(SAMPLES, _compute_hello_id(hello), *counters)
    return head + counts.astype("<i2").tobytes()


def encode_activity(activity: int | None, confidence: float) -> bytes:
    percent = round(100 * confidence) if 0 <= confidence <= 1 else 0
    return ACTIVITY_BODY.pack(ACTIVITY, -1 if activity is None else activity, percent)


def _compute_hello_id(hello: bytes | bytearray) -> int:
    return zlib.crc32(hello) & 0xFFFF


class BinaryDecoder:
    """Decodes frames, independently of how the bytes are split. A corrupt frame is skipped."""

    def __init__(self) -> None:
        self.rejected = 0
        self.has_valid_frame = False
        self._pending = b""
        self._hello_id: int | None = None
        self._layout, self._scales, self._rate = Layout((), ()), np.ones(0, np.float32), 1.0
        self._previous: tuple[int, int, int] | None = None  # sequence, microseconds, samples
        self._timed_samples, self._timed_seconds = 0, 0.0
        self._chunks: list[DecodedChunk] = []
        self._counts = bytearray()
        self._gap, self._lost_count = False, 0

    def feed(self, data: bytes) -> list[DecodedChunk]:
        *frames, remainder = (self._pending + data).split(b"\0")
        self._pending = remainder[: MAX_FRAME + 1]
        for stuffed in filter(None, frames):
            message = decode_frame(stuffed)
            if message is None:
                self.rejected += self.has_valid_frame  # boot messages precede the first frame
                continue
            self.has_valid_frame = True
            if message[0] == SAMPLES:
                self._handle_samples(message)
            elif message[0] == HELLO and _compute_hello_id(message) != self._hello_id:
                self._handle_hello(message)
        self._flush_chunk()
        chunks, self._chunks = self._chunks, []
        return chunks

    def _handle_hello(self, message: bytearray) -> None:
        try:
            _, version, rate, count = HELLO_HEAD.unpack_from(message)
            if version != VERSION:
                raise EdgeHarError(f"the board uses protocol version {version}; upgrade edge-har")
            scales = np.frombuffer(message, "<f4", count, HELLO_HEAD.size)
            entries = message[HELLO_HEAD.size + scales.nbytes :].decode("ascii").split(",")
            channels = [match for match in map(_CHANNEL_PATTERN.fullmatch, entries) if match]
            names = tuple(match[1] for match in channels)
            if not len(set(names)) == len(entries) == count:
                raise ValueError(f"it needs {count} distinct channels such as acc_x:g")
            if not (0 < rate <= MAX_RATE and all(0 < abs(s) < MAX_VALUE / 2**15 for s in scales)):
                raise ValueError("its rate or a scale is zero or out of range")
        except (struct.error, ValueError) as error:
            raise EdgeHarError(f"invalid hello message ({error}); fix the firmware") from error
        self._flush_chunk()
        self._layout = Layout(names, tuple(match[2] for match in channels), rate=rate)
        self._hello_id, self._scales, self._rate = _compute_hello_id(message), scales, rate
        self._gap = self._previous is not None

    def _handle_samples(self, message: bytearray) -> None:
        if self._hello_id is None:
            return
        count, extra = divmod(len(message) - SAMPLES_HEAD.size, 2 * len(self._scales))
        # Another id means that the samples are scaled by a hello that did not arrive.
        if count < 1 or extra or int.from_bytes(message[1:3], "little") != self._hello_id:
            self.rejected += 1
            return
        *_, sequence, micros = SAMPLES_HEAD.unpack_from(message)
        if self._previous:
            last_sequence, last_micros, last_count = self._previous
            lost_count = (sequence - last_sequence - last_count) % _COUNTER_PERIOD
            seconds = (micros - last_micros) % _COUNTER_PERIOD / 1e6
            is_on_time = abs(seconds - (last_count + lost_count) / self._rate) <= GAP_SECONDS
            is_gap = not is_on_time or lost_count > MAX_BRIDGED_SECONDS * self._rate
            if is_gap or lost_count:
                self._flush_chunk()
                self._gap |= is_gap
                if lost_count > _COUNTER_PERIOD // 2:
                    log.warning("the board was reset")
                else:
                    self._lost_count = lost_count
            elif self._timed_seconds < RATE_CHECK_SECONDS:
                self._check_rate(last_count, seconds)
        self._previous = sequence, micros, count
        self._counts += message[SAMPLES_HEAD.size :]

    def _check_rate(self, samples: int, seconds: float) -> None:
        self._timed_samples += samples
        self._timed_seconds += seconds
        if self._timed_seconds >= RATE_CHECK_SECONDS:
            rate = self._timed_samples / self._timed_seconds
            if not math.isclose(rate, self._rate, rel_tol=0.03):
                message = "the board states %g Hz but samples at %.4g Hz; fix it, or pass --rate"
                log.warning(message, self._rate, rate)

    def _flush_chunk(self) -> None:
        if self._counts:
            counts = np.frombuffer(self._counts, "<i2").reshape(-1, len(self._scales))
            values = np.multiply(counts, self._scales, dtype=np.float32)
            gap, layout, lost = self._gap, self._layout, self._lost_count
            self._chunks.append(DecodedChunk(values, None, gap, layout=layout, lost_count=lost))
            self._counts, self._gap, self._lost_count = bytearray(), False, 0
