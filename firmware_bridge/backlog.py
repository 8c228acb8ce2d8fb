"""A queue of received bytes that have not been read yet."""

import time
from collections import deque
from dataclasses import dataclass, field

from firmware_bridge.timestamps import ARRIVAL_SECONDS

MAX_LAG_SECONDS = 5.0
MAX_CHUNK_SECONDS = 1.0


@dataclass
class ByteChunk:
    data: bytes
    arrival_time: float | None
    """The `time.monotonic` of the last byte's arrival. None if more data was already pending."""
    follows_loss: bool = False
    has_exact_arrival: bool = True
    """False if the data accumulated during a sleep, so that `arrival_time` is an upper bound."""
    dropped_lines: int | None = None
    """Set if preceding bytes were dropped because the reader lagged."""
    start_time: float = field(default_factory=time.monotonic)


class Backlog:
    """A FIFO queue that drops chunks older than MAX_LAG_SECONDS and flags the loss."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: deque[ByteChunk] = deque()
        self._dropped_lines: int | None = None

    def push_chunk(self, chunk: ByteChunk) -> None:
        self.drop_stale_chunks()
        self.size += len(chunk.data)
        if self._chunks and _can_merge(newest := self._chunks[-1], chunk):
            newest.data, newest.arrival_time = newest.data + chunk.data, chunk.arrival_time
        else:
            self._chunks.append(chunk)

    def pop_chunk(self) -> ByteChunk:
        """Remove and return the oldest chunk, or return an empty chunk."""
        if not self._chunks:
            return ByteChunk(b"", None)
        chunk = self._chunks.popleft()
        self.size -= len(chunk.data)
        chunk.dropped_lines, self._dropped_lines = self._dropped_lines, None
        chunk.follows_loss |= chunk.dropped_lines is not None
        return chunk

    def drop_stale_chunks(self) -> None:
        while self._chunks and self._chunks[0].start_time < time.monotonic() - MAX_LAG_SECONDS:
            stale = self.pop_chunk()
            self._dropped_lines = (stale.dropped_lines or 0) + stale.data.count(b"\n")


def _can_merge(earlier: ByteChunk, later: ByteChunk) -> bool:
    """Return whether `earlier` and `later` are contiguous. Pauses are preserved for the clock."""
    is_prompt = later.start_time - (earlier.arrival_time or 0) < 1.5 * ARRIVAL_SECONDS
    is_short = later.start_time - earlier.start_time < MAX_CHUNK_SECONDS
    return is_prompt and is_short and earlier.has_exact_arrival and not later.follows_loss
