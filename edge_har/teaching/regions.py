"""Fitting a per-class region of embedding space, to reject out-of-distribution motion."""

import numpy as np

from edge_har._utils.types import Array
from edge_har.datasets import Windows
from edge_har.model import Model
from edge_har.model.head import Regions
from edge_har.teaching import fitting

MIN_GROUPS, MIN_WINDOWS = 3, 10
"""With less data than this, a class's variation between people cannot be estimated."""
CLASS_QUANTILE = 0.8
SENSOR_MARGIN, SINGLE_SESSION_MARGIN, CAMERA_MARGIN = 1.6, 2.0, 4.0
"""Factors on that quantile of the squared radius. A single session underestimates it, and so do
the few scenes to which a camera model is overfitted."""
REST_MARGIN = 2.4
"""The factor for a sensor model with a rest class, which already absorbs most other motion."""
MIN_VARIANCE_FRACTION = 0.1
"""Minimum limit, as a fraction of the total variance. Noise-free data would otherwise give 0."""
NEIGHBOUR_DISTANCE_FRACTION = 0.75
"""The limits grow to this fraction of the mean squared distance between nearest classes, but
not beyond the total variance, so well-separated classes tolerate more variation."""
UNBOUNDED_LIMIT = 1e30


def fit_regions(model: Model, windows: Windows) -> Regions | None:
    """Fit per-label regions calibrated on held-out people. `windows.y` indexes the labels."""
    if windows.y is None:
        return None
    embeddings = np.array([_compute_embedding(model, window) for window in windows.x])
    if not np.isfinite(embeddings).all():
        return None
    scale = fitting.compute_standard_scale(embeddings)
    points, count = embeddings * scale, len(model.spec.labels)
    centres, limits = np.zeros((count, len(scale))), np.full(count, UNBOUNDED_LIMIT)
    sensor_margin = REST_MARGIN if model.spec.rest else SENSOR_MARGIN
    margin = sensor_margin if model.spec.input.is_sensor else CAMERA_MARGIN
    for label in (labels := np.unique(windows.y)):
        class_points = points[windows.y == label]
        groups = np.unique(windows.groups[windows.y == label], return_inverse=True)[1]
        centres[label] = class_points.mean(axis=0)
        if groups.max() + 1 >= MIN_GROUPS and len(class_points) >= MIN_WINDOWS:
            distances = _compute_leave_group_out_distances(class_points, groups)
            quantile = np.quantile(distances, CLASS_QUANTILE)
            limits[label] = max(margin * quantile, MIN_VARIANCE_FRACTION * len(scale))
    if not (bounded := is_bounded(limits)).any():
        return None
    distances = fitting.compute_squared_distances(centres[labels], centres[labels])
    gaps = np.sort(distances)[:, :2].max(axis=1)
    target_limit = min(NEIGHBOUR_DISTANCE_FRACTION * gaps.mean(), len(scale))
    limits[bounded] *= max(1, target_limit / limits[bounded].mean())
    return Regions.from_arrays(scale, centres, limits)


def update_regions(
    old: Regions | None, old_indices: Array, embeddings: Array, y: Array, taught: Array
) -> Regions:
    """Return `old` updated for the label indices `taught`.

    `old_indices` has each label's index in `old`, or -1 for a new label, whose limit is at least
    the total variance.
    """
    background = fitting.add_synthetic_negatives(embeddings, 1)
    scale = old.scale if old else fitting.compute_standard_scale(background)
    centres = np.zeros((len(old_indices), len(scale)))
    limits = np.full(len(old_indices), UNBOUNDED_LIMIT)
    if old:
        kept = old_indices >= 0
        centres[kept], limits[kept] = old.centres[old_indices[kept]], old.limits[old_indices[kept]]
    for label in taught:
        class_points = embeddings[y == label] * scale
        if old_indices[label] < 0:
            centres[label], limits[label] = class_points.mean(axis=0), len(scale)
        else:
            centres[label] = (centres[label] + class_points.mean(axis=0)) / 2
        quantile = np.quantile(np.square(class_points - centres[label]).sum(axis=1), CLASS_QUANTILE)
        limits[label] = max(limits[label], SINGLE_SESSION_MARGIN * quantile)
    return Regions.from_arrays(scale, centres, limits)


def is_bounded(limits: Array) -> Array:
    return limits < UNBOUNDED_LIMIT / 2


def _compute_embedding(model: Model, window: Array) -> Array:
    model.score_window(window)
    return model.embedding.copy()


def _compute_leave_group_out_distances(points: Array, groups: Array) -> Array:
    """Return each point's squared distance from the mean of all groups but its own."""
    sums = np.zeros((groups.max() + 1, points.shape[1]))
    np.add.at(sums, groups, points)
    others = (sums.sum(axis=0) - sums) / (len(points) - np.bincount(groups))[:, None]
    return np.asarray(np.square(points - others[groups]).sum(axis=1))
