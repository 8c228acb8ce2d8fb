import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edge_har import EdgeHarError, Recognizer
from edge_har.timing import bench
from edge_har_convert.backend import keras, tf
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import ABSENT, Graph, Tensor, make_constant
from edge_har_convert.wrapping import wrap

L = keras.layers
SENSOR = {"rate": 20, "units": "g", "mean": [1, 2, 3], "std": 2, "task": "classify"}
RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.normal((1, 2, 3), 2, (16, 3)).astype(np.float32)
SCALED = (SAMPLES - [1, 2, 3]) / 2


def write_stock_tflite(path, shape, layers, batch=None, int8=False):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(shape, batch), *layers])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        examples = RANDOM.uniform(-4, 4, (9, 1, 1, *shape)).astype(np.float32)
        converter.representative_dataset = lambda: map(list, examples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def run_stock_interpreter(path, x):
    """Return the last output row of a new stock interpreter on `x`."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (model_input,), (model_output,) = (
        interpreter.get_input_details(),
        interpreter.get_output_details(),
    )
    scale, zero = model_input["quantization"]
    if scale and x.dtype != np.uint8:
        x = np.clip(np.rint(x / scale) + zero, -128, 127)
    interpreter.set_tensor(
        model_input["index"], x.reshape(model_input["shape"]).astype(model_input["dtype"])
    )
    interpreter.invoke()
    scale, zero = model_output["quantization"]
    y = (interpreter.get_tensor(model_output["index"]).astype(np.float32) - zero) * (scale or 1)
    return y.reshape(-1, y.shape[-1])[-1]


def compute_softmax(y):
    return np.exp(y) / np.exp(y).sum()


@pytest.mark.filterwarnings("ignore:Statistics for quantized")
@pytest.mark.parametrize(
    ("layers", "options", "finish"),
    [
        # A dynamic batch size makes Flatten compute its shape at run time.
        (lambda: [L.Conv1D(4, 3), L.Flatten(), L.Dense(3, "softmax")], {}, None),
        (lambda: [L.Conv1D(4, 3), L.Flatten(), L.Dense(3)], {"int8": True}, compute_softmax),
        (lambda: [L.LSTM(4, return_sequences=True), L.Dense(3)], {"batch": 1}, compute_softmax),
        (lambda: [L.Flatten(), L.Dense(1, "sigmoid")], {"batch": 1}, lambda y: [1 - y[0], y[0]]),
    ],
    ids=["float", "int8 logits", "loop", "one output"],
)
def test_wrapped_sensor_model_matches_original(tmp_path, layers, options, finish):
    original = write_stock_tflite(tmp_path / "original.tflite", (10, 3), layers(), **options)
    wrap(original, tmp_path / "wrapped.tflite", hop=3, **SENSOR)
    predictions = Recognizer(tmp_path / "wrapped.tflite").push(SAMPLES)
    for start, prediction in zip((0, 3, 6), predictions, strict=True):
        expected = (finish or np.asarray)(
            run_stock_interpreter(original, SCALED[start : start + 10])
        )
        assert prediction.scores == pytest.approx(expected, abs=0.01 if "int8" in options else 1e-5)
    signature = Interpreter(str(tmp_path / "wrapped.tflite")).get_signature_list()[
        "serving_default"
    ]
    assert (signature["inputs"], sorted(signature["outputs"])) == (
        ["input"],
        ["embedding", "scores"],
    )
    assert bench([original], 0.01).models[0].latency.calls


def test_time_last_input_with_unit_axis_is_transposed(tmp_path):
    original = write_stock_tflite(
        tmp_path / "original.tflite", (3, 16, 1), [L.Flatten(), L.Dense(3)], 1
    )
    wrap(original, tmp_path / "wrapped.tflite", window=16, **SENSOR)
    (prediction,) = Recognizer(tmp_path / "wrapped.tflite").push(SAMPLES)
    assert prediction.scores == pytest.approx(
        compute_softmax(run_stock_interpreter(original, SCALED.T)), abs=1e-5
    )


def test_wrapped_video_model_applies_color_order_and_pixel_range(tmp_path):
    original = write_stock_tflite(
        tmp_path / "original.tflite", (2, 16, 16, 3), [L.Flatten(), L.Dense(3)], 1
    )
    wrap(
        original, tmp_path / "wrapped.tflite", rate=5, color="bgr", pixels="-1..1", task="classify"
    )
    frames = RANDOM.integers(0, 256, (2, 16, 16, 3), np.uint8)
    expected = compute_softmax(run_stock_interpreter(original, frames[..., ::-1] / 127.5 - 1))
    scores = Recognizer(tmp_path / "wrapped.tflite").push(frames)[0].scores
    assert scores == pytest.approx(expected, abs=1e-5)


def test_fused_lstm_state_is_reset_for_every_window(tmp_path):
    x, states = Tensor((1, 10, 3)), [Tensor((1, 4)), Tensor((1, 4))]
    weights = [make_constant(RANDOM.normal(size=(4, width))) for width in [3] * 4 + [4] * 4]
    biases = [make_constant(np.full(4, bias)) for bias in (0, 3, 0, 0)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH)
    inputs = [x, *weights, *[ABSENT] * 3, *biases, ABSENT, ABSENT, *states, *[ABSENT] * 4]
    y = build.apply_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (1, 10, 4), options)
    graph = Graph({"x": x}, {"y": y})
    file = flatbuffer.ModelEditor(flatbuffer.write_graph(graph))
    for index in file.main.operators[0].inputs[18:20]:
        file.main.tensors[index].isVariable = True
    original = tmp_path / "original.tflite"
    original.write_bytes(
        file.serialize_model(Graph({"x": file.get_tensor(0)}, {"y": file.get_tensor(1)}))
    )
    wrap(original, tmp_path / "wrapped.tflite", **SENSOR)
    scores = Recognizer(tmp_path / "wrapped.tflite").push(SAMPLES)[-1].scores
    assert scores == pytest.approx(
        compute_softmax(run_stock_interpreter(original, SCALED[-10:])), abs=1e-5
    )


def test_model_with_hidden_state_is_rejected(tmp_path):
    original = write_stock_tflite(
        tmp_path / "original.tflite", (10, 3), [L.LSTM(4, stateful=True)], 1
    )
    with pytest.raises(EdgeHarError, match="keeps state"):
        wrap(original, tmp_path / "wrapped.tflite", **SENSOR)
    assert not (tmp_path / "wrapped.tflite").exists()


@pytest.mark.parametrize("name", ["v1_0.25_128", "v1_0.5_160", "v2_1.0_224"])
def test_mobilenet_is_wrapped_without_tensorflow(shared, tmp_path, name):
    directory, wrapped = shared / "models/pretrained", tmp_path / "wrapped.tflite"
    original = directory / f"mobilenet_{name}_quant.tflite"
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('imported TensorFlow')")
    command = [sys.executable, "-m", "edge_har.cli", "convert", original, "-o", wrapped, "--json"]
    command += ["--rate=5", "--color=rgb", "--pixels=-1..1"]
    command += ["--labels", directory / "imagenet_labels.txt"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert json.loads(printed)["window"] == 1
    side = int(name[-3:])
    image = cv2.resize(cv2.imread(directory / "movenet_reference/squat.bmp"), (side, side))
    recognizer = Recognizer(wrapped)
    scores = recognizer.push(image[..., ::-1])[0].scores
    assert np.array_equal(scores, run_stock_interpreter(original, image[..., ::-1]))
    assert recognizer.labels[scores.argmax()] == "dumbbell"


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("mobilenet_v1_0.25_128_quant", ["--rate=5"], "add --color"),
        ("mobilenet_v1_0.25_128_quant", ["--precision=int8"], "add --data"),
        ("movenet_single_pose_lightning_ptq", [], "not class scores"),
    ],
)
def test_invalid_arguments_report_cause(cli, shared, tmp_path, model, flags, message):
    path = shared / f"models/pretrained/{model}.tflite"
    result = cli("convert", path, "-o", tmp_path / "wrapped.tflite", *flags, check=False)
    assert result.returncode == 1 and message in result.stderr
