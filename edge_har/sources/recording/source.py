"""A source that reads any supported recording format, and merges per-sensor tables."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from edge_har._utils.archives import translate_read_errors
from edge_har._utils.files import PathLike
from edge_har._utils.formatting import sanitize_text
from edge_har._utils.types import Array, Times
from edge_har.errors import EdgeHarError
from edge_har.sensors.channels import GROUPS
from edge_har.sources.base import Chunk, Source
from edge_har.sources.options import RecordingOptions
from edge_har.sources.recording import containers
from edge_har.sources.recording.table_source import TableSource, Tag
from edge_har.sources.recording.text import Blocks
from firmware_bridge.schema import find_source_sensor

MAX_START_OFFSET = 5
"""In seconds. A table that starts further from the acceleration has another clock."""


def _open_sources(
    path: PathLike, resources: ExitStack, options: RecordingOptions
) -> list[TableSource]:
    """Return the tables to read from `path`, with the acceleration table first."""
    with translate_read_errors(path):
        tables = containers.open_tables(Path(path), resources)
        if len(tables) > containers.MAX_TABLES:
            cause = f"it has {len(tables)} tables, over the limit of {containers.MAX_TABLES}"
            raise EdgeHarError(cause, "unpack it, and pass the directory to `edge-har eval`")

    def read_table(name: str) -> Blocks:
        with translate_read_errors(path):
            yield from tables[name]()

    sources, errors = {}, []
    for name in [name for name in tables if "uncal" not in name.lower()] or tables:
        # A table's name replaces the file's as the hint for bare x, y and z.
        is_named = len(tables) > 1 or find_source_sensor(name)
        blocks = resources.enter_context(closing(read_table(name)))
        try:
            sources[name] = TableSource(f"{path}/{name}" if is_named else path, blocks, **options)
        except EdgeHarError as error:  # metadata and annotations have no samples
            if len(tables) == 1 or find_source_sensor(name) == "acc":
                raise
            errors.append(error)
    if selected := _select_tables(path, sources):
        return selected
    if errors and not sources:
        raise errors[0]
    cause = f"{path} has no table of acceleration, among: {sanitize_text(', '.join(tables)[:200])}"
    raise EdgeHarError(cause, "save one table as CSV, and pass that")


def _select_tables(path: PathLike, sources: dict[str, TableSource]) -> list[TableSource]:
    """Return the acceleration table, followed by the tables of additional sensors."""
    selected: list[TableSource] = []
    for group, channel_names in GROUPS.items():
        names = [
            name
            for name, source in sources.items()
            if {channel.name for channel in source.channels} >= set(channel_names)
        ]
        named = [name for name in names if find_source_sensor(name) == group] or names
        is_primary = not selected and group in ("acc", "body_acc")
        if is_primary and len(named) > 1:
            listed = sanitize_text(", ".join(named)[:200])
            cause = f"{path} has several tables of acceleration ({listed})"
            raise EdgeHarError(cause, "unpack or split it, and pass one of them")
        if len(named) == 1 and (selected or is_primary):
            known = {channel.name for source in selected for channel in source.channels}
            if channel_names[0] not in known:
                selected.append(sources[named[0]])
    return selected or list(sources.values())[:1] * (len(sources) == 1)


class RecordingSource(Source):
    """Reads a file or an export directory in bounded blocks. Times count from the first sample.

    `columns` selects acceleration x, y, z and then the gyroscope, each by its name or as `#N`
    counting from 0; `channel=column` names any other channel. `time_column` is given the same
    way, or as `none`. `rate` overrides the timestamps, which then only locate gaps.
    """

    def __init__(self, path: PathLike, **options: Unpack[RecordingOptions]) -> None:
        super().__init__(str(path))
        with ExitStack() as resources:
            self._primary, *others = _open_sources(path, resources, options)
            self._resources = resources.pop_all()
        self.health, self.channels = self._primary.health, self._primary.channels
        self.labelled = self._primary.labelled
        self._others: list[_Interpolator] = []
        for table in others:
            names = {n for group in GROUPS.values() for n in group} - {
                c.name for c in self.channels
            }
            indices = [i for i, channel in enumerate(table.channels) if channel.name in names]
            self._others.append(_Interpolator(table, indices))
            self.channels += tuple(table.channels[index] for index in indices)

    def describe_columns(self) -> dict[str, Any]:
        """Return the source column of each channel and of the timestamps, and the time unit."""
        description = self._primary.describe_columns()
        titles = list(description["columns"].values())
        for other in self._others:
            columns = list(other.table.describe_columns()["columns"].values())
            titles += [f"{Path(other.table.name).name}: {columns[i]}" for i in other.indices]
        names = (channel.name for channel in self.channels)
        return description | {"columns": dict(zip(names, titles, strict=True))}

    def __iter__(self) -> Iterator[Chunk]:
        return map(self._add_other_sensors, self._primary)

    def read_tagged_chunks(self) -> Iterator[tuple[Tag, Chunk]]:
        """Yield chunks of constant label and person, each with its (label, person) tag."""
        tagged = self._primary.read_tagged_chunks()
        return ((tag, self._add_other_sensors(chunk)) for tag, chunk in tagged)

    def close(self) -> None:
        self._resources.close()

    def _add_other_sensors(self, chunk: Chunk) -> Chunk:
        if self._others:
            if chunk.times is None:
                raise EdgeHarError(
                    f"{self.name} has no timestamps to merge its tables; pass --rate"
                )
            added = [
                each.interpolate(chunk.times, self._primary.start_time) for each in self._others
            ]
            chunk.values = np.hstack([chunk.values, *added], dtype=np.float32)
        return chunk


class _Interpolator:
    """Interpolates `table` at requested times, and reads its rows lazily."""

    def __init__(self, table: TableSource, indices: list[int]) -> None:
        self.table, self.indices, self._chunks = table, indices, iter(table)
        self._times, self._values = np.empty(0), np.empty((0, len(indices)))

    def interpolate(self, times: Times, start_time: float) -> Array:
        """Return the interpolated values at `times`, which are relative to `start_time`."""
        while not len(self._times) or self._times[-1] < times[-1]:
            if (chunk := next(self._chunks, None)) is None:
                break
            offset = self.table.start_time - start_time
            if chunk.times is None or abs(offset) > MAX_START_OFFSET:
                cause = f"{self.table.name} does not share the acceleration's clock"
                raise EdgeHarError(cause, "pass only the table of acceleration")
            first = max(int(self._times.searchsorted(times[0])) - 1, 0)
            self._times = np.concatenate((self._times[first:], chunk.times + offset))
            self._values = np.concatenate((self._values[first:], chunk.values[:, self.indices]))
        return np.column_stack([np.interp(times, self._times, each) for each in self._values.T])
