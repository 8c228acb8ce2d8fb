"""Infers which columns of a file or a port are clocks and channels, from titles and first rows.

A column whose role is unclear becomes `feature_N`, so that inference requires `--columns`.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from firmware_bridge import column_names
from firmware_bridge.column_names import MOTION, normalize_name, parse_column_name
from firmware_bridge.samples import MAX_VALUE, Doubles
from firmware_bridge.timestamps import compute_median

MAX_SEARCHED_COLUMNS = 24
"""Wider rows without titles are features, such as keypoints."""
MAX_GRAVITY_ERROR = 0.6
_GRAVITY_SIZES = {"g": 1.0, "m/s2": 9.80665, "mg": 1000.0}
_COUNTS_PER_G = (256, 2048, 4096, 8192, 16384)
_SI_UNITS = {"acc": "m/s2", "body_acc": "m/s2", "gravity": "m/s2", "gyro": "rad/s"}
_SOURCE_SENSORS = {
    "body_acc": "linear ?acc",
    "acc": "acc",
    "gyro": r"gyro(scope)?\b",
    "gravity": "^gravity",
    "mag": "magnetometer|magnetic|^compass",
    "angle": "^orientation",
}

Channels = dict[int, tuple[str, str | None]]
"""The name and unit for each column index."""
ColumnReader = Callable[[int], Doubles]
TableReader = Callable[[Sequence[int]], Doubles]


class Schema(NamedTuple):
    counters: list[int]
    """The indices of the columns that hold timestamps or row numbers."""
    channels: Channels
    """The other columns, in their own order but x, y, z within a sensor."""
    is_tentative: bool
    """Values decided between alternatives, so a few rows may not be enough."""


def infer_schema(titles: dict[int, str], read_column: ColumnReader, source_name: str) -> Schema:
    """Infer the role of each numeric column in `titles`, whose title may be empty or `(unit)`.

    `read_column` returns a column's first values, and is called only if the titles are ambiguous.
    `source_name`, a file name or a banner, identifies the sensor of bare x, y and z.
    """
    read_column = cache(read_column)

    def read_table(columns: Sequence[int]) -> Doubles:
        table = np.column_stack([read_column(column) for column in columns])
        finite: Doubles = table[(np.abs(table) < MAX_VALUE).all(axis=1)]
        return finite if len(finite) else np.zeros((1, len(columns)))

    titles = dict(zip(titles, column_names.complete_titles(list(titles.values())), strict=True))
    counters = [c for c, title in titles.items() if column_names.is_counter_name(title)]
    measured = [] if counters else list(_find_counters(titles, read_table))
    prefixes = {titles[column] for column in measured} - {""}  # one on each line of a sample
    counters += [c for c, title in titles.items() if c in measured or title in prefixes]
    signals = {column: title for column, title in titles.items() if column not in counters}
    names = list(titles.values())
    channels = _parse_titles(signals, names, normalize_name(source_name), read_table)
    unnamed = [column for column, title in signals.items() if title[:1] in "("]
    has_choice = len(unnamed) > 3
    if 3 <= len(unnamed) <= MAX_SEARCHED_COLUMNS and not _get_triples(channels, "acc"):
        sensor = find_source_sensor(source_name)
        sensors = _locate_sensors(read_table(unnamed)) if has_choice else {0: sensor or "acc"}
        for start, sensor in sensors.items():
            for column, axis in zip(unnamed[start:], "xyz", strict=False):
                channels[column] = (f"{sensor}_{axis}", channels[column][1])
    _rename_rescaled_copy(channels, read_table)
    has_fractions = any((read_table([column]) % 1).any() for column in measured)
    return Schema(counters, _sort_axes(channels), has_choice or has_fractions)


def find_source_sensor(source_name: str) -> str | None:
    """Return the sensor that a name such as `Gyroscope.csv` refers to."""
    return column_names.find_first_match(_SOURCE_SENSORS, normalize_name(source_name))


def _find_counters(titles: dict[int, str], read_table: TableReader) -> Iterator[int]:
    """Yield the increasing columns, among those that are untitled or precede the first vector."""
    axis_columns = (
        column for column, title in titles.items() if not title or parse_column_name(title).axis
    )
    first_axis, width = next(axis_columns, -1), len(titles)
    for position, (column, title) in enumerate(titles.items()):
        if (title[:1] not in "(" and column >= first_axis) or (
            position > 2 and width > MAX_SEARCHED_COLUMNS
        ):
            continue
        values = read_table([column])[:, 0]
        steps = np.diff(values)
        # No reading is as large as a clock in ns, which may therefore step back more often.
        if (steps > 0).sum() <= (2 if values.max() > 1e7 else 4) * (steps < 0).sum():
            continue
        step = compute_median(steps)
        if width <= 3:  # usually x, y and z, so only an exact count is a counter
            is_counter = len(steps) > 8 and step % 1 == 0 and (steps == step).all()
        else:
            is_regular = (np.abs(steps - step) < step / 2).mean() > 0.7
            precedes_triples = not position and not title and width in (4, 7, 10) and step > 0
            is_counter = is_regular or precedes_triples or values.max() > 1e5
        if is_counter:
            yield column


def _parse_titles(
    signals: dict[int, str], header: list[str], source_name: str, read_table: TableReader
) -> Channels:
    """Return one channel per title, with the sensor and unit implied by the exporting app."""
    default_sensor = find_source_sensor(source_name) or "acc"
    titles, units = list(signals.values()), {}
    if "seconds_elapsed" in header:  # Sensor Logger, whose TotalAcceleration has the gravity
        is_linear = re.search(r"\baccelerometer\b(?! uncal)", source_name)
        units, default_sensor = _SI_UNITS, "body_acc" if is_linear else default_sensor
    if any(re.match(r"g\W*f\W*x\b", normalize_name(title)) for title in titles):  # Physics Toolbox
        units = _SI_UNITS | {"acc": "g"}
        titles = [re.sub(r"(?i)^a(?=[\W_]*[xyz]\b)", "linear acc ", title) for title in titles]
    if any("angular_velocity" in title for title in titles):  # in ROS, linear is not angular
        titles = [re.sub(r"linear_(?=acceleration.?[xyz])", "", title) for title in titles]
    channels: Channels = {}
    for index, (column, title) in enumerate(zip(signals, titles, strict=True)):
        sensor, axis, unit = parse_column_name(title, default_sensor) if title else (None,) * 3
        if not MOTION.fullmatch(name := f"{sensor}_{axis}") and title.lower() != axis:
            name = re.sub(rf"^(\w+) \({unit}\)$", r"\1", title) or f"feature_{index}"
        channels[column] = (name, unit)
    for sensor in ("gravity", "acc") if units else ():  # measured gravity outranks the convention
        for triple in _get_triples(channels, sensor):
            errors = {u: _measure_error(read_table(triple), s) for u, s in _GRAVITY_SIZES.items()}
            if any(error < 0.2 and unit != units.get(sensor) for unit, error in errors.items()):
                units = {"gyro": "rad/s"}
    return {c: (name, unit or units.get(name[:-2])) for c, (name, unit) in channels.items()}


def _locate_sensors(table: Doubles) -> dict[int, str]:
    """Return the sensor name by start index, for each column triple identified from `table`."""
    width = table.shape[1]
    triples = [table[:, start : start + 3] for start in range(width - 2)]
    physical, raw = (
        [min(_measure_error(triple, size) for size in sizes) for triple in triples]
        for sizes in (_GRAVITY_SIZES.values(), _COUNTS_PER_G)
    )
    errors = list(map(min, physical, raw))
    starts = [start for start, error in enumerate(errors) if error < MAX_GRAVITY_ERROR]
    starts = [start for start in starts if _is_single_sensor(triples[start])] or starts
    if width in (6, 9):  # usually acceleration and gyroscope, and then a magnetometer
        is_default_plausible = _is_single_sensor(triples[0]) and errors[0] < errors[3] + 0.2
        starts = [start for start in starts if start in (0, 3)] or starts
        if starts in ([], [0, 3]) and is_default_plausible:
            starts = [0]
    if width not in (6, 9) or starts != [0, 3]:
        starts = [start for start in starts if physical[start] < MAX_GRAVITY_ERROR] or starts
    if len(starts) != 1:
        return {}
    sensors = {starts[0]: "acc"}
    if width in (6, 9) and starts[0] in (0, 3):
        acceleration, other = triples[starts[0]], triples[3 - starts[0]]
        # In motion a gyroscope changes sign, unlike light, temperature or voltage.
        is_moving = acceleration.std(axis=0).max() > 0.05 * np.abs(acceleration).max()
        is_positive = is_moving and other.min() >= 0 and np.ptp(other, axis=0).any()
        if _is_single_sensor(other) and not is_positive:
            sensors |= {3 - starts[0]: "gyro"} | ({6: "mag"} if width == 9 else {})
    return sensors


def _measure_error(triple: Doubles, size: float) -> float:
    """Return the deviation of `triple` from a constant vector of norm `size`; 0 at rest."""
    norm = max(float(np.linalg.norm(triple.mean(axis=0))), 1e-9)
    rms = max(float(np.sqrt(np.square(triple).sum(axis=1).mean())), norm)
    # Rotation shrinks the mean and swings enlarge the RMS, so gravity lies between them.
    return max(math.log(norm / size), math.log(size / rms), 0) + 1 - norm / rms


def _is_single_sensor(triple: Doubles) -> bool:
    """Return whether the columns of `triple` have similar spreads and distinct value counts."""
    counts, spreads = [len(set(column)) for column in triple.T], triple.std(axis=0)
    is_flat = min(counts) > 1 and 50 * spreads.min() < spreads.max()
    return 8 * min(counts) > max(counts) and not is_flat


def _get_triples(channels: Channels, sensor: str) -> list[tuple[int, ...]]:
    axes = ([c for c, (name, _) in channels.items() if name == f"{sensor}_{a}"] for a in "xyz")
    return list(zip(*axes, strict=False))


def _rename_rescaled_copy(channels: Channels, read_table: TableReader) -> None:
    """Rename an acceleration channel that duplicates another in raw counts, to exclude it."""
    if len(triples := _get_triples(channels, "acc")) != 2:
        return
    halves = np.hsplit(read_table([*triples[0], *triples[1]]), 2)
    norms = [float(np.linalg.norm(half)) for half in halves]
    is_parallel = (halves[0] * halves[1]).sum() > 0.995 * norms[0] * norms[1]
    if is_parallel and max(norms) > 2 * min(norms):
        for column in triples[norms.index(max(norms))]:
            channels[column] = (f"{channels[column][0]} #{column}", channels[column][1])


def _sort_axes(channels: Channels) -> Channels:
    first_columns, keys, counts = dict[tuple[str, int], int](), {}, Counter[str]()
    for column, (name, _) in channels.items():
        counts[name] += 1
        sensor = (name[:-1], counts[name])
        keys[column] = (
            first_columns.setdefault(sensor, column) if MOTION.fullmatch(name) else column,
            name,
        )
    return {column: channels[column] for column in sorted(channels, key=keys.__getitem__)}
