import time
from dataclasses import replace

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.frontends.frames import FrameFrontEnd
from edge_har.model import Model
from edge_har.sources.video.picamera import PiCamera
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from edge_har.timing.stage_profiler import measure_live
from edge_har.timing.tables import format_verdict
from firmware_bridge.simulator import SimulatedBoard
from tests.models import write_tiny_model
from tests.virtual_port import VirtualPort

SENSOR = Spec(MotionInput(tuple(Channel(f"acc_{x}", "raw") for x in "xyz")), ("a", "b"), 20, 10, 50)
VIDEO = Spec(FrameInput(16, 16), ("a", "b"), 3, 1, 10)


def add_cpu_time(monkeypatch, owner, name, seconds):
    """Patch `owner.name` to consume `seconds` of CPU time, which is independent of load."""
    method = getattr(owner, name)

    def call_with_cpu_load(*arguments):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
        return method(*arguments)

    monkeypatch.setattr(owner, name, call_with_cpu_load)


def test_short_recording_is_replayed_at_its_recorded_rate(tmp_path):
    rows = "".join(f"{n / 50},{n},1,2\n" for n in range(15))
    (tmp_path / "a.csv").write_text("time,x,y,z\n" + rows)
    profile = measure_live(
        write_tiny_model(tmp_path / "m.tflite", SENSOR), 1, tmp_path / "a.csv", 1
    )
    assert 1 <= profile.answers <= 1.2 * profile.seconds * 5
    assert profile.keeps_up and profile.dropped == 0
    assert format_verdict(profile).startswith("keeps up, with")


def test_serial_board_is_profiled_in_real_time(tmp_path):
    model = write_tiny_model(tmp_path / "m.tflite", SENSOR)
    with SimulatedBoard(np.ones((5000, 3)), 50, binary=True) as board:
        profile = measure_live(model, 1, board.port, 0.5)
    assert profile.keeps_up and profile.delay_p50_ms > 0
    assert min(profile.stages_us.values()) > 0


def test_board_without_output_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_har.timing.stage_profiler.TIMEOUT_SECONDS", 0)
    model, port = write_tiny_model(tmp_path / "m.tflite", replace(SENSOR, rate=500)), VirtualPort()
    with pytest.raises(EdgeHarError, match="did not fill one window"):
        measure_live(model, 1, port.name, 0.01)
    port.close()


@pytest.mark.parametrize(
    ("owner", "method", "stage"),
    [
        (PiCamera, "grab", "capture"),
        (PiCamera, "retrieve", "decode"),
        (FrameFrontEnd, "process", "preprocess"),
        (Model, "feed", "infer"),
    ],
)
def test_cpu_time_is_attributed_to_its_stage(tmp_path, picamera, monkeypatch, owner, method, stage):
    add_cpu_time(monkeypatch, owner, method, 0.03)
    stages = measure_live(
        write_tiny_model(tmp_path / "m.tflite", VIDEO), 1, "picamera", 0.5
    ).stages_us
    assert stages.pop(stage) > 15_000
    stages.pop("capture", None)  # the double draws its frames there
    assert max(stages.values()) < 10_000


def test_slow_model_drops_frames_and_fails_real_time_check(tmp_path, clip, monkeypatch):
    add_cpu_time(monkeypatch, Model, "feed", 0.12)
    model = write_tiny_model(tmp_path / "m.tflite", replace(VIDEO, rate=25, window=1))
    profile = measure_live(model, 1, clip(200, fps=25), 0.6)
    assert not profile.keeps_up and profile.dropped_share > 0.4
    assert profile.delay_p50_ms >= 120
    assert format_verdict(profile).startswith("does not keep up")
