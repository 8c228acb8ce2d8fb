"""The convert command and function: their output, keyword arguments and errors."""

import re

import keras
import numpy as np
import pytest
from keras import layers as L

from edge_har import EdgeHarError, Recognizer
from edge_har.model import Model
from edge_har_convert import convert
from tests.convert.oracle import SENSOR, build_sequential


def test_command_prints_report_and_no_stderr(cli, tmp_path):
    inputs = keras.Input((40, 3))
    x = L.LSTM(3, name="lstm")(L.Conv1D(4, 3, 2, name="edges")(inputs))
    x = L.GroupNormalization(1, name="no_rule")(x)
    model = keras.Model(inputs, L.Dense(2, "softmax", name="head")(x))
    model.save(tmp_path / "m.keras")
    flags = ["--rate=20", "--units=m/s^2", "--mean=0,9.8,0", "--std=4", "--labels=rest,walk"]
    flags += ["--hop=5"]
    result = cli("convert", tmp_path / "m.keras", "-o", tmp_path / "m.tflite", *flags)
    assert result.stderr == ""
    for line in (r"streams +edges", r"lanes +lstm", r"whole window +no_rule, head"):
        assert re.search(line, result.stdout)
    assert re.search(
        r"whole window +[\d,]+ +[\d.]+ µs.*streaming.*ratio +[\d.]+×", result.stdout, re.S
    )
    assert re.search(r"hop of 4, 6 .*float32 +[\d.]+ kB +[\d.]+ µs +100\.0%", result.stdout, re.S)

    window = np.random.default_rng(0).normal(5, 4, (40, 3))
    (prediction,) = Recognizer(tmp_path / "m.tflite").push(window)
    expected = model((window[None] - [0, 9.8, 0]) / 4)[0]
    np.testing.assert_allclose(prediction.scores, expected, atol=1e-4)
    assert prediction.time == 2


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ((20, 3), {}, ["--rate", "--units", "--mean", "--no-scaling"]),
        ((20, 6), {"rate": 50, "units": "g"}, ["--channels", "--std"]),
        ((20, 3, 1), {}, ["--window", "--rate"]),
        ((4, 16, 16, 3), {}, ["--span", "--color", "--pixels"]),
        ((20, 3), SENSOR | {"color": "rgb"}, ["--units is for sensors"]),
        ((20, 3), SENSOR | {"window": 7}, ["--window 7"]),
        ((20, 3), SENSOR | {"labels": ["a", "b"]}, ["3 classes"]),
        ((20, 3), SENSOR | {"hop": 0}, ["hop must be"]),
        ((20, 3), SENSOR | {"rate": float("nan")}, ["rate must be"]),
        ((20, 3), {"rate": 20, "units": "g", "mean": [1, 2], "std": 1}, ["mean needs 1 or 3"]),
    ],
)
def test_error_lists_every_missing_or_invalid_flag(shape, given, expected, tmp_path):
    with pytest.raises(EdgeHarError) as error:
        convert(build_sequential(shape, L.Flatten()), tmp_path / "m.tflite", **given)
    assert all(flag in str(error.value) for flag in expected)
    assert not list(tmp_path.iterdir())


def test_output_cannot_overwrite_input(tmp_path):
    build_sequential((8, 3), L.Flatten()).save(path := tmp_path / "m.keras")
    with pytest.raises(EdgeHarError, match="overwrite"):
        convert(path, path, **SENSOR)


def test_settings_accept_numpy_values(tmp_path):
    options = {"labels": np.arange(3), "mean": np.ones((1, 1, 3)), "std": np.float32(2)}
    convert(
        build_sequential((8, 3), L.Flatten()), tmp_path / "m.tflite", rate=20, units="g", **options
    )
    spec = Recognizer(tmp_path / "m.tflite").spec
    assert (spec.labels, spec.input.mean) == (("0", "1", "2"), (1, 1, 1))


def test_embedding_is_input_of_last_dense_layer(tmp_path):
    model = build_sequential((12, 3), L.GRU(5), L.BatchNormalization())
    convert(model, tmp_path / "m.tflite", **SENSOR)
    window = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    runtime = Model.load(tmp_path / "m.tflite")
    runtime.score_window(window)
    expected = keras.Sequential(model.layers[:-1])(window[None])[0]
    np.testing.assert_allclose(runtime.embedding, expected, atol=1e-5)
