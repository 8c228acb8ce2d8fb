"""Console output: results on stdout, and log messages on stderr."""

import errno
import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from edge_har._utils.formatting import sanitize_text

Text = str | Sequence[Sequence[object]]
"""A line, or the rows of a table."""


class _TerminalFile(io.FileIO):
    """Discards writes after a hangup. They fail with EIO, even before SIGHUP is delivered."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return len(content)


def configure_streams() -> None:
    """Use UTF-8 for files and pipes in any locale, and ignore write errors after a hangup."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        elif os.name == "posix":
            buffer = io.BufferedWriter(_TerminalFile(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, "replace", line_buffering=True)
            setattr(sys, name, text)


class StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Not click.echo, which would bypass the proxy that a live view puts in sys.stderr.
        print(prefix + sanitize_text(record.getMessage()), file=sys.stderr, flush=True)


def print_text(parts: Iterable[Text], err: bool = False) -> None:
    """Print lines and aligned tables as plain text, identical in a terminal and in a log."""
    for part in parts:
        rows = [[part]] if isinstance(part, str) else part
        cells = [[sanitize_text(str(cell)) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip(), err=err)


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """Suppress the broken-pipe error raised when stdout's reader, such as `head`, exits."""
    try:
        yield
    except BrokenPipeError:
        # Python flushes stdout at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
