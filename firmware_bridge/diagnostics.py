"""Diagnoses why a board sends no samples."""

import logging
import time

from firmware_bridge.errors import EdgeHarError
from firmware_bridge.port_readers import describe_other_readers

log = logging.getLogger(__name__)

NOISE_BYTES = 1024
"""More than a boot loader prints at a baud rate of its own."""
MAX_BYTES = 4 << 20
_TEXT_BYTES = bytes(range(32, 127)) + b"\t\r\n"


class NoSampleMonitor:
    """Warns if bytes arrive for `timeout` seconds without a sample. `baud` is unset for a pipe."""

    def __init__(self, name: str, baud: int | None, timeout: float) -> None:
        self._name, self._baud, self._timeout = name, baud, timeout
        self.clear()

    def clear(self) -> None:
        self._deadline, self._size, self._tail, self._has_warned = 0.0, 0, b"", False

    def add_bytes(self, data: bytes, is_binary: bool, has_samples: bool) -> None:
        """Record `data` that contained no sample. Raise on noise, unless `has_samples` is true."""
        self._deadline = self._deadline or time.monotonic() + self._timeout
        is_overdue = time.monotonic() > self._deadline
        self._size += len(data)
        self._tail = b"" if is_binary else (self._tail + data)[-256:]
        is_noise = self._is_garbled and (is_overdue or self._size > NOISE_BYTES)
        if not has_samples and (is_noise or self._size > MAX_BYTES):
            raise EdgeHarError(self.describe_problem())
        if is_overdue:
            self.warn_once()

    def warn_once(self) -> None:
        if not self._has_warned:
            log.warning("%s", self.describe_problem())
        self._has_warned = True

    def describe_problem(self) -> str:
        name, baud = self._name, self._baud
        lines = [line for line in self._tail.splitlines() if line.strip()]
        last_line = ascii(lines[-1][-80:].decode("latin-1")) if lines else None
        if baud is None:
            ending = f" (it ends {last_line})" if last_line else ""
            return f"standard input has no samples{ending}; send lines of numbers, or pass a file"
        if error_message := describe_other_readers(name):
            return error_message
        if self._is_garbled:
            remedy = "set --baud to the value in the sketch's Serial.begin, such as 9600"
            return f"{name} sends noise at {baud} baud; {remedy}"
        if last_line:
            return f"{name} sends few or no samples; its last line is {last_line}"
        return f"{name} is silent; check that its sketch is running and its sensor is wired"

    @property
    def _is_garbled(self) -> bool:
        return 4 * len(self._tail.translate(None, _TEXT_BYTES)) > len(self._tail)
