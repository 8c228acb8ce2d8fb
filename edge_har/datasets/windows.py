"""Labelled windows, and training/test splits with disjoint groups."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_har._utils.types import Array
from edge_har.datasets.clip import TEST_SPLIT_NAMES
from edge_har.datasets.disk_array import DiskArray
from edge_har.datasets.labels import remap_classes
from edge_har.errors import BadValueError, EdgeHarError

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows of a model's steps. Every array has one entry for each window."""

    x: Array
    """`(n, window, *step_shape)`. A `DiskArray` if it was loaded with `on_disk`."""
    y: Array | None
    """Indices into `classes`. None when the data has no labels."""
    classes: tuple[str, ...]
    people: Array | None
    """Person names, empty where unknown. None when the data has none."""
    clips: Array
    """Index of the window's clip in `load_dataset`'s list. A clip's windows are in time order."""
    groups: Array
    """An identifier of each clip's `split_group`."""
    splits: Array | None = None
    """The data set's own split, such as `train` or `test`, if it has one."""
    regression_targets: Array | None = None
    """Values that a network in training predicts in addition to the class."""

    def __len__(self) -> int:
        return len(self.x)

    def select_windows(self, selection: Array) -> "Windows":
        """Return the windows at `selection`, a boolean mask or an index array."""
        arrays: dict[str, Any] = {
            k: v for k, v in vars(self).items() if isinstance(v, np.ndarray | DiskArray)
        }
        return replace(self, **{name: array[selection] for name, array in arrays.items()})

    def for_labels(self, labels: Sequence[str]) -> "Windows":
        """Return a copy whose `y` indexes `labels`, without the windows of other classes.

        Names are compared by `normalize_label`. Unlabelled windows are all kept.
        """
        if self.y is None:
            return replace(self, classes=tuple(labels))
        y = remap_classes(self.y, self.classes, labels)
        matched = replace(self, y=y, classes=tuple(labels))
        return matched if (y >= 0).all() else matched.select_windows(y >= 0)

    def split(self, test_share: float = 0.2, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Return training and test windows: the data's own split, or `test_share` of the groups."""
        if not 0 < test_share < 1:
            raise BadValueError(f"test_share must be between 0 and 1, not {test_share}")
        held_out = np.isin([] if self.splits is None else self.splits, TEST_SPLIT_NAMES)
        if held_out.all() or not held_out.any():
            order = self._shuffle_groups(seed, 2)
            count = min(max(1, round(test_share * len(order))), len(order) - 1)
            test_indices = ((np.arange(count) + 0.5) * len(order) / count).astype(int)
            held_out = np.isin(self.groups, order[test_indices])
        elif overlap := set(self.groups[held_out]) & set(self.groups[~held_out]):
            log.warning("the data's own split has %d people or files on both sides", len(overlap))
        return self.select_windows(~held_out), self.select_windows(held_out)

    def folds(self, count: int = 5, seed: int = 0) -> Iterator[tuple["Windows", "Windows"]]:
        """Yield training and test windows for each fold. Every group is tested exactly once."""
        if count < 2:
            raise BadValueError(f"cross-validation needs at least 2 folds, not {count}")
        order = self._shuffle_groups(seed, count)
        for fold in range(count):
            held_out = np.isin(self.groups, order[fold::count])
            yield self.select_windows(~held_out), self.select_windows(held_out)

    def _shuffle_groups(self, seed: int, min_count: int) -> Array:
        """Return the shuffled groups. Single-class groups are sorted by class, to stratify."""
        names, group_indices = np.unique(self.groups, return_inverse=True)
        if len(names) < min_count:
            raise EdgeHarError(
                f"this split needs {min_count} people, or recordings without a person, "
                f"but the data has {len(names)}; add more"
            )
        has_class = np.zeros((len(names), max(1, len(self.classes))), bool)
        has_class[group_indices, 0 if self.y is None else self.y] = True
        only_class = np.where(has_class.sum(axis=1) == 1, has_class.argmax(axis=1), -1)
        shuffled = np.random.default_rng(seed).permutation(len(names))
        return names[np.lexsort((shuffled, only_class))]
