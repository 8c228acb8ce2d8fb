"""Normalization and matching of class names."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edge_har._utils.types import Array
from edge_har.datasets.clip import Clip
from edge_har.errors import EdgeHarError

log = logging.getLogger(__name__)

_WHITESPACE = re.compile(r"[\s_]+")
_DASH = re.compile("[\u2010-\u2015\u2212]")
_HYPHEN_BETWEEN_WORDS = re.compile(r"(?<=[^ -])( - |-)(?=[^ -])")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")


def normalize_label(label: str) -> str:
    """Return a key that is equal for all spellings of `label`.

    The key ignores case, Unicode composition and word separators (spaces, underscores, and hyphens
    between words). Signs, punctuation, combining marks and a separator between two digits are
    significant. So is the case of a single letter, which distinguishes handwriting classes.
    """
    key = unicodedata.normalize("NFC", label.strip())
    if len(key) == 1:
        return key
    key = _WHITESPACE.sub(" ", _DASH.sub("-", key.casefold())).strip()
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", _HYPHEN_BETWEEN_WORDS.sub(" ", key)) or label


def find_label_indices(labels: Sequence[str], names: Iterable[str]) -> list[int]:
    """Return the index in `labels` of each name, or -1. An exact match takes precedence."""
    normalized = {normalize_label(label): index for index, label in enumerate(labels)}
    exact = {label: index for index, label in enumerate(labels)}
    return [exact.get(name, normalized.get(normalize_label(name), -1)) for name in names]


def remap_classes(y: Array, classes: Sequence[str], labels: Sequence[str]) -> Array:
    """Convert indices into `classes` to indices into `labels`, or to -1 with a warning."""
    remapped = np.array(find_label_indices(labels, classes))[y]
    if (remapped < 0).all():
        raise EdgeHarError(
            f"the data's classes ({', '.join(classes)}) match none of the model's labels "
            f"({', '.join(labels)}); rename them, or give data for this model"
        )
    if unknown := ", ".join(classes[index] for index in np.unique(y[remapped < 0])):
        log.warning("left out the classes that the model lacks: %s", unknown)
    return np.asarray(remapped)


def unify_labels(clips: Sequence[Clip]) -> list[Clip]:
    """Return `clips` with equivalent labels replaced by the first spelling that occurs."""
    first_spellings: dict[str, str] = {}
    spellings: dict[str | None, str] = {}
    for label in dict.fromkeys(clip.label for clip in clips if clip.label):
        if (first := first_spellings.setdefault(normalize_label(label), label)) != label:
            spellings[label] = first
    return [replace(c, label=spellings[c.label]) if c.label in spellings else c for c in clips]
