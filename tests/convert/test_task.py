"""Task inference, output and input layouts, and the accuracy gate for each task."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers as L

from edge_har import EdgeHarError, Recognizer
from edge_har_convert import convert
from edge_har_convert.check.agreement import compute_agreement
from edge_har_convert.wrapping import wrap
from tests.convert.oracle import SENSOR, build_sequential
from tests.convert.test_wrapping import write_stock_tflite

WINDOWS = np.random.default_rng(0).normal(size=(40, 10, 3)).astype(np.float32)


def build_model(units, activation=None, loss=None):
    model = build_sequential((10, 3), L.Flatten(), L.Dense(units, activation), head=False)
    if loss:
        model.compile("sgd", loss)
    return model


def predict_first_window(path):
    (prediction,) = Recognizer(path).push(WINDOWS[0])
    return prediction


@pytest.mark.parametrize("suffix", ["keras", "h5", None])
@pytest.mark.parametrize(
    ("loss", "task", "activation"),
    [
        ("mse", "regression", keras.activations.linear),
        (keras.losses.Huber(), "regression", keras.activations.linear),
        (keras.losses.BinaryCrossentropy(from_logits=True), "multilabel", keras.ops.sigmoid),
        (
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            "classify",
            keras.ops.softmax,
        ),
    ],
)
def test_task_is_inferred_from_saved_loss(loss, task, activation, suffix, tmp_path):
    source = model = build_model(3, loss=loss)
    if suffix:
        model.save(source := tmp_path / f"m.{suffix}")
    assert convert(source, tmp_path / "m.tflite", **SENSOR).task == task
    expected = np.asarray(activation(model(WINDOWS[:1])))[0]
    assert predict_first_window(tmp_path / "m.tflite").scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("units", "activation", "options", "task", "score_count"),
    [
        (3, "softmax", {}, "classify", 3),
        (3, "sigmoid", {}, "multilabel", 3),
        (1, "sigmoid", {}, "classify", 2),
        (1, "sigmoid", {"labels": ["fall"]}, "multilabel", 1),
        (1, "relu", {"task": "regression"}, "regression", 1),
    ],
)
def test_task_is_inferred_from_activation(units, activation, options, task, score_count, tmp_path):
    model, path = build_model(units, activation), tmp_path / "m.tflite"
    convert(model, path, **SENSOR | options)
    scores = predict_first_window(path).scores
    assert (Recognizer(path).spec.task, len(scores)) == (task, score_count)
    assert scores[-units:] == pytest.approx(np.asarray(model(WINDOWS[:1]))[0], abs=1e-5)
    stored = json.loads(zipfile.ZipFile(path).read("edge_har.json"))
    expected = (1, None) if task == "classify" else (2, task)  # 0.2.0 refuses any other format
    assert (stored["format"], stored.get("task")) == expected


@pytest.mark.parametrize(
    ("activation", "loss"), [(None, None), ("tanh", None), (None, "hinge"), ("sigmoid", "mse")]
)
def test_unknown_task_requires_flag(activation, loss, tmp_path):
    with pytest.raises(EdgeHarError, match="add --task classify"):
        convert(build_model(3, activation, loss), tmp_path / "m.tflite", **SENSOR)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("activation", "loss", "options", "is_listed"),
    [
        (None, None, {}, True),
        ("sigmoid", "mse", {}, True),
        (None, None, {"task": "classify"}, False),
        (None, "mse", {}, False),
        ("softmax", None, {}, False),
    ],
)
def test_missing_task_is_listed_with_input_flags(activation, loss, options, is_listed, tmp_path):
    with pytest.raises(EdgeHarError, match=r"--rate.*--units") as error:
        convert(build_model(3, activation, loss), tmp_path / "m.tflite", **options)
    assert ("--task" in str(error.value)) == is_listed


def test_wrapped_model_records_task(tmp_path):
    layers = [L.Flatten(), L.Dense(3)]
    source = write_stock_tflite(tmp_path / "linear.tflite", (10, 3), layers, 1)
    with pytest.raises(EdgeHarError, match="add --task"):
        wrap(source, tmp_path / "m.tflite", **SENSOR)
    with pytest.raises(EdgeHarError, match=r"--rate.*--task"):
        wrap(source, tmp_path / "m.tflite")
    wrap(source, tmp_path / "raw.tflite", task="regression", **SENSOR)
    source = write_stock_tflite(
        tmp_path / "sigmoid.tflite", (10, 3), [*layers, L.Activation("sigmoid")], 1
    )
    assert wrap(source, tmp_path / "m.tflite", **SENSOR).task == "multilabel"
    logits = predict_first_window(tmp_path / "raw.tflite").scores
    probabilities = predict_first_window(tmp_path / "m.tflite").scores
    assert probabilities == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)


def test_class_axis_is_inferred_from_labels_or_softmax(tmp_path):
    layers = [L.Conv1D(6, 3, padding="causal"), L.Permute((2, 1))]
    model, path = build_sequential((10, 3), *layers, head=False), tmp_path / "m.tflite"
    expected = np.asarray(keras.ops.softmax(model(WINDOWS[:1])[0, :, -1]))
    with pytest.raises(EdgeHarError, match=r"class axis.*--labels with 6 or 10 names"):
        convert(model, path, task="classify", **SENSOR)
    convert(model, path, task="classify", labels=list("abcdef"), **SENSOR)
    assert predict_first_window(path).scores == pytest.approx(expected, abs=1e-5)
    convert(keras.Sequential([keras.Input((10, 3)), model, L.Softmax(1)]), path, **SENSOR)
    assert predict_first_window(path).scores == pytest.approx(expected, abs=1e-5)
    source = write_stock_tflite(tmp_path / "stock.tflite", (10, 3), [model], 1)
    wrap(source, tmp_path / "w.tflite", task="classify", labels=list("abcdef"), **SENSOR)
    assert predict_first_window(tmp_path / "w.tflite").scores == pytest.approx(expected, abs=1e-5)


def test_input_with_more_channels_than_steps_requires_window(tmp_path):
    model, path = build_sequential((6, 128), L.Flatten()), tmp_path / "m.tflite"
    with pytest.raises(EdgeHarError, match=r"--window N .*6 or 128"):
        convert(model, path, **SENSOR)
    for window, channel_count in ((128, 6), (6, 128)):
        convert(model, path, window=window, **SENSOR)
        assert Recognizer(path).spec.input.step_shape == (channel_count,)


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_gate_rejects_lossy_precision(task, tmp_path):
    # An unused channel with a large range leaves int8 no levels for the other channels.
    model = keras.Sequential([keras.Input((10, 4)), L.Dense(3, use_bias=False), build_model(3)])
    model.layers[0].set_weights([np.eye(4, 3)])
    x = np.concatenate([WINDOWS, 1e4 * WINDOWS[::-1, :, :1]], 2)
    np.savez(tmp_path / "data.npz", x=x, y=model(x))
    options = SENSOR | {"task": task, "data": tmp_path / "data.npz"}
    report = convert(model, tmp_path / "m.tflite", **options)
    passed = {candidate.precision: candidate.passed for candidate in report.candidates}
    assert passed["float32"] and not passed["int8"] and report.keras_accuracy is None
    with pytest.raises(EdgeHarError, match=r"int8 .*--max-drop"):
        convert(model, tmp_path / "m.tflite", precision="int8", **options | {"data": (x, model(x))})


def test_agreement_detects_errors_that_preserve_argmax():
    expected = np.float32([[0.9, 0.6], [0.7, 0.2]])
    scores = expected - np.float32([0, 0.15])
    assert compute_agreement("classify", scores, expected) == 1
    assert compute_agreement("multilabel", scores, expected) == 0.5
    assert compute_agreement("regression", scores, expected) == pytest.approx(1 - 0.15 / 0.2)
