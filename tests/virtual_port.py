"""A virtual serial port backed by a pseudoterminal."""

import os
import select
import struct
import tempfile
from pathlib import Path


class VirtualPort:
    """The board's end of a pty (POSIX only). Like a by-id path, `name` persists on reconnection."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="edge-har-")
        self.name = str(Path(self._directory.name) / "simulated-board")
        self._descriptors: tuple[int, ...] = ()
        self.plug_in()

    def plug_in(self) -> None:
        import fcntl
        import termios
        import tty

        self._descriptors = board, host = os.openpty()
        tty.setraw(host)
        os.set_blocking(board, False)
        # Packet mode reports the host's input flush, which is pyserial's last step in opening.
        fcntl.ioctl(board, termios.TIOCPKT, struct.pack("i", 1))
        self.is_open = False
        Path(self.name).symlink_to(os.ttyname(host))

    def unplug(self) -> None:
        Path(self.name).unlink(missing_ok=True)
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._descriptors = ()

    def read(self, timeout: float) -> bytes:
        """Return the bytes that the host has sent, if any, and update `is_open`."""
        import termios

        if not select.select(self._descriptors[:1], [], [], timeout)[0]:
            return b""
        packet = os.read(self._descriptors[0], 4096)
        self.is_open |= bool(packet[0] & termios.TIOCPKT_FLUSHREAD)
        return packet[1:]

    def write(self, data: bytes | memoryview, timeout: float) -> int:
        """Return the number of bytes written, which is 0 if the buffer remains full."""
        is_writable = select.select([], self._descriptors[:1], [], timeout)[1]
        return os.write(self._descriptors[0], data) if is_writable else 0

    def close(self) -> None:
        self.unplug()
        self._directory.cleanup()
