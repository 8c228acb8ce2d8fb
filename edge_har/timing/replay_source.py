"""Adapts any source to behave as a live source, with a capture time for each chunk."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from edge_har.errors import EdgeHarError
from edge_har.sources import Chunk, Source
from edge_har.timing.measure import Timer

CHUNK_SECONDS = 0.02
"""A recording is split into chunks of this duration, like the reads of a serial port."""


class ReplaySource(Source):
    """Replays a file in a loop at its recorded rate, and drops late frames like a live camera.

    It is unthrottled until `is_paced` is set, and ends after `timeout` seconds even with no input.
    """

    live = True

    def __init__(self, open_source: Callable[[], Source], period: float, timeout: float) -> None:
        self.raw, self._open_source, self._period = open_source(), open_source, period
        super().__init__(self.raw.name)
        self.yielded_count = 0
        self.read_timer, self.cpu_timer = Timer(), Timer()
        """CPU time in the raw source's iterator, and in this one, which includes it."""
        self.wait_timer = Timer(time.monotonic)
        self._is_replay = not self.raw.live or self.name == "-"
        self.is_paced, self._deadline = False, time.monotonic() + timeout
        self._watchdog = threading.Timer(timeout, self.raw.close)
        if not self._is_replay:
            self.health = self.raw.health
            self._watchdog.start()

    def __iter__(self) -> Iterator[Chunk]:
        return self.wait_timer.iterate(self.cpu_timer.iterate(self._replay_chunks()))

    def send_prediction(self, activity: int | None, confidence: float, late: float = 0) -> None:
        self.raw.send_prediction(activity, confidence, late)

    def close(self) -> None:
        self._watchdog.cancel()
        self.raw.close()

    def _replay_chunks(self) -> Iterator[Chunk]:
        offset = None  # from the source's clock to time.monotonic
        for chunk, restart in self._split_chunks():
            assert chunk.times is not None
            now, timestamp = time.monotonic(), float(chunk.times[-1])
            if now > self._deadline:
                break
            if offset is None or restart or not self.is_paced:
                offset = now - timestamp
            late = now - timestamp - offset
            if not self._is_replay:  # the chunk with the least delay sets a board's offset
                offset += min(late, 0)
            elif late < 0:
                time.sleep(-late)
            elif chunk.values.ndim == 4 and late > max(self._period, 1 / (self.health.rate or 1)):
                self.health.lost += 1
                continue
            self.captured_at = self.raw.captured_at or timestamp + offset
            self.yielded_count += len(chunk.values)
            yield chunk
        if not self.is_paced:
            raise EdgeHarError(f"{self.name} did not fill one window; try it with `edge-har run`")

    def _split_chunks(self) -> Iterator[tuple[Chunk, bool]]:
        """Yield each chunk, and whether the clock offset must be measured again."""
        shift = end = 0.0
        while True:
            restart = True
            for values, times, gap in self.read_timer.iterate(iter(self.raw)):
                assert times is not None
                times, self.health.rate = times + shift, self.raw.health.rate
                starts = np.flatnonzero(np.diff(times // CHUNK_SECONDS, prepend=-np.inf))
                starts = starts if self._is_replay else starts[:1]
                for start, stop in itertools.pairwise([*starts, len(times)]):
                    yield Chunk(values[start:stop], times[start:stop], gap), restart or gap
                    end, restart, gap = times[stop - 1], False, False
            if self.raw.live or self.name == "-":
                return
            self.raw.close()
            self.raw, shift = self._open_source(), end + self._period
