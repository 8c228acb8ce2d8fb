"""The stock TFLite converter and interpreter."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_har._utils.stderr import suppress_native_stderr
from edge_har._utils.types import Array
from edge_har.model.interpreter import Interpreter
from edge_har_convert import backend
from edge_har_convert.importers.keras.calls import unroll_recurrent_layers
from edge_har_convert.importers.keras.stock import create_stock_converter

CACHE = Path(__file__).parents[2] / "build" / "stock-tflite"
"""Converting an unrolled network takes minutes."""

Runner = Callable[[Array], Callable[[], Array]]
"""Takes one preprocessed input, and returns the function that computes its scores."""


def convert_with_stock_tflite(
    model: Any, calibration: Array | None = None, recipes: Sequence[str] = ("float32", "dynamic")
) -> dict[str, bytes]:
    """Return the TFLite model of each convertible variant; int8 requires `calibration`.

    Recurrent layers are unrolled: that is the fastest variant, and int8 crashes on loops.
    """
    shape = (1, *model.inputs[0].shape[1:])
    weights = b"".join(np.asarray(weight).tobytes() for weight in model.weights[::-1][:50])
    sizes = [tuple(layer.output.shape) for layer in model.layers]
    identity = f"{shape} {sizes} {backend.tf.__version__}".encode()
    directory = CACHE / hashlib.sha256(identity + weights).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    files = {name: directory / name for name in [*recipes, *["int8"] * (calibration is not None)]}
    for recipe, path in files.items():
        if not path.exists():
            path.write_bytes(_convert_model(model, shape, recipe, calibration))
    return {recipe: content for recipe, path in files.items() if (content := path.read_bytes())}


def _convert_model(model: Any, shape: tuple[int, ...], recipe: str, calibration: Any) -> bytes:
    with (
        suppress_native_stderr(),
        contextlib.redirect_stdout(io.StringIO()),
        unroll_recurrent_layers(model),
    ):
        converter = create_stock_converter(model, [shape])
        if recipe != "float32":
            converter.optimizations = [backend.tf.lite.Optimize.DEFAULT]
        if recipe == "int8":
            converter.representative_dataset = lambda: ([x[None]] for x in calibration)
        try:
            return bytes(converter.convert())
        except Exception:  # such as for 3-D pooling
            return b""


def create_runner(content: bytes) -> Runner:
    interpreter = Interpreter(content)
    (input_,), (output,) = interpreter.inputs.values(), interpreter.outputs.values()

    def bind_input(x: Array) -> Callable[[], Array]:
        def run_inference() -> Array:
            input_[0] = x
            interpreter.invoke()
            return output[0].copy()

        return run_inference

    return bind_input


def create_split_runner(encoder: bytes, head: bytes) -> Runner:
    """Return a runner that encodes only the newest frame and caches the earlier features."""
    encode, classify = create_runner(encoder), create_runner(head)

    def bind_input(frames: Array) -> Callable[[], Array]:
        features = np.array(
            [encode(frame[None])()[0] for frame in frames[[0, *range(len(frames) - 1)]]]
        )
        newest, scores = encode(frames[-1:]), classify(features)

        def run_inference() -> Array:
            features[:-1] = features[1:]
            features[-1] = newest()[0]
            return scores()

        return run_inference

    return bind_input
