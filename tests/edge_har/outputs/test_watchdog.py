import configparser
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from edge_har import Recognizer
from edge_har.outputs import Update
from edge_har.outputs.watchdog import Watchdog
from edge_har.sources import open_source
from firmware_bridge.wearer import Wearer
from tests.conftest import ROOT
from tests.runs import Run, wait_until

UNIT = ROOT / "deploy" / "edge-har.service"


@pytest.fixture(params=["path", "abstract"])
def systemd(request, monkeypatch):
    """Yield a socket bound to NOTIFY_SOCKET, with WATCHDOG_USEC set to 0.1 s."""
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
    ):
        name = "@" * (request.param == "abstract") + f"{directory}/notify"
        channel.bind(name.replace("@", "\0"))
        channel.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", name)
        monkeypatch.setenv("WATCHDOG_USEC", "100000")
        yield channel


def test_service_unit_passes_systemd_analyze(tool, tmp_path):
    installed = UNIT.read_text().replace("/opt/edge-har/bin", str(Path(sys.executable).parent))
    (tmp_path / UNIT.name).write_text(installed)
    command = [tool("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / UNIT.name]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0 and UNIT.name not in process.stderr, process.stderr
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(installed)
    assert unit["Service"]["Type"] == "notify" and int(unit["Service"]["WatchdogSec"]) > 0


def test_run_notifies_ready_watchdog_and_stopping(systemd):
    with Run() as run:
        assert systemd.recv(64) == b"READY=1"
        run.feed(1)
        assert systemd.recv(64) == b"WATCHDOG=1"
        assert run.stop() == 0
    wait_until(lambda: systemd.recv(64) == b"STOPPING=1")


def test_keepalives_stop_for_a_hung_run_but_not_for_a_disconnected_source(systemd):
    spec = Recognizer("pocket").spec
    with open_source("loop://", spec) as source, Watchdog().open(source, spec) as write:
        write(Update(None, [], None))
        assert [systemd.recv(64), systemd.recv(64)] == [b"READY=1", b"WATCHDOG=1"]
        systemd.settimeout(0.3)
        with pytest.raises(TimeoutError):
            systemd.recv(64)
        systemd.settimeout(60)
        source.health.connected = False
        assert [systemd.recv(64), systemd.recv(64)] == [b"WATCHDOG=1"] * 2


def test_sigterm_delivered_to_another_thread_ends_an_idle_run():
    with Run() as run:
        run.feed(1)
        threads = {int(task.name) for task in Path(f"/proc/{run.process.pid}/task").iterdir()}
        os.kill(max(threads - {run.process.pid}), signal.SIGTERM)  # Linux prefers the one named
        assert run.wait() == 0
    assert run.events[-1]["kind"] == "bout_end"


@pytest.mark.parametrize("delay", [0.013, 0.031])
def test_sigterm_during_processing_ends_every_started_bout(tmp_path, delay):
    rows = np.concatenate([Wearer(20).bout(index) for index in range(4)])
    (tmp_path / "long.csv").write_text(
        "".join(f"{x:.2f},{y:.2f},{z:.2f}\n" for x, y, z in rows) * 900
    )
    with Run(source=(tmp_path / "long.csv", "--rate", 20)) as run:
        wait_until(lambda: run.lines)
        time.sleep(delay)
        run.process.send_signal(signal.SIGTERM)  # twice, as `timeout` sends it
        assert run.stop() == 0
    assert run.events[-1]["time"] < 800 * 48
    bouts = [(event["kind"], event["id"]) for event in run.events if event["kind"] != "rep"]
    bout_ids = range(1, bouts[-1][1] + 1)
    assert bouts == [(kind, index) for index in bout_ids for kind in ("bout_start", "bout_end")]
