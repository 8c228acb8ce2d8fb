"""Training on windows: the network, then an optional second stage on its frozen features."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import keras
import numpy as np

from edge_har._utils.files import get_cache_directory, write_atomically
from edge_har._utils.types import Array, Floats
from edge_har.datasets import Windows
from edge_har.datasets.disk_array import ArrayFile, DiskArray
from edge_har.progress import track_progress
from edge_har.spec import MotionInput, Spec
from edge_har_convert.scaling import scale_steps
from edge_har_train.distillation import add_regression_head
from edge_har_train.fitting import (
    LearningCurves,
    ScaleFunction,
    compute_digest,
    fit_model,
    predict_windows,
)
from edge_har_train.recipe import Recipe
from edge_har_train.transfer import BaseModel, freeze_layers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedModel:
    model: keras.Model
    spec: Spec
    curves: dict[str, LearningCurves]
    """The learning curves of each stage."""

    def predict(self, x: Array) -> Floats:
        """Return the Keras model's scores for windows of front-end steps."""
        return predict_windows(self.model, partial(scale_steps, self.spec), x)


def train_windows(
    recipe: Recipe,
    windows: Windows,
    *,
    base_model: BaseModel | None = None,
    validation: Windows | None = None,
    seed: int = 0,
    checkpoint_directory: Path | None = None,
) -> TrainedModel:
    """Train `recipe` on `windows`, from random weights or from `base_model`."""
    keras.utils.set_random_seed(seed)
    fit_stage = partial(
        fit_model, validation=validation, seed=seed, checkpoint_directory=checkpoint_directory
    )
    spec = recipe.make_spec(windows.classes)
    if base_model:
        with base_model.open_for_fine_tuning(windows.classes) as model:
            curves = {"fine-tuning": fit_stage(model, recipe, windows, partial(scale_steps, spec))}
        return TrainedModel(model, spec, curves)

    if recipe.standardize and isinstance(spec.input, MotionInput):
        mean, std = (f(windows.x, axis=(0, 1), dtype=float) for f in (np.mean, np.std))
        statistics = {"mean": tuple(mean.tolist()), "std": tuple(std.clip(1e-3).tolist())}
        spec = replace(spec, input=replace(spec.input, **statistics))
    scale_input = partial(scale_steps, spec)
    network, model = recipe.build_models(len(spec.labels))
    curves = {}
    if network.trainable_weights:
        targets = windows.regression_targets
        student = network if targets is None else add_regression_head(network, targets.shape)
        curves["network"] = fit_stage(student, recipe, windows, scale_input)
    if recipe.head:
        log.info("training the second stage on frozen features")
        if network.trainable_weights:
            head_recipe = replace(recipe, epochs=recipe.head_epochs)
            with freeze_layers(network.layers):
                curves["second stage"] = fit_stage(model, head_recipe, windows, scale_input)
        else:
            features = network.get_layer("features").output
            extractor = keras.Model(network.inputs[0], features)
            extract = partial(_extract_features, extractor, scale_input)
            curves["second stage"] = fit_stage(
                keras.Model(features, model.outputs[0]),
                replace(recipe, augmentation=False),
                extract(windows),
                np.asarray,
                validation=validation and extract(validation),
            )
    return TrainedModel(model, spec, curves)


def _extract_features(
    extractor: keras.Model, scale_input: ScaleFunction, windows: Windows
) -> Windows:
    """Return `windows` with `extractor`'s output as `x`. Features are cached per clip."""
    directory = get_cache_directory() / "features"
    directory.mkdir(exist_ok=True)
    # The scaled value of a white pixel identifies `scale_input`.
    white = scale_input(np.full(3, 255))
    shapes = str((extractor.input.shape, extractor.output.shape))
    extractor_id = compute_digest(shapes, [white, *extractor.get_weights()])
    file, offsets = ArrayFile(), np.empty(len(windows), np.int64)
    for clip_index in track_progress(np.unique(windows.clips), "extracting features"):
        in_clip = windows.clips == clip_index
        path = directory / f"{compute_digest(extractor_id, windows.x[in_clip])}.npy"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, predict_windows(extractor, scale_input, windows.x[in_clip]))
        offsets[in_clip] = file.append_rows(np.load(path))
    features = DiskArray(file, offsets, extractor.output.shape[1:], np.float32)
    return replace(windows, x=cast(Array, features))
