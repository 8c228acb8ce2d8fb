"""The HAPT data set: one recording for each session and sensor, and a file of labelled spans."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge_har._utils.archives import translate_read_errors
from edge_har.datasets.clip import BufferedSource, Clip
from edge_har.errors import EdgeHarError
from edge_har.sources import Chunk
from edge_har.sources.recording import RecordingSource
from edge_har.sources.recording.containers import read_text
from edge_har.spec import Channel

HAPT = re.compile(r"acc_exp(\d+)_user\d+\.txt")
RATE = 50


def load_hapt(files: list[Path]) -> list[Clip]:
    """Return a clip for each row of `labels.txt` that refers to one of `files`.

    Its columns are experiment, user, activity, and the 1-based first and last sample.
    """
    activities = _find_file(files[0].parent, "activity_labels.txt")
    labels = _find_file(files[0].parent, "labels.txt")
    with translate_read_errors(activities):
        names = dict(_read_fields(activities))
    with translate_read_errors(labels):
        spans = [
            (int(experiment), user, names[activity], int(first), int(last))
            for experiment, user, activity, first, last in _read_fields(labels)
        ]
    clips = []
    for file in files:
        source, session_id = _load_session(file), int(re.findall(r"\d+", file.name)[0])
        for _, user, activity, first, last in (span for span in spans if span[0] == session_id):
            if not 0 < first <= last <= len(source.chunks[0].values):
                raise EdgeHarError(f"{file} or {labels} is truncated or damaged; copy them again")
            start, end = (first - 1) / RATE, last / RATE
            clips.append(Clip(file, activity, user, start, end, buffered_source=source))
    return clips


def _load_session(accelerometer: Path) -> BufferedSource:
    gyroscope = accelerometer.with_name(accelerometer.name.replace("acc", "gyro"))
    channels, parts = [], []
    for path, kind, unit in ((accelerometer, "acc", "g"), (gyroscope, "gyro", "rad/s")):
        if path.exists():
            with RecordingSource(path) as source:
                parts.append(np.concatenate([chunk.values for chunk in source]))
            if source.health.rejected or parts[-1].shape != (len(parts[0]), 3):
                raise EdgeHarError(f"{path} has bad rows, which offset its labels; copy it again")
            channels += [Channel(f"{kind}_{axis}", unit) for axis in "xyz"]
    values = np.hstack(parts)
    chunk = Chunk(values, np.arange(len(values)) / RATE)
    return BufferedSource(accelerometer, tuple(channels), [chunk])


def _find_file(directory: Path, name: str) -> Path:
    for path in (*directory.glob(name + "*"), *directory.resolve().parent.glob(name + "*")):
        return path
    raise EdgeHarError(f"HAPT's {name} is missing; put it in {directory}")


def _read_fields(path: Path) -> Iterator[list[str]]:
    lines = itertools.chain.from_iterable(map(str.splitlines, read_text(path)))
    return filter(None, map(str.split, lines))
