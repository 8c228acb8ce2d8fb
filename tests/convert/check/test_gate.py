"""The accuracy gate: precision selection, and detection of mismatched preprocessing."""

import cv2
import keras
import numpy as np
import pytest
from keras import layers as L

from edge_har import EdgeHarError, Recognizer
from edge_har.datasets import load_windows
from edge_har.model import Model
from edge_har_convert import convert
from edge_har_convert.check.gate import AccuracyGate, _split_calibration_and_test
from edge_har_convert.check.sensitivity import Encoder
from edge_har_convert.precisions import PRECISIONS
from edge_har_convert.tflite import flatbuffer
from tests.convert.oracle import SENSOR, build_sequential

LABELS = ["slow", "medium", "fast"]
MEAN, STD = 1000, 200
FLAGS = {"labels": LABELS, "rate": 20, "units": "mg", "mean": MEAN, "std": STD}


def generate_sine_windows(count, seed):
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, count)
    phases = (
        np.arange(32)[:, None] * (0.3 + 0.6 * y)[:, None, None] + random.random((count, 1, 3)) * 6
    )
    return (np.sin(phases) + random.normal(0, 0.2, phases.shape)).astype(np.float32), y


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    layers = [L.Conv1D(32, 5, 2, activation="relu"), L.GRU(32), L.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((32, 3)), *layers])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(*generate_sine_windows(600, 0), epochs=4, verbose=0)
    return model


@pytest.fixture
def data(tmp_path):
    x, y = generate_sine_windows(200, 1)
    np.savez(tmp_path / "raw.npz", x=x * STD + MEAN, y=y, classes=LABELS)
    np.savez(tmp_path / "scaled.npz", x=x, y=y, classes=LABELS)
    np.save(tmp_path / "unlabelled.npy", x * STD + MEAN)
    return tmp_path


def test_auto_measures_every_precision_and_retains_candidates(model, data):
    report = convert(model, data / "m.tflite", data=data / "raw.npz", keep_candidates=True, **FLAGS)
    assert [c.precision for c in report.candidates] == list(PRECISIONS)
    assert report.keras_accuracy > 0.95
    assert all(c.passed and c.accuracy > 0.95 for c in report.candidates)
    assert report.windows == 150
    sizes = {name: (data / f"m.{name}.tflite").stat().st_size for name in PRECISIONS}
    assert sizes["float32"] > sizes["float16"] > sizes["dynamic"]
    for name in PRECISIONS:
        assert Recognizer(data / f"m.{name}.tflite").spec.report["precision"] == name
    assert Recognizer(data / "m.tflite").spec.report["precision"] == report.precision


def test_without_data_auto_selects_float32_and_int8_is_rejected(model, tmp_path):
    assert convert(model, tmp_path / "m.tflite", **FLAGS).precision == "float32"
    with pytest.raises(EdgeHarError, match="--data"):
        convert(model, tmp_path / "m.tflite", precision="int8", **FLAGS)


@pytest.mark.parametrize("name", ["raw.npz", "unlabelled.npy"])
def test_precision_exceeding_max_drop_is_rejected(model, data, name):
    # An ignored channel of huge values leaves int8 no levels for those that matter.
    wide = keras.Sequential([keras.Input((32, 4)), L.Dense(3, use_bias=False, name="mix"), model])
    wide.layers[0].set_weights([np.eye(4, 3)])
    x, y = generate_sine_windows(200, 1)
    x = np.concatenate([x, np.random.default_rng(0).normal(0, 1e4, (200, 32, 1))], 2)
    np.savez(data / "raw.npz", x=x, y=y, classes=LABELS)
    np.save(data / "unlabelled.npy", x)
    flags = {"labels": LABELS, "rate": 20, "units": "raw", "no_scaling": True, "data": data / name}
    flags["force"] = True
    (output := data / "m.tflite").write_bytes(b"existing")
    with pytest.raises(
        EdgeHarError,
        match=r"int8 agrees with Keras on \d+\.\d% of 150.*--max-drop 1, most of all in mix",
    ):
        convert(wide, output, precision="int8", **flags)
    assert output.read_bytes() == b"existing"
    report = convert(wide, output, **flags)
    assert [(c.passed, c.float_layers) for c in report.candidates][2:] == [
        (True, []),
        (True, ["mix"]),
    ]
    convert(wide, output, keep_candidates=True, **flags)
    operators = flatbuffer.read_graph((data / "m.int8.tflite").read_bytes()).list_operators()
    assert [op.inputs[0].dtype for op in operators if op.code == "CONV_2D"] == [np.int8]
    assert convert(wide, output, precision="int8", max_drop=100, **flags).precision == "int8"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("raw.npz", {"mean": 0, "std": 1}),
        ("raw.npz", {"labels": ["medium", "fast", "slow"]}),
        ("scaled.npz", {}),
        ("unlabelled.npy", {"std": 1e6}),
    ],
)
def test_mismatched_preprocessing_aborts_conversion(model, data, name, changes):
    flags = FLAGS | changes | {"data": data / name, "precision": "float32"}
    with pytest.raises(EdgeHarError, match=r"preprocessing is probably wrong.*--mean"):
        convert(model, data / "m.tflite", **flags)
    assert not (data / "m.tflite").exists()
    convert(model, data / "m.tflite", max_drop=100, **flags)


def test_auto_rejects_low_agreement_despite_equal_accuracy(model, data, monkeypatch):
    agreements = iter([1.0, 0.9, 0.9, 0.9, 0.9])
    monkeypatch.setattr(Encoder, "find_float_layers", lambda _, precision, content: ([], content))
    monkeypatch.setattr(
        AccuracyGate, "evaluate_model", lambda gate, _: (next(agreements), gate.keras_accuracy)
    )
    flags = FLAGS | {"data": data / "raw.npz"}
    report = convert(model, data / "m.tflite", **flags)
    assert [c.precision for c in report.candidates if c.passed] == [report.precision] == ["float32"]
    assert convert(model, data / "m.tflite", precision="int8", **flags).precision == "int8"


def test_auto_selects_float32_if_data_is_too_short_to_split(model, tmp_path, caplog):
    flags = FLAGS | {"data": generate_sine_windows(1, 1)[0] * STD + MEAN}
    assert convert(model, tmp_path / "m.tflite", **flags).precision == "float32"
    assert "too short" in caplog.text
    with pytest.raises(EdgeHarError, match="too short"):
        convert(model, tmp_path / "m.tflite", precision="int8", **flags)


def test_auto_selects_float32_for_untrained_model_on_training_windows(model, data, caplog):
    convert(model, data / "m.tflite", **FLAGS | {"std": 1e6})
    spec = Recognizer(data / "m.tflite").spec
    windows = load_windows(data / "raw.npz", spec)
    assert convert(model, data / "m.tflite", spec=spec, data=windows).precision == "float32"
    assert "Keras itself predicts" in caplog.text


def test_int8_skips_depthwise_layer_with_low_range_channels(tmp_path):
    layers = [L.Conv1D(8, 3, use_bias=False), L.DepthwiseConv1D(3), L.Conv1D(96, 3), L.Flatten()]
    model, (x, _) = build_sequential((32, 3), *layers), generate_sine_windows(40, 0)

    def convert_and_list_conv_types():
        convert(model, tmp_path / "m.tflite", data=x, precision="int8", max_drop=100, **SENSOR)
        scores = [Model.load(tmp_path / "m.tflite").score_window(window) for window in x]
        assert np.abs(np.array(scores) - model(x)).max() < 0.05
        graph = flatbuffer.read_graph((tmp_path / "m.tflite").read_bytes())
        return [op.outputs[0].dtype.name for op in graph.list_operators() if "CONV" in op.code]

    assert convert_and_list_conv_types() == ["int8"] * 3
    gains = np.float32([1e-3] * 7 + [1])  # same outputs, with one large-range hidden channel
    layers[0].kernel.assign(layers[0].kernel * gains)
    layers[1].kernel.assign(layers[1].kernel / gains[:, None])
    assert convert_and_list_conv_types() == ["float32", "float32", "int8"]


def test_unknown_keyword_suggests_closest_match(model, tmp_path):
    for wrong, right in (("precison", "precision"), ("label", "labels")):
        with pytest.raises(EdgeHarError, match=f"no option {wrong}; did you mean {right}"):
            convert(model, tmp_path / "m.tflite", **{wrong: "x"})


def test_data_scaled_accepts_normalized_windows(model, data):
    report = convert(model, data / "m.tflite", data=data / "scaled.npz", data_scaled=True, **FLAGS)
    assert report.keras_accuracy > 0.95


@pytest.mark.parametrize("hop", [4, 16, 32])
def test_calibration_and_test_windows_are_disjoint(hop):
    random = np.random.default_rng(hop)
    signal = random.normal(size=(4000, 3))
    starts = random.permutation(np.arange(0, 3968, hop))
    chosen, tested = _split_calibration_and_test(
        np.array([signal[start : start + 32] for start in starts])
    )
    assert len(chosen) > 10 and tested.mean() >= 0.4
    assert np.abs(starts[chosen][:, None] - starts[tested]).min() >= 32


@pytest.mark.parametrize("shape", [(20, 3, 1), (60,), (3, 20), (4, 5, 3)])
def test_data_accepts_arrays_in_model_input_shape(shape, tmp_path):
    model = build_sequential(shape, L.Flatten())
    x = np.random.default_rng(0).normal(size=(30, *shape))
    options = {"rate": 20, "units": "g", "mean": [1, 2, 3], "std": [4, 2, 1], "window": 20}
    options |= {"data_scaled": True, "precision": "float32"}
    report = convert(model, tmp_path / "m.tflite", data=(x, model(x)), **options)
    assert (report.windows, report.keras_accuracy) == (30, 1)
    with pytest.raises(EdgeHarError, match="give data for this model"):
        convert(model, tmp_path / "m.tflite", data=np.ones((9, 20, 6)), **options)


def test_rotate_applies_to_the_videos_in_data(tmp_path):
    frame = np.zeros((16, 16, 3), np.uint8)
    frame[:8, :8] = 255
    video_path = tmp_path / "data/top right/a.mp4"
    video_path.parent.mkdir(parents=True)
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (16, 16))
    for _ in range(20):
        writer.write(frame)
    writer.release()
    # Each output is the brightness of one quadrant.
    pooling = L.AveragePooling3D((2, 8, 8))
    model = keras.Sequential([L.Input((2, 16, 16, 3)), pooling, L.Flatten(), L.Dense(4, "softmax")])
    model.set_weights([np.eye(4).repeat(3, axis=0), np.zeros(4)])
    labels = ["top left", "top right", "bottom left", "bottom right"]
    flags = {"labels": labels, "rate": 10, "color": "rgb", "pixels": "0..1", "max_drop": 100}
    flags |= {"data": tmp_path / "data", "precision": "float32"}
    assert convert(model, tmp_path / "rotated.tflite", rotate=90, **flags).keras_accuracy == 1
    assert convert(model, tmp_path / "unrotated.tflite", **flags).keras_accuracy == 0
