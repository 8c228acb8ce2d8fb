"""Converted files have equal scores in tflite-runtime 2.14, the only runtime for 32-bit Pi OS."""

import subprocess
import sys

import numpy as np
import pytest
from keras import layers as L

from edge_har import Recognizer
from edge_har_convert import convert
from edge_har_convert.precisions import PRECISIONS
from tests.conftest import ROOT
from tests.convert.oracle import SENSOR, VIDEO, build_sequential, generate_steps
from tests.convert.test_rules import apply_transformer, build_backbone, build_functional

PROGRAM = """
import sys, numpy, edge_har, tflite_runtime
for model in sys.argv[2:]:
    predictions = edge_har.Recognizer(model).push(numpy.load(sys.argv[1]))
    numpy.save(model + ".npy", [prediction.scores for prediction in predictions])
"""


@pytest.fixture(scope="module")
def legacy_python_path(tmp_path_factory):
    python = subprocess.check_output([ROOT / "scripts" / "find-python", "3.11"], text=True).strip()
    environment = tmp_path_factory.mktemp("old")
    subprocess.run([python, "-m", "venv", "--without-pip", environment], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        environment / "bin" / "python",
        "install",
        "--quiet",
    ]
    packages = ["tflite-runtime==2.14.0", "numpy<2", "opencv-python-headless", "pyserial"]
    subprocess.run([*pip, "--no-compile", *packages], check=True)
    return environment / "bin" / "python"


def build_recurrent_model():
    first = [L.Conv1D(32, 5, padding="same", activation="elu"), L.AveragePooling1D(2)]
    return build_sequential((40, 3), *first, L.LSTM(32, return_sequences=True), L.GRU(32)), SENSOR


def build_conv3d():
    first = [L.Conv3D(16, 3, activation="relu"), L.MaxPooling3D(), L.Conv3D(16, 3, padding="same")]
    return build_sequential((12, 12, 10, 3), *first, L.Flatten(), L.Dense(16, "gelu")), VIDEO


def build_causal_greyscale_model():
    first = [L.Conv3D(8, 3, activation="relu"), L.ZeroPadding3D(((2, 0), (0, 0), (0, 0)))]
    return build_sequential(
        (8, 12, 12, 1), *first, L.Conv3D(8, 3), L.GlobalAveragePooling3D()
    ), VIDEO


def build_per_frame_model():
    return build_sequential(
        (6, 12, 10, 3), L.TimeDistributed(build_backbone()), L.GlobalAveragePooling1D()
    ), VIDEO


def build_attention():
    return build_functional((20, 3), apply_transformer), SENSOR


def test_every_precision_matches_in_tflite_runtime_2_14(legacy_python_path, tmp_path):
    for build in (
        build_recurrent_model,
        build_conv3d,
        build_causal_greyscale_model,
        build_per_frame_model,
        build_attention,
    ):
        model, options = build()
        convert(model, tmp_path / "m.tflite", **options)
        spec = Recognizer(tmp_path / "m.tflite").spec
        steps = generate_steps(spec, 20 * spec.window)
        np.save(tmp_path / "data.npy", steps.reshape(20, spec.window, *steps.shape[1:]))
        np.save(tmp_path / "steps.npy", steps[: 3 * spec.window])
        gate = {"data": tmp_path / "data.npy", "max_drop": 100, "keep_candidates": True}
        convert(model, tmp_path / "m.tflite", **options | gate)
        files = [tmp_path / f"m.{precision}.tflite" for precision in PRECISIONS]
        command = [legacy_python_path, "-c", PROGRAM, tmp_path / "steps.npy", *files]
        subprocess.run(command, check=True, cwd=ROOT)
        for file, tolerance in zip(files, (1e-4, 1e-4, 0.02, 0.05), strict=True):
            expected = [p.scores for p in Recognizer(file).push(steps[: 3 * spec.window])]
            actual = np.load(f"{file}.npy")
            np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=build.__name__)
