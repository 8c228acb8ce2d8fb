"""Tests that sensor preprocessing preserves trained models' predictions on real recordings."""

import json

import numpy as np
import pytest
from scipy import signal

from edge_har import Recognizer
from edge_har.sensors.channels import GRAVITY
from tests.conftest import ROOT

UCI_LABELS = ("walking", "upstairs", "downstairs", "sitting", "standing", "lying")


@pytest.fixture(scope="module")
def hapt_samples(shared):
    """Return the waist accelerometer samples of the first HAPT session, in g at 50 Hz."""
    return np.loadtxt(shared / "sensor/hapt/acc_exp01_user01.txt.xz")


def convert_model(shared, name, path, **settings):
    from edge_har_convert import convert

    convert(shared / "models/third_party" / name, path, **settings)
    return path


@pytest.fixture(params=["pocket", "accel_conv1d_st.h5"])
def model(request, shared, tmp_path):
    if request.param == "pocket":
        return "pocket"
    settings = {"labels": ("still", "walking", "running"), "rate": 26, "hop": 13, "units": "mg"}
    return convert_model(
        shared, request.param, tmp_path / "st.tflite", mean=0, std=4000, **settings
    )


def test_predictions_are_invariant_to_unit_rate_and_jitter(cli, model, hapt_samples):
    def predict_classes(line, rows, *flags):
        lines = "".join(line.format(*row) + "\r\n" for row in rows)
        output = cli("run", model, "-", "--json", *flags, input=lines).stdout
        records = map(json.loads, output.splitlines())
        return np.array([np.argmax(each["scores"]) for each in records if "scores" in each])

    millis = (
        1000
        + np.arange(len(hapt_samples)) * 20
        + np.random.default_rng(0).integers(-4, 5, len(hapt_samples))
    )
    at_25_hz = signal.resample_poly(
        hapt_samples, 1, 2, padtype="line"
    )  # filtered, as a sensor does
    in_g = predict_classes("{:.4f}\t{:.4f}\t{:.4f}", hapt_samples, "--rate", 50)
    assert len(in_g) > 300 and np.bincount(in_g).max() < 0.8 * len(in_g)
    for other in (
        predict_classes("({:.0f}, {:.0f}, {:.0f})", at_25_hz * 1000, "--rate", 25),
        predict_classes(
            "t:{:.0f},x:{:.2f},y:{:.2f},z:{:.2f}", np.c_[millis, hapt_samples * GRAVITY]
        ),
    ):
        count = min(len(in_g), len(other))
        assert abs(len(in_g) - len(other)) <= 1
        assert np.mean(in_g[:count] == other[:count]) >= 0.98


def test_half_rate_input_preserves_predictions_on_hapt(shared, tmp_path):
    """Pool all sessions: unfiltered decimation aliases, reducing per-session agreement to 96%.

    The weights are fixed to a released model, so that only the resampler affects the agreement.
    """
    recognizer = Recognizer(ROOT / "tests/released/0.2.0/pocket.tflite")
    halved, matches = tmp_path / "halved.txt", []
    for path in sorted(shared.glob("sensor/hapt/acc_*")):
        np.savetxt(halved, np.loadtxt(path)[::2] * 1000, "%.0f")
        full, half = list(recognizer.run(path, rate=50)), list(recognizer.run(halved, rate=25))
        matches += [
            a.scores.argmax() == b.scores.argmax() for a, b in zip(full, half, strict=False)
        ]
    assert len(matches) > 10_000 and np.mean(matches) >= 0.98


@pytest.mark.parametrize(
    ("name", "count"), [("accel_lstm_ucihar.keras", 9), ("accel_cnn_lstm_ucihar.keras", 6)]
)
def test_uci_har_models_preserve_accuracy_on_raw_imu_input(
    shared, tmp_path, hapt_samples, name, count
):
    settings = {"labels": UCI_LABELS, "channels": ["uci-har"], "rate": 50, "hop": 64}
    recognizer = Recognizer(
        convert_model(shared, name, tmp_path / "uci.tflite", no_scaling=True, **settings)
    )
    gyro = np.zeros_like(hapt_samples)  # this copy of HAPT has no gyroscope
    path, header = tmp_path / "imu.csv", "ax,ay,az,gx,gy,gz"
    np.savetxt(path, np.c_[hapt_samples * GRAVITY, gyro], "%.4f", ",", header=header, comments="")
    live = [p.scores.argmax() for p in recognizer.run(path, rate=50, units="deg/s")]

    # The data set's non-causal filter is the baseline.
    body = hapt_samples - signal.filtfilt(*signal.butter(3, 0.3, fs=50), hapt_samples, axis=0)
    recognizer.reset()
    offline = [
        p.scores.argmax() for p in recognizer.push(np.c_[body, gyro, hapt_samples][:, :count])
    ]

    truth = np.full(len(live), -1)
    spans = np.loadtxt(shared / "sensor/hapt/labels.txt", int)
    for _, _, activity, first, last in spans[(spans[:, 0] == 1) & (spans[:, 2] <= 6)]:
        truth[-(-first // 64) : last // 64 - 1] = activity - 1
    accuracy, baseline = (
        np.mean((truth == predictions)[truth >= 0]) for predictions in (live, offline)
    )
    assert accuracy > max(0.6, baseline - 0.02)
