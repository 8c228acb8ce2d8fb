"""The training loop. Each epoch has its own seed, so a resumed run produces identical weights."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from edge_har._utils.files import write_atomically
from edge_har._utils.types import Array, Floats
from edge_har.datasets import Windows
from edge_har.errors import EdgeHarError
from edge_har.progress import start_task
from edge_har_train.backend import Trainer, fold_time_into_batch
from edge_har_train.batches import count_batches, iterate_batches
from edge_har_train.optimizers import create_optimizer
from edge_har_train.recipe import Recipe

log = logging.getLogger(__name__)

METRIC_NAMES = ("loss", "accuracy", "test_loss", "test_accuracy")
MAX_CHECKPOINT_TIME_FRACTION = 0.05
"""Checkpoints are skipped so that writing them takes at most this fraction of the time."""
MAX_VALIDATION_WINDOWS = 500
MAX_BATCH_VALUES = 1 << 21

LearningCurves = dict[str, list[float]]
ScaleFunction = Callable[[Array], Floats]
"""Maps windows of front-end steps to the input of the Keras model."""


def fit_model(
    model: keras.Model,
    recipe: Recipe,
    windows: Windows,
    scale_input: ScaleFunction,
    *,
    validation: Windows | None = None,
    seed: int = 0,
    checkpoint_directory: Path | None = None,
) -> LearningCurves:
    """Train `model` in place. `validation` is used only for the returned learning curves."""
    optimizer = create_optimizer(recipe, model, count_batches(recipe, windows) * recipe.epochs)
    if validation:
        order = np.random.default_rng(0).permutation(len(validation))
        validation = validation.select_windows(order[:MAX_VALIDATION_WINDOWS])

    variables, history = [*model.variables, *optimizer.variables], []
    checkpoint_path, next_save_time = None, 0.0
    if checkpoint_directory:
        assert windows.y is not None
        description = repr((recipe.settings, seed, keras.backend.backend()))
        run_id = compute_digest(description, chain(windows.x, [windows.y], model.get_weights()))
        checkpoint_directory.mkdir(parents=True, exist_ok=True)
        checkpoint_path = checkpoint_directory / f"{run_id}.npz"
        history = _restore_checkpoint(checkpoint_path, variables)
    trainer = Trainer(model, optimizer, partial(_compute_loss, recipe, len(windows.classes)))
    with start_task("epochs", recipe.epochs) as task:
        for epoch in range(len(history), recipe.epochs):
            batches = iterate_batches(recipe, windows, np.random.default_rng([seed, epoch]))
            with fold_time_into_batch(model):
                results = [trainer.train_batch(scale_input(x), *labels) for x, *labels in batches]
            metrics = np.mean([np.asarray(result) for result in results], axis=0).tolist()
            if not math.isfinite(metrics[0]):
                raise EdgeHarError(f"the loss is {metrics[0]}; --set a lower learning_rate")
            trainer.sync_variables()
            if validation:
                scores = predict_windows(model, scale_input, validation.x)[
                    :, : len(windows.classes)
                ]
                true_scores = scores[np.arange(len(scores)), validation.y]
                metrics += [float(-np.log(true_scores + 1e-7).mean())]
                metrics += [float(np.mean(scores.argmax(axis=1) == validation.y))]
            history.append(metrics)
            now = time.monotonic()
            if checkpoint_path and (now > next_save_time or len(history) == recipe.epochs):
                with write_atomically(checkpoint_path) as temporary_path:
                    np.savez(temporary_path, *(each.numpy() for each in variables), history=history)
                next_save_time = now + (time.monotonic() - now) / MAX_CHECKPOINT_TIME_FRACTION
            texts = (f"{name} {x:.3f}" for name, x in zip(METRIC_NAMES, metrics, strict=False))
            task.update_progress(epoch + 1, ", ".join(texts))
    return dict(zip(METRIC_NAMES, np.transpose(history).tolist(), strict=False))


def predict_windows(model: keras.Model, scale_input: ScaleFunction, x: Array) -> Floats:
    """Run `model` on any number of windows, in bounded memory."""
    # The batch size is a power of two and the last batch is padded, which limits recompilation.
    max_size = max(1, MAX_BATCH_VALUES // math.prod(x.shape[1:]))
    batch_size = 1 << (min(max_size, 2 * len(x) - 1).bit_length() - 1)
    indices = np.resize(np.arange(len(x)), (math.ceil(len(x) / batch_size), batch_size))
    with fold_time_into_batch(model):
        outputs = [model.predict_on_batch(scale_input(np.asarray(x[batch]))) for batch in indices]
    return np.concatenate(outputs)[: len(x)]


def compute_digest(text: str, arrays: Iterable[Array] = ()) -> str:
    """Return 24 hexadecimal digits of the SHA-256 of `text` and the contents of `arrays`."""
    hasher = hashlib.sha256(text.encode())
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:24]


def _compute_loss(
    recipe: Recipe, class_count: int, outputs: Any, all_targets: Any, weights: Any
) -> tuple[Any, Any]:
    """Return the loss of a batch, and the vector `[cross-entropy, accuracy]`."""
    scores, targets = outputs[:, :class_count], all_targets[:, :class_count]
    losses = keras.losses.categorical_crossentropy(
        targets, scores, label_smoothing=recipe.label_smoothing
    )
    loss = ops.mean(weights * losses)
    metrics = ops.stack([loss, ops.mean(keras.metrics.categorical_accuracy(targets, scores))])
    if outputs.shape[1] > class_count:
        loss += recipe.distillation * ops.mean(ops.abs(outputs - all_targets)[:, class_count:])
    return loss, metrics


def _restore_checkpoint(path: Path, variables: list[keras.Variable]) -> list[list[float]]:
    """Load `variables` from `path` if it exists, and return the metrics of the finished epochs."""
    if not path.exists():
        return []
    with np.load(path) as arrays:
        for index, variable in enumerate(variables):
            variable.assign(arrays[f"arr_{index}"])
        history: list[list[float]] = arrays["history"].tolist()
    log.info("resuming after epoch %d", len(history))
    return history
