"""Conversion of a live device's frame timestamps to `time.monotonic`."""

import math

from edge_har.vision.sampling import GAP_SECONDS

MAX_DISCARDED_FRAMES = 8
"""More consecutive frames than this with an earlier timestamp mean that the clock restarted."""
MAX_CAPTURE_LATENCY = 1.0
"""A timestamp less than this many seconds before the arrival time is on the system's clock."""


class TimestampMapper:
    """Maps device timestamps to capture times that increase, also across reconnections."""

    def __init__(self) -> None:
        self._capture_time = -math.inf
        self._max_lead = self._offset = 0.0
        self.reset_device_clock()

    def reset_device_clock(self) -> None:
        """Treat the next timestamp as the first of a reopened device."""
        self._timestamp = math.nan
        self._discarded_count = 0

    def map_timestamp(self, timestamp: float, arrival_time: float) -> float | None:
        """Return the frame's capture time, or None if the frame must be discarded.

        After a stream stalls, OpenCV flushes its decoder and assigns timestamp 0 to those frames.
        If the device's clock is missing (NaN), stops, restarts or jumps, arrival times are used.
        """
        if timestamp < self._timestamp and self._discarded_count < MAX_DISCARDED_FRAMES:
            self._discarded_count += 1
            return None
        capture_time = timestamp + self._offset
        has_jumped = capture_time > arrival_time + self._max_lead + GAP_SECONDS
        if has_jumped or not timestamp > self._timestamp:
            if 0 <= arrival_time - timestamp < MAX_CAPTURE_LATENCY:
                capture_time = timestamp
            else:
                capture_time = arrival_time
            capture_time = max(capture_time, self._capture_time + 1e-6)
            self._offset, self._max_lead = capture_time - timestamp, 0
        self._timestamp, self._discarded_count = timestamp, 0
        # Buffered frames arrive in a burst, so capture times can be ahead of arrival times. The
        # maximum is kept, because the last frame before a stall is delivered only after it.
        self._max_lead = max(self._max_lead, capture_time - arrival_time)
        self._capture_time = capture_time
        return capture_time
