"""Detects concurrent use of one stream by multiple threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import ArrayLike

from edge_har.errors import EdgeHarError

RUN_ERROR = (
    "this Recognizer is in use by an unfinished run, events or classify call; "
    "close that generator, or create one Recognizer per loop"
)
PUSH_ERROR = (
    "this Recognizer is in use by an overlapping push; "
    "wait for each push to return, or create one Recognizer per thread"
)


class StreamOwner:
    """Rejects calls from several threads if they overlap, or if their timestamps decrease."""

    def __init__(self) -> None:
        self.busy_error: str | None = None
        """The message for a call that overlaps the current one. Unlike a lock, a flag costs a push
        almost nothing, and Ctrl-C cannot leave it set."""
        self.thread_id: int | None = None
        """The thread of the latest push with times."""
        self._thread: threading.Thread | None = None

    @contextmanager
    def reserve(self, busy_error: str) -> Iterator[None]:
        if self.busy_error:
            raise EdgeHarError(self.busy_error)
        self.busy_error = busy_error
        try:
            yield
        finally:
            self.busy_error = None

    def transfer_to_thread(self, times: ArrayLike, last_time: float) -> None:
        """Transfer ownership to the calling thread. Raise if `times` is from another stream."""
        thread = self._thread
        if thread and thread.is_alive():
            with suppress(TypeError, ValueError, IndexError):  # the front end reports bad times
                if (first_time := float(np.ravel(times)[0])) < last_time:
                    raise EdgeHarError(
                        f"times starts at {first_time:g} s, but thread {thread.name!r} has pushed "
                        f"up to {last_time:g} s; create one Recognizer per stream, or call reset()"
                    )
        self._thread, self.thread_id = threading.current_thread(), threading.get_ident()
