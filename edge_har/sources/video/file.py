"""A video file, read without dropping frames."""

import logging
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError
from edge_har.sources.base import Chunk
from edge_har.sources.video.capture import Capture, VideoSource, has_timestamps
from edge_har.sources.video.truncation import is_truncated

READ_AHEAD = 2
BATCH_FRAMES, BATCH_BYTES = 32, 1 << 20
MAX_BAD_PACKETS = 100

log = logging.getLogger(__name__)


class VideoFile(VideoSource):
    """Prefetches frames, and raises at EOF if truncated. `rate` overrides the timestamps."""

    def __init__(self, name: str, capture: Capture, rate: float | None = None) -> None:
        super().__init__(name)
        self._capture, self._rate = capture, rate
        self.address, self.given_rate, self.rotate = name, rate, capture.rotate
        """The arguments for reopening the file. `self.name` lacks a URL's credentials."""
        self.stated_frames = capture.stated_frames
        self._is_truncated = None if "://" in name else is_truncated(Path(name))
        self._decoder = ThreadPoolExecutor(1, "video")
        self.health.rate = self.rate = rate or capture.rate
        if not (rate or capture.stated_frames or has_timestamps(Path(name))):
            self.close()
            remedy = "pass its frame rate with --rate, or run `ffmpeg -r FPS -i IN OUT.mp4`"
            raise EdgeHarError(f"{self.name} is a raw stream without timestamps", remedy)
        self.scale: Callable[[Array], Array] = lambda frame: frame
        """Applied to each frame as it is decoded, while it is still in the CPU's cache."""
        self.times: list[float] = []
        """The start time of each frame so far, in seconds from the first."""

    @property
    def duration(self) -> float:
        """The length in seconds, once the file has been read."""
        intervals = [later - earlier for earlier, later in pairwise(self.times)]
        return self.times[-1] + statistics.median_low(intervals or [1 / self.rate])

    def __iter__(self) -> Iterator[Chunk]:
        chunks = self._decode_chunks()
        futures = deque(self._decoder.submit(_read_batch, chunks) for _ in range(READ_AHEAD))
        while batch := futures.popleft().result():
            futures.append(self._decoder.submit(_read_batch, chunks))
            yield from batch
        self._check_truncation()

    def close(self) -> None:
        self._decoder.shutdown(cancel_futures=True)
        self._capture.close()

    def _decode_chunks(self) -> Iterator[Chunk]:
        for time in self._read_frame_times():
            self.times.append(time)
            self.health.received += 1
            if self.frame_filter(time) and (frame := self._capture.retrieve()) is not None:
                yield Chunk(self.scale(frame)[None], np.array([time]))

    def _read_frame_times(self) -> Iterator[float]:
        period = 1 / self.rate
        origin, time, failures = None, -period, 0
        # A corrupt packet is indistinguishable from the end, until a later one decodes.
        while failures < (1 if "://" in self.name else MAX_BAD_PACKETS):
            if (timestamp := self._capture.grab()) is None:
                failures += 1
                continue
            self.health.rejected += failures
            origin, failures = timestamp if origin is None else origin, 0
            # The last frames of an AVI file can lack timestamps.
            is_usable = timestamp - origin > time and not self._rate
            time = timestamp - origin if is_usable else time + period
            yield time

    def _check_truncation(self) -> None:
        if not self.times:
            raise EdgeHarError(f"{self.name} is truncated or has no valid frame; copy it again")
        stated_seconds = self._capture.stated_frames / self._capture.rate
        actual_seconds = max(self.duration, len(self.times) / self._capture.rate)
        ends_early = actual_seconds < 0.95 * stated_seconds - 0.25
        if self._is_truncated or (self._is_truncated is None and ends_early):
            length = f"{len(self.times)} frames ({self.duration:.1f} s)"
            remedy = "copy it again, or keep that much with `ffmpeg -i IN -c copy OUT`"
            raise EdgeHarError(f"{self.name} is truncated after {length}", remedy)
        if self.health.rejected:
            log.warning("%s is damaged: %d frames do not decode", self.name, self.health.rejected)


def _read_batch(chunks: Iterator[Chunk]) -> list[Chunk]:
    """Return the next batch of frames. Batching small frames keeps the model in the CPU cache."""
    if (first := next(chunks, None)) is None:
        return []
    return [first, *islice(chunks, min(BATCH_FRAMES - 1, BATCH_BYTES // first.values.nbytes))]
