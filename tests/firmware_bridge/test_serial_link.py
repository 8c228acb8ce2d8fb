"""RFC 2217 throughput, ports shared with another process, and Windows port names and errors."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import serial
from serial.rfc2217 import PortManager

from edge_har import EdgeHarError
from edge_har.sources.board import BoardSource, is_board
from firmware_bridge.simulator import BinaryEncoder
from firmware_bridge.wearer import Wearer
from tests.edge_har.sources.test_board import Reader
from tests.runs import wait_until
from tests.virtual_port import VirtualPort


@contextmanager
def accept_rfc2217_client(server):
    """Yield a function that sends serial data to the client through pyserial's PortManager."""
    with server.accept()[0] as connection, serial.serial_for_url("loop://") as port:
        manager = PortManager(port, SimpleNamespace(write=connection.sendall))

        def negotiate_options():
            while data := connection.recv(1024):
                list(manager.filter(data))

        thread = threading.Thread(target=negotiate_options, daemon=True)
        thread.start()
        yield lambda data: connection.sendall(data.replace(b"\xff", b"\xff\xff"))
        connection.shutdown(socket.SHUT_RDWR)
        thread.join()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pyserial calls Thread.setDaemon
def test_rfc2217_delivers_bulk_data_and_reconnects():
    values = np.tile(Wearer(20).bout(0), (20, 1))  # 30 kB: 25 minutes at one byte per poll
    readers = []

    def serve_two_connections():
        for index in range(2):
            with accept_rfc2217_client(server) as send:
                wait_until(lambda i=index: readers and readers[0].source._link.reconnects == i)
                send(BinaryEncoder(20).encode(values))
                readers[0].wait_for_samples((index + 1) * len(values))

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve_two_connections, daemon=True)
        thread.start()
        with Reader(BoardSource(f"rfc2217://127.0.0.1:{server.getsockname()[1]}")) as reader:
            readers.append(reader)
            reader.wait_for_samples(2 * len(values))
            thread.join()
            server.close()
    np.testing.assert_allclose(reader.values, np.tile(values, (2, 1)), atol=0.0013)
    assert reader.gaps == [len(values)]


@contextmanager
def start_port_reader(port, flags=os.O_RDONLY):
    descriptor = os.open(port.name, flags | os.O_NOCTTY)
    streams = {"stdin": descriptor, "stdout": subprocess.DEVNULL}
    if flags == os.O_WRONLY:
        streams = {"stdin": subprocess.PIPE, "stdout": descriptor}
    with subprocess.Popen(["cat"], **streams) as process:
        os.close(descriptor)
        try:
            yield process
        finally:
            process.kill()


def test_concurrent_port_reader_is_reported_at_open():
    with closing(VirtualPort()) as port:
        with (
            start_port_reader(port) as cat,
            pytest.raises(EdgeHarError, match=f"'cat' .pid {cat.pid}"),
        ):
            BoardSource(port.name)
        with start_port_reader(port, os.O_WRONLY), BoardSource(port.name) as source:
            assert source.health.connected


def test_concurrent_port_reader_started_after_open_is_reported(caplog, monkeypatch):
    monkeypatch.setattr("edge_har.sources.board.SILENCE_SECONDS", 0.1)
    with closing(VirtualPort()) as port:
        source = BoardSource(port.name)
        # Restore blocking reads, as a terminal program does; otherwise cat exits at once.
        subprocess.run(["stty", "-F", port.name, "min", "1"], check=True)
        with start_port_reader(port) as cat, Reader(source):
            wait_until(lambda: caplog.text)
    assert f"being read by 'cat' (pid {cat.pid})" in caplog.text
    assert "sketch" not in caplog.text


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (PermissionError(13, "Access is denied."), "COM3 is busy"),
        (FileNotFoundError(2, "The system cannot find the file specified."), "no port COM3"),
    ],
)
def test_windows_open_errors_name_the_cause(monkeypatch, cause, expected):
    def raise_open_error(port):  # the message format of serial.serialwin32
        raise serial.SerialException(f"could not open port {port.portstr!r}: {cause!r}")

    monkeypatch.setattr(serial.Serial, "open", raise_open_error)
    with pytest.raises(EdgeHarError, match=expected):
        BoardSource("COM3")


def test_windows_and_macos_port_names_are_detected_as_serial_sources():
    assert all(map(is_board, ["COM3", "com12", r"\\.\COM12", "/dev/cu.usbmodem101"]))
    assert not is_board("com3.csv")


def test_simulated_source_runs_without_posix_modules():
    program = (
        "import os, sys, serial\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'tty', 'pty']))\n"
        "del os.openpty, os.sched_getaffinity\n"
        "from edge_har._utils.system_info import read_machine\n"
        "from edge_har.sources import open_source\n"
        "with open_source('simulated') as source:\n"
        "    print(next(iter(source)).values.shape[1], read_machine().cores > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3 True\n"
