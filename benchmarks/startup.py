"""Measure start-up time and memory against a script that only imports numpy and the interpreter.

`edge-har run` is ready when it notifies systemd: the model is loaded, and the serial port and
outputs are open. The baseline script sends the same notification. Memory is the peak RSS after
the process prints its first prediction. The commands are interleaved, and each result is a median.
"""

import compileall
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE
from time import perf_counter

import edge_har
import firmware_bridge
from benchmarks._board import start_board

ROUNDS = 9
COMMAND = str(Path(sys.executable).with_name("edge-har"))
BARE = """
import numpy, ai_edge_litert.interpreter, os, signal, _socket as s
s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
print(flush=True)
signal.pause()
"""


def measure_launch(*command: str) -> tuple[float, float]:
    """Return the seconds until `command` is ready, and its peak RSS in MB at first output."""
    with tempfile.TemporaryDirectory() as directory:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind(f"{directory}/notify")
            systemd.settimeout(30)
            environment = os.environ | {"NOTIFY_SOCKET": systemd.getsockname()}
            start = perf_counter()
            process = subprocess.Popen(command, env=environment, stdout=PIPE, stderr=DEVNULL)
            assert systemd.recv(64) == b"READY=1"
            seconds = perf_counter() - start
        with process:
            assert process.stdout.readline()
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.kill()
    return seconds, int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1000


def measure_pocket_startup() -> tuple[float, float]:
    with start_board(400, real_time=True) as port:  # its first window fills 20 times sooner
        return measure_launch(COMMAND, "run", "pocket", port, "--rate", "20")


def measure_help_startup() -> tuple[float, float]:
    start = perf_counter()
    subprocess.run([COMMAND, "--help"], stdout=DEVNULL, check=True)
    return perf_counter() - start, 0


if __name__ == "__main__":
    for package in (edge_har, firmware_bridge):  # as pip does at an install
        compileall.compile_dir(package.__path__[0], quiet=1)
    rounds = [
        (
            measure_launch(sys.executable, "-c", BARE),
            measure_pocket_startup(),
            measure_help_startup(),
        )
        for _ in range(ROUNDS)
    ]
    (bare_time, bare_memory), (run_time, run_memory), (help_time, _) = (
        map(statistics.median, zip(*results, strict=True)) for results in zip(*rounds, strict=True)
    )
    print(f"bare imports: {bare_time * 1000:.0f} ms, {bare_memory:.1f} MB")
    print(f"run: {run_time * 1000:.0f} ms, {run_time / bare_time:.2f}× (target: at most 2×)")
    print(f"run: {run_memory:.1f} MB, {run_memory / bare_memory:.2f}× (target: at most 1.5×)")
    _, simulated = measure_launch(COMMAND, "run", "pocket", "simulated")
    print(f"run simulated: {simulated:.1f} MB, {simulated / bare_memory:.2f}× (the same target)")
    print(f"--help: {help_time * 1000:.0f} ms (target: instant)")
