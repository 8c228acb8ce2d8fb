"""Detecting the layout of a data set, and loading its clips."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from edge_har._utils.files import PathLike
from edge_har.datasets import hapt, npz, wisdm
from edge_har.datasets.clip import TEST_SPLIT_NAMES, Clip
from edge_har.datasets.labels import unify_labels
from edge_har.datasets.manifest import MANIFEST, Manifest
from edge_har.errors import EdgeHarError
from edge_har.sources import is_video_source
from edge_har.sources.options import RecordingOptions, SourceOptions

RECORDING_SUFFIXES: tuple[str, ...] = (".csv", ".tsv", ".txt", ".dat", ".gz", ".bz2", ".xz", ".zip")
RECORDING_SUFFIXES += (".json", ".jsonl", ".ndjson", ".cbor", ".xlsx", ".parquet")
SPLIT_DIRECTORY_NAMES = ("train", "training", "val", "valid", "validation", *TEST_SPLIT_NAMES)
MAX_FILES = 1_000_000


def load_dataset(path: PathLike, **options: Unpack[SourceOptions]) -> list[Clip]:
    """Return the clips of a data set, manifest, file of windows, recording or video.

    A directory may contain WISDM v1.1, WISDM 2019 or HAPT as published; a manifest; a subdirectory
    for each class; one `.npz` file for each person; or recordings, with or without a label column.
    `options` are those of `open_source`.
    """
    path = Path(path)
    if not path.exists():
        raise EdgeHarError(f"no data at {path}; give a directory, a manifest or a recording")
    read_options = {name: options.get(name) for name in RecordingOptions.__annotations__}
    clips = _load_directory(path, read_options) if path.is_dir() else _load_file(path, read_options)
    if not clips:
        raise EdgeHarError(
            f"found no data in {path}; put the files in a directory for each class, "
            f"or list them in {MANIFEST} with the columns path, label and person"
        )
    return unify_labels(clips)


def load_clips(data: PathLike | Sequence[Clip], options: SourceOptions) -> list[Clip]:
    """Return the clips of `data`, a path or a list of clips, with label spellings unified."""
    if isinstance(data, str | os.PathLike):
        return load_dataset(data, **options)
    return unify_labels(data)


def _load_file(path: Path, read_options: dict[str, Any]) -> list[Clip]:
    if path.suffix.lower() in npz.SUFFIXES:
        return npz.load_array_windows(path)
    if is_video_source(path):
        return [Clip(path)]
    if hapt.HAPT.match(path.name) and any(path.parent.glob("labels.txt*")):
        return hapt.load_hapt([path])
    manifest = Manifest(path)
    return manifest.read_clips() if manifest else wisdm.load_labelled_table(path, **read_options)


def _load_directory(root: Path, read_options: dict[str, Any]) -> list[Clip]:
    files = _list_files(root)
    top_files = [file for file in files if file.parent == root]
    if listed := _load_manifest_clips(top_files):
        return listed + _load_unlisted_clips(root, files, listed)
    if matches := [file for file in files if wisdm.WISDM_2019.match(file.name)]:
        return wisdm.load_wisdm_2019(matches, **read_options)
    if matches := [file for file in files if wisdm.WISDM_V1.match(file.name)]:
        return wisdm.load_labelled_table(matches[0], **read_options)
    if matches := [file for file in files if hapt.HAPT.match(file.name)]:
        return hapt.load_hapt(matches)
    if matches := [file for file in top_files if file.suffix.lower() in npz.SUFFIXES]:
        people = {file: None if _is_split_name(file.stem) else file.stem for file in matches}
        return [clip for file in matches for clip in npz.load_array_windows(file, people[file])]
    return _load_class_directories(root, files) or [
        clip for file in filter(_is_data_file, top_files) for clip in _load_file(file, read_options)
    ]


def _list_files(root: Path) -> list[Path]:
    files: list[Path] = []
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        resolved = Path(directory).resolve()
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__"))
            and not resolved.is_relative_to((resolved / name).resolve())
        ]
        files += (Path(directory, name) for name in names if not name.startswith("."))
        if len(files) > MAX_FILES:
            raise EdgeHarError(f"{root} has over {MAX_FILES} files; give the data set's root")
    return sorted(files)


def _load_manifest_clips(top_files: list[Path]) -> list[Clip]:
    """Load clips from `manifest.csv`, or from a table with path and label or person columns."""
    for file in top_files:
        if file.name.lower() == MANIFEST:
            return Manifest(file).read_clips()
    tables = (Manifest(file) for file in top_files if file.suffix.lower() in (".csv", ".tsv"))
    manifests = [table for table in tables if {"label", "person"} & set(table.columns)]
    if len(manifests) > 1:
        names = ", ".join(manifest.path.name for manifest in manifests)
        raise EdgeHarError(f"{top_files[0].parent} has several manifests; give one of {names}")
    return manifests[0].read_clips() if manifests else []


def _load_unlisted_clips(root: Path, files: list[Path], listed: list[Clip]) -> list[Clip]:
    """Return clips in class directories that are not in the manifest, which may be partial."""
    directories = {(c.path.parent, str(c.label)) for c in listed if c.path.parent != root}
    if not directories or any(
        not _is_class_directory(directory, root, label) for directory, label in directories
    ):
        return []
    known, labels = {clip.path for clip in listed}, dict(sorted(directories))
    matches = _load_class_directories(root, [file for file in files if file not in known])
    return [replace(clip, label=labels.get(clip.path.parent, clip.label)) for clip in matches]


def _is_class_directory(directory: Path, root: Path, label: str) -> bool:
    """Return whether `directory` is named after `label`, ignoring characters `record` replaces."""
    name, expected = (re.sub(r"[\W_]", "", text.casefold()) for text in (directory.name, label))
    return directory.parent == root and name == expected


def _load_class_directories(root: Path, files: list[Path]) -> list[Clip]:
    clips = []
    for file in filter(_is_data_file, files):
        parts = list(file.relative_to(root).parts[:-1])
        split = parts.pop(0).lower() if len(parts) > 1 and _is_split_name(parts[0]) else None
        if parts:
            clips.append(Clip(file, parts[0], split=split))
    return clips


def _is_split_name(name: str) -> bool:
    return name.lower() in SPLIT_DIRECTORY_NAMES


def _is_data_file(file: Path) -> bool:
    is_readme = file.name.lower().startswith(("readme", "license", "licence", "notes"))
    return not is_readme and (file.suffix.lower() in RECORDING_SUFFIXES or is_video_source(file))
