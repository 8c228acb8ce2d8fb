"""The interface between a training framework and the converter, and an importer for each."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from edge_har._utils.files import PathLike
from edge_har._utils.types import Floats
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model.interpreter import is_tflite
from edge_har.model.structure import is_keras_json
from edge_har_convert.importers.tflite.file import TFLiteFile
from edge_har_convert.importers.tflite.model import TFLiteModel
from edge_har_convert.network import Node
from edge_har_convert.settings import Settings

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors")


@runtime_checkable
class SourceModel(Protocol):
    """A trained network with one input and one output: the interface that the pipeline uses."""

    framework: str
    """The framework's name, for messages."""
    input_shape: tuple[int | None, ...]
    """Without the batch axis. None is a dynamic length."""
    final_activation: str | None
    """The last layer's activation, if known. It is used where the IR does not show it."""
    loss_name: str | None

    def run_batch(self, inputs: Floats, reset: bool) -> tuple[Floats, Floats | None]:
        """Return the outputs, and the input of a final softmax or sigmoid if it is accessible.

        Unless `reset` is true, a stateful network continues from the previous call.
        """

    def lower(self, x: Node) -> Node:
        """Return the IR node that computes the network's output from its input `x`."""


def open_model(
    model: Any,
    trust_code: bool,
    custom_objects: Mapping[str, Any] | None,
    settings: Settings,
    weights: PathLike | None = None,
) -> SourceModel:
    """Return a path or a framework's model as a SourceModel. The framework is imported here."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if weights and not (path and is_keras_json(path)):
        raise BadValueError("--weights is for the JSON of a Keras model's to_json(); omit it")
    if isinstance(model, SourceModel):
        return model
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        from edge_har_convert.importers.onnx.pytorch import TorchModel

        return TorchModel(model, settings)
    if settings.get("input_shape"):
        raise BadValueError("input_shape is for a torch.nn.Module; omit it")
    suffix = path.suffix.lower() if path else None
    if suffix in _CHECKPOINT_SUFFIXES:
        raise EdgeHarError(
            f"{model} is a PyTorch checkpoint, and opening one can run code; load it into your "
            "model, run torch.onnx.export(model.eval(), (torch.zeros(1, *input_shape),), "
            '"model.onnx"), and convert that file'
        )
    if path and (suffix == ".tflite" or is_tflite(path)):
        return TFLiteModel(TFLiteFile(path, settings))
    if path and (path / "saved_model.pb").is_file():
        return _open_saved_model(path, trust_code, settings)
    if suffix == ".onnx":
        from edge_har_convert.importers.onnx.model import load_onnx

        return load_onnx(Path(model), settings)
    from edge_har_convert.importers.keras import loading
    from edge_har_convert.importers.keras.model import KerasModel

    if path:
        model = loading.load_model(path, trust_code, custom_objects, weights)
    return KerasModel(model, settings)


def _open_saved_model(path: Path, trust_code: bool, settings: Settings) -> SourceModel:
    if not trust_code:
        raise EdgeHarError(
            f"{path} is a SavedModel, whose graph runs when it loads and can read or write files; "
            "add --trust-code if you trust it"
        )
    from edge_har_convert.importers.keras.saved_model import convert_saved_model

    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, "saved_model.tflite")).write_bytes(convert_saved_model(path))
        return TFLiteModel(TFLiteFile(file, settings))
