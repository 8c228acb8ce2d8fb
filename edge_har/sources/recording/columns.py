"""Finds a table's label and person columns, and passes the numeric ones to schema inference."""

import logging
import math
import re
from collections.abc import Sequence
from itertools import pairwise

from edge_har.errors import EdgeHarError
from edge_har.sensors.channels import choose_columns, deduplicate_names
from edge_har.sources.recording.clock import is_date, read_numbers
from edge_har.sources.recording.table import Table
from edge_har.spec import Channel
from firmware_bridge.column_names import is_counter_name, normalize_name, parse_column_name
from firmware_bridge.schema import Schema, infer_schema

log = logging.getLogger(__name__)

LABEL = re.compile(r"(activity|class|exercise|gesture|label|target)( (id|name|label))?")
PERSON = re.compile(r"(group|participant|person|subject|user)( ?(id|name))?")

_SENSOR_ID = re.compile(r"(sensor|device|node|source|type)( ?(id|name|type))?|mac|address")


def find_label_and_person_columns(table: Table) -> tuple[int | None, int | None]:
    """Return the indices of the label column and the person column, each None if absent."""
    if table.names:
        names = list(enumerate(map(normalize_name, table.names)))
        label = next((index for index, name in names if LABEL.fullmatch(name)), None)
        return label, next((index for index, name in names if PERSON.fullmatch(name)), None)
    texts = (i for i, cells in enumerate(table.columns) if re.fullmatch(r"[^\W\d][^:]*", cells[0]))
    label = next((column for column in texts if not table.is_numeric(column)), None)
    return label, (0 if label == 1 and table.width > 4 else None)  # user, activity, time, x, y, z


def check_single_sensor(table: Table) -> None:
    """Raise if rows of several sensors share the same columns, as some loggers write them."""
    for title, cells in zip(table.titles, table.columns, strict=True):
        text = " ".join(set(cells)).lower()
        alternates = sum(a != b for a, b in pairwise(cells)) > 2 * len(set(cells))
        names_sensors = "acc" in text and re.search("gyr|mag", text)
        if names_sensors or (alternates and _SENSOR_ID.fullmatch(normalize_name(title))):
            remedy = "keep only one accelerometer's rows, or export a file for each sensor"
            raise EdgeHarError(f"column {title!r} shows that its rows mix several sensors", remedy)


def infer_table_schema(table: Table, candidates: list[int], source_name: str) -> Schema:
    titles = {}
    for column in candidates:
        name = table.names[column] if column < len(table.names) else ""
        if column < len(table.names) and not name:  # a data frame's index
            titles[column] = "index"
        elif is_counter_name(name) or table.is_numeric(column):
            titles[column] = table.add_cell_unit(name, column)
        elif is_date(table, column):
            titles[column] = "time"
    return infer_schema(titles, lambda column: read_numbers(table, column), source_name)


def check_text_columns(table: Table, skipped: set[int], numeric: Sequence[int]) -> None:
    """Warn about a corrupt column among `skipped`, or raise if later columns would shift."""
    for column in sorted(skipped):
        title, texts = table.titles[column], table.get_text_cells(column)
        has_numbers = any(math.isfinite(table.parse_cell(cell)) for cell in table.columns[column])
        if not (texts and (has_numbers or parse_column_name(title, "acc").axis)):
            continue
        problem = f"most of column {title!r} is not numbers, such as {texts[0][:40]!r}"
        if not table.names and column < max(numeric, default=0):
            raise EdgeHarError(f"{problem}; fix it, or select the channels with --columns")
        log.warning("%s: %s, so it is skipped", table.path, problem)


def select_channels(table: Table, columns: str | Sequence[str]) -> dict[int, Channel]:
    """Return the channel for each column index that `--columns` selects."""
    return {
        column: Channel(
            name, parse_column_name(table.add_cell_unit(table.titles[column], column)).unit
        )
        for column, name in choose_columns(table.titles, columns).items()
    }


def list_channels(table: Table, schema: Schema, time_index: int | None) -> dict[int, Channel]:
    """Return the channels of `schema` under distinct names, except for column `time_index`."""
    channels = {c: channel for c, channel in schema.channels.items() if c != time_index}
    titles = [table.titles[column] for column in channels]
    names = deduplicate_names([name for name, _ in channels.values()], titles)
    return {c: Channel(name, channels[c][1]) for c, name in zip(channels, names, strict=True)}
