"""The equivalence check, and the converted file's compatibility with other runtimes."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers as L

from edge_har import EdgeHarError
from edge_har.model import BUNDLED
from edge_har_convert import convert
from edge_har_convert.importers.keras.model import KerasModel
from edge_har_convert.tflite.flatbuffer import schema
from tests.convert.oracle import SENSOR, build_sequential, randomize_weights


def test_graph_with_mismatched_outputs_is_not_written(tmp_path, monkeypatch):
    model, lower = build_sequential((8, 3), L.Flatten()), KerasModel.lower

    def lower_with_corrupted_weights(*arguments):
        randomize_weights(model, seed=1)
        network = lower(*arguments)
        randomize_weights(model)
        return network

    monkeypatch.setattr(KerasModel, "lower", lower_with_corrupted_weights)
    with pytest.raises(EdgeHarError, match="differ from Keras's"):
        convert(model, tmp_path / "m.tflite", **SENSOR)
    assert not list(tmp_path.iterdir())


def test_recurrent_model_has_static_shapes_and_only_builtin_operators(tmp_path):
    convert(build_sequential((None, 3), L.LSTM(4)), tmp_path / "m.tflite", window=8, **SENSOR)
    file = schema.ModelT.InitFromPackedBuf((tmp_path / "m.tflite").read_bytes(), 0)
    (graph,) = file.subgraphs  # a loop's body would be another
    assert not any(code.customCode for code in file.operatorCodes)
    assert not any(x.isVariable or x.shapeSignature is not None for x in graph.tensors)


def test_logit_mismatch_is_detected_despite_saturated_softmax(tmp_path, monkeypatch):
    model, lower = build_sequential((8, 3), L.Flatten()), KerasModel.lower
    bias = model.layers[-1].bias
    bias.assign([500, 0, 0])

    def lower_with_corrupted_bias(*arguments):
        bias.assign([500, 0, 100])
        network = lower(*arguments)
        bias.assign([500, 0, 0])
        return network

    assert convert(model, tmp_path / "ok.tflite", **SENSOR).float32_error < 1e-5
    monkeypatch.setattr(KerasModel, "lower", lower_with_corrupted_bias)
    with pytest.raises(EdgeHarError, match="differ from Keras's"):
        convert(model, tmp_path / "m.tflite", **SENSOR)


def test_rounding_of_large_logits_is_accepted(tmp_path):
    model = build_sequential(
        (32, 3), L.Conv1D(16, 3), L.Flatten(), L.Dense(1), L.Dense(3, "softmax"), head=False
    )
    model.layers[-1].set_weights([1e6 + np.arange(3)[None], np.zeros(3)])
    assert 0 < convert(model, tmp_path / "m.tflite", **SENSOR).float32_error < 1e-5


def test_amplified_rounding_is_accepted_with_warning(tmp_path, caplog):
    layers = [L.Dense(32, "tanh") for _ in range(20)]
    model = build_sequential((8, 3), L.Flatten(), *layers)
    for layer in layers:
        layer.kernel.assign(layer.kernel * 6)
    assert convert(model, tmp_path / "m.tflite", **SENSOR).float32_error > 1e-3
    assert "amplifies rounding" in caplog.text


def test_float_equivalence_check_uses_data_argument(tmp_path):
    # The logarithm is NaN on any standard normal noise, and finite on the data.
    x = keras.Input((8, 3))
    model = keras.Model(x, L.Dense(3, "softmax")(L.Flatten()(keras.ops.log(x - 50))))
    with pytest.raises(EdgeHarError, match="NaN"):
        convert(model, tmp_path / "m.tflite", **SENSOR)
    data = np.random.default_rng(0).uniform(60, 70, (4, 8, 3))
    report = convert(model, tmp_path / "m.tflite", data=data, precision="float32", **SENSOR)
    assert report.float32_error < 1e-5


OTHER_RUNTIMES = """
import json, sys
sys.modules["openvino_telemetry"] = None  # it would send usage statistics
import cv2, numpy, openvino
path, window = sys.argv[1], numpy.load(sys.argv[2])
compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
network = cv2.dnn.readNetFromTFLite(path)
network.setInput(window)
print(json.dumps([compiled(window)["scores"].tolist(), network.forward().tolist()]))
for path in sys.argv[3:]:
    openvino.Core().compile_model(path, "CPU")
    try:
        cv2.dnn.readNetFromTFLite(path)
    except cv2.error as error:
        assert "Unsupported operator" in str(error), error
"""


def test_openvino_and_opencv_load_converted_files(tmp_path):
    model = build_sequential((16, 3), L.Flatten(), L.Dense(8, "relu"))
    convert(model, path := tmp_path / "m.tflite", **SENSOR)
    convert(
        build_sequential((16, 3), L.Conv1D(4, 3), L.LSTM(4)), tmp_path / "stream.tflite", **SENSOR
    )
    window = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    np.save(tmp_path / "window.npy", window)
    others = [tmp_path / "stream.tflite", *BUNDLED.glob("*.tflite")]
    command = [sys.executable, "-c", OTHER_RUNTIMES, path, tmp_path / "window.npy", *others]
    for scores in json.loads(subprocess.check_output(command)):
        np.testing.assert_allclose(scores, model(window[None]), atol=1e-5)
