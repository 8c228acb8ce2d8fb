"""Manage one `edge-har run` subprocess, with a listener on each of its outputs."""

import http.client
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tests.broker import Broker, find_free_port

TIMEOUT_SECONDS = 30
WATCHDOG_SECONDS = 30
"""As in deploy/edge-har.service."""


class Fault(Exception):
    """Raised if the process crashed, hung or lost a message."""


class Usage(NamedTuple):
    megabytes: float
    threads: int
    files: int


class Run:
    def __init__(self, arguments: list[Any], terminal: bool, directory: Path, stack: ExitStack):
        self.broker = stack.enter_context(closing(Broker("mosquitto", directory)))
        self.broker.start()
        self.page: dict[str, Any] = {"prediction": None, "health": {"received": 0}}
        self.printed, self.notices = bytearray(), list[tuple[float, bytes]]()
        self._port, self._log, self._viewing = find_free_port(), directory / "log", threading.Lock()
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(directory / "notify"))
        systemd.settimeout(1)
        environment = os.environ | {"TERM": "xterm", "no_proxy": "127.0.0.1"}
        environment["NOTIFY_SOCKET"] = systemd.getsockname()
        environment["WATCHDOG_USEC"] = str(WATCHDOG_SECONDS * 10**6)
        command = [sys.executable, "-m", "edge_har.cli", "run", *arguments]
        command += ["--web-address", self._port, "--mqtt", self.broker.url]
        screen, stdout = os.openpty() if terminal else os.pipe()
        with self._log.open("w") as stderr:
            self._process = subprocess.Popen(
                list(map(str, command)), stdout=stdout, stderr=stderr, env=environment
            )
        os.close(stdout)
        self._listeners = [
            threading.Thread(target=self._read_stdout, args=(screen,)),
            threading.Thread(target=self._receive_notifications, args=(systemd,)),
            threading.Thread(target=self._poll_page),
        ]
        for listener in self._listeners:
            listener.start()
            stack.callback(listener.join)
        stack.callback(self._process.kill)

    def wait_until(self, what: str, condition: Callable[[], object]) -> float:
        start_time = time.monotonic()
        while not condition():
            if self._process.poll() is not None or time.monotonic() > start_time + TIMEOUT_SECONDS:
                raise Fault(f"no {what}; its log ends {self._log.read_text()[-600:]!r}")
            time.sleep(0.02)
        return time.monotonic() - start_time

    def wait_for_prediction(self) -> float:
        """Return the seconds until a new prediction, ignoring the first (possibly stale) update."""
        times = set()

        def has_prediction_changed_twice() -> bool:
            times.add(self.page["prediction"] and self.page["prediction"]["time"])
            return len(times - {None}) > 2

        return self.wait_until("new prediction on the page", has_prediction_changed_twice)

    def wait_for_message(self) -> float:
        count = len(self.broker.messages)
        return self.wait_until("message at the broker", lambda: self.broker.messages[count + 3 :])

    def restart_broker(self) -> None:
        self.broker.stop()
        time.sleep(1)
        self.broker.start()

    def reset_connections(self) -> None:
        """Pause the client, and reset connections after each prefix of a request."""
        with self._viewing, ExitStack() as connections:
            request = b"GET /state HTTP/1.1\r\nHost: localhost\r\n\r\n"
            for length in range(len(request) + 1):
                viewer = socket.create_connection(("127.0.0.1", self._port))
                connections.enter_context(viewer).sendall(request[:length])
                viewer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def measure_usage(self) -> Usage:
        """Return the minimum of five readings, since each request uses a thread and a socket."""
        proc_directory, readings = Path(f"/proc/{self._process.pid}"), []
        with self._viewing:
            for _ in range(5):
                time.sleep(0.05)
                size = int((proc_directory / "statm").read_text().split()[1]) * os.sysconf(
                    "SC_PAGE_SIZE"
                )
                readings.append(
                    [size / 1e6, *(len([*(proc_directory / x).iterdir()]) for x in ("task", "fd"))]
                )
        return Usage(*map(min, zip(*readings, strict=True)))

    def stop(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(TIMEOUT_SECONDS)
        if self._process.returncode != 0 or "Traceback" in self._log.read_text():
            raise Fault(f"status {self._process.returncode}: {self._log.read_text()[-600:]!r}")
        for listener in self._listeners:
            listener.join()

    def _read_stdout(self, screen: int) -> None:
        with suppress(OSError), open(screen, "rb", 0) as file:  # a pty ends with an error
            while data := file.read(1 << 16):
                self.printed += data

    def _receive_notifications(self, systemd: socket.socket) -> None:
        while True:
            try:
                notice = systemd.recv(64)
                self.notices.append((time.monotonic(), notice))
            except TimeoutError:
                if self._process.poll() is not None:
                    return

    def _poll_page(self) -> None:
        while self._process.poll() is None:
            time.sleep(0.1)
            connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=5)
            with self._viewing, closing(connection), suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/state")
                self.page = json.load(connection.getresponse())
