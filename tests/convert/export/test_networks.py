"""The exported C code matches the Python runtime on newly converted networks."""

import numpy as np
import pytest
from keras import layers as L
from keras import ops

from edge_har import EdgeHarError
from edge_har.model import Model
from edge_har_convert import convert
from edge_har_convert.export import export
from edge_har_train.recipes import RECIPES
from tests.convert.oracle import SENSOR, generate_steps, randomize_weights
from tests.convert.test_rules import OTHERS, RECURRENT, STREAMING, build_functional


def apply_uncommon_ops(x):
    size = ops.square(x) + 0.01
    both = [ops.log(size), ops.rsqrt(size), ops.exp(x), ops.maximum(x, size), ops.minimum(x, size)]
    return L.Conv1D(9, 3, activation="relu6")(ops.concatenate(both, -1))


def apply_2d_layers(x):
    x = L.Conv2D(3, (3, 2), (2, 1), "same")(L.Reshape((8, 3, 3))(x))
    x = L.DepthwiseConv2D(2, dilation_rate=(2, 1), depth_multiplier=2, activation="relu")(x)
    return L.AveragePooling2D(2, 1, "same")(x)


KINDS = (
    STREAMING
    | RECURRENT
    | OTHERS
    | {"rare functions": apply_uncommon_ops, "2-D layers": apply_2d_layers}
)
CHOSEN = ["causal dilated", "separable", "depthwise", "max pool", "mean pool", "pad and crop"]
CHOSEN += ["activation layers", "keras.ops", "gru", "every output", "bidirectional", "permuted"]
CHOSEN += ["attention over time", "squeeze and excite", "rare functions", "2-D layers"]


def convert_network(kind, directory, **options):
    path = directory / "model.tflite"
    convert(
        build_functional((24, 3), lambda x: L.Flatten()(KINDS[kind](x))), path, **SENSOR | options
    )
    return path, generate_steps(Model.load(path).spec, 150)


@pytest.mark.parametrize("kind", CHOSEN)
def test_c_matches_python_for_each_layer_type(kind, tmp_path, assert_c_matches_python):
    assert_c_matches_python(*convert_network(kind, tmp_path, hop=5))


@pytest.mark.parametrize("options", [{"hop": 5, "whole_window": True}, {"hop": 30}], ids=str)
def test_c_matches_python_for_whole_window_graphs(options, tmp_path, assert_c_matches_python):
    assert_c_matches_python(*convert_network("inception", tmp_path, **options))


@pytest.mark.parametrize(
    ("kind", "named"),
    [("strided", "GELU"), ("grouped", "CONV_2D with groups"), ("transformer", "BATCH_MATMUL")],
)
def test_unsupported_operator_error_names_the_operator(kind, named, tmp_path):
    path, _ = convert_network(kind, tmp_path)
    with pytest.raises(EdgeHarError, match=f"no kernel for .*{named}"):
        export(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["wisdm-lstm", "wisdm-cnn", "wisdm-cnn-lstm"])
def test_c_matches_python_for_wisdm_recipes(name, wisdm_samples, tmp_path, assert_c_matches_python):
    recipe, path = RECIPES[name], tmp_path / "model.tflite"
    convert(
        randomize_weights(recipe.build_models(6)[0]), path, spec=recipe.make_spec(tuple("abcdef"))
    )
    assert_c_matches_python(path, wisdm_samples[::4] / 5)


UCI_HAR = {"rate": 50, "channels": ["uci-har"], "no_scaling": True}
THIRD_PARTY_MODELS = {
    "accel_conv1d_st.h5": {"rate": 26, "hop": 13, "units": "g", "mean": 0, "std": 4},
    "accel_conv1d_respeck.keras": {"rate": 25, "units": "g", "no_scaling": True},
    "accel_lstm_ucihar.keras": UCI_HAR,
    "accel_cnn_lstm_ucihar.keras": UCI_HAR,
}


@pytest.mark.parametrize("name", THIRD_PARTY_MODELS)
def test_c_matches_python_for_third_party_models(
    name, shared, hapt_samples, tmp_path, assert_c_matches_python
):
    path = tmp_path / "model.tflite"
    convert(shared / "models/third_party" / name, path, **THIRD_PARTY_MODELS[name])
    total = hapt_samples[1000:1500]
    body = total - total.mean(axis=0)
    # The recording has no gyroscope, so other real motion fills its columns.
    width = len(Model.load(path).spec.input.channels)
    assert_c_matches_python(
        path, total if width == 3 else np.c_[body, body[::-1], total][:, :width]
    )


@pytest.mark.parametrize(
    ("precision", "tolerance", "for_micro"),
    [("float16", 1e-4, "float32"), ("dynamic", 0.02, "float32"), ("int8", 0.04, "int8")],
)
def test_c_matches_python_at_every_precision(
    precision, tolerance, for_micro, require_tflite_micro, tmp_path, caplog, assert_c_matches_python
):
    path, data = tmp_path / "model.tflite", tmp_path / "data.npy"
    np.save(data, np.random.default_rng(0).normal(0, 2, (200, 24, 3)).astype(np.float32))
    network = build_functional(
        (24, 3), lambda x: L.Dense(16, "relu")(L.Flatten()(L.Conv1D(12, 3)(x)))
    )
    convert(network, path, precision=precision, data=data, max_drop=100, hop=4, **SENSOR)
    assert_c_matches_python(path, generate_steps(Model.load(path).spec, 400), tolerance)

    caplog.clear()
    result = export(path, tmp_path / "out")
    assert (result.micro.precision, result.micro.arena_bytes > 1000) == (for_micro, True)
    assert (f"refuses {precision}" in caplog.text) == (precision != for_micro)
    assert ("--precision float32" in caplog.text) == (precision != for_micro)
    assert (result.c99.constant_bytes < 2 * network.count_params()) == (precision != "float16")
