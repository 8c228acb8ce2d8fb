"""Finds other processes that have a serial port open for reading."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def describe_other_readers(port: str) -> str | None:
    """Return an error message that names the processes reading `port`, or None if there are none.

    The port lock is advisory, so a program such as `cat` ignores it and consumes the samples.
    Only Linux lists open files in /proc; Windows opens every port exclusively.
    """
    if not port.startswith("/"):
        return None
    device, readers = os.path.realpath(port), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited, or belongs to another user
            if int(process.name) != os.getpid() and _is_reader(process, device):
                command = (process / "comm").read_text("ascii", "replace").strip()
                readers.append(f"{command!a} (pid {process.name})")
    if not readers:
        return None
    return f"{port} is busy: it is being read by {', '.join(readers)}; close that program"


def _is_reader(process: Path, device: str) -> bool:
    has_read_access = False
    for descriptor in list(os.scandir(process / "fd")):
        with suppress(FileNotFoundError):
            target = os.readlink(descriptor)  # noqa: PTH115 (pathlib is several times slower)
            if target.endswith("/ptmx") and device.startswith("/dev/pts/"):
                return False  # the creator of a pty keeps both ends open without reading the slave
            if target == device:
                has_read_access |= bool(os.lstat(descriptor).st_mode & stat.S_IRUSR)
    return has_read_access
