"""The page's JSON state: the run's status, with recent samples or the latest frame."""

import base64
import json
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from edge_har._utils.types import Array, Times
from edge_har.outputs.base import Update
from edge_har.outputs.status import Status
from edge_har.sources import Source
from edge_har.spec import Spec

CACHE_SECONDS = 0.08
TRACE_SECONDS, TRACE_POINTS, TRACE_CHANNELS = 8, 500, 12
MAX_IMAGE_SIDE, JPEG_QUALITY = 640, 70


class View:
    """Builds the state on one thread, cached for all clients. `write` only stores references."""

    def __init__(self, source: Source, spec: Spec) -> None:
        self._status = Status(source, spec)
        self._channels = spec.input.channels
        self._chunks: deque[tuple[Times, Array]] = deque()
        self._update: Update | None = None
        self._body, self._stale_at = b"", 0.0
        # On the request threads, each malloc arena would retain the memory of one frame.
        self._worker = ThreadPoolExecutor(1, "view")

    def write(self, update: Update) -> None:
        self._status.write(update)
        if (chunk := update.chunk) is None or chunk.times is None or not len(chunk.times):
            return
        if not self._channels:
            self._update = update
            return
        if chunk.gap:
            self._chunks.clear()
        self._chunks.append((chunk.times, chunk.values[:, :TRACE_CHANNELS]))
        while self._chunks[0][0][-1] < chunk.times[-1] - TRACE_SECONDS:
            self._chunks.popleft()

    def get_json(self) -> bytes:
        return self._worker.submit(self._build_json).result()

    def _build_json(self) -> bytes:
        if time.monotonic() >= self._stale_at:
            views = {"traces": self._build_traces(), "picture": self._encode_frame()}
            state = self._status.get_state() | {"health": self._status.get_health()} | views
            self._body = json.dumps(state).encode()
            self._stale_at = time.monotonic() + CACHE_SECONDS
        return self._body

    def _build_traces(self) -> dict[str, Any] | None:
        if not (chunks := self._chunks.copy()):
            return None
        times, values = map(np.concatenate, zip(*chunks, strict=True))
        indices = np.flatnonzero(times >= times[-1] - TRACE_SECONDS)
        indices = indices[:: 1 + len(indices) // TRACE_POINTS]
        columns = np.nan_to_num(values[indices].T).astype(float).round(4).tolist()
        return {
            "seconds": TRACE_SECONDS,
            "ages": (times[-1] - times[indices]).round(3).tolist(),
            "channels": [
                {"name": channel.name, "unit": channel.unit, "values": column}
                for channel, column in zip(self._channels, columns, strict=False)
            ],
        }

    def _encode_frame(self) -> str | None:
        if not ((update := self._update) and update.chunk):
            return None
        import cv2

        from edge_har.outputs.drawing import draw_overlay

        frame, keypoints = update.chunk.values[0], update.keypoints
        scale = MAX_IMAGE_SIDE / max(frame.shape[:2])
        resized = cv2.resize(frame, None, fx=scale, fy=scale)
        keypoints = None if keypoints is None else keypoints * (scale, scale, 1)
        image = draw_overlay(resized, None, keypoints)
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR if image.ndim == 3 else cv2.COLOR_GRAY2BGR)
        jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
