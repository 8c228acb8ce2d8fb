"""Maps a source's columns to a model's input channels."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array, Floats, Times
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sensors.channels import GROUPS, MAGNITUDE, RAW, get_channel_units
from edge_har.sensors.gravity import GravityFilter
from edge_har.spec import Channel
from firmware_bridge.column_names import parse_column_name

DERIVED_CHANNELS = (*GROUPS["acc"], *GROUPS["body_acc"], *GROUPS["gravity"], MAGNITUDE)
"""The channels that can be computed from the total acceleration."""


class Column(NamedTuple):
    """A channel's column index in the source's samples, and its scale factor."""

    position: int
    sign: int = 1
    scale: float | None = None
    """In g or in deg/s. None while the unit is unknown."""


Columns = dict[str, Column]


def parse_axes(axes: str | None) -> list[tuple[int, int]]:
    """Parse `axes`, such as `y,-x,z`, into a sensor axis index and a sign for each model axis."""
    parts = re.sub(r"[\s,]", "", "x,y,z" if axes is None else axes.lower())
    matches = re.findall(r"([+-]?)([xyz])", parts)
    if "".join(map("".join, matches)) != parts or sorted(axis for _, axis in matches) != [*"xyz"]:
        raise BadValueError(f"--axes needs x, y and z once each, as in y,-x,z, not {axes!r}")
    return [("xyz".index(axis), -1 if sign == "-" else 1) for sign, axis in matches]


def remap_axes(columns: Columns, axes: list[tuple[int, int]]) -> Columns:
    """Remap the axes of every sensor that has all three."""
    triples = [names for names in GROUPS.values() if columns.keys() >= set(names)]
    if not triples and axes != parse_axes(None):
        raise EdgeHarError("--axes needs x, y and z columns; select them with --columns")
    return columns | {
        name: columns[names[axis]]._replace(sign=sign)
        for names in triples
        for name, (axis, sign) in zip(names, axes, strict=True)
    }


def get_acceleration_columns(columns: Columns) -> Columns:
    """Return the three or six columns that sum to the total acceleration, or an empty dict."""
    for names in (GROUPS["acc"], GROUPS["body_acc"] + GROUPS["gravity"]):
        if columns.keys() >= set(names):
            return {name: columns[name] for name in names}
    return {}


def match_raw_channels(columns: Columns, required: Sequence[Channel]) -> Columns:
    """Match raw channels to `columns` by case-insensitive name, or else by position."""
    by_name = {_get_match_key(name): column for name, column in columns.items()}
    names = [channel.name for channel in required if channel.unit == RAW]
    named = {name: by_name[key] for name in names if (key := _get_match_key(name)) in by_name}
    in_order = dict(zip(names, columns.values(), strict=False))
    if len(names) == len(required) == len(columns) and named.items() <= in_order.items():
        return in_order
    return columns | named


def _get_match_key(name: str) -> str:
    sensor, axis, _ = parse_column_name(name)
    return f"mag_{axis}" if sensor == "mag" and axis else name.casefold()


def is_derivable(channel: Channel) -> bool:
    return channel.name in DERIVED_CHANNELS and channel.unit != RAW


def check_channels_present(columns: Columns, required: Sequence[Channel]) -> None:
    can_derive = bool(get_acceleration_columns(columns))
    underivable = (c.name for c in required if not (can_derive and is_derivable(c)))
    if not (missing := [name for name in underivable if name not in columns]):
        return
    if GROUPS["body_acc"][0] in columns and set(missing) <= set(DERIVED_CHANNELS):
        cause = "its acceleration has gravity removed, and the model needs it"
        raise EdgeHarError(cause, "record the total acceleration, not the linear one")
    cause = f"the model needs {', '.join(missing)}, but the source has {', '.join(columns)}"
    raise EdgeHarError(cause, "send those channels too, or select them with --columns")


class ChannelMap:
    """Selects, scales and derives the `required` channels. A `raw` channel is not scaled."""

    def __init__(self, columns: Columns, required: Sequence[Channel]) -> None:
        self._parts = get_acceleration_columns(columns).values()
        # A source's own column is used where its unit is known.
        known = {name for name, column in columns.items() if column.scale is not None}
        derived = {c.name for c in required if self._parts and is_derivable(c)} - known
        self._has_derived = bool(derived)
        self._filter = GravityFilter() if derived - {MAGNITUDE, *GROUPS["acc"]} else None
        indices, gains = [], []
        for channel in required:
            if channel.name in derived:  # appended to the source's columns
                offset = DERIVED_CHANNELS.index(channel.name) - len(DERIVED_CHANNELS)
                column = Column(offset, scale=1.0)
            else:
                column = columns[channel.name]
            indices.append(column.position)
            gains.append(column.sign * _compute_scale(column, channel))
        self._indices, self._gains = np.array(indices), np.array(gains, np.float32)

    def __call__(self, values: Array, times: Times | None, gap: bool) -> Floats:
        if self._has_derived:
            total = gravity = sum_acceleration(values, self._parts)
            if self._filter and times is not None:
                gravity = self._filter(total, times, gap)
            magnitude = np.sqrt(np.square(total).sum(axis=1, keepdims=True))
            values = np.concatenate((values, total, total - gravity, gravity, magnitude), axis=1)
        converted: Floats = values.take(self._indices, axis=1).astype(np.float32, copy=False)
        converted *= self._gains
        return converted


def sum_acceleration(values: Array, parts: Collection[Column]) -> Array:
    """Return the total acceleration in g, or unscaled if the unit is unknown."""
    gains = [column.sign * (column.scale or 1.0) for column in parts]
    scaled: Array = values[:, [column.position for column in parts]] * gains
    return scaled[:, :3] + scaled[:, 3:] if len(parts) > 3 else scaled


def _compute_scale(column: Column, channel: Channel) -> float:
    if channel.unit == RAW:
        return 1.0
    units = get_channel_units(channel.name)
    if channel.unit is None or channel.unit not in units:
        raise EdgeHarError(f"{channel.name} cannot be in {channel.unit}; convert the model again")
    if column.scale is None:
        counts = "--counts-per-dps" if channel.name in GROUPS["gyro"] else "--counts-per-g"
        remedy = f"pass --units {' or '.join(units)}, or {counts} for raw counts"
        raise EdgeHarError(f"the unit of {channel.name} is not stated", remedy)
    return column.scale / units[channel.unit]
