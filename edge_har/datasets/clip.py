"""A labelled span of a recording or video: the element of every data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from edge_har._utils.types import Array
from edge_har.sources import Chunk, Source, open_source
from edge_har.sources.options import SourceOptions
from edge_har.sources.sensors import SensorSource
from edge_har.spec import Channel, Spec

TEST_SPLIT_NAMES = ("test", "testing")


class BufferedSource(Source):
    """An in-memory cache of a recording parsed during clip discovery, to avoid a second read."""

    def __init__(self, path: Path, channels: tuple[Channel, ...], chunks: list[Chunk]) -> None:
        super().__init__(str(path))
        self.channels, self.chunks = channels, chunks

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks)

    def close(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Clip:
    """One activity in a recording or a video."""

    path: Path
    label: str | None = None
    person: str | None = None
    """The person, or any other group whose clips must stay on one side of a split."""
    start: float | None = None
    """Seconds from the file's first sample. None means 0."""
    end: float | None = None
    reps: int | None = None
    split: str | None = None
    """The data set's own split, such as `train` or `test`."""
    buffered_source: BufferedSource | None = field(default=None, repr=False)
    window: Array | None = field(default=None, repr=False)
    """A precomputed window of `push` input, used instead of a recording."""

    @property
    def split_group(self) -> str:
        """The group key for training/test splits: the person if known, else the recording."""
        return self.person or str(self.path)


def describe_split_groups(clips: Sequence[Clip]) -> str:
    has_people = any(clip.person for clip in clips)
    return "people or groups" if has_people else "whole recordings (the data names no people)"


def open_clip(clip: Clip, spec: Spec | None = None, **options: Unpack[SourceOptions]) -> Source:
    """Open the whole recording or video that contains `clip`, as `open_source` does."""
    if clip.buffered_source is None:
        return open_source(clip.path, spec, **options)
    return SensorSource(str(clip.path), spec, clip.buffered_source, **options)
