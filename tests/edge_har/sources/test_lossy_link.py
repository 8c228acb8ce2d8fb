"""Tests that the rep count over a lossy link approximates the count over a lossless link."""

import sys

import numpy as np
import pytest

from edge_har import Recognizer
from firmware_bridge.simulator import BinaryEncoder, encode_text
from firmware_bridge.wearer import Wearer

RATE = 50


def encode_frames(values, frame_size, is_binary):
    if is_binary:
        return list(map(BinaryEncoder(RATE).encode, np.split(values, len(values) // frame_size)))
    rows = np.column_stack((np.arange(len(values)) * 1000 / RATE, values))
    first, *others = map(encode_text, np.split(rows, len(rows) // frame_size))
    return [b"time_ms,ax,ay,az\n" + first, *others]


@pytest.mark.parametrize("frame_size", [5, 20])
@pytest.mark.parametrize("is_binary", [True, False])
def test_three_percent_frame_loss_preserves_rep_count_and_is_reported(
    tmp_path, monkeypatch, is_binary, frame_size
):
    def run_frames(frames):
        (tmp_path / "input").write_bytes(b"".join(frames))
        recognizer = Recognizer("pocket")
        with (tmp_path / "input").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return [
                e.count for e in recognizer.events("-") if e.kind == "bout_end"
            ], recognizer.health

    wearer = Wearer(RATE)
    values = np.vstack([wearer.bout(0) for _ in range(8)])
    frames = encode_frames(values, frame_size, is_binary)
    lost = np.random.default_rng(0).choice(range(5, len(frames) - 1), len(frames) * 3 // 100, False)
    [expected], _ = run_frames(frames)
    [count], health = run_frames([frame for i, frame in enumerate(frames) if i not in lost])
    assert expected > 150
    assert count == pytest.approx(expected, rel=0.05)
    assert (health.lost, health.gaps) == (len(lost) * frame_size, 0)
    assert health.received + health.lost == len(values)


def test_short_dropout_is_interpolated_in_push_and_in_recording(tmp_path):
    wearer = Wearer(RATE)
    values = np.vstack([wearer.bout(0) for _ in range(8)])
    rows = np.column_stack((np.arange(len(values)) / RATE, values))
    lossy = rows[np.arange(len(rows)) % 1000 < 970]  # 0.6 s of every 20 s
    np.savetxt(tmp_path / "lossy.csv", lossy, "%.4f", ",", header="time,ax,ay,az", comments="")
    recognizer = Recognizer("pocket")
    clean, pushed = (
        recognizer.push_events(table[:, 1:], table[:, 0]) + recognizer.finish()
        for table in (rows, lossy)
    )
    for events in (pushed, list(recognizer.events(tmp_path / "lossy.csv"))):
        assert sum(event.kind == "bout_end" for event in events) == 1
        assert events[-1].count == pytest.approx(clean[-1].count, rel=0.05)
