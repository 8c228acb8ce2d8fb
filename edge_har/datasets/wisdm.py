"""Recordings with a label column, including the WISDM v1.1 and WISDM 2019 data sets."""

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from edge_har.datasets.clip import BufferedSource, Clip
from edge_har.errors import EdgeHarError
from edge_har.sources.options import RecordingOptions
from edge_har.sources.recording import RecordingSource

WISDM_V1 = re.compile(r"WISDM_a[rt]_v[\d.]+_raw\.txt")
WISDM_2019 = re.compile(r"data_\d+_accel_(phone|watch)\.txt")

WISDM_2019_LABELS = dict(
    zip(
        "ABCDEFGHIJKLMOPQRS",
        "walking jogging stairs sitting standing typing teeth soup chips pasta drinking sandwich "  # noqa: SIM905
        "kicking catch dribbling writing clapping folding".split(),
        strict=True,
    )
)


def load_labelled_table(path: Path, **options: Unpack[RecordingOptions]) -> list[Clip]:
    """Return a clip for each span of rows with one label and person, or one unlabelled clip."""
    with RecordingSource(path, **options) as source:
        if not source.labelled:
            return [Clip(path)]
        tagged = list(source.read_tagged_chunks())
    channels = source.channels
    label_names = WISDM_2019_LABELS if WISDM_2019.match(path.name) else {}
    if label_names or WISDM_V1.match(path.name):
        channels = tuple(replace(channel, unit="m/s2") for channel in channels)
    buffered = BufferedSource(path, channels, [chunk for _, chunk in tagged])
    spans = []
    for tag, chunks in itertools.groupby(tagged, key=lambda item: item[0]):
        times = next(chunks)[1].times
        if times is None:
            raise EdgeHarError(f"{path} has no timestamps; give its sample rate with --rate")
        spans.append((tag, float(times[0])))
    ends = [*(start for _, start in spans[1:]), None]
    return [
        Clip(path, label_names.get(label, label), person, start, end, buffered_source=buffered)
        for ((label, person), start), end in zip(spans, ends, strict=True)
        if label
    ]


def load_wisdm_2019(files: list[Path], **options: Unpack[RecordingOptions]) -> list[Clip]:
    roots = {match[1]: file.parent for file in files if (match := WISDM_2019.match(file.name))}
    if len(roots) > 1:
        raise EdgeHarError(f"WISDM 2019 has two devices; give {roots['phone']} or {roots['watch']}")
    return [clip for file in files for clip in load_labelled_table(file, **options)]
