"""Loading of Keras 2 and Keras 3 files, and rejection of untrusted code."""

import base64
import inspect
import json
import marshal
import shutil
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L

from edge_har import EdgeHarError, Recognizer
from edge_har_convert import convert, load_model
from edge_har_convert.importers.keras.bytecode import is_compatible
from tests.convert.oracle import (
    SENSOR,
    VIDEO,
    assert_streams_like_keras,
    build_sequential,
    compute_keras_scores,
)
from tests.convert.test_rules import build_functional

KERAS_2 = Path(__file__).parents[1] / "keras2"
LAMBDAS = {"lambda_function": lambda x: 2 * x}


@pytest.mark.parametrize("name", ["functional", "time_distributed", "odd_spellings"])
@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_keras_2_files_reproduce_keras_2_outputs(name, suffix, tmp_path):
    expected = np.load(KERAS_2 / "answers.npz")
    options = SENSOR | {"hop": 24, "trust_code": name == "odd_spellings"}
    convert(KERAS_2 / f"{name}.{suffix}", tmp_path / "m.tflite", custom_objects=LAMBDAS, **options)
    predictions = Recognizer(tmp_path / "m.tflite").push(np.concatenate(expected["x"]))
    np.testing.assert_allclose([p.scores for p in predictions], expected[name], atol=1e-5)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_lambda_from_another_python_version_is_not_executed(suffix):
    with pytest.raises(
        EdgeHarError, match=r"Python version.*def lambda_function.*--custom-objects"
    ):
        load_model(KERAS_2 / f"odd_spellings.{suffix}", trust_code=True)


def test_bytecode_of_this_python_version_is_compatible():
    functions = [x for _, x in inspect.getmembers(json.JSONEncoder, inspect.isfunction)]
    functions += [x for _, x in inspect.getmembers(shutil, inspect.isfunction)]
    assert all(is_compatible(base64.encodebytes(marshal.dumps(x.__code__))) for x in functions)
    assert not any(map(is_compatible, ["", "4wAA", "not base64"]))


def test_sequential_config_as_layer_list_loads(tmp_path):
    with h5py.File(shutil.copy(KERAS_2 / "time_distributed.h5", tmp_path / "m.h5"), "r+") as file:
        saved = json.loads(file.attrs["model_config"])
        file.attrs["model_config"] = json.dumps(saved | {"config": saved["config"]["layers"][1:]})
    expected = np.load(KERAS_2 / "answers.npz")
    scores = load_model(tmp_path / "m.h5")(expected["x"])
    np.testing.assert_allclose(scores, expected["time_distributed"], atol=1e-5)


THIRD_PARTY_MODELS = [
    "accel_cnn_lstm_ucihar.keras",
    "accel_conv1d_respeck.keras",
    "accel_conv1d_st.h5",
]
THIRD_PARTY_MODELS += ["accel_lstm_ucihar.keras", "pose_bilstm_exercise.h5", "pose_lstm_swing.h5"]
THIRD_PARTY_MODELS += ["convlstm_ucf50.h5", "lrcn_ucf50.h5"]


@pytest.mark.parametrize("name", THIRD_PARTY_MODELS)
def test_third_party_models_match_keras(name, shared, tmp_path):
    def compute_expected_scores(path, windows):
        scores = compute_keras_scores(model, windows / 4 if "std" in options else windows)
        return np.concatenate([1 - scores, scores], 1) if scores.shape[1] == 1 else scores

    path = shared / "models" / "third_party" / name
    model = load_model(path)
    options = VIDEO if "ucf50" in name else SENSOR
    if name == "accel_conv1d_st.h5":
        options = {"rate": 26, "units": "g", "mean": 0, "std": 4}
    if name == "pose_lstm_swing.h5":  # 10 × 132 could also be 132 steps of 10 channels
        options = SENSOR | {"window": 10}
    assert_streams_like_keras(path, tmp_path, compute_expected_scores, **options)


@pytest.mark.parametrize(("saved", "named"), [("keras", "h5"), ("h5", "keras"), ("h5", "bin")])
def test_format_is_detected_from_content_not_extension(saved, named, tmp_path):
    frame = keras.Input((4, 3))
    inner = keras.Model(frame, L.Flatten()(L.SeparableConv1D(4, 2)(frame)))
    model = build_sequential((12, 3), L.Reshape((3, 4, 3)), L.TimeDistributed(inner), L.GRU(3))
    model.save(tmp_path / f"a.{saved}")
    path = shutil.move(tmp_path / f"a.{saved}", tmp_path / f"b.{named}")
    assert_streams_like_keras(path, tmp_path, lambda _, x: compute_keras_scores(model, x), **SENSOR)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_keras_ops_and_tensorflow_activations_load_without_trust_code(suffix, tmp_path):
    def apply_layers(x):
        x = L.LayerNormalization([1, 2])(L.Dense(3, tf.nn.relu)(x) + x / 2)
        return L.Dense(4, tf.nn.softmax)(L.Add()([x, L.Attention()([x, x])])[:, -1])

    model, windows = (
        build_functional((8, 3), apply_layers),
        np.random.default_rng(0).normal(size=(2, 8, 3)),
    )
    model.save(path := tmp_path / f"m.{suffix}")
    loaded = load_model(path, custom_objects={"Add": L.Add})  # as a script's imports give
    np.testing.assert_allclose(loaded(windows), model(windows), atol=1e-6)


def test_training_only_config_loads_without_custom_objects(tmp_path):
    class Odd(keras.regularizers.L2):
        pass

    model = build_sequential((8, 3), L.GRU(3, kernel_regularizer=Odd(), dtype="mixed_float16"))
    model.compile("adam", loss=lambda y, p: y - p)
    model.save(tmp_path / "m.keras")
    assert convert(tmp_path / "m.keras", tmp_path / "m.tflite", **SENSOR).float32_error < 1e-5


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_lambda_executes_only_with_trust_code(suffix, tmp_path, monkeypatch):
    def record_call_and_accumulate(x):
        __import__("os").environ["LAMBDA_RAN"] = "yes"
        return tf.math.cumsum(x, 1)

    record_call_and_accumulate.__name__ = "<lambda>"
    model = build_sequential(
        (8, 3), L.Lambda(record_call_and_accumulate, (8, 3), name="cumsum"), L.GRU(3)
    )
    model.save(path := tmp_path / f"m.{suffix}")
    monkeypatch.setenv("LAMBDA_RAN", "no")
    with pytest.raises(EdgeHarError, match=r"cumsum.*--trust-code"):
        convert(path, tmp_path / "m.tflite", **SENSOR)
    assert __import__("os").environ["LAMBDA_RAN"] == "no"
    options = SENSOR | {"trust_code": True}
    assert_streams_like_keras(
        path, tmp_path, lambda _, x: compute_keras_scores(model, x), **options
    )


CUSTOM = """
import keras
class Gate(keras.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], name="gain")
    def call(self, x):
        return x * keras.ops.sigmoid(x * self.gain)
"""


def test_custom_layer_streams_with_trust_code_and_custom_objects(cli, tmp_path):
    scope = {"__name__": "mine"}
    exec(CUSTOM, scope)
    build_sequential((20, 3), scope["Gate"](name="mine"), L.GRU(3)).save(
        path := tmp_path / "m.keras"
    )
    with pytest.raises(EdgeHarError, match=r"mine.*Gate.*--trust-code"):
        load_model(path)
    with pytest.raises(EdgeHarError, match=r"Gate.*--custom-objects"):
        load_model(path, trust_code=True)
    (tmp_path / "mine.py").write_text(CUSTOM)
    flags = ["--rate", 20, "--units", "g", "--no-scaling", "--json", "--trust-code"]
    flags += ["--custom-objects", tmp_path / "mine.py"]
    result = cli("convert", path, "-o", tmp_path / "o.tflite", *flags)
    assert "lanes" in json.loads(result.stdout)["layers"].values()


@pytest.mark.parametrize(
    "activation",
    [
        {"class_name": "function", "module": "os", "config": "system"},
        {"class_name": "function", "module": "keras.utils", "config": "get_file"},
        {"class_name": "TFSMLayer", "module": "keras.layers", "config": {}},
    ],
)
def test_config_referencing_external_code_is_rejected(activation, tmp_path):
    build_sequential((8, 3), L.Flatten()).save(tmp_path / "a.keras")
    with (
        zipfile.ZipFile(tmp_path / "a.keras") as a,
        zipfile.ZipFile(tmp_path / "b.keras", "w") as b,
    ):
        config = json.loads(a.read("config.json"))
        config["config"]["layers"][-1]["config"]["activation"] = activation
        for name in a.namelist():
            b.writestr(name, json.dumps(config) if name == "config.json" else a.read(name))
    with pytest.raises(EdgeHarError, match="--trust-code"):
        load_model(tmp_path / "b.keras")


def test_corrupt_files_raise_single_line_errors(tmp_path):
    model = build_sequential((8, 3), L.GRU(3))
    model.save_weights(tmp_path / "only.weights.h5")
    (tmp_path / "text.h5").write_text("hello")
    for suffix in ("h5", "keras"):
        model.save(path := tmp_path / f"cut.{suffix}")
        path.write_bytes(path.read_bytes()[:3000])
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file.attrs["model_config"] = "[" * 100_000
    cases = {"only.weights.h5": "only weights", "text.h5": "not a complete Keras", "": "directory"}
    cases |= {"cut.h5": "cannot open", "cut.keras": "not a complete", "no": "not exist"}
    for name, cause in (cases | {"deep.h5": "cannot open"}).items():
        with pytest.raises(EdgeHarError, match=cause) as error:
            load_model(tmp_path / name)
        assert "\n" not in str(error.value)


def test_unsupported_model_error_names_the_layer(tmp_path):
    odd = L.Lambda(lambda x: tf.linalg.inv(x + 3 * tf.eye(3)), (3, 3), name="inverse")
    with pytest.raises(EdgeHarError, match=r"layer inverse.*rebuild"):
        convert(build_sequential((3, 3), odd, L.Flatten()), tmp_path / "m.tflite", **SENSOR)
    cell = L.RNN(L.LSTMCell(2), stateful=True, name="keeps")
    stateful = keras.Sequential([keras.Input((4, 3), batch_size=1), cell])
    with pytest.raises(EdgeHarError, match=r"layer keeps.*stateful=False"):
        convert(stateful, tmp_path / "m.tflite", **SENSOR)
    assert not list(tmp_path.iterdir())


def test_json_and_weights_load_as_one_model(tmp_path):
    model = build_sequential((8, 3), L.Conv1D(4, 3), L.BatchNormalization(), L.GRU(3))
    (path := tmp_path / "net.json").write_text(model.to_json())
    with pytest.raises(EdgeHarError, match="give --weights"):
        load_model(path)
    model.save_weights(tmp_path / "net.weights.h5")
    x = np.random.default_rng(0).normal(size=(2, 8, 3))
    np.testing.assert_array_equal(load_model(path)(x), model(x))
    (tmp_path / "net.weights.h5").rename(weights := tmp_path / "other.h5")
    assert convert(path, tmp_path / "m.tflite", weights=weights, **SENSOR).float32_error < 1e-4
    path.write_text(build_sequential((8, 3), L.Lambda(lambda x: x + 1)).to_json())
    with pytest.raises(EdgeHarError, match="--trust-code"):
        load_model(path, weights=weights)


def test_keras_2_json_and_weights_load_as_one_model(shared, tmp_path):
    original = shared / "models/third_party/pose_lstm_swing.h5"
    with h5py.File(original) as file, h5py.File(tmp_path / "net.h5", "w") as weights:
        config = json.loads(file.attrs["model_config"]) | {"keras_version": "2.8.0"}
        weights.attrs.update(file["model_weights"].attrs)
        for name, group in file["model_weights"].items():
            file.copy(group, weights, name)
    (path := tmp_path / "net.json").write_text(json.dumps(config))
    expected = load_model(original)
    x = np.random.default_rng(0).normal(size=(2, *expected.inputs[0].shape[1:]))
    np.testing.assert_array_equal(load_model(path)(x), expected(x))
