"""Readiness and keep-alive notifications for systemd. See `man sd_notify`."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edge_har.outputs.base import Output, Write
from edge_har.sources import Source
from edge_har.spec import Spec

CHECKS_PER_TIMEOUT = 10


class Watchdog(Output):
    """Sends keep-alives while data reaches the model, or while the source is disconnected.

    systemd therefore restarts a hung run, and a run whose board is connected but sends no data.
    """

    def __init__(self) -> None:
        address = os.environ["NOTIFY_SOCKET"]
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / CHECKS_PER_TIMEOUT

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        progressed, closing = threading.Event(), threading.Event()

        def send_keepalives() -> None:
            while self._interval and not closing.wait(self._interval):
                if progressed.is_set() or not source.health.connected:
                    progressed.clear()
                    self._notify_systemd("WATCHDOG=1")

        self._notify_systemd("READY=1")
        threading.Thread(target=send_keepalives, name="watchdog", daemon=True).start()
        try:
            yield lambda _: progressed.set()
        finally:
            closing.set()
            self._notify_systemd("STOPPING=1")

    def _notify_systemd(self, message: str) -> None:
        if sys.platform == "linux":  # systemd runs nowhere else
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
