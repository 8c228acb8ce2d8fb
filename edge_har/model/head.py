"""Optional post-processing stages: an adaptation head, and out-of-distribution regions."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from edge_har._utils.types import Array, Floats

MIN_VOTE = np.float32(1e-4)
MAX_SCALAR_EMBEDDING = 24
"""Up to this size, `math.dist` is faster than the numpy calls that it replaces."""

# The names of the arrays in a model file, with their axes. They are part of the file format.
REGIONS_ARRAYS = {
    "regions.scale": "embedding",
    "regions.centres": "labels embedding",
    "regions.limits": "labels",
}
HEAD_ARRAYS = {
    "head.origin": "embedding",
    "head.projection": "directions embedding",
    "head.centres": "centres directions",
    "head.weights": "labels centres",
    "head.carry": "labels classes",
}
EXAMPLES_ARRAYS = {
    "examples.embeddings": "examples embedding",
    "examples.scores": "examples classes",
    "examples.truth": "examples labels",
}


@dataclass(eq=False)
class ArrayGroup:
    """A group of float32 arrays that a model file stores together."""

    STORED_ARRAYS: ClassVar[dict[str, str]]
    """The stored name and the axes of each field, in field order."""

    @classmethod
    def from_arrays(cls, *arrays: Array) -> Self:
        """Build the group from one array for each field, converted to float32."""
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def get_stored_arrays(self) -> dict[str, Floats]:
        """Return the arrays by their stored names."""
        values = (getattr(self, field.name) for field in fields(self))
        return dict(zip(self.STORED_ARRAYS, values, strict=True))

    @classmethod
    def from_stored_arrays(cls, arrays: dict[str, Floats], sizes: dict[str, int]) -> Self | None:
        """Return the group from a file's `arrays`, or None if the file has none of its arrays.

        Raises ValueError if one is missing, or if axes of one name differ from each other or from
        `sizes`.
        """
        if not cls.STORED_ARRAYS.keys() & arrays.keys():
            return None
        sizes = dict(sizes)
        for name, axis_names in cls.STORED_ARRAYS.items():
            shape, axes = arrays[name].shape if name in arrays else (), axis_names.split()
            if len(shape) != len(axes) or shape != tuple(map(sizes.setdefault, axes, shape)):
                raise ValueError(f"{name} has the shape {shape}")
        return cls(*(arrays[name] for name in cls.STORED_ARRAYS))


@dataclass(eq=False)
class Regions(ArrayGroup):
    """For each label, the hypersphere that contains its embeddings."""

    STORED_ARRAYS = REGIONS_ARRAYS
    scale: Floats
    centres: Floats
    """The centres, in scaled units."""
    limits: Floats
    """Squared radii."""

    def __post_init__(self) -> None:
        is_small = len(self.scale) <= MAX_SCALAR_EMBEDDING
        centres: Any = map(tuple, self.centres.tolist()) if is_small else self.centres
        limits: list[float] = self.limits.clip(1e-30).tolist()
        self._spheres = list(zip(centres, limits, strict=True))

    def compute_distance(self, embedding: Floats, scores: Floats) -> float:
        """Return the squared distance from the top label's centre; 1 is the region boundary."""
        centre, limit = self._spheres[scores.argmax()]
        offset = embedding * self.scale
        if type(centre) is tuple:
            return math.dist(offset.tolist(), centre) ** 2 / limit
        offset -= centre
        return float(offset.dot(offset)) / limit


@dataclass(eq=False)
class Head(ArrayGroup):
    """Adjusts the network's scores near the `teach` examples, and preserves them elsewhere.

    z = projection @ (embedding - origin)
    votes = weights @ (1 / (1 + |z - centres|²)) + carry @ network's scores
    scores = max(votes, MIN_VOTE), divided by their sum
    """

    STORED_ARRAYS = HEAD_ARRAYS
    origin: Floats
    projection: Floats
    centres: Floats
    weights: Floats
    carry: Floats

    def __post_init__(self) -> None:
        # Each numpy call costs more than its arithmetic, so sums are folded into products:
        # 1 + |z - c|² is (-2c, 1, 1 + |c|²) · (z, |z|², 1).
        count, size = self.centres.shape
        ones, squares = np.ones(count, np.float32), np.square(self.centres).sum(axis=1)
        self._to_distances = np.column_stack([-2 * self.centres, ones, 1 + squares])
        self._to_votes = np.hstack([self.weights, self.carry])
        self._point = np.ones(size + 2, np.float32)
        self._features = np.empty(self._to_votes.shape[1], np.float32)
        self._z = self._point[:size]
        self._similarities, self._network = self._features[:count], self._features[count:]
        self._min_votes = np.full(len(self.weights), MIN_VOTE)
        self._ones = np.ones_like(self._min_votes)

    def compute_scores(self, embedding: Floats, network_scores: Floats) -> Floats:
        z = self.projection.dot(embedding - self.origin, self._z)
        self._point[-2] = z.dot(z)
        np.reciprocal(self._to_distances.dot(self._point), self._similarities)
        self._network[:] = network_scores
        votes: Floats = np.fmax(self._to_votes.dot(self._features), self._min_votes)
        votes /= votes.dot(self._ones)
        return votes
