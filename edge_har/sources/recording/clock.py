"""Detection of a recording's time column and its unit, and conversion to seconds."""

import logging
import math
import re
from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array, Times
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sensors.channels import choose_columns
from edge_har.sources.recording.table import Table
from firmware_bridge import timestamps
from firmware_bridge.column_names import ROW_NUMBER, find_time_unit, normalize_name
from firmware_bridge.samples import MAX_VALUE
from firmware_bridge.timestamps import SECONDS_PER_UNIT, compute_median

log = logging.getLogger(__name__)

_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(?:(\d\d?):)?(\d\d?):(\d\d)(?:[.,:](\d+))?(?:\s*([ap])\.?m)?", re.IGNORECASE
)


class TimeColumn(NamedTuple):
    column: int
    unit: str | None
    """A key of SECONDS_PER_UNIT, or `date`. None if it is neither stated nor inferable."""


def parse_time_of_day(cell: str) -> float:
    """Return the seconds since midnight, or NaN. The date is ignored, so it may have any format."""
    match = _TIME_OF_DAY.search(cell)
    if match is None:
        return math.nan
    hours, minutes, seconds, fraction, meridiem = match.groups("0")
    hour = int(hours) if meridiem == "0" else int(hours) % 12 + 12 * (meridiem in "pP")
    return hour * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}")


def select_time_column(
    table: Table, candidates: list[int], column: str | None, unit: str | None
) -> TimeColumn | None:
    """Return the user's `column`, or else the candidate that increases most often."""
    if unit is not None and unit not in SECONDS_PER_UNIT:
        raise BadValueError(f"--time-unit must be {'|'.join(SECONDS_PER_UNIT)}, not {unit!r}")
    if column is not None:
        candidates = [] if column.lower() == "none" else [*choose_columns(table.titles, [column])]
    best, best_score = None, (False, -math.inf)
    for candidate in candidates:
        title = table.names[candidate] if candidate < len(table.names) else "time"
        name = normalize_name(table.add_cell_unit(title, candidate))
        raw_times = read_numbers(table, candidate)
        raw_times = raw_times[np.abs(raw_times) < MAX_VALUE]
        steps = np.diff(raw_times)
        stated_unit = unit or find_time_unit(name)
        is_unit_step = (steps == 1).all() and not stated_unit
        is_counter = is_unit_step or not name or bool(ROW_NUMBER.fullmatch(name))
        if not is_counter and len(steps) > 8 and (steps <= 0).all() and steps.any():
            raise EdgeHarError("its timestamps decrease; sort the rows with the oldest first")
        if not _is_increasing(steps) or (is_counter and not column):
            continue
        step = compute_median(steps[steps > 0])
        time_unit = "date" if is_date(table, candidate) else stated_unit
        time_unit = time_unit or timestamps.infer_time_unit(step, raw_times[0])
        is_plausible = time_unit in ("date", *timestamps.find_plausible_units(step))
        score = (is_plausible, float((steps > 0).sum() - 10 * (steps < 0).sum()))
        if score > best_score:
            best, best_score = TimeColumn(candidate, time_unit), score
    if best is None and candidates and column:
        raise BadValueError(f"column {column!r} does not increase; pass another --time-column")
    if best is None and (texts := [text for c in candidates for text in table.get_text_cells(c)]):
        log.warning("%s has no time column: cannot parse %r as a time", table.path, texts[0][:40])
    return best


def is_date(table: Table, column: int) -> bool:
    return 2 * sum(":" in cell for cell in table.columns[column]) > len(table.columns[column])


def read_numbers(table: Table, column: int) -> Times:
    """Return the first values of `column`: seconds for a date, and NaN for an invalid cell."""
    parse = parse_time_of_day if is_date(table, column) else table.parse_cell
    return np.array([parse(cell) for cell in table.columns[column]])


def _is_increasing(steps: Times) -> bool:
    """Return whether `steps` has more than twice as many positive as negative values."""
    return bool((steps > 0).sum() > 2 * (steps < 0).sum())


class RecordingTimeline(timestamps.Timeline):
    """A file's timeline. With a fixed `rate`, times follow row indices; timestamps mark gaps."""

    def __init__(self, clock: TimeColumn | None, rate: float | None) -> None:
        unit = clock and clock.unit
        self._is_date = unit == "date"
        tick_seconds = 1.0 if self._is_date else SECONDS_PER_UNIT.get(unit or "")
        super().__init__(1 / rate if rate and not clock else tick_seconds)
        self._fixed_rate = self.rate = rate
        self._measured_ticks, self._interval_count = 0.0, -1
        self.start_time = 0.0
        """The first timestamp, in seconds."""

    def assign_times(self, raw_times: Array | None, rows: Array) -> tuple[Times | None, Array]:
        """Return the times of a block with row indices `rows`, and a mask of rows after a gap."""
        is_first = math.isnan(self._last_timestamp)
        if is_first and raw_times is not None:
            self.start_time = float(raw_times[0]) * self._tick_seconds
        steps = self._compute_steps(rows.astype(float) if raw_times is None else raw_times)
        if self._is_date:
            steps[steps < -SECONDS_PER_UNIT["days"] / 2] += SECONDS_PER_UNIT["days"]
        forward = steps[steps > 0]
        if len(forward) > 8 or (len(forward) and not self._typical_step):
            self._typical_step = compute_median(forward)
        self._unwrap_overflows(steps)
        is_forward, period = steps > 0, self._typical_step * self._tick_seconds
        gaps = self._find_gaps(steps, is_bridged=not self._fixed_rate)
        if is_first and not self._fixed_rate and period > timestamps.GAP_SECONDS:
            # Timestamps that a spreadsheet has rounded to whole seconds still give the rate.
            rows_per_step = np.diff(rows[is_forward])[~gaps[is_forward][1:]]
            if len(rows_per_step) and rows_per_step.mean() > 2:
                self._fixed_rate = self.rate = rows_per_step.mean() / period
        if self._fixed_rate:
            return rows / self._fixed_rate, gaps
        if raw_times is None:
            return None, gaps
        self._measured_ticks += float(steps[~gaps].sum())
        self._interval_count += int((~gaps).sum())
        seconds = self._measured_ticks * self._tick_seconds
        self.rate = self._interval_count / seconds if seconds else None
        return self._accumulate_times(steps), gaps
