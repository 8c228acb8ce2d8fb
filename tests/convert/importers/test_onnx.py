"""ONNX import: score equivalence with ONNX Runtime, and errors for invalid files."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from edge_har import EdgeHarError, Recognizer
from edge_har_convert import convert
from edge_har_convert.importers.onnx.model import onnxruntime  # with its telemetry disabled
from tests.convert.oracle import SENSOR, VIDEO, assert_streams_like_keras

CLASSIFY = {"task": "classify"}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def assert_streams_like_onnx_runtime(path, directory, axes, **options):
    """Assert streaming scores match ONNX Runtime; `axes` permutes a window to the input layout."""
    session = onnxruntime.InferenceSession(path)

    def compute_scores(_, windows):
        windows = (windows / 255 - MEAN) / STD if windows.dtype == np.uint8 else windows
        inputs = (
            {session.get_inputs()[0].name: np.float32(x.transpose(axes))[None]} for x in windows
        )
        odds = np.exp([session.run(None, x)[0].ravel() for x in inputs])
        return odds / odds.sum(1, keepdims=True)

    # The samples have untrained weights, so their scores vary little.
    return assert_streams_like_keras(path, directory, compute_scores, 1e-6, **CLASSIFY, **options)


SAMPLES = {
    # name: axes, and the number of layers that read the whole window
    "gru": ((0, 1), 1),
    "bilstm": ((0, 1), 3),
    "tinyhar": ((0, 1), 2),
    "tcn": ((1, 0), 1),
    "resnet1d": ((1, 0), 2),
    "cnn_lstm_video": ((0, 3, 1, 2), 1),
    "r2plus1d": ((3, 0, 1, 2), 2),
}


@pytest.mark.parametrize("exporter", ["dynamo", "legacy_batch"])
@pytest.mark.parametrize("name", SAMPLES)
def test_pytorch_sample_converts_to_streaming_model(shared, tmp_path, name, exporter):
    axes, head_size = SAMPLES[name]
    options = SENSOR | {"window": 128} if len(axes) == 2 else VIDEO | {"mean": MEAN, "std": STD}
    path = shared / "models" / "imported" / f"{name}.{exporter}.onnx"
    report = assert_streams_like_onnx_runtime(path, tmp_path, axes, **options)
    assert list(report.layers.values()).count("whole window") == head_size


def test_command_converts_published_model_without_tensorflow(shared, tmp_path):
    program = "import sys; sys.modules.update(keras=None, tensorflow=None, torch=None); "
    program += "from edge_har.cli import main; main()"
    flags = [
        "-o",
        "m.tflite",
        "--rate",
        "50",
        "--units",
        "raw",
        "--no-scaling",
        "--task",
        "classify",
        "--json",
    ]
    path = shared / "models" / "imported" / "motionsense_cnn1d.onnx"
    command = [sys.executable, "-c", program, "convert", path, *flags]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert report["float32_error"] < 1e-5 and report["layers"]["conv3/Conv"] == "streams"


def write_model(path, body, shape="N, 3, 20", opset=17, **weight_shapes):
    """Write a graph from `x` to `y` in ONNX's text format, with random weights."""
    imports = f'"" : {opset}, "custom" : 1'
    graph = f"network (float[{shape}] x) => (float[N, K] y) {{ {body} }}"
    model = parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> {graph}")
    for name, size in weight_shapes.items():
        weight = np.random.default_rng(0).normal(0, 0.3, size).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


CONV_AND_MEAN = "c = Conv(x, w) y = ReduceMean <axes = [2], keepdims = 0> (c)"


def test_dynamic_time_axis_after_channels_is_set_by_window_argument(tmp_path):
    path = write_model(tmp_path / "m.onnx", CONV_AND_MEAN, "N, 3, T", w=(4, 3, 3))
    report = assert_streams_like_onnx_runtime(path, tmp_path, (1, 0), window=30, **SENSOR)
    assert report.layers["c"] == "streams"


def test_tf2onnx_style_graph_converts_to_streaming_model(tmp_path):
    body = """
        wide = Unsqueeze <axes = [1]> (x)
        first = Transpose <perm = [0, 3, 1, 2]> (wide)
        c = Conv <auto_pad = "SAME_UPPER"> (first, w)
        p = AveragePool <kernel_shape = [1, 3], strides = [1, 2], ceil_mode = 1> (c)
        narrow = Squeeze <axes = [2]> (p)
        steps = Transpose <perm = [2, 0, 1]> (narrow)
        all, last = GRU <hidden_size = 2, activations = ["Sigmoid", "Relu"]> (steps, k, r, b)
        y = Squeeze <axes = [0]> (last)"""
    weights = {"w": (4, 3, 1, 4), "k": (1, 6, 4), "r": (1, 6, 2), "b": (1, 12)}
    path = write_model(tmp_path / "m.onnx", body, "N, 20, 3", 11, **weights)
    report = assert_streams_like_onnx_runtime(path, tmp_path, (0, 1), **SENSOR)
    assert report.layers == {"c": "streams", "p": "streams", "all": "lanes"}


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("a = Round(x) b = Sign(a) y = Flatten(b)", {}, "ONNX operator Round, Sign;"),
        ("a = custom.Shift(x) y = Flatten(a)", {}, "ONNX operator custom.Shift;"),
        ("a = Erf(x) y = Flatten(a)", {}, "Erf in a is not part of a GELU"),
        ("a = MaxPool <kernel_shape = [2], dilations = [2]> (x) y = Flatten(a)", {}, "MaxPool is"),
        ("y = Flatten(x)", {"opset": 10}, "opset 10; export it with 11"),
        ("y = Flatten(x)", {"shape": "32, 3, 20"}, r"\(32, 3, 20\).*a batch of 1"),
    ],
)
def test_unsupported_model_error_names_the_cause(tmp_path, body, options, message):
    path = write_model(tmp_path / "m.onnx", body, **options)
    with pytest.raises(EdgeHarError, match=message):
        convert(path, tmp_path / "m.tflite", window=20, **SENSOR, **CLASSIFY)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("content", [b"", b"not a model", b"\x08\x09\x3a\xff"])
def test_corrupt_file_is_rejected(tmp_path, content):
    (path := tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(EdgeHarError, match="export it"):
        convert(path, tmp_path / "m.tflite", **SENSOR)


@pytest.mark.parametrize("location", ["../weights", "{}/weights", "link", "linked/weights"])
def test_external_weights_outside_model_directory_are_rejected(tmp_path, location):
    (directory := tmp_path / "model").mkdir()
    model = onnx.load(path := write_model(directory / "m.onnx", CONV_AND_MEAN, w=(4, 3, 3)))
    (weights,) = model.graph.initializer
    for copy in (tmp_path / "weights", directory / "weights"):
        copy.write_bytes(weights.raw_data)
    (directory / "link").symlink_to(tmp_path / "weights")
    (directory / "linked").symlink_to(tmp_path)
    weights.ClearField("raw_data")
    weights.data_location, entry = (
        onnx.TensorProto.EXTERNAL,
        weights.external_data.add(key="location"),
    )

    def convert_with_location(value):
        entry.value = value
        path.write_bytes(model.SerializeToString())
        convert(path, tmp_path / "m.tflite", window=20, force=True, **SENSOR, **CLASSIFY)

    convert_with_location("weights")
    with pytest.raises(EdgeHarError, match="external weights"):
        convert_with_location(location.format(tmp_path))


@pytest.mark.parametrize("name", ["m.pt", "m.PTH"])
def test_checkpoint_error_suggests_torch_onnx_export(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps({}))
    with pytest.raises(EdgeHarError, match=r"torch\.onnx\.export\("):
        convert(tmp_path / name, tmp_path / "m.tflite")


@pytest.mark.parametrize(("scaling", "version"), [({}, 1), ({"mean": MEAN, "std": STD}, 2)])
def test_format_version_is_2_only_with_frame_normalization(tmp_path, scaling, version):
    body = "c = Conv(x, w) g = GlobalAveragePool(c) y = Flatten(g)"
    path = write_model(tmp_path / "m.onnx", body, "N, 3, 4, 16, 16", w=(2, 3, 2, 3, 3))
    convert(path, tmp_path / "m.tflite", **VIDEO, **scaling, **CLASSIFY)
    fields = json.loads(Recognizer(tmp_path / "m.tflite").spec.to_json())
    assert (fields["format"], fields["input"].get("std")) == (version, scaling.get("std"))


@pytest.mark.parametrize(
    ("shape", "scaling", "message"),
    [
        ("N, 3, 3, 16, 16", {}, "cannot distinguish the colour axis"),
        ("N, 3, 4, 16, 16", {"mean": MEAN}, "--mean M --std S together"),
        ("N, 3, 4, 16, 16", {"mean": [0, 0], "std": STD}, "mean needs 1 or 3 values"),
    ],
)
def test_ambiguous_video_input_is_rejected(tmp_path, shape, scaling, message):
    path = write_model(tmp_path / "m.onnx", "y = Flatten(x)", shape)
    with pytest.raises(EdgeHarError, match=message):
        convert(path, tmp_path / "m.tflite", **VIDEO, **scaling, **CLASSIFY)
