"""Simulate a board in a subprocess, so that the reader's CPU time excludes the sender's."""

import itertools
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from firmware_bridge.samples import Values
from firmware_bridge.simulator import BinaryEncoder
from firmware_bridge.wearer import MOVEMENTS, Wearer
from tests.virtual_port import VirtualPort


def generate_recording(rate: float) -> Values:
    """Return the samples that the board sends in a loop, rounded to two decimal places."""
    return np.concatenate([Wearer(rate).bout(n) for n in range(len(MOVEMENTS))]).round(2)


@contextmanager
def start_board(rate: float, wire_format: str = "text", real_time: bool = False) -> Iterator[str]:
    """Yield the port of a board that sends `text` or `binary`, unthrottled or in real time."""
    command = [sys.executable, "-m", __name__, str(rate), wire_format, "paced" * real_time]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def _send_samples(port: VirtualPort, rate: float, wire_format: str, real_time: bool) -> None:
    values, encoder = generate_recording(rate), BinaryEncoder(rate)
    lines = [b"%.2f,%.2f,%.2f\r\n" % tuple(row) for row in values]
    if wire_format == "binary":
        writes = map(encoder.encode, itertools.repeat(values))
    else:
        writes = itertools.chain(
            [b"ax,ay,az\r\n"], itertools.cycle(lines if real_time else [b"".join(lines)])
        )
    print(port.name, flush=True)
    while not port.is_open:
        port.read(1)
    start = time.monotonic()
    for count, data in enumerate(writes):
        if real_time:
            time.sleep(max(0, start + count / rate - time.monotonic()))
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[port.write(remaining, 1) :]
        port.read(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with closing(VirtualPort()) as port:
        _send_samples(port, float(sys.argv[1]), sys.argv[2], bool(sys.argv[3]))
