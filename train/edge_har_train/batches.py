"""Sampling, weighting and augmentation of the batches of one epoch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from edge_har._utils.types import Array, Floats
from edge_har.datasets import Windows
from edge_har_train.recipe import Recipe

OUTLIER_FRACTION = 0.03


class Batch(NamedTuple):
    x: Array
    targets: Floats
    """A probability for each class, followed by any regression targets."""
    weights: Floats


def count_batches(recipe: Recipe, windows: Windows) -> int:
    return math.ceil(len(windows) / recipe.batch_size)


def iterate_batches(recipe: Recipe, windows: Windows, rng: Generator) -> Iterator[Batch]:
    """Yield one epoch's batches, duplicating some windows so that batch sizes are equal."""
    assert windows.y is not None
    class_count, batch_count = len(windows.classes), count_batches(recipe, windows)
    order = sample_epoch(recipe, windows, rng)
    weights = compute_class_weights(windows.y[order], class_count, recipe.class_weighting)
    for indices in np.resize(order, (batch_count, math.ceil(len(order) / batch_count))):
        y = windows.y[indices]
        targets = np.eye(class_count, dtype=np.float32)[y]
        if windows.regression_targets is not None:
            targets = np.hstack([targets, windows.regression_targets[indices].reshape(len(y), -1)])
        batch = Batch(np.asarray(windows.x[indices]), targets, weights[y])
        yield _augment_batch(batch, recipe, rng) if recipe.augmentation else batch


def sample_epoch(recipe: Recipe, windows: Windows, rng: Generator) -> Array:
    """Return `len(windows)` random indices, weighted by `even_clips` and `balance`."""
    assert windows.y is not None
    if not (recipe.even_clips or recipe.balance):
        return rng.permutation(len(windows))
    weights = 1 / np.bincount(windows.clips)[windows.clips] ** float(recipe.even_clips)
    cells = np.unique(windows.groups, return_inverse=True)[1] * len(windows.classes) + windows.y
    weights *= np.bincount(cells, weights)[cells] ** -recipe.balance
    return rng.choice(len(windows), len(windows), p=weights / weights.sum())


def _augment_batch(batch: Batch, recipe: Recipe, rng: Generator) -> Batch:
    if recipe.augment:
        batch = batch._replace(x=recipe.augment(batch.x, rng))
    if recipe.mixup:
        # One weight for the whole batch would make the batch normalization statistics noisy.
        mix_weights = rng.beta(recipe.mixup, recipe.mixup, len(batch.x)).astype(np.float32)
        arrays = (array.astype(np.float32, copy=False) for array in batch)
        batch = Batch(*(array + (mix_weights * (array[::-1] - array).T).T for array in arrays))
    if recipe.make_outliers:
        is_outlier = rng.random(len(batch.x)) < OUTLIER_FRACTION
        batch.x[is_outlier] = recipe.make_outliers(batch.x[is_outlier], rng)
        batch.targets[is_outlier], batch.weights[is_outlier] = 1 / batch.targets.shape[1], 1
    return batch


def compute_class_weights(y: Array, class_count: int, power: float) -> Floats:
    """Return each class's size to the `-power`, normalized to a mean of 1 over `y`."""
    weights = np.maximum(1.0, np.bincount(y, minlength=class_count)) ** -power
    return np.asarray(weights / weights[y].mean(), np.float32)
