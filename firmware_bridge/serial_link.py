"""Reads bytes, with their arrival times, from a serial port or a pipe."""

import errno
import logging
import threading
import time
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import serial

from firmware_bridge.backlog import MAX_LAG_SECONDS, Backlog, ByteChunk
from firmware_bridge.errors import EdgeHarError
from firmware_bridge.port_readers import describe_other_readers
from firmware_bridge.timestamps import ARRIVAL_SECONDS

log = logging.getLogger(__name__)

READ_BYTES = 1 << 16
MAX_BUFFERED_BYTES = 1 << 18
RETRY_SECONDS, WRITE_SECONDS = 0.25, 0.01
POLL_SECONDS, BUSY_POLL_SECONDS, BUSY_BYTES = 0.05, 0.0005, 2048
MAX_SLEEP_SECONDS = 1.0
RFC2217_READ_SECONDS = 0.01
"""At timeout=0, pyserial's RFC 2217 client returns one byte per read."""
BY_ID = Path("/dev/serial/by-id")


class PipeLink:
    """A link to a pipe or a file. The writer blocks on the reader, so no bytes are dropped."""

    connected, reconnects = True, 0

    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream = stream

    def read(self, timeout: float) -> ByteChunk | None:
        """Block until data arrives, ignoring `timeout`. Return None at the end of input."""
        data = self._stream.read1(READ_BYTES)
        caught_up = len(data) < READ_BYTES // 2
        return ByteChunk(data, time.monotonic() if caught_up else None) if data else None


class SerialLink:
    """A port or a pyserial URL, reopened after each disconnection.

    A wake-up costs more CPU time than inference, so `read` polls the port itself and sleeps until a
    prediction is due. A thread polls between calls. A full backlog applies backpressure.
    """

    def __init__(self, name: str, baud: int) -> None:
        self.name, self._baud = name, baud
        self.sleep_until = 0.0
        """No data is needed before this time, so `read` lets a slow sender's bytes accumulate."""
        self.connected, self.reconnects = True, 0
        self._is_rfc2217 = name.lower().startswith("rfc2217:")
        if error_message := describe_other_readers(name):
            raise EdgeHarError(error_message)
        try:
            self._port = self._open_port(name)
        except (OSError, ValueError, OverflowError) as error:
            raise EdgeHarError(_describe_open_error(name, baud, error)) from error
        self._persistent_path = _find_persistent_path(name)
        self._is_pty = name.startswith("/") and Path(name).resolve().is_relative_to("/dev/pts")
        self._backlog, self._has_loss = Backlog(), True
        self._open_time = self._poll_time = time.monotonic()
        self._fill_seconds = POLL_SECONDS  # a lower bound on the time to fill the kernel's buffer
        self._reading, self._lock, self._closed = False, threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_in_background, name=name, daemon=True)
        self._thread.start()

    def read(self, timeout: float) -> ByteChunk | None:
        """Return the oldest chunk, an empty chunk after `timeout` seconds, or None once closed."""
        deadline, self._reading = time.monotonic() + timeout, True
        try:
            while not self._is_data_ready() and (remaining := deadline - time.monotonic()) > 0:
                if self._closed.wait(min(self._get_poll_delay(), remaining)):
                    break
                self._poll_port()
        finally:
            self._reading = False
        with self._lock:
            return None if self._closed.is_set() else self._backlog.pop_chunk()

    def send(self, data: bytes) -> None:
        """Write `data`, or drop it if the board is disconnected or not reading."""
        if self.connected:  # otherwise the lock may be held for a whole connection attempt
            with self._lock:
                try:
                    if self.connected and not self._closed.is_set():
                        self._port.write(data)
                except OSError:
                    self._drop_unsent_bytes()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        with self._lock, suppress(OSError):
            self._drop_unsent_bytes()  # otherwise the kernel would wait for the board to read it
            self._port.close()

    def _is_data_ready(self) -> bool:
        is_awake = time.monotonic() >= self.sleep_until
        return self._backlog.size > (0 if is_awake else BUSY_BYTES)

    def _get_poll_delay(self, grace: float = 0) -> float:
        """Return the seconds until the next poll: at `sleep_until` if within MAX_SLEEP_SECONDS."""
        sleep = self.sleep_until - self._poll_time
        interval = POLL_SECONDS if sleep <= 0 else ARRIVAL_SECONDS
        pause = sleep + grace if 0 < sleep <= MAX_SLEEP_SECONDS else interval
        pause = min(pause, self._fill_seconds) if self.connected else RETRY_SECONDS
        return self._poll_time + pause - time.monotonic()

    def _drop_unsent_bytes(self) -> None:
        with suppress(Exception):  # termios.error is not an OSError
            self._port.reset_output_buffer()

    def _open_port(self, name: str) -> serial.Serial:
        # With a write timeout of zero, pyserial busy-loops on a full port. RFC 2217 supports none.
        port = serial.serial_for_url(
            name,
            self._baud,
            timeout=RFC2217_READ_SECONDS if self._is_rfc2217 else 0,
            write_timeout=None if self._is_rfc2217 else WRITE_SECONDS,
            exclusive=True,
            do_not_open=True,
        )
        if name.lower().startswith("socket:"):
            # A new connection has no stale input, and `open` would discard the sender's header.
            port.reset_input_buffer = lambda: None  # type: ignore[method-assign]
        port.open()
        return port

    def _read_available_bytes(self) -> bytes:
        # An RFC 2217 client detects a closed connection only in a read of at least one byte.
        size = max(self._port.in_waiting, 1) if self._is_rfc2217 else READ_BYTES
        return self._port.read(size)

    def _poll_in_background(self) -> None:
        self._poll_port()
        while True:
            limit = min(ARRIVAL_SECONDS, self._fill_seconds) if self._reading else BUSY_POLL_SECONDS
            if self._closed.wait(max(self._get_poll_delay(grace=ARRIVAL_SECONDS), limit)):
                return
            if not self._reading and self._get_poll_delay(grace=ARRIVAL_SECONDS) <= 0:
                self._poll_port()

    def _poll_port(self) -> None:
        with self._lock:
            previous, self._poll_time = self._poll_time, time.monotonic()
            try:
                if not self._closed.is_set() and (self.connected or self._reconnect()):
                    self._drain_port(self._poll_time - previous)
            except OSError:
                self._disconnect()

    def _drain_port(self, seconds: float) -> None:
        """Buffer the bytes that arrived in the `seconds` since the last poll."""
        size, is_exact = 0, seconds < 1.5 * ARRIVAL_SECONDS
        if self._backlog.size >= MAX_BUFFERED_BYTES:
            self._backlog.drop_stale_chunks()
        while self._backlog.size < MAX_BUFFERED_BYTES and (data := self._read_available_bytes()):
            self._backlog.push_chunk(ByteChunk(data, time.monotonic(), self._has_loss, is_exact))
            self._has_loss, size = False, size + len(data)
            if size < BUSY_BYTES:
                break
        if not self.reconnects and self._poll_time > self._open_time + POLL_SECONDS:
            self._has_loss = False  # silent for one poll after opening, so not in mid-line
        fill_time = seconds * BUSY_BYTES / size if size else MAX_LAG_SECONDS
        max_time = fill_time / 2 if size > BUSY_BYTES else self._fill_seconds + seconds
        self._fill_seconds = max(min(fill_time, max_time, MAX_LAG_SECONDS), BUSY_POLL_SECONDS)

    def _disconnect(self) -> None:
        self.connected = False
        # A read that loses its bytes to another process fails as it does after an unplugging.
        error_message = describe_other_readers(self.name)
        log.warning("%s", error_message or f"{self.name} is disconnected; waiting to reconnect")
        # A USB board regains its name only after the port is closed. A pty stays open, so that
        # its number is not reassigned to a terminal.
        if not self._is_pty:
            with suppress(OSError):
                self._port.close()

    def _reconnect(self) -> bool:
        path = self._persistent_path
        try:
            if Path(path).exists() and describe_other_readers(path):
                return False
            old_port, self._port = self._port, self._open_port(path)
        except Exception:  # a port that is still initializing raises many types, even termios.error
            return False
        with suppress(OSError):
            old_port.close()
        self.connected, self._has_loss = True, True
        self.reconnects += 1
        log.info("%s is back", self.name)
        return True


def _find_persistent_path(name: str) -> str:
    """Return the by-id symlink to `name`, which survives a change of ttyACM number, or `name`."""
    links = (link for link in BY_ID.glob("*") if link.resolve() == Path(name).resolve())
    return str(next(links, name))


def _describe_open_error(name: str, baud: int, error: Exception) -> str:
    code = getattr(error, "errno", None)
    # On Windows, pyserial keeps only the repr of the cause, and a busy port denies access.
    if "FileNotFoundError(" in str(error):
        code = errno.ENOENT
    elif "PermissionError(" in str(error):
        code = errno.EBUSY
    if code in (errno.ENOENT, errno.ENXIO, errno.ENODEV):
        from serial.tools import list_ports

        ports = ", ".join(port.device for port in list_ports.comports() if port.hwid != "n/a")
        others = f"or pass one of {ports}" if ports else "with a cable that carries data"
        return f"there is no port {name}; plug the board in, {others}"
    if code in (errno.EACCES, errno.EPERM):
        return f"no permission for {name}; run `sudo usermod -aG dialout $USER` and log in again"
    if code in (errno.EBUSY, errno.EAGAIN):
        return f"{name} is busy; close the serial monitor or other program that has it open"
    return f"cannot open {name} at {baud} baud ({error}); check the name and --baud"
