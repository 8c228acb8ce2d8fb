"""Decodes the binary frames of WitMotion modules, such as the JY901 and the WT901BLE."""

import re

import numpy as np

from firmware_bridge.samples import DecodedChunk, Layout

DETECTION_FRAMES = 8
ACCELERATION, GYROSCOPE, COMBINED = b"QRa"
_FRAME = re.compile(rb"U(?:[P-_].{9}|a.{18})", re.DOTALL)
"""0x55, a type, four int16 and their sum; or a Bluetooth frame, which has no checksum."""
_MAX_FRAME_BYTES = 20
_NAMES = tuple(f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz")
_UNITS = ("g",) * 3 + ("deg/s",) * 3
_SCALES = np.array([16] * 3 + [2000] * 3, np.float32) / 32768


class WitMotionDecoder:
    """Decodes frames, once DETECTION_FRAMES valid ones have arrived in a row."""

    def __init__(self) -> None:
        self.rejected = 0
        self.layout: Layout | None = None
        self._pending = self._acceleration = b""
        self._frames: list[bytes] = []

    def feed(self, data: bytes) -> list[DecodedChunk]:
        data, position, end = self._pending + data, 0, 0
        while match := _FRAME.search(data, position):
            frame, position = match[0], match.start() + 1
            if frame[1] != COMBINED and sum(frame[:-1]) % 256 != frame[-1]:
                continue
            if match.start() > end:
                self._frames = [*self._frames, b"U?"] if self.layout else []
                self.rejected += bool(self.layout)
            self._frames.append(frame)
            position = end = match.end()
            kinds = set() if self.layout else {each[1] for each in self._frames[-DETECTION_FRAMES:]}
            if len(self._frames) >= DETECTION_FRAMES and kinds & {ACCELERATION, COMBINED}:
                width = 6 if kinds & {GYROSCOPE, COMBINED} else 3
                self.layout = Layout(_NAMES[:width], _UNITS[:width])
        self._pending = data[max(end, len(data) - _MAX_FRAME_BYTES) :]
        return self._collect_samples(self.layout) if self.layout else []

    def _collect_samples(self, layout: Layout) -> list[DecodedChunk]:
        counts, width = [], len(layout.names)
        for frame in self._frames:
            previous, self._acceleration = self._acceleration, b""
            if frame[1] == ACCELERATION and width == 6:
                self._acceleration = frame[2:8]
            elif frame[1] in (ACCELERATION, COMBINED):
                counts.append(frame[2 : 2 + 2 * width])
            elif frame[1] == GYROSCOPE and previous:
                counts.append(previous + frame[2:8])
        self._frames = []
        values = np.frombuffer(b"".join(counts), "<i2").reshape(-1, width) * _SCALES[:width]
        return [DecodedChunk(values, None, layout=layout)] if counts else []
