"""Finds the tables of samples in a parsed JSON or CBOR document."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from edge_har.errors import EdgeHarError
from edge_har.sources.recording.table import MAX_COLUMNS
from edge_har.sources.recording.text import Blocks, format_blocks
from firmware_bridge.column_names import is_counter_name, normalize_name, parse_column_name
from firmware_bridge.timestamps import compute_median

MAX_CELLS = 1 << 25
MAX_KEY_LENGTH = 100

Record = dict[str, Any]

_SENSOR_KEY = re.compile(r"(.* )?(sensor( ?(name|type))?|name|type)")
_RATE_KEY = re.compile(r"(sampl\w+ )?(rate|frequency)( hz)?|fs|hz")


def find_document_tables(document: Any) -> dict[str, Callable[[], Blocks]]:
    """Return a function that opens each table, by the table's key or sensor name."""
    if tables := dict(_find_tables(document, "", {})):
        return tables
    raise EdgeHarError("it has no list of samples", "export it as CSV")


def _find_tables(
    node: Any, name: str, parent: Record
) -> Iterator[tuple[str, Callable[[], Blocks]]]:
    """Yield the tables in `node`. `parent` contains the metadata of its ancestor objects."""
    if isinstance(node, dict):
        metadata = parent | node if len(parent) + len(node) <= MAX_COLUMNS else parent
        if "sensors" in node and isinstance(node.get("values"), list):  # Edge Impulse
            header = [f"{each['name']} ({each.get('units', '')})" for each in node["sensors"]]
            rows = (row if isinstance(row, list) else [row] for row in node["values"])
            yield name, partial(format_blocks, chain(_format_title(metadata), [header], rows))
        elif sum(
            _is_series(value) and not isinstance(value[0], dict | list) for value in node.values()
        ):
            yield from _find_tables([node], name, metadata)  # a list for each column
        else:
            for key, value in node.items():
                yield from _find_tables(value, str(key)[:MAX_KEY_LENGTH], metadata)
    elif isinstance(node, list) and node and isinstance(node[0], list):
        header = next((parent[key] for key in ("columns", "header") if key in parent), [])
        rows = (row for row in node if isinstance(row, list))
        yield name, partial(format_blocks, chain(_format_title(parent), [header], rows))
    elif isinstance(node, list) and any(isinstance(each, dict) for each in node):
        records = _expand_packets([_flatten_value(each, "") for each in node])
        for sensor, group in _group_by_sensor(records).items():
            yield sensor or name, partial(_format_records, group, _format_title(parent))


def _is_series(value: Any) -> bool:
    """Return whether `value` is a list of samples, and not a vector or a quaternion."""
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and (len(value) > 4 or isinstance(value[0], dict | list))


def _flatten_value(value: Any, key: str) -> Record:
    """Return the scalars and series in `value`, keyed by the last two keys of their path."""
    if isinstance(value, list) and not _is_series(value):
        value = dict(zip("xyz" if len(value) == 3 else "0123", value, strict=False))
    if not isinstance(value, dict):
        return {key: value}
    record, prefix = Record(), key.rpartition(" ")[2]
    for name, each in value.items():
        if isinstance(each, dict | list):
            record |= _flatten_value(each, f"{prefix} {name}".lstrip()[:MAX_KEY_LENGTH])
        else:
            record[f"{prefix} {name}".lstrip()[:MAX_KEY_LENGTH]] = each
    return record


def _expand_packets(packets: list[Record]) -> list[Record]:
    """Return one record per sample. A packet's timestamp refers to its first sample."""
    records: list[Record] = []
    starts, cell_count = [], 0
    for packet in packets:
        series = {key: value for key, value in packet.items() if isinstance(value, list)}
        starts.append(len(records))
        if not series:
            records.append(packet)
            continue
        length = max(map(len, series.values()))
        _check_cell_count(cell_count := cell_count + length * len(packet))
        scalars = {key: value for key, value in packet.items() if key not in series}
        samples = [dict(scalars) for _ in range(length)]
        for key, values in series.items():
            for sample, value in zip(
                samples, values if len(values) == length else (), strict=False
            ):
                sample |= _flatten_value(value, key)
        records += samples
    if len(records) > len(packets):
        time_keys = (key for key, value in packets[0].items() if isinstance(value, int | float))
        for key in filter(is_counter_name, time_keys):
            _interpolate_timestamps(records, starts, key)
    return records


def _interpolate_timestamps(records: list[Record], starts: list[int], key: str) -> None:
    times = np.array([records[start].get(key, np.nan) for start in starts], float)
    steps = np.diff(times) / np.diff(starts)
    step = compute_median(steps[steps > 0]) if (steps > 0).any() else 0
    for start, end, time in zip(starts, [*starts[1:], len(records)], times.tolist(), strict=True):
        for index in range(start, end):
            records[index][key] = time + step * (index - start)


def _group_by_sensor(records: list[Record]) -> dict[str, list[Record]]:
    """Group `records` by their sensor name field, if present."""
    keys = dict.fromkeys(chain.from_iterable(records))
    for key in (key for key in keys if _SENSOR_KEY.fullmatch(normalize_name(key))):
        groups: dict[str, list[Record]] = {}
        for record in records:
            groups.setdefault(str(record.get(key, ""))[:MAX_KEY_LENGTH], []).append(record)
        if any(parse_column_name(name).sensor in ("acc", "body_acc") for name in groups):
            return groups
    return {"": records}


def _format_records(records: list[Record], title: list[list[str]]) -> Blocks:
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    _check_cell_count(len(keys) * len(records))
    # NaN makes a record with a missing field a malformed row, which is counted.
    rows = ([record.get(key, "nan") for key in keys] for record in records)
    return format_blocks(chain(title, [keys], rows))


def _format_title(metadata: Record) -> list[list[str]]:
    """Return a title row with the sample rate from `metadata`, or no rows if it has none."""
    for key, value in metadata.items():
        if isinstance(value, int | float) and value > 0:
            if (name := normalize_name(str(key))) == "interval ms":
                return [[f"rate {1000 / value} Hz"]]
            if _RATE_KEY.fullmatch(name):
                return [[f"rate {value} Hz"]]
    return []


def _check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise EdgeHarError(f"its records have over {MAX_CELLS:,} fields", "export it as CSV")
