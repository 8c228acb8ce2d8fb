"""Merging and renaming classes, in the data and among a model's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from edge_har.datasets import Clip
from edge_har.datasets.labels import find_label_indices, normalize_label
from edge_har.errors import BadValueError
from edge_har.spec import Spec

REST = "rest"
"""The name of the rest class for a model that has none."""
WILDCARD = "*"


def merge_classes(
    clips: Sequence[Clip], spec: Spec, merge: Mapping[str, Sequence[str]], rest: Sequence[str]
) -> tuple[list[Clip], dict[str, str]]:
    """Return `clips` with their new labels, and the new name of each label of `spec`.

    `merge` maps a new name to the old ones. `rest` is merged into the model's first rest label.
    The old name `*` matches each class that neither the model nor another rule names.
    """
    classes = list(dict.fromkeys(str(clip.label) for clip in clips))
    known_names = [*spec.labels, *classes]
    spellings = [*spec.labels, REST, *merge, *classes]
    new_names: dict[str, str] = {}
    for new_name, old_names in [*merge.items(), ((*spec.rest, REST)[0], rest)]:
        for name in [old_names] if isinstance(old_names, str) else old_names:
            if name != WILDCARD and find_label_indices(known_names, [name]) == [-1]:
                choices = ", ".join(dict.fromkeys(known_names))
                raise BadValueError(f"there is no class {name} to merge; choose from {choices}")
            if new_names.setdefault(normalize_label(name), new_name) != new_name:
                raise BadValueError(f"{name} is merged into two classes; name it only once")

    keys = {normalize_label(name): name for name in reversed(spellings)}
    matched = {normalize_label(name) for name in (*spec.labels, *merge)}

    def rename_class(name: str) -> str:
        key = normalize_label(name)
        name = new_names.get(key) or (name if key in matched else new_names.get(WILDCARD, name))
        return name if name in spec.labels else keys[normalize_label(name)]

    class_map = {name: rename_class(name) for name in classes}
    renamed = [replace(clip, label=class_map[str(clip.label)]) for clip in clips]
    return renamed, {label: rename_class(label) for label in spec.labels}
