"""Models with several inputs or outputs convert without a wrapper."""

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har_convert import convert
from edge_har_convert.backend import keras, tf
from edge_har_convert.wrapping import wrap
from tests.convert.oracle import SENSOR, assert_streams_like_keras, randomize_weights

L = keras.layers


def build_branches(**shapes):
    inputs = [keras.Input(shape, 1, name=name) for name, shape in shapes.items()]
    series = [L.Permute((2, 1))(x) if x.shape[1] < x.shape[2] else x for x in inputs]
    features = L.Concatenate()([L.GlobalMaxPooling1D()(L.Conv1D(4, 3)(x)) for x in series])
    heads = [L.Dense(2, "softmax", name="person"), L.Dense(3, "softmax", name="activity")]
    return randomize_weights(keras.Model(inputs, [head(features) for head in heads]))


def make_oracle(model, split_windows):
    return lambda _, windows: np.array([model(split_windows(x[None]))[1][0] for x in windows])


@pytest.mark.parametrize(
    ("shapes", "options", "split_windows"),
    [
        ([(12, 3), (12, 3)], {}, lambda x: np.split(x, 2, -1)),
        ([(12, 3), (12, 2)], {"input_names": "gyro,acc"}, lambda x: [x[..., 2:], x[..., :2]]),
        ([(3, 12), (3, 12)], {"window": 12}, lambda x: np.split(x.swapaxes(1, 2), 2, 1)),
        ([(12, 3), (12, 3)], {"channels": "one,two,three"}, lambda x: [x, x]),
    ],
    ids=["concatenated", "reordered", "channels first", "shared"],
)
def test_channels_are_split_across_keras_inputs(tmp_path, shapes, options, split_windows):
    model = build_branches(acc=shapes[0], gyro=shapes[1])
    oracle, options = make_oracle(model, split_windows), options | SENSOR
    report = assert_streams_like_keras(model, tmp_path, oracle, output_name="activity", **options)
    assert list(report.layers.values()).count("streams") == 2


def test_tflite_inputs_and_output_are_selected_when_streamed_and_wrapped(tmp_path, monkeypatch):
    model = build_branches(acc=(12, 3), gyro=(12, 2))
    (path := tmp_path / "two.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_keras_model(model).convert()
    )
    oracle = make_oracle(model, lambda x: [x[..., :3], x[..., 3:]])
    assert (
        "streaming"
        in assert_streams_like_keras(path, tmp_path, oracle, output_name="output_1", **SENSOR).costs
    )
    monkeypatch.setattr("tests.convert.oracle.convert", wrap)
    assert_streams_like_keras(path, tmp_path, oracle, output_name="output_1", force=True, **SENSOR)


def test_input_unused_by_selected_output_is_pruned(tmp_path):
    inputs = [keras.Input((12, 3)), keras.Input((5,))]
    outputs = {
        "pace": L.Dense(1)(inputs[1]),
        "activity": L.Dense(3, "softmax")(L.GRU(4)(inputs[0])),
    }
    model = randomize_weights(keras.Model(inputs, outputs))

    def compute_expected_scores(_, windows):
        return np.asarray(model([windows, np.zeros((len(windows), 5))])["activity"])

    assert_streams_like_keras(
        model, tmp_path, compute_expected_scores, output_name="activity", **SENSOR
    )


@pytest.mark.parametrize(
    ("gyro", "options", "message"),
    [
        ((12, 3), {}, r"2 outputs; give --output-name person\|activity"),
        ((12, 3), {"output_name": 2}, "no output 2"),
        ((12, 3), {"output_name": 1, "input_names": "acc"}, "--input-names acc,gyro"),
        ((6, 3), {"output_name": 1}, r"acc \(12, 3\), gyro \(6, 3\) do not have the same steps"),
    ],
)
def test_endpoint_error_lists_model_inputs_or_outputs(tmp_path, gyro, options, message):
    with pytest.raises(EdgeHarError, match=message):
        convert(build_branches(acc=(12, 3), gyro=gyro), tmp_path / "m.tflite", **options, **SENSOR)
