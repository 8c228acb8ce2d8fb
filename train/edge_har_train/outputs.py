"""The files that a training run writes."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from joblib.externals.loky import get_reusable_executor
from keras import layers

from edge_har._utils.files import PathLike, check_replacement, write_atomically
from edge_har._utils.types import Array
from edge_har.datasets import Windows
from edge_har.model import attach_spec
from edge_har_convert.scaling import scale_steps
from edge_har_train.backend import IS_JAX
from edge_har_train.stages import TrainedModel

SUFFIXES = (".keras", ".tflite", ".html")
MAX_GATE_VALUES = 20_000_000
_FEATURE_MAP_LAYERS = (layers.Conv1D, layers.Conv2D, layers.Conv3D, layers.RNN, keras.Model)


@dataclass(frozen=True)
class OutputPaths:
    keras: Path
    tflite: Path
    report: Path
    checkpoints: Path

    @classmethod
    def from_output(
        cls, output: PathLike, default_name: str, start: Path | None, force: bool = False
    ) -> "OutputPaths":
        """Derive the paths from `output`, and apply `check_replacement` to each file."""
        path = Path(output)
        if path.is_dir() or str(output).endswith("/"):
            path /= default_name
        stem = path.with_suffix("") if path.suffix.lower() in SUFFIXES else path
        files = cls(*(Path(f"{stem}{suffix}") for suffix in (*SUFFIXES, ".checkpoints")))
        files.check_replacement(start, force=force)
        return files

    def check_replacement(self, *inputs: Path | None, force: bool) -> None:
        for path in (self.keras, self.tflite, self.report):
            check_replacement(path, *inputs, command="train", force=force)

    def remove_checkpoints(self) -> None:
        for path in self.checkpoints.glob("?" * 24 + ".npz"):
            path.unlink()
        if not any(self.checkpoints.iterdir()):
            self.checkpoints.rmdir()


def save_keras(trained: TrainedModel, path: Path) -> None:
    with write_atomically(path, "train") as temporary_path:
        trained.model.save(temporary_path)
        attach_spec(temporary_path, trained.spec)


def save_tflite(trained: TrainedModel, path: Path, windows: Windows, precision: str) -> str:
    """Convert `trained`, calibrating and gating on `windows`. Return the precision written."""
    from edge_har_convert.check.gate import GATE_DISABLED, MAX_DROP, MAX_WINDOWS

    max_count = max(16, min(MAX_WINDOWS, MAX_GATE_VALUES // windows.x[0].size))
    indices = np.random.default_rng(0).permutation(len(windows))[:max_count]
    sample = windows.select_windows(np.sort(indices))
    sample = replace(sample, x=np.asarray(sample.x))
    # An explicit precision bypasses the gate; the evaluation reports its accuracy.
    max_drop = MAX_DROP if precision == "auto" else GATE_DISABLED
    return convert_model(trained, path, data=sample, precision=precision, max_drop=max_drop)


def convert_model(trained: TrainedModel, path: Path, **options: Any) -> str:
    """Call `convert` with `options`, and return the precision written.

    The converter needs Keras's TensorFlow backend, so with JAX it runs in a worker process.
    """
    convert = partial(_convert_model, trained.model, path, spec=trained.spec, **options)
    if not IS_JAX:
        return convert()
    executor = get_reusable_executor(1, timeout=None, env={"KERAS_BACKEND": "tensorflow"})
    return str(executor.submit(convert).result())


def _convert_model(*arguments: Any, **options: Any) -> str:
    from edge_har_convert import convert

    return str(convert(*arguments, **options).precision)


def compute_feature_maps(trained: TrainedModel, window: Array) -> dict[str, Array]:
    """Return the outputs of the first, middle and last convolutional or recurrent layer."""
    candidates = [
        layer
        for layer in trained.model.layers
        if isinstance(getattr(layer, "layer", layer), _FEATURE_MAP_LAYERS)
        and len(layer.output.shape) > 2
    ]
    candidates = candidates or trained.model.layers[:1]
    selected = {candidates[i].name: candidates[i].output for i in (0, len(candidates) // 2, -1)}
    extractor = keras.Model(trained.model.inputs[0], selected)
    outputs = extractor(scale_steps(trained.spec, window[None]))
    maps = {name: np.asarray(outputs[name])[0] for name in selected}
    return {name: x[len(x) // 2] if x.ndim == 4 else x for name, x in maps.items()}
