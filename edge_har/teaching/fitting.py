"""Fitting a head: kernel ridge regression on the residual of the network's own scores."""

import numpy as np

from edge_har._utils.types import Array
from edge_har.model.head import Head

BASE_SCORE_WEIGHT = 0.35
"""The weight of the network's scores in the head's output."""
MAX_COMPONENTS = 96
CENTRES_PER_LABEL = 6
SHRINKAGE = 0.2
RIDGE = 0.02
NEGATIVE_MARGIN = 0.05
"""The target of the other labels is this far below zero, so that clipping removes their noise."""


def fit_head(embeddings: Array, scores: Array, y: Array, carry: Array, background: Array) -> Head:
    """Fit a head to labels `y`. `carry` is 1 where a label is one of the network's classes.

    `background` holds embeddings of general motion, whose variance sets the kernel bandwidth.
    """
    origin, scale = background.mean(axis=0, dtype=float), compute_standard_scale(background)
    points = (embeddings - origin) * scale
    projection = _fit_whitening(points, y)
    bandwidth = np.sqrt(np.square((background - origin) * scale @ projection.T).sum(axis=1).mean())
    projection /= bandwidth or 1
    z = points @ projection.T
    centres = np.concatenate([_fit_centres(z[y == label]) for label in np.unique(y)])

    kernel = 1 / (1 + compute_squared_distances(z, centres))
    residuals = np.eye(len(carry))[y] - NEGATIVE_MARGIN - BASE_SCORE_WEIGHT * scores @ carry.T
    balanced = kernel.T / np.bincount(y)[y]
    penalty = RIDGE / (1 + compute_squared_distances(centres, centres))
    penalty += 1e-6 * np.eye(len(centres))
    weights = np.linalg.solve(balanced @ kernel + penalty, balanced @ residuals).T
    return Head.from_arrays(origin, projection * scale, centres, weights, BASE_SCORE_WEIGHT * carry)


def compute_standard_scale(embeddings: Array) -> Array:
    """Return the factors that standardize each feature, regularized for constant features."""
    variances = embeddings.var(axis=0, dtype=float)
    return np.asarray((variances + 0.01 * variances.mean() + 1e-12) ** -0.5)


def add_synthetic_negatives(embeddings: Array, weight: float) -> Array:
    """Append each embedding, interpolated by `weight` towards a permutation of its features."""
    shuffled = np.random.default_rng(0).permuted(embeddings, axis=1)
    return np.concatenate([embeddings, embeddings + weight * (shuffled - embeddings)])


def _fit_whitening(points: Array, y: Array) -> Array:
    """Return a projection on the principal components that whitens the within-class covariance."""
    components = np.linalg.svd(points, full_matrices=False)[2][:MAX_COMPONENTS]
    coordinates = points @ components.T
    within = coordinates.copy()
    for label in np.unique(y):
        within[y == label] -= within[y == label].mean(axis=0)
    variances, eigenvectors = np.linalg.eigh(within.T @ within / len(within))
    whitening = eigenvectors.T / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-6)[:, None]
    return np.asarray(whitening @ components)


def _fit_centres(z: Array) -> Array:
    """Return k-means centres after a few iterations, initialized from evenly spaced rows of `z`."""
    centres: Array = z[np.linspace(0, len(z) - 1, min(len(z), CENTRES_PER_LABEL)).astype(int)]
    for _ in range(5):
        nearest = compute_squared_distances(z, centres).argmin(axis=1)
        centres = np.array([z[nearest == centre].mean(axis=0) for centre in np.unique(nearest)])
    return centres


def compute_squared_distances(a: Array, b: Array) -> Array:
    return np.asarray(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T)
