"""A live camera or stream that buffers only the newest frame, so latency cannot accumulate."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

import numpy as np

from edge_har.errors import EdgeHarError
from edge_har.sources.base import Chunk
from edge_har.sources.video.capture import READ_TIMEOUT_SECONDS, Device, VideoSource
from edge_har.sources.video.timestamps import TimestampMapper
from edge_har.vision.sampling import GAP_SECONDS

RETRY_SECONDS = 0.5
RECONNECT_TIMEOUT_SECONDS = 30.0
RATE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Camera(VideoSource):
    """Captures on a background thread. Times are in seconds from the first frame."""

    live = True

    def __init__(self, name: str, device: Device, reopen: Callable[[], Device]) -> None:
        super().__init__(name)
        self._device, self._reopen = device, reopen
        self.health.rate = device.rate
        self._origin: float | None = None
        self._timestamp_mapper = TimestampMapper()
        # The newest frame and its capture time. None marks the end.
        self._newest: SimpleQueue[tuple[Chunk, float] | None] = SimpleQueue()
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_capture_loop, name="camera", daemon=True)

    def __iter__(self) -> Iterator[Chunk]:
        if self._thread.ident is None and not self._closing.is_set():
            self._thread.start()
        while newest := self._newest.get():
            chunk, self.captured_at = newest
            yield chunk
        self._stop_capture()  # so that a later iteration also ends
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._stop_capture()
        if self._thread.ident is None:
            self._device.close()
        else:
            self._thread.join(READ_TIMEOUT_SECONDS + 1)

    def _stop_capture(self) -> None:
        self._closing.set()
        self._newest.put(None)

    def _run_capture_loop(self) -> None:
        try:
            self._capture_frames(self._device)
            if not self.health.received:  # the first start sometimes fails
                self._reopen_device()
            if not self.health.received:
                remedy = "check its cable, and pass `picamera` for a ribbon camera"
                raise EdgeHarError(f"{self.name} opens but gives no frames", remedy)
            while not self._closing.is_set():
                if self.health.connected:
                    log.warning("%s has stopped giving frames; reopening it", self.name)
                    self.health.connected = False
                    deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
                    self.health.gaps += 1
                elif time.monotonic() > deadline:
                    cause = f"{self.name} has given no frames for {RECONNECT_TIMEOUT_SECONDS:g} s"
                    raise EdgeHarError(cause, "check its cable, power or network")
                self._reopen_device()
        except Exception as error:
            self._failure = error
        self._stop_capture()

    def _reopen_device(self) -> None:
        if self._closing.wait(RETRY_SECONDS):
            return
        try:
            device = self._reopen()
        except EdgeHarError:
            return
        self._capture_frames(device)

    def _capture_frames(self, device: Device) -> None:
        """Publish frames until `device` stalls or the source closes."""
        gap, previous, interval = self.health.received > 0, math.inf, math.inf
        with closing(device):
            for capture_time in self._grab_frames(device):
                self._origin = self._origin or capture_time
                seconds = capture_time - self._origin
                if seconds - previous > GAP_SECONDS + 2 * interval:
                    gap = True
                    self.health.gaps += 1
                previous, interval = seconds, abs(seconds - previous)
                if not self.frame_filter(seconds):
                    continue
                start_time, frame = time.thread_time(), device.retrieve()
                self.decode_seconds += time.thread_time() - start_time
                if frame is not None:
                    self._publish_frame(Chunk(frame[None], np.array([seconds]), gap), capture_time)
                    gap = False

    def _grab_frames(self, device: Device) -> Iterator[float]:
        """Yield each frame's device timestamp, mapped to `time.monotonic`."""
        start, count = None, 0
        self._timestamp_mapper.reset_device_clock()
        while not self._closing.is_set() and (timestamp := device.grab()) is not None:
            now = time.monotonic()
            if (capture_time := self._timestamp_mapper.map_timestamp(timestamp, now)) is None:
                self.health.rejected += 1
                continue
            if not self.health.connected:
                log.info("%s is back", self.name)
                self.health.connected = True
                self.health.reconnects += 1
            self.health.received += 1
            start, count = (now, 0) if start is None else (start, count + 1)
            if now - start >= RATE_SECONDS:
                self.health.rate, start, count = count / (now - start), now, 0
            yield capture_time

    def _publish_frame(self, chunk: Chunk, capture_time: float) -> None:
        with suppress(Empty):
            if unread := self._newest.get_nowait():
                self.health.lost += 1
                chunk.gap |= unread[0].gap
        self._newest.put((chunk, min(capture_time, time.monotonic())))
