"""One table of a recording, as a source of timed samples."""

import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_har._utils.archives import prefix_errors
from edge_har._utils.files import PathLike
from edge_har._utils.formatting import format_count
from edge_har._utils.types import Array
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sources.base import Chunk, Source
from edge_har.sources.recording import clock
from edge_har.sources.recording import columns as table_columns
from edge_har.sources.recording.table import Parser, Table
from edge_har.sources.recording.text import Blocks
from firmware_bridge.column_names import MOTION
from firmware_bridge.samples import MAX_VALUE
from firmware_bridge.timestamps import AMBIGUOUS_UNIT_MESSAGE, SECONDS_PER_UNIT

log = logging.getLogger(__name__)

Tag = tuple[str | None, str | None]
"""A row's label and person."""

_STATED_RATE = re.compile(
    r"(?:\bat|rate|freq\w*)\W{1,9}(\d+(?:[.,]\d+)?)\W{0,3}hz"
    r"|(?:rate|freq\w*)\W{1,3}hz\W{1,9}(\d+(?:[.,]\d+)?)",
    re.IGNORECASE,
)


class TableSource(Source):
    """Reads the text `blocks` of the table at `path`. The options are those of RecordingSource."""

    def __init__(
        self,
        path: PathLike,
        blocks: Blocks,
        *,
        rate: float | None = None,
        columns: str | Sequence[str] | None = None,
        time_column: str | None = None,
        time_unit: str | None = None,
    ) -> None:
        super().__init__(str(path))
        if rate is not None and not 0 < rate < math.inf:
            raise BadValueError(f"--rate must be above zero, not {rate}")
        table = self._table = Table(self.name, blocks)
        self._label, self._person = table_columns.find_label_and_person_columns(table)
        self.labelled = self._label is not None
        with prefix_errors(path):
            table_columns.check_single_sensor(table)
            candidates = [c for c in range(table.width) if c not in (self._label, self._person)]
            schema = table_columns.infer_table_schema(table, candidates, Path(path).name)
            counters = schema.counters
            self._time_column = clock.select_time_column(table, counters, time_column, time_unit)
            if self._time_column and not self._time_column.unit and not rate:
                remedy = f"pass --time-unit {'|'.join(SECONDS_PER_UNIT)}, or --rate"
                raise EdgeHarError(AMBIGUOUS_UNIT_MESSAGE, remedy)
            if columns:
                self._columns = table_columns.select_channels(table, columns)
            else:
                skipped = set(candidates) - {*counters, *schema.channels}
                table_columns.check_text_columns(table, skipped, list(schema.channels))
                time_index = self._time_column.column if self._time_column else None
                self._columns = table_columns.list_channels(table, schema, time_index)
            if not self._columns:
                raise EdgeHarError("it has no signal column; select the channels with --columns")
        self.channels = tuple(self._columns.values())
        stated = None if self._time_column else _STATED_RATE.search(table.preamble)
        self._rate = rate or (stated and float((stated[1] or stated[2]).replace(",", "."))) or None
        self.health.rate = self._rate
        self._timeline = clock.RecordingTimeline(self._time_column, self._rate)
        self._invalid_value: tuple[int, str] | None = None

    @property
    def start_time(self) -> float:
        """The first timestamp in seconds, known after the first chunk. 0 without timestamps."""
        return self._timeline.start_time

    def describe_columns(self) -> dict[str, Any]:
        """Return the source column of each channel and of the timestamps, and the time unit."""
        names = self._table.titles
        return {
            "columns": {channel.name: names[c] for c, channel in self._columns.items()},
            "time_column": self._time_column and names[self._time_column.column],
            "time_unit": self._time_column and self._time_column.unit,
        }

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk for _, chunk in self._read_chunks((None, None)))

    def read_tagged_chunks(self) -> Iterator[tuple[Tag, Chunk]]:
        """Yield chunks of constant label and person, each with its (label, person) tag."""
        return self._read_chunks((self._label, self._person))

    def close(self) -> None:
        self._table.close()

    def _read_chunks(self, tags: tuple[int | None, int | None]) -> Iterator[tuple[Tag, Chunk]]:
        health, timeline = self.health, self._timeline
        tag_columns = [column for column in tags if column is not None]
        for rows, values, indices in self._read_valid_rows(tag_columns):
            timestamps = rows[str(self._time_column.column)] if self._time_column else None
            times, gaps = timeline.assign_times(timestamps, indices)
            starts = np.append(True, gaps[1:])
            for column in tag_columns:
                starts[1:] |= rows[str(column)][1:] != rows[str(column)][:-1]
            health.received += len(values)
            health.gaps += int(gaps.sum())
            health.rate = timeline.rate
            for start, end in itertools.pairwise([*np.flatnonzero(starts), len(values)]):
                label, person = (
                    None if c is None else rows[str(c)][start].strip() or None for c in tags
                )
                span = None if times is None else times[start:end]
                yield (label, person), Chunk(values[start:end], span, bool(gaps[start]))
        total = health.received + health.rejected
        if health.rejected > health.received or not total:
            cause = f"{self.name} has no valid row"
            if cell := self._table.invalid_cell or self._invalid_value:
                cause = (
                    f"{self.name}: {health.rejected} of {total} rows are malformed, such as one "
                    f"with {cell[1][:40]!r} in column {self._table.titles[cell[0]][:80]!r}"
                )
            raise EdgeHarError(cause, "fix the file, or select other channels with --columns")
        if health.rejected:
            rejected = format_count(health.rejected, "malformed row")
            log.warning("%s: skipped %s of %d", self.name, rejected, total)

    def _read_valid_rows(self, tag_columns: list[int]) -> Iterator[tuple[Array, Array, Array]]:
        """Yield blocks of valid rows, with their values and their row indices in the file."""
        motion = [i for i, ch in enumerate(self.channels) if MOTION.fullmatch(ch.name)]
        required = motion or list(range(len(self.channels)))
        numbers = list(self._columns)
        others: dict[int, Parser] = dict.fromkeys(tag_columns, str)
        if self._time_column and self._time_column.unit == "date":
            others[self._time_column.column] = clock.parse_time_of_day
        elif self._time_column:
            numbers.append(self._time_column.column)
        row_count = 0
        for rows in self._table.read_rows(numbers, others):
            values = np.empty((len(rows), len(self.channels)), np.float32)
            is_valid = np.ones(len(rows), bool)
            with np.errstate(over="ignore"):
                for index, column in enumerate(self._columns):
                    values[:, index] = rows[str(column)]
            for index in required:
                is_valid &= np.abs(values[:, index]) < MAX_VALUE
            indices = np.arange(row_count, row_count + len(rows))
            row_count += len(rows)
            if self._time_column:
                timestamps = rows[str(self._time_column.column)]
                is_valid &= np.abs(timestamps) < MAX_VALUE
                # Loggers fill a dropout with zeros, the time included.
                zero = np.flatnonzero((timestamps == 0) & (indices > 0))
                is_valid[zero] &= values[zero].any(axis=1)
            if not is_valid.all():
                self.health.rejected += int((~is_valid).sum())
                row = rows[is_valid.argmin()]
                column = max(numbers, key=lambda c: not abs(row[str(c)]) < MAX_VALUE)
                self._invalid_value = column, str(row[str(column)])
                rows, values, indices = rows[is_valid], values[is_valid], indices[is_valid]
            if len(rows):
                yield rows, values, indices
