"""Stopping a run on a signal without losing an event."""

import _thread
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edge_har.outputs.base import Output, Update, Write
from edge_har.sources import Source
from edge_har.spec import Spec

GRACE_SECONDS = 1.0
ALARM_SIGNAL = getattr(signal, "SIGALRM", signal.SIGABRT)
"""Windows has no SIGALRM, and there the signal is only simulated."""


class StopOnSignal(Output):
    """Defers SIGTERM and SIGINT until all outputs have the update. Must be the last output.

    A run that is blocked on an idle source is interrupted by an alarm instead. A later signal
    aborts the flush; one that is delivered twice at once, as by `timeout`, does not.
    """

    _request_time: float | None = None
    _stopped = False

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        if source.live:  # a file source never blocks indefinitely
            reader, writer = socket.socketpair()  # Windows needs a socket here
            self._reader = reader  # it stays open, or a later signal's write would fail
            writer.setblocking(False)
            signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
            signal.signal(ALARM_SIGNAL, self._stop_run)
            threading.Thread(target=self._raise_alarm, args=(reader,), daemon=True).start()
        signal.signal(signal.SIGTERM, self._request_stop)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, self._request_stop)
        try:
            yield self._stop_if_requested
        finally:
            self._stopped = True  # the other outputs flush next

    def _request_stop(self, *_: object) -> None:
        self._request_time = self._request_time or time.monotonic()
        if time.monotonic() - self._request_time > GRACE_SECONDS:
            raise KeyboardInterrupt

    def _raise_alarm(self, signals: socket.socket) -> None:
        # A signal may be delivered to any thread, and then does not interrupt a blocking read.
        signals.recv(1)  # every signal that has a handler is a request to stop
        time.sleep(GRACE_SECONDS)
        while not self._stopped:
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, ALARM_SIGNAL)
            else:
                _thread.interrupt_main(ALARM_SIGNAL)
            time.sleep(GRACE_SECONDS)

    def _stop_if_requested(self, update: Update) -> None:
        if self._request_time:
            self._stop_run()

    def _stop_run(self, *_: object) -> None:
        if not self._stopped:
            self._stopped = True
            raise KeyboardInterrupt
