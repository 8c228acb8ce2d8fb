"""Tests of BoardSource with real ptys, sockets and pipes."""

import itertools
import json
import os
import socket
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import serial

from edge_har import EdgeHarError, Recognizer
from edge_har.sources import board, open_source
from edge_har.sources.board import BoardSource, is_board
from edge_har.spec import Channel, MotionInput, Spec
from firmware_bridge import backlog, serial_link
from firmware_bridge.simulator import BinaryEncoder, SimulatedBoard, encode_text
from firmware_bridge.wearer import Wearer
from tests.models import write_tiny_model
from tests.virtual_port import VirtualPort

WALK = Wearer(20).bout(0)
ACC = tuple(Channel(f"acc_{axis}", "m/s2") for axis in "xyz")
HEADER = b"ax,ay,az\n"
TIMEOUT = 60


@pytest.fixture
def port():
    with closing(VirtualPort()) as port:
        yield port


@pytest.fixture
def model(tmp_path):
    return write_tiny_model(
        tmp_path / "m.tflite", Spec(MotionInput(ACC), ("a", "b", "c"), 40, 10, 20)
    )


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def write_all(port, data):
    wait_until(lambda: port.read(0) or port.is_open)
    while data:
        written = port.write(data, TIMEOUT)
        assert written
        data = data[written:]


class Reader(threading.Thread):
    """Collects a source's chunks in the background, and closes it on exit."""

    def __init__(self, source):
        super().__init__(daemon=True)
        self.source, self.chunks, self.count, self.error = source, [], 0, None

    def run(self):
        try:
            for chunk in self.source:
                self.chunks.append(chunk)
                self.count += len(chunk.values)
        except Exception as error:
            self.error = error

    def wait_for_samples(self, count):
        wait_until(lambda: self.count >= count or self.error)
        assert self.error is None

    @property
    def values(self):
        return np.concatenate([chunk.values for chunk in self.chunks])

    @property
    def gaps(self):
        starts = itertools.accumulate((len(chunk.values) for chunk in self.chunks), initial=0)
        return [start for start, chunk in zip(starts, self.chunks, strict=False) if chunk.gap]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.source.close()
        self.join(TIMEOUT)
        assert not self.is_alive()


def test_is_board_accepts_ports_and_rejects_files(port, tmp_path):
    names = ["-", "simulated", "/dev/ttyACM9", "/dev/serial/by-id/usb-x", "loop://", port.name]
    assert all(map(is_board, names))
    assert not any(map(is_board, ["walk.csv", str(tmp_path), "/dev/shm/walk.csv"]))


@pytest.mark.parametrize("binary", [False, True])
def test_unthrottled_playback_is_received_without_loss(binary):
    values = np.tile(WALK, (200, 1))
    with (
        SimulatedBoard(values, 20, binary=binary, real_time=False) as simulated,
        Reader(BoardSource(simulated.port, rate=None if binary else 20)) as reader,
    ):
        reader.wait_for_samples(len(values))
    np.testing.assert_allclose(reader.values, values, rtol=0, atol=0.0013 * binary)
    times = np.concatenate([chunk.times for chunk in reader.chunks])
    np.testing.assert_allclose(times, np.arange(len(values)) / 20)
    health = reader.source.health
    assert (reader.source.channels, health.lost, health.rejected, health.gaps) == (ACC, 0, 0, 0)


def test_rate_is_measured_without_timestamps():
    with (
        SimulatedBoard(np.tile(WALK, (50, 1)), 119) as simulated,
        Reader(BoardSource(simulated.port)) as reader,
    ):
        reader.wait_for_samples(350)
    assert reader.source.health.rate == pytest.approx(119, rel=0.1)


@pytest.mark.parametrize("binary", [False, True])
def test_run_matches_push_and_sends_predictions_to_binary_board(model, binary):
    expected = Recognizer(model).push(WALK)
    with (
        SimulatedBoard(WALK, 20, binary=binary, real_time=False) as simulated,
        closing(Recognizer(model).run(simulated.port, rate=20)) as run,
    ):
        predictions = list(itertools.islice(run, len(expected)))
        last = predictions[-1]
        activity = "abc".index(last.label) if last.label else -1, round(100 * last.confidence)
        time.sleep(0.2)
        wait_until(lambda: simulated.last_activity == (activity if binary else None))
    scores = [[each.scores for each in run] for run in (predictions, expected)]
    np.testing.assert_allclose(*scores, atol=2e-3 if binary else 1e-6)


def test_link_sleeps_for_one_hop_after_prediction(port):
    with BoardSource(port.name, rate=20, hop=1.5) as source:
        chunks = iter(source)
        start_time = time.monotonic()
        write_all(port, HEADER + encode_text(WALK[:20]))
        next(chunks)
        source.send_prediction(0, 1.0)
        write_all(port, encode_text(WALK[20:40]))
        np.testing.assert_array_equal(next(chunks).values, WALK[20:40])
        assert time.monotonic() - start_time > 1.4


def test_sleep_between_predictions_requires_at_most_two_polls(port, monkeypatch):
    with BoardSource(port.name, rate=20, hop=0.8) as source:
        chunks, polls = iter(source), []
        write_all(port, HEADER + encode_text(WALK[:19]))
        next(chunks)
        time.sleep(1)  # the link measures a low data rate
        write_all(port, encode_text(WALK[19:20]))
        next(chunks)
        source.send_prediction(0, 1.0)
        write_all(port, encode_text(WALK[20:36]))
        poll = source._link._poll_port
        monkeypatch.setattr(source._link, "_poll_port", lambda: polls.append(poll()))
        np.testing.assert_array_equal(next(chunks).values, WALK[20:36])
    assert len(polls) <= 2


def test_poll_delay_is_shorter_than_kernel_buffer_fill_time(port):
    with closing(serial_link.SerialLink(port.name, 115200)) as link, link._lock:
        for _ in range(10):
            write_all(port, bytes(600))
            wait_until(lambda: link._port.in_waiting == 600)
            link._drain_port(0.05)
        link.sleep_until = time.monotonic() + 0.9
        assert link._get_poll_delay() * 600 / 0.05 < 4096


def test_late_prediction_shortens_next_sleep(port, tmp_path):
    model = write_tiny_model(
        tmp_path / "m.tflite", Spec(MotionInput(ACC), ("a", "b"), 100, 100, 20)
    )
    with open_source(port.name, Recognizer(model).spec, rate=20) as source:
        write_all(port, HEADER + encode_text(WALK[:190]))  # a window, and 4.5 s of the next
        with closing(Recognizer(model).run(source)) as run:
            next(run)
            assert source.raw._link.sleep_until < time.monotonic() + 0.7


def test_pause_above_model_gap_threshold_is_counted_as_gap(model, tmp_path):
    # 1.08 s is a bridgeable loss at the file's 10 Hz, but not at the model's 20 Hz.
    times = np.arange(len(WALK)) / 10 + 0.98 * (np.arange(len(WALK)) >= 100)
    np.savetxt(tmp_path / "slow.csv", np.c_[times, WALK], delimiter=",")
    recognizer = Recognizer(model)
    assert list(recognizer.run(tmp_path / "slow.csv"))
    assert recognizer.health.gaps == 1


def test_source_opened_without_spec_is_rejected_on_unit_mismatch(model, tmp_path):
    path = tmp_path / "walk.csv"
    path.write_bytes(HEADER + encode_text(WALK / 9.81))
    with pytest.raises(EdgeHarError, match="this model's channels and units"):
        Recognizer(model).classify(open_source(path, rate=20))


def test_send_prediction_does_not_block_when_board_never_reads(port):
    with Reader(BoardSource(port.name)) as reader:
        write_all(port, BinaryEncoder(20).encode(WALK))
        reader.wait_for_samples(len(WALK))
        sender = threading.Thread(
            target=lambda: [reader.source.send_prediction(0, 0.5) for _ in range(20_000)],
            daemon=True,
        )
        sender.start()
        sender.join(TIMEOUT)
        assert not sender.is_alive()


def test_simulated_source_logs_notice_and_matches_simulator_samples(caplog):
    caplog.set_level("INFO")
    with Reader(BoardSource("simulated")) as reader:
        reader.wait_for_samples(10)
    assert "simulated" in caplog.text
    np.testing.assert_allclose(reader.values, Wearer().bout(0)[: reader.count], atol=0.0013)
    activities = [Wearer().get_activity(seconds) for seconds in range(6, 60, 12)]
    assert activities == ["walking", "jogging", "standing", "sitting", "walking"]


def test_partial_line_at_open_is_skipped(port):
    def send_partial_line():
        write_all(port, b"4.5,5.5,6.5\n" + encode_text(WALK))  # may be a truncated "-14.5"

    open_port = serial_link.SerialLink._open_port
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            serial_link.SerialLink,
            "_open_port",
            lambda *args: (open_port(*args), send_partial_line())[0],
        )
        source = BoardSource(port.name, rate=20)
    with Reader(source) as reader:
        reader.wait_for_samples(len(WALK))
    np.testing.assert_array_equal(reader.values, WALK)


def test_disconnection_is_logged_and_discards_partial_lines(port, caplog):
    with Reader(BoardSource(port.name, rate=20)) as reader:
        write_all(port, HEADER + encode_text(WALK) + b"1.5,2.5,3")
        reader.wait_for_samples(len(WALK))
        port.unplug()
        wait_until(lambda: not reader.source.health.connected)
        port.plug_in()
        write_all(port, b"4.5,5.5,6.5\n" + encode_text(WALK))  # may be a truncated "-14.5"
        reader.wait_for_samples(2 * len(WALK))
    np.testing.assert_array_equal(reader.values, np.tile(WALK, (2, 1)))
    health = reader.source.health
    assert (reader.gaps, health.reconnects, health.connected) == ([len(WALK)], 1, True)
    assert caplog.text.count("is disconnected") == 1


def test_reconnection_follows_by_id_path_to_new_device_name(port, tmp_path, monkeypatch):
    monkeypatch.setattr(serial_link, "BY_ID", tmp_path)
    (tmp_path / "usb-Arduino").symlink_to(port.name)
    with Reader(BoardSource(os.path.realpath(port.name), rate=20)) as reader:
        port.unplug()
        port.plug_in()
        write_all(port, HEADER + encode_text(WALK))
        reader.wait_for_samples(len(WALK))


def test_read_timeout_is_logged_once_and_is_a_gap(port, caplog, monkeypatch):
    monkeypatch.setattr(board, "SILENCE_SECONDS", 0.3)
    source = BoardSource(port.name, rate=20)
    write_all(port, HEADER + encode_text(WALK[:20]))
    wait_until(lambda: source._link._backlog.size)
    with Reader(source) as reader:
        wait_until(lambda: "is silent" in caplog.text)
        time.sleep(0.7)
        assert caplog.text.count("is silent") == 1
        write_all(port, encode_text(WALK[:20]))
        reader.wait_for_samples(40)
    assert reader.gaps == [20]


def test_sketch_error_message_is_logged_escaped(port, caplog, monkeypatch):
    monkeypatch.setattr(board, "SILENCE_SECONDS", 0.2)
    source = BoardSource(port.name)
    write_all(port, b"Failed to initialize IMU!\x1b[2J\r\n")
    wait_until(lambda: source._link._backlog.size)
    with Reader(source):
        wait_until(lambda: "Failed to initialize IMU!" in caplog.text)
    assert "\x1b" not in caplog.text


@pytest.mark.parametrize("binary", [False, True])
def test_lagging_reader_drops_oldest_data_and_logs_warning(port, binary, caplog, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_LAG_SECONDS", 0.1)
    encode = BinaryEncoder(20, ["a", "b", "c"]).encode if binary else encode_text
    counts = np.repeat(np.arange(400)[:, None], 3, axis=1)
    with BoardSource(port.name, rate=20) as source:
        chunks = iter(source)
        write_all(port, HEADER + encode(counts[:20]))
        next(chunks)
        for batch in np.split(counts[20:], 19):
            write_all(port, encode(batch))
            time.sleep(0.05)
        monkeypatch.setattr(backlog, "MAX_LAG_SECONDS", TIMEOUT)
        values, _, gap = next(chunks)
    assert gap
    assert values[0, 0] > 100
    assert source.health.lost + source.health.rejected == values[0, 0] - 20
    assert "fell behind" in caplog.text


def test_pyserial_url_reconnects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        with Reader(BoardSource(f"socket://127.0.0.1:{server.getsockname()[1]}")) as reader:
            for attempt in range(2):
                with server.accept()[0] as connection:
                    wait_until(lambda attempt=attempt: reader.source._link.reconnects == attempt)
                    connection.sendall(BinaryEncoder(20).encode(WALK))
            reader.wait_for_samples(2 * len(WALK))
    assert reader.gaps == [len(WALK)]


def test_missing_port_raises(tmp_path):
    with pytest.raises(EdgeHarError, match=r"no port .*; plug the board in"):
        BoardSource(str(tmp_path / "ttyACM0"))


def test_busy_port_raises(port):
    with serial.Serial(port.name, exclusive=True), pytest.raises(EdgeHarError, match="is busy"):
        BoardSource(port.name)


def test_permission_error_includes_dialout_group(port):
    os.fchmod(port._descriptors[1], 0)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may open anything
    try:
        with pytest.raises(EdgeHarError, match="dialout"):
            BoardSource(port.name)
    finally:
        os.seteuid(user)


def simulate_baud_mismatch(data, sent_baud, received_baud):
    """Return `data`, sent at `sent_baud`, as decoded by a UART at `received_baud`."""
    bits = [bit for byte in data for bit in (0, *((byte >> n) & 1 for n in range(8)), 1)]
    line, position, received = [1, *bits] + [1] * 200, 1.0, bytearray()
    while position < len(bits):
        if line[int(position)]:
            position = int(position) + 1.0
            continue
        received.append(
            sum(line[int(position + (n + 1.5) * sent_baud / received_baud)] << n for n in range(8))
        )
        position += 9.5 * sent_baud / received_baud
    return bytes(received)


@pytest.mark.parametrize(
    ("sent_baud", "received_baud"), [(9600, 115200), (115200, 9600), (57600, 115200)]
)
def test_wrong_baud_rate_raises(port, sent_baud, received_baud):
    with Reader(BoardSource(port.name, baud=received_baud)) as reader:
        write_all(
            port, simulate_baud_mismatch(encode_text(WALK) * 4, sent_baud, received_baud)[:2000]
        )
        wait_until(lambda: reader.error)
    assert f"noise at {received_baud} baud; set --baud" in str(reader.error)
    assert not reader.chunks


def test_boot_loader_noise_is_not_reported_as_wrong_baud_rate(port):
    with Reader(BoardSource(port.name, rate=20)) as reader:
        write_all(
            port,
            simulate_baud_mismatch(
                b"ets Jan 8 2013,rst cause:2, boot mode:(3,6)\n" * 5, 74880, 115200
            ),
        )
        time.sleep(0.1)
        write_all(port, b"\n" + encode_text(WALK))
        reader.wait_for_samples(len(WALK))


@pytest.mark.parametrize("options", [{"rate": 0}, {"rate": np.nan}, {"baud": 0}, {"baud": 2**70}])
def test_invalid_rate_or_baud_raises(port, options):
    with pytest.raises(EdgeHarError, match=f"--{next(iter(options))}"):
        BoardSource(port.name, **options)


def test_wide_rows_on_stdin_match_push(cli, tmp_path):
    channels = tuple(Channel(f"feature_{index}", "raw") for index in range(132))
    path = write_tiny_model(
        tmp_path / "m.tflite", Spec(MotionInput(channels), ("a", "b"), 30, 5, 30)
    )
    values = np.random.default_rng(0).random((100, 132), np.float32)
    result = cli("run", path, "-", "--rate", 30, input=encode_text(values).decode())
    scores = [json.loads(line)["scores"] for line in result.stdout.splitlines() if "scores" in line]
    np.testing.assert_allclose(scores, [p.scores for p in Recognizer(path).push(values)], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("", "no samples"),
        ("hello\n" * 50, "'hello'"),
        (encode_text(WALK).decode(), "--rate"),
        (
            encode_text(np.c_[np.arange(len(WALK)) * 1000, WALK]).decode(),
            "cannot infer the timestamp unit",
        ),
        (
            "".join(f"t:{20 * n} X:1 Y:2 Z:3 X:0 Y:0 Z:1\n" for n in range(50)),
            "both '#1' and '#4' look like acc_x",
        ),
    ],
    ids=["empty", "prose", "no clock", "1 Hz or 1 kHz", "two accelerometers"],
)
def test_invalid_stdin_exits_with_remedy(cli, model, text, remedy):
    result = cli("run", model, "-", input=text, check=False)
    assert result.returncode
    assert remedy in result.stderr


class FaultyBoard:
    """Board stub that sends sequence-numbered samples, so that corruption is detectable."""

    BATCH = 10
    FAULTS = ("flip", "cut", "noise", "unplug", "reset", "jump", "jump back", "wrap")

    def __init__(self, port, binary):
        self.port, self.binary, self.random = port, binary, np.random.default_rng(binary)
        self.sent = 0
        self.reset()

    @staticmethod
    def make_samples(numbers):
        return np.stack([numbers % 30_000, numbers // 30_000, numbers * 7919 % 30_011], axis=1)

    def reset(self):
        self.encoder = BinaryEncoder(50, ["a", "b", "c"])

    def encode_batch(self, count=BATCH):
        values = self.make_samples(self.sent + np.arange(count))
        self.sent += count
        micros = (self.encoder.micros + 20_000 * np.arange(count)) % 2**32
        framed = self.encoder.encode(values)
        rows = np.column_stack([micros, values])
        return framed if self.binary else b"".join(b"%d,%d,%d,%d\n" % tuple(row) for row in rows)

    def inject_fault(self, fault):
        if fault == "reset":
            self.reset()
        elif fault in ("jump", "jump back"):
            self.encoder.micros += self.random.uniform(1e6, 1e9) * (1 if fault == "jump" else -1)
        elif fault == "wrap":
            self.encoder.micros, self.encoder.sequence = 2**32 - 250_000, 2**32 - 13
        data = bytearray(self.encode_batch())
        position, size = self.random.integers(len(data)), self.random.integers(1, 40)
        if fault == "flip":
            data[position] ^= self.random.integers(1, 256)
        elif fault == "cut":
            del data[position : position + size]
        elif fault == "noise":
            data[position:position] = self.random.bytes(size)
        elif fault == "unplug":
            write_all(self.port, data[:position])
            self.port.unplug()
            self.port.plug_in()
            data = data[position:]
        write_all(self.port, data + self.encode_batch() + self.encode_batch())


@pytest.mark.parametrize("binary", [False, True])
def test_link_recovers_from_1000_injected_faults(port, binary, monkeypatch):
    monkeypatch.setattr(serial_link, "RETRY_SECONDS", 0.001)
    monkeypatch.setattr(serial_link, "POLL_SECONDS", 0.001)
    faulty = FaultyBoard(port, binary)
    faults = faulty.random.permutation(faulty.FAULTS * 125)
    with Reader(BoardSource(port.name)) as reader:

        def has_read_all():
            assert reader.error is None
            last = faulty.make_samples(np.array([faulty.sent - 1]))[0]
            return reader.chunks and (reader.chunks[-1].values[-1] == last).all()

        write_all(port, b"micros,a,b,c\n" + faulty.encode_batch(20))
        for fault in faults:
            if fault == "unplug":  # which discards what is unread
                wait_until(has_read_all)
            faulty.inject_fault(fault)
        wait_until(has_read_all)

    assert reader.source.health.reconnects == 125
    assert (np.diff(np.concatenate([chunk.times for chunk in reader.chunks])) > 0).all()
    values = reader.values.astype(np.float64)
    numbers = values[:, 0] + 30_000 * values[:, 1]
    is_valid = (faulty.make_samples(numbers) == values).all(axis=1)
    assert is_valid.sum() >= faulty.sent - 500 * faulty.BATCH
    if binary:
        assert is_valid.all() and (np.diff(numbers) > 0).all()
        # Each loss is either marked as a gap or visible in the times.
        times = np.concatenate([chunk.times for chunk in reader.chunks])
        mistimed = np.flatnonzero(np.rint(np.diff(times) * 50) != np.diff(numbers)) + 1
        assert set(mistimed) <= set(reader.gaps)
