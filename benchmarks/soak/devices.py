"""A board and a camera with fault injection. Each fault method returns when the fault ends."""

import itertools
import socket
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from random import Random

import cv2
import numpy as np

from benchmarks._board import generate_recording
from firmware_bridge.simulator import BinaryEncoder
from tests.virtual_port import VirtualPort

RATE, SPEED = 50, 50
UNPLUG_SECONDS = 0.6
STALL_SECONDS = 3.7
"""Longer than a run waits for a board or a camera."""


class Device(ABC):
    """Calls `_send_batch` every `period` seconds, except while `send_lock` is held."""

    name: str

    def __init__(self, period: float) -> None:
        self.send_lock, self._closed = threading.Lock(), threading.Event()
        self._random = Random(0)
        self._thread = threading.Thread(target=self._run_send_loop, args=(period,), daemon=True)
        self._thread.start()

    def send_garbage(self) -> None:
        with self.send_lock:
            self._write_bytes(self._random.randbytes(self._random.randrange(1, 3000)))

    def stall(self) -> None:
        with self.send_lock:
            time.sleep(STALL_SECONDS)

    @abstractmethod
    def unplug(self) -> None: ...

    @abstractmethod
    def restart(self) -> None: ...

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run_send_loop(self, period: float) -> None:
        while not self._closed.wait(period):
            with self.send_lock:
                self._send_batch()

    @abstractmethod
    def _send_batch(self) -> None: ...

    @abstractmethod
    def _write_bytes(self, data: bytes) -> None: ...


class Board(Device):
    BATCH = 120

    def __init__(self, binary: bool) -> None:
        self._port, self._binary = VirtualPort(), binary
        self.name = self._port.name
        self._batches = itertools.cycle(generate_recording(RATE).reshape(-1, self.BATCH, 3))
        self._encoder: BinaryEncoder | None = None
        super().__init__(self.BATCH / RATE / SPEED)

    def unplug(self) -> None:
        with self.send_lock:
            self._port.unplug()
            time.sleep(UNPLUG_SECONDS)
            self._port.plug_in()

    def restart(self) -> None:
        with self.send_lock:
            self._write_bytes(b"\r\nrst:0x1 (POWERON_RESET),boot:0x13\r\n")
            self._encoder = None

    def close(self) -> None:
        super().close()
        self._port.close()

    def _send_batch(self) -> None:
        self._port.read(0)
        if not self._port.is_open:
            return
        if not self._encoder:
            self._encoder = BinaryEncoder(RATE)
            self._write_bytes(b"time_ms,ax,ay,az\r\n")
        values = next(self._batches)
        millis = self._encoder.micros / 1000 + np.arange(len(values)) * 1000 / RATE
        frames = self._encoder.encode(values)
        lines = (b"%d,%.2f,%.2f,%.2f\r\n" % tuple(row) for row in np.c_[millis, values].tolist())
        self._write_bytes(frames if self._binary else b"".join(lines))

    def _write_bytes(self, data: bytes) -> None:
        """Write `data`, and drop unsent bytes if the port buffer remains full, like hardware."""
        while data and (written := self._port.write(data, 0.1)):
            data = data[written:]


class Camera(Device):
    HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
    PART = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self._address = self._server.getsockname()
        self.name = "http://{}:{}/stream".format(*self._address)
        self._viewer = socket.socket()
        self._sizes = itertools.cycle([(120, 160), (90, 160), (240, 320)])
        self._size, self._frames = next(self._sizes), 0
        super().__init__(1 / 30)

    def unplug(self) -> None:
        with self.send_lock:
            self._viewer.close()
            self._server.close()
            time.sleep(UNPLUG_SECONDS)
            self._server = socket.create_server(self._address)
            self._server.setblocking(False)

    def restart(self) -> None:
        """Close the connection, and resume with a different frame size."""
        with self.send_lock:
            self._viewer.close()
            self._size = next(self._sizes)

    def close(self) -> None:
        super().close()
        self._viewer.close()
        self._server.close()

    def _send_batch(self) -> None:
        with suppress(OSError):
            viewer, _ = self._server.accept()
            self._viewer.close()
            self._viewer = viewer
            viewer.settimeout(1)
            viewer.recv(4096)
            viewer.sendall(self.HEAD)
        self._frames += 1
        frame = np.full((*self._size, 3), 255 * (self._frames // 60 % 2), np.uint8)
        cv2.circle(frame, (self._frames * 5 % 160, 45), 20, (0, 128, 255), cv2.FILLED)
        jpeg = cv2.imencode(".jpg", frame)[1].tobytes()
        self._write_bytes(self.PART % (len(jpeg), jpeg))

    def _write_bytes(self, data: bytes) -> None:
        with suppress(OSError):
            self._viewer.sendall(data)
