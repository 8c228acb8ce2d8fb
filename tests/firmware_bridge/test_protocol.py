import re
import struct
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge import protocol
from firmware_bridge.decoder import Decoder
from firmware_bridge.errors import EdgeHarError
from firmware_bridge.simulator import BinaryEncoder

VALUES = np.random.default_rng(0).normal(size=(400, 3)) * 9


def test_frame_encoding_round_trips():
    random = np.random.default_rng(0)
    for size in range(1, protocol.MAX_MESSAGE + 1):
        for upper_bound in (1, 3, 256):
            message = random.integers(upper_bound == 256, upper_bound, size, np.uint8).tobytes()
            framed = protocol.encode_frame(message)
            assert (len(framed), framed.count(0)) == (size + 7, 2)
            assert protocol.decode_frame(framed[1:-1]) == message


def test_documented_frames_match_the_implementation():
    document = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    hello, samples, activity = map(
        bytes.fromhex, re.findall(r"^wire +(.*)", document, re.MULTILINE)
    )
    (chunk,) = Decoder().feed(hello + samples)
    assert (chunk.layout.names, chunk.layout.units, chunk.layout.rate) == (("acc_z",), ("g",), 50)
    assert chunk.values.tolist() == [[1], [-0.5]]
    assert activity == protocol.encode_frame(protocol.encode_activity(2, 0.9))


@pytest.mark.parametrize("size", [1, 100, 10_000])
def test_samples_after_boot_messages_decode_at_any_read_size(size):
    encoder, decoder = BinaryEncoder(50), Decoder()
    data = b"rst:0x1 (POWERON_RESET)\r\nentry 0x400805e4\r\n" + encoder.encode(VALUES)
    chunks = [
        chunk
        for offset in range(0, len(data), size)
        for chunk in decoder.feed(data[offset : offset + size])
    ]
    values = np.concatenate([chunk.values for chunk in chunks])
    np.testing.assert_allclose(values, VALUES, atol=encoder.scales[0])
    assert (decoder.rejected, any(chunk.gap for chunk in chunks)) == (0, False)


def test_bit_flip_invalidates_only_its_frame():
    encoder = BinaryEncoder(50)
    before, middle, after = (encoder.encode(VALUES[offset : offset + 5]) for offset in (0, 5, 10))
    for bit in range(8, 8 * len(middle) - 8):
        corrupt, decoder = bytearray(middle), Decoder()
        corrupt[bit // 8] ^= 1 << bit % 8
        chunks = decoder.feed(before + corrupt + after)
        assert [(len(r.values), r.gap, r.lost_count) for r in chunks] == [
            (5, False, 0),
            (5, False, 5),
        ]
        assert decoder.rejected


@pytest.mark.parametrize(
    ("lost_count", "delay_seconds", "is_gap"), [(50, 0, False), (51, 0, True), (5, 0.3, True)]
)
def test_loss_is_gap_only_if_long_or_inconsistent_with_timestamps(
    lost_count, delay_seconds, is_gap
):
    encoder = BinaryEncoder(50)
    data = encoder.encode(VALUES)
    encoder.encode(VALUES[:lost_count])
    encoder.micros += delay_seconds * 1e6
    _, after = Decoder().feed(data + encoder.encode(VALUES))
    assert (after.gap, after.lost_count) == (is_gap, lost_count)


def test_counter_overflow_is_not_a_gap():
    encoder = BinaryEncoder(50)
    encoder.sequence, encoder.micros = 2**32 - 100, 2**32 - 3e6
    (chunk,) = Decoder().feed(encoder.encode(VALUES))
    assert len(chunk.values) == len(VALUES)


def test_stall_and_reset_are_gaps(caplog):
    encoder = BinaryEncoder(50)
    data = encoder.encode(VALUES)
    encoder.micros += 1e6
    data += encoder.encode(VALUES) + BinaryEncoder(50).encode(VALUES)
    assert [(chunk.gap, chunk.lost_count) for chunk in Decoder().feed(data)] == [
        (0, 0),
        (1, 0),
        (1, 0),
    ]
    assert caplog.text.count("was reset") == 1


def test_samples_with_unknown_hello_id_are_rejected():
    in_g = BinaryEncoder(50, ["acc_x:g", "acc_y:g", "acc_z:g"]).encode(VALUES[:5] / 9.8)
    without_its_hello = in_g[in_g.index(b"\0\0") :]
    decoder = Decoder()
    decoder.feed(BinaryEncoder(50).encode(VALUES))
    assert decoder.feed(without_its_hello) == []


def test_declared_rate_inconsistent_with_timestamps_logs_warning(caplog):
    encoder, decoder = BinaryEncoder(50), Decoder()
    for batch in np.split(VALUES, 80):
        decoder.feed(encoder.encode(batch))
        encoder.micros += 25_000
    assert caplog.text.count("states 50 Hz but samples at 40 Hz") == 1


@pytest.mark.parametrize(
    ("hello", "expected_message"),
    [
        (protocol.encode_hello(0, ["a"], [1]), "rate"),
        (protocol.encode_hello(np.nan, ["a"], [1]), "rate"),
        (protocol.encode_hello(50, ["a"], [np.inf]), "scale"),
        (protocol.encode_hello(50, ["a:furlongs"], [1]), "acc_x:g"),
        (protocol.encode_hello(50, ["a", "a"], [1, 1]), "distinct"),
        (protocol.encode_hello(50, ["\x1b[2J"], [1]), "distinct"),
        (protocol.encode_hello(50, [], []), "distinct"),
        (bytes([protocol.HELLO, 1]), "fix the firmware"),
        (struct.pack("<BBfB", protocol.HELLO, 2, 50, 1), "upgrade"),
    ],
)
def test_invalid_hello_raises_with_cause(hello, expected_message):
    with pytest.raises(EdgeHarError, match=expected_message):
        Decoder().feed(protocol.encode_frame(hello))
