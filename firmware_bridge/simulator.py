"""A simulated board, which sends arrays over a connection that pyserial opens."""

import select
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge import protocol
from firmware_bridge.errors import EdgeHarError

WAIT_SECONDS = 0.05
BATCH_SECONDS = 0.1
FULL_SCALES = {"m/s2": 78.4532, "g": 8.0, "mg": 8000.0, "rad/s": 35.0, "deg/s": 2000.0}
DEFAULT_CHANNELS = ("acc_x:m/s2", "acc_y:m/s2", "acc_z:m/s2")


def encode_text(values: ArrayLike) -> bytes:
    """Return comma-separated lines, with enough digits to round-trip a float32."""
    table = np.asarray(values, np.float64)
    line = ",".join(["%.9g"] * table.shape[1]) + "\r\n"
    return (line * len(table) % tuple(table.ravel().tolist())).encode()


class BinaryEncoder:
    """Encodes samples as the reference firmware does. `channels` are `name:unit`."""

    def __init__(self, rate: float, channels: Sequence[str] = DEFAULT_CHANNELS) -> None:
        self._rate = rate
        ranges = (FULL_SCALES.get(channel.partition(":")[2], 32768) for channel in channels)
        self.scales = np.array([each / 32768 for each in ranges], np.float32)
        self._hello = protocol.encode_hello(rate, channels, self.scales.tolist())
        payload_size = protocol.MAX_MESSAGE - protocol.SAMPLES_HEAD.size
        self._batch_size = payload_size // (2 * len(channels))
        self.sequence, self.micros = 0, 0.0
        self._samples_since_hello = rate

    def encode(self, values: ArrayLike) -> bytes:
        counts = np.clip(np.rint(np.asarray(values) / self.scales), -32768, 32767).astype(np.int16)
        messages = []
        for start in range(0, len(counts), self._batch_size):
            if self._samples_since_hello >= self._rate:
                messages.append(self._hello)
                self._samples_since_hello = 0
            batch, micros = counts[start : start + self._batch_size], round(self.micros)
            messages.append(protocol.encode_samples(self._hello, self.sequence, micros, batch))
            self.sequence += len(batch)
            self._samples_since_hello += len(batch)
            self.micros += len(batch) / self._rate * 1e6
        return b"".join(map(protocol.encode_frame, messages))


class LoopbackPort:
    """The board's end of a TCP connection on 127.0.0.1. `name` is its pyserial URL."""

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0))
        self.name = f"socket://127.0.0.1:{self._server.getsockname()[1]}"
        self.connection: socket.socket | None = None

    def read(self, timeout: float) -> bytes:
        """Return the bytes that the host has sent. Accept a connection if none is open."""
        if not select.select([self.connection or self._server], [], [], timeout)[0]:
            return b""
        if self.connection is None:
            self.connection = self._server.accept()[0]
            self.connection.setblocking(False)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return b""
        with suppress(ConnectionError):
            if data := self.connection.recv(4096):
                return data
        self._disconnect()
        return b""

    def write(self, data: memoryview, timeout: float) -> int:
        """Return the number of bytes sent: 0 if the buffer is full or no host is connected."""
        if self.connection is None:
            self.read(timeout)
        elif select.select([], [self.connection], [], timeout)[1]:
            try:
                return self.connection.send(data)
            except ConnectionError:
                self._disconnect()
        return 0

    def close(self) -> None:
        self._disconnect()
        self._server.close()

    def _disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


class SimulatedBoard:
    """Sends an array `(n, channels)`, or a sequence of arrays, once its port is opened.

    with SimulatedBoard(recording, rate=50) as board:
        for prediction in recognizer.run(board.port): ...

    Without `real_time`, it sends as fast as it is read. After the last sample it remains connected.
    """

    def __init__(
        self,
        values: np.ndarray | Iterable[np.ndarray],
        rate: float,
        channels: Sequence[str] = DEFAULT_CHANNELS,
        *,
        binary: bool = False,
        real_time: bool = True,
    ) -> None:
        if isinstance(values, np.ndarray) and values.shape[1:] != (len(channels),):
            raise EdgeHarError(f"values of shape {values.shape} need a name for each channel")
        arrays = [values] if isinstance(values, np.ndarray) else values
        size = max(1, int(rate * BATCH_SECONDS)) if real_time else 1024
        self._batches = (x[i : i + size] for x in arrays for i in range(0, len(x), size))
        self._period = 1 / rate if real_time else 0
        labels = (f"{each.replace(':', ' (')})" if ":" in each else each for each in channels)
        self._header = b"" if binary else ",".join(labels).encode() + b"\r\n"
        self._encode = BinaryEncoder(rate, channels).encode if binary else encode_text
        self._port = LoopbackPort()
        self.port = self._port.name
        self.last_activity: tuple[int, int] | None = None
        """The last activity that the host sent back: its index (-1 for unsure) and percent."""
        self._incoming, self._closed = b"", threading.Event()
        self._thread = threading.Thread(target=self._send_samples, name="simulator", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_samples(self) -> None:
        while not (self._port.connection or self._closed.is_set()):
            self._receive_messages(WAIT_SECONDS)
        self._write_all_bytes(self._header)
        send_time = time.monotonic()
        for batch in self._batches:
            send_time += len(batch) * self._period
            if self._closed.wait(send_time - time.monotonic()):
                return
            self._write_all_bytes(self._encode(batch))
            self._receive_messages(0)
        while not self._closed.is_set():
            self._receive_messages(WAIT_SECONDS)

    def _write_all_bytes(self, data: bytes) -> None:
        remainder = memoryview(data)
        while remainder and not self._closed.is_set():
            remainder = remainder[self._port.write(remainder, WAIT_SECONDS) :]

    def _receive_messages(self, timeout: float) -> None:
        *frames, self._incoming = (self._incoming + self._port.read(timeout)).split(b"\0")
        for message in filter(None, map(protocol.decode_frame, frames)):
            if message[0] == protocol.ACTIVITY and len(message) == protocol.ACTIVITY_BODY.size:
                self.last_activity = protocol.ACTIVITY_BODY.unpack(message)[1:]
