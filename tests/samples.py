"""Sample recordings, and a command runner that avoids the start-up cost of a subprocess."""

import signal

import numpy as np
from click.testing import CliRunner

from edge_har.cli import cli
from firmware_bridge.wearer import Wearer

RATE = 20
LABELS = ("walking", "jogging", "standing", "sitting")


def write_recording(path, *bouts, seed=0):
    """Write the simulated wearer's `bouts`, of 12 s each, as a CSV file."""
    values = np.concatenate([Wearer(RATE).bout(4 * seed + bout) for bout in bouts])
    rows = np.c_[np.arange(len(values)) / RATE, values]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%.3f", ",", header="time (s),x,y,z", comments="")


def write_dataset(directory, seeds=range(2)):
    for seed in seeds:
        for bout, label in enumerate(LABELS):
            write_recording(directory / label / f"{seed}.csv", bout, seed=seed)


def run_command(*arguments):
    """Run `edge-har` in this process, assert that it succeeds, and return its stdout."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False
        )
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert result.return_value == 0, result.output
    return result.stdout
