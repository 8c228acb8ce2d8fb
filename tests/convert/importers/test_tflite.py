"""Third-party .tflite import: streaming scores match the stock interpreter on every window."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edge_har import EdgeHarError, Recognizer
from edge_har_convert import convert
from edge_har_convert.backend import keras, tf
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import ABSENT, Graph, Tensor, make_constant
from tests.convert.oracle import (
    SENSOR,
    VIDEO,
    assert_streams_like_keras,
    build_sequential,
    generate_steps,
    slice_windows,
)

L = keras.layers
RANDOM = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore:Statistics for quantized")


def write_stock_file(model, path, precision="float32", batch=1):
    specs = [tf.TensorSpec((batch, *model.inputs[0].shape[1:]))]
    function = tf.function(lambda x: model(x), autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([freeze_function(function)])
    converter.optimizations = [] if precision == "float32" else [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int8" in precision:  # a narrow range, so that the test input saturates
        examples = RANDOM.uniform(-1, 1, (9, 1, 1, *specs[0].shape[1:])).astype(np.float32)
        converter.representative_dataset = lambda: map(list, examples)
    if precision == "int8":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def freeze_function(function):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow=False)


def run_interpreter(path, windows):
    """Return the probabilities that a new stock interpreter computes for each window."""
    rows = []
    for x in windows / 255 if windows.dtype == np.uint8 else windows:
        interpreter = Interpreter(str(path))
        interpreter.allocate_tensors()
        (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
        x = np.moveaxis(x, -1, 0) if "litert" in path.name else x
        if (scale := source["quantization"][0]) != 0:
            x = np.clip(np.rint(x / scale) + source["quantization"][1], -128, 127)
        interpreter.set_tensor(source["index"], x.reshape(source["shape"]).astype(source["dtype"]))
        interpreter.invoke()
        (scale, zero_point), y = result["quantization"], interpreter.get_tensor(result["index"])
        y = (y.reshape(-1, y.shape[-1])[-1].astype(float) - zero_point) * (scale or 1)
        y = np.exp(y) / np.exp(y).sum() if "litert" in path.name or "logits" in path.name else y
        rows.append([1 - y[0], y[0]] if len(y) == 1 else y)
    return np.array(rows)


def assert_streams_like_interpreter(path, directory, **options):
    return assert_streams_like_keras(path, directory, run_interpreter, task="classify", **options)


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("fall_zak.tflite", SENSOR, 1e-4),
        ("resnet1d.litert.tflite", SENSOR | {"window": 128}, 1e-6),
        ("r2plus1d.litert.tflite", VIDEO, 1e-6),
        ("riscv_int8.tflite", SENSOR, 0.06),
    ],
)
def test_published_file_converts_to_streaming_model(shared, tmp_path, name, options, tolerance):
    path = shared / "models/imported" / name
    report = assert_streams_like_interpreter(path, tmp_path, tolerance=tolerance, **options)
    assert all(mode == "streams" for x, mode in report.layers.items() if "conv" in x.lower())
    assert report.costs["streaming"].macs < report.costs["whole window"].macs / 2


def test_int8_graph_without_streamable_layers_is_preserved(shared, tmp_path):
    path = shared / "models/imported/ei_int8.lite"
    report = assert_streams_like_interpreter(path, tmp_path, tolerance=1e-7, window=1, **SENSOR)
    assert report.precision == "unchanged"


def test_command_writes_streaming_model_without_tensorflow(shared, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('imported TensorFlow')")
    (tmp_path / "onnx.py").write_text("raise SystemExit('imported ONNX')")
    path = shared / "models/imported/riscv_int8.tflite"
    command = [sys.executable, "-m", "edge_har.cli", "convert", path, "-o", tmp_path / "m.tflite"]
    command += ["--rate=50", "--units=raw", "--no-scaling", "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert json.loads(printed)["layers"]["conv1d_1_1"] == "streams"


def build_dilated_layers():
    causal = L.Conv1D(4, 3, dilation_rate=2, padding="causal", activation="gelu")
    return [causal, L.SeparableConv1D(4, 3), L.LayerNormalization(), L.Dense(4), L.Flatten()]


def build_frame_layers():
    frames = [L.Reshape((24, 3, 1)), L.TimeDistributed(L.Conv1D(4, 2)), L.PReLU(shared_axes=[1, 2])]
    pool = L.AveragePooling2D((3, 1), 1, "same")
    return [*frames, L.Conv2D(4, 2, dilation_rate=(2, 1)), pool, L.GlobalMaxPooling2D()]


def build_unrolled_layers():
    recurrent = [
        L.GRU(4, return_sequences=True, unroll=True),
        L.LSTM(5, return_sequences=True, unroll=True),
    ]
    return [L.MaxPooling1D(4), *recurrent, L.GlobalAveragePooling1D()]


def build_conv_layers():
    first = [L.Conv1D(48, 3, activation="relu"), L.MaxPooling1D(), L.Conv1D(16, 3, padding="same")]
    return [*first, L.ReLU(), L.GlobalAveragePooling1D()]


@pytest.mark.parametrize(
    ("build_layers", "options", "modes"),
    [
        (build_dilated_layers, {"batch": None}, ["streams"] * 4),
        (build_frame_layers, {}, ["streams"] * 3),
        (lambda: [L.LSTM(5, return_sequences=True), L.GRU(6)], {}, ["lanes"] * 2),
        (lambda: [L.Conv1D(4, 3), L.Bidirectional(L.SimpleRNN(5, "relu"))], {}, ["streams"]),
        (
            lambda: [L.Conv1D(4, 3, 4), L.LSTM(5, unroll=True)],
            {"batch": None},
            ["streams", "lanes"],
        ),
        (build_unrolled_layers, {}, ["streams", "lanes", "lanes"]),
        (build_conv_layers, {"precision": "float16"}, ["streams"] * 3),
        (build_conv_layers, {"precision": "dynamic"}, ["streams"] * 3),
        (build_conv_layers, {"precision": "int8"}, ["streams"] * 3),
        (build_conv_layers, {"precision": "int8 with float ends"}, ["streams"] * 3),
    ],
)
def test_stock_tflite_file_converts_to_streaming_model(tmp_path, build_layers, options, modes):
    model = build_sequential((24, 3), *build_layers())
    path = write_stock_file(model, tmp_path / "stock.bin", **options)
    tolerance = 1e-4 if "float16" in options.get("precision", "float16") else 0.02
    report = assert_streams_like_interpreter(path, tmp_path, tolerance=tolerance, hop=4, **SENSOR)
    assert list(report.layers.values())[: len(modes)] == modes


def test_quantization_aware_ranges_are_preserved(tmp_path):
    def simulate_int8(x):  # a minimum of 0 is the only ReLU
        return tf.quantization.fake_quant_with_min_max_args(x, 0, 1.5)

    layers = [L.Conv1D(8, 3), L.Lambda(simulate_int8, lambda shape: shape), L.Flatten()]
    path = write_stock_file(build_sequential((24, 3), *layers), tmp_path / "aware.tflite")
    report = assert_streams_like_interpreter(path, tmp_path, tolerance=0.01, **SENSOR)
    assert "streaming" in report.costs


def test_int8_file_is_requantized_with_calibration_data(tmp_path):
    model = build_sequential((24, 3), *build_conv_layers())
    path = write_stock_file(model, tmp_path / "stock.tflite", "int8")
    options = {"data": RANDOM.normal(size=(40, 24, 3)), "precision": "int8", "max_drop": 100}
    report = assert_streams_like_interpreter(path, tmp_path, tolerance=0.03, **options, **SENSOR)
    assert report.precision == "int8" and "streaming" in report.costs


def test_fused_lstm_is_batched_and_clips_its_cell_state(tmp_path):
    x, states = Tensor((1, 10, 3)), [Tensor((1, 4)), Tensor((1, 4))]
    weights = [make_constant(RANDOM.normal(size=(4, width))) for width in [3] * 4 + [4] * 4]
    biases = [make_constant(np.full(4, bias)) for bias in (1, 3, 0, -1)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, 0.7)
    inputs = [x, *weights, *[ABSENT] * 3, *biases, ABSENT, ABSENT, *states, *[ABSENT] * 4]
    y = build.apply_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (1, 10, 4), options)
    file = flatbuffer.ModelEditor(flatbuffer.write_graph(Graph({"x": x}, {"y": y})))
    for index in file.main.operators[0].inputs[18:20]:
        file.main.tensors[index].isVariable = True
    (path := tmp_path / "logits.tflite").write_bytes(file.pack_model())
    report = assert_streams_like_interpreter(path, tmp_path, **SENSOR)
    assert list(report.layers.values()) == ["lanes"]


@pytest.mark.parametrize(
    ("layer", "operator"),
    [
        (lambda: L.Lambda(lambda x: tf.cumsum(x, 1)[:, -1] / 9, (4,)), "CUMSUM"),
        (lambda: L.LSTM(4, recurrent_activation="tanh"), "WHILE"),
    ],
)
def test_file_with_unsupported_operator_is_wrapped_and_operator_is_reported(
    tmp_path, layer, operator
):
    model = build_sequential((12, 3), L.Conv1D(4, 3), layer())
    path = write_stock_file(model, tmp_path / "stock.tflite")
    report = assert_streams_like_interpreter(path, tmp_path, **SENSOR)
    assert report.precision == "unchanged" and operator in report.blocker.reason
    with pytest.raises(EdgeHarError, match=f"cannot quantize.*{operator}.*omit --data"):
        convert(path, tmp_path / "half.tflite", precision="float16", **SENSOR)


def test_file_is_wrapped_if_lowered_outputs_differ(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "edge_har_convert.importers.tflite.model.FUSED_ACTIVATIONS", {0: "linear", 1: "tanh"}
    )
    path = shared / "models/imported/fall_zak.tflite"
    assert (
        "other outputs" in assert_streams_like_interpreter(path, tmp_path, **SENSOR).blocker.reason
    )


def test_saved_model_requires_trust_code_and_converts_to_streaming_model(tmp_path):
    model = build_sequential((16, 3), L.Conv1D(4, 3), L.BatchNormalization(), L.LSTM(4))
    model.export(tmp_path / "saved", verbose=False)
    with pytest.raises(EdgeHarError, match=r"SavedModel.*--trust-code"):
        convert(tmp_path / "saved", tmp_path / "m.tflite", **SENSOR)
    report = convert(tmp_path / "saved", tmp_path / "m.tflite", trust_code=True, **SENSOR)
    assert list(report.layers.values())[:2] == ["streams", "lanes"]
    recognizer = Recognizer(tmp_path / "m.tflite")
    steps = generate_steps(recognizer.spec, 40)
    scores = [x.scores for x in recognizer.push(steps)]
    np.testing.assert_allclose(scores, model(slice_windows(steps, recognizer.spec)), atol=1e-4)
