"""Time one prediction of imported ONNX networks against their Keras twins and other runtimes.

    python -m benchmarks.imported [--quantized] DIRECTORY [NETWORK...]

DIRECTORY holds the ONNX files. A twin has the same layers in Keras and random weights. Everything
runs on one thread, interleaved. edge-har is timed through `Recognizer.push`, and the peers get a
window that is already assembled and scaled. Stock TFLite runs the `.litert.tflite` beside a file,
or else the twin, unless unrolling its recurrence would take minutes.

The default compares float32. With `--quantized`, each runtime's fastest accurate variant counts.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.peers import onnx_runtimes, tflite
from benchmarks.race import CALIBRATION_WINDOWS, FLOAT_TOLERANCE, PEERS, QUANTIZED_TOLERANCE, STOCK
from edge_har import Recognizer
from edge_har.timing import make_push_workload, measure_interleaved
from edge_har.timing.workloads import generate_step_noise
from edge_har_convert import convert
from edge_har_convert.backend import keras
from edge_har_convert.importers.onnx.model import load_onnx
from edge_har_convert.reference import Reference

L = keras.layers
SENSOR = {"rate": 50, "units": "raw", "no_scaling": True, "window": 128, "task": "classify"}
VIDEO = {"rate": 10, "color": "rgb", "pixels": "0..1", "task": "classify"}
MAX_TWIN_RATIO, MIN_VIDEO_SPEEDUP = 1.1, 4
LONG_RECURRENCES = ("gru", "bilstm", "tinyhar")
IMPORTED, TWIN = "edge-har", "Keras twin"


def build_tcn(x: Any) -> Any:
    for dilation in (1, 2, 4, 8):
        y = x
        for _ in range(2):
            y = L.Conv1D(32, 3, padding="causal", dilation_rate=dilation, activation="relu")(y)
        x = L.ReLU()(y + (x if x.shape[-1] == 32 else L.Conv1D(32, 1)(x)))
    return x[:, -1]


def build_resnet(x: Any) -> Any:
    def apply_conv(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        return L.Conv1D(filters, size, stride)(L.ZeroPadding1D(size // 2)(x))

    x = L.MaxPooling1D(3, 2, "same")(L.ReLU()(apply_conv(x, 32, 7, 2)))
    for filters, stride in ((32, 1), (64, 2)):
        y = apply_conv(L.ReLU()(apply_conv(x, filters, 3, stride)), filters, 3)
        x = L.ReLU()(y + (x if stride == 1 else apply_conv(x, filters, 1, stride)))
    return L.GlobalAveragePooling1D()(x)


def build_motionsense(x: Any) -> Any:
    for filters in (64, 128):
        x = L.MaxPooling1D()(L.Conv1D(filters, 5, padding="same", activation="relu")(x))
    x = L.GlobalAveragePooling1D()(L.Conv1D(128, 3, padding="same", activation="relu")(x))
    return L.Dense(128, "relu")(x)


def build_tinyhar(x: Any) -> Any:
    x = L.Reshape((128, 6, 1))(x)
    for stride in (1, 2, 1, 2):
        x = L.BatchNormalization()(L.Conv2D(20, (5, 1), (stride, 1), activation="relu")(x))
    tokens = keras.Input((6, 20))
    attention = keras.Model(tokens, L.MultiHeadAttention(1, 20)(tokens, tokens))
    x = L.LayerNormalization()(x + L.TimeDistributed(attention)(x))
    x = L.LSTM(40, return_sequences=True)(L.Dense(40, "gelu")(L.Reshape((26, 120))(x)))
    weights = L.Softmax(axis=1)(L.Dense(1, use_bias=False)(L.Dense(40, "tanh")(x)))
    return x[:, -1] + 0.5 * keras.ops.sum(weights * x, 1)


def build_cnn_lstm(x: Any) -> Any:
    for filters in (16, 32, 64):
        x = L.TimeDistributed(L.Conv2D(filters, 3, padding="same", activation="relu"))(x)
        x = L.TimeDistributed(L.MaxPooling2D())(x)
    return L.LSTM(64)(L.TimeDistributed(L.GlobalAveragePooling2D())(x))


def build_r2plus1d(x: Any) -> Any:
    for filters, stride in ((16, 1), (32, 2)):
        x = L.Conv3D(filters, (1, 3, 3), (1, 2, 2), activation="relu")(
            L.ZeroPadding3D((0, 1, 1))(x)
        )
        x = L.ZeroPadding3D((1, 0, 0))(x)
        x = L.Conv3D(filters, (3, 1, 1), (stride, 1, 1), activation="relu")(x)
        x = L.MaxPooling3D((1, 2, 2))(x) if stride == 1 else x
    return L.GlobalAveragePooling3D()(x)


TWINS: dict[str, Callable[[Any], Any]] = {
    "gru": lambda x: L.GRU(64)(L.GRU(64, return_sequences=True)(x)),
    "bilstm": lambda x: L.Bidirectional(L.LSTM(64))(x),
    "tinyhar": build_tinyhar,
    "tcn": build_tcn,
    "resnet1d": build_resnet,
    "motionsense_cnn1d": build_motionsense,
    "cnn_lstm_video": build_cnn_lstm,
    "r2plus1d": build_r2plus1d,
}
"""Each maps the input to that of the last Dense layer."""


def load_peer_model(path: Path) -> Any:
    """Return the ONNX model with a batch of 1 and an input named `input`."""
    model = onnx_runtimes.onnx.load(path)
    old_name, model.graph.input[0].name = model.graph.input[0].name, "input"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    for node in model.graph.node:
        node.input[:] = ["input" if name == old_name else name for name in node.input]
    return model


def create_calls(
    source: Path, name: str, is_quantized: bool, directory: Path
) -> dict[tuple[str, str], Callable[[], object]]:
    """Return one prediction's call for each accurate variant of each runtime."""
    model, path = load_onnx(source, {}), directory / f"{name}.tflite"
    options: Any = VIDEO if len(model.input_shape) == 4 else SENSOR
    convert(model, path, **options)
    spec = Recognizer(path).spec
    reference = Reference(model, spec)
    steps = generate_step_noise(spec.input, (CALIBRATION_WINDOWS + 1) * spec.window)
    windows = steps.reshape(-1, *reference.window_shape)
    inputs = reference.prepare_inputs(windows)[:, None]
    logits = model.run_batch(inputs[0], reset=True)[0]

    x = keras.Input(reference.window_shape)
    twin = keras.Model(x, L.Dense(logits.size)(TWINS[name](x)))
    convert(twin, directory / "twin.tflite", hop=spec.hop, force=True, **options)
    calls: Any = {(TWIN, "float32"): make_push_workload(Recognizer(directory / "twin.tflite"))}

    def add_variant_if_accurate(
        variant: tuple[str, str], actual: Any, expected: Any, call: Any
    ) -> None:
        tolerance = FLOAT_TOLERANCE if variant[1] == "float32" else QUANTIZED_TOLERANCE
        if np.allclose(np.ravel(actual), expected, atol=tolerance):
            calls[variant] = call

    files = {"float32": path}
    if is_quantized:
        convert(
            model, path, data=windows[1:], max_drop=100, keep_candidates=True, force=True, **options
        )
        files = {x: path.with_suffix(f".{x}.tflite") for x in ("float32", "dynamic", "int8")}
    for precision, file in files.items():
        scores, expected = Recognizer(file).push(windows[0])[0].scores, np.exp(logits[0])
        call = make_push_workload(Recognizer(file))
        add_variant_if_accurate((IMPORTED, precision), scores, expected / expected.sum(), call)

    graph, calibration = load_peer_model(source), inputs[1:] if is_quantized else None
    runners = {
        "ONNX Runtime": onnx_runtimes.create_onnx_runtime_runners(graph, calibration),
        "OpenVINO": onnx_runtimes.create_openvino_runners(graph, calibration),
    }
    if (stock := source.with_name(f"{name}.litert.tflite")).exists():
        runners[STOCK] = {"float32": tflite.create_runner(stock.read_bytes())}
    for runtime, variants in runners.items():
        for precision, bind_input in variants.items():
            call = bind_input(np.ascontiguousarray(inputs[0]))
            add_variant_if_accurate((runtime, precision), call(), logits, call)
    if STOCK not in runners and name not in LONG_RECURRENCES:
        twin_inputs = np.float32(windows) / (255 if spec.input.takes_pixels else 1)
        recipes = (twin_inputs[1:],) if is_quantized else (None, ["float32"])
        for precision, content in tflite.convert_with_stock_tflite(twin, *recipes).items():
            calls[STOCK, precision] = tflite.create_runner(content)(twin_inputs[0])
    return dict(calls)


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("networks", nargs=-1, type=click.Choice(TWINS))
@click.option("--quantized", is_flag=True, help="Also time every quantized variant.")
@click.option("--seconds", default=2.0, help="Time spent measuring each network.")
def main(directory: Path, networks: tuple[str, ...], quantized: bool, seconds: float) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    columns = ["network", IMPORTED, *PEERS, "speed-up", "float32 ÷ twin", "targets"]
    click.echo(f"Median µs.\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in networks or TWINS:
        keras.utils.set_random_seed(0)
        source = min(directory.glob(f"{name}*.onnx"))
        with tempfile.TemporaryDirectory() as temporary:
            calls = create_calls(source, name, quantized, Path(temporary))
            times = {k: x.p50_us for k, x in measure_interleaved(calls, seconds).items()}
        ours, *peers = (
            min(((x, k[1]) for k, x in times.items() if k[0] == runtime), default=(np.inf, ""))
            for runtime in (IMPORTED, *PEERS)
        )
        speedup = min(peers)[0] / ours[0]
        ratio = times[IMPORTED, "float32"] / times[TWIN, "float32"]
        required = MIN_VIDEO_SPEEDUP if name in ("cnn_lstm_video", "r2plus1d") else 1
        verdict = "met" if speedup >= required and ratio <= MAX_TWIN_RATIO else "missed"
        cells = [f"{x:,.0f} {precision}" if precision else "-" for x, precision in (ours, *peers)]
        click.echo(f"| {name} | {' | '.join(cells)} | {speedup:.1f}× | {ratio:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
