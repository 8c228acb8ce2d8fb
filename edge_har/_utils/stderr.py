"""Suppressing the output of native libraries, which bypass `sys.stderr`."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_redirect_lock = threading.RLock()


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard writes to file descriptor 2. This is process-wide, so minimize its scope."""
    with _redirect_lock, Path(os.devnull).open("wb") as sink:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
