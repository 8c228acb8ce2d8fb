"""A real `edge-har run` process, to which the test writes samples through standard input."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from firmware_bridge.wearer import Wearer

RATE = 20


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Run:
    """A context manager that runs `model` on the simulated wearer's bouts."""

    def __init__(self, *flags, model="pocket", source=("-", "--rate", RATE), **environment):
        command = [sys.executable, "-m", "edge_har.cli", "run", model, *source, *flags]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            list(map(str, command)), env=os.environ | environment, text=True, **pipes
        )
        self.lines, self._log, self._bouts = [], [], 0
        self._readers = [
            threading.Thread(target=self.lines.extend, args=(self.process.stdout,)),
            threading.Thread(target=self._log.extend, args=(self.process.stderr,)),
        ]
        for reader in self._readers:
            reader.start()

    @property
    def events(self):
        return [line for line in map(json.loads, self.lines[:]) if "kind" in line]

    @property
    def log(self):
        return "".join(self._log)

    def feed(self, bouts):
        """Write `bouts` simulated bouts of 12 s each to stdin, and wait for their predictions."""
        first, self._bouts = self._bouts, self._bouts + bouts
        for rows in map(Wearer(RATE).bout, range(first, self._bouts)):
            self.process.stdin.writelines(f"{x:.2f},{y:.2f},{z:.2f}\n" for x, y, z in rows)
        self.process.stdin.flush()
        last_second = 12 * self._bouts - 1
        wait_until(lambda: any(json.loads(x)["time"] >= last_second for x in self.lines[::-1]))

    def wait(self):
        status = self.process.wait(60)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in self.log, self.log
        return status

    def stop(self):
        self.process.terminate()
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        with suppress(BrokenPipeError):
            self.process.__exit__(None, None, None)
