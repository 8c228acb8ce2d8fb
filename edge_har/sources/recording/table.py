"""Parses delimited text: detects the header, and reads the rows below it."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError
from edge_har.sources.recording import dialect
from edge_har.sources.recording.text import Blocks

SAMPLE_LINES = 300
RETRY_BATCH_LINES = (64, 8)
MAX_COLUMNS = 2048
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "inf", "-inf", "ovf"})

Parser = Callable[[str], Any]

_SWAP_MARKS = str.maketrans(".,", ",.")


class Table:
    """Detects a file's layout from its first lines, and then streams its rows."""

    def __init__(self, path: str, blocks: Blocks) -> None:
        self.path, self._blocks = path, blocks
        self.invalid_cell: tuple[int, str] | None = None
        """The column and text of the first cell that was not a number."""
        head = next(self._blocks, "")
        top = "\n".join(head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES])
        self._dialect = dialect.find_dialect(top)
        lines = self._dialect.split_lines(head)
        rows = [self._dialect.split_cells(line) for line in lines[:SAMPLE_LINES]]
        self._text_cells = {"", *itertools.filterfalse(dialect.is_number, itertools.chain(*rows))}
        counts = [sum(cell not in self._text_cells for cell in row) for row in rows]
        if sum(counts) < 3 or max(map(len, rows)) > MAX_COLUMNS:
            raise EdgeHarError(
                f"{path} has no samples: it is empty, not a table, or over {MAX_COLUMNS} columns; "
                "save it as CSV"
            )
        typical_count = max(statistics.multimode(filter(None, counts)))
        full = [row for row, count in zip(rows, counts, strict=True) if count >= typical_count]
        width = max(statistics.multimode(map(len, full)))
        first = next(index for index, count in enumerate(counts) if count >= typical_count)
        header = self._find_header_rows(rows[:first], width)
        self.names = [
            " ".join([name, *(f"({unit.strip('()[]')})" for unit in units if unit)]).strip()
            for name, *units in itertools.zip_longest(*(rows[i] for i in header), fillvalue="")
        ]
        """Empty when there is no header. A row of units is joined to the names above it."""
        self.width = max(width, len(self.names))
        self.titles = self.names + [f"#{c}" for c in range(len(self.names), self.width)]
        self.columns = list(zip(*map(self._pad_row, full), strict=True))
        """Each column's cells in the first complete rows, as text."""
        suffixes = (dialect.find_unit_suffix(cells[-1]) for cells in self.columns)
        self._unit_suffixes = {column: text for column, text in enumerate(suffixes) if text}
        for column, suffix in self._unit_suffixes.items():
            self.columns[column] = tuple(cell.removesuffix(suffix) for cell in self.columns[column])
        self.preamble = "\n".join(lines[: header[0] if header else first])
        self._first_lines = lines[header[-1] + 1 if header else first :]
        self._decimal_mark = dialect.find_decimal_mark(self.columns, self._dialect.delimiter)
        self.parse_cell = partial(dialect.parse_number, mark=self._decimal_mark)

    def add_cell_unit(self, title: str, column: int) -> str:
        """Return `title` with the unit suffix of the cells in `column` appended, if any."""
        suffix = self._unit_suffixes.get(column)
        return f"{title} ({suffix.strip()})".lstrip() if suffix else title

    def is_numeric(self, column: int) -> bool:
        numbers = sum(cell not in self._text_cells for cell in self.columns[column])
        return numbers > len(self.get_text_cells(column))

    def get_text_cells(self, column: int) -> list[str]:
        """Return the first cells of `column` that are neither numbers nor missing values."""
        cells = self.columns[column]
        return [cell for cell in cells if cell in self._text_cells and cell.lower() not in MISSING]

    def read_rows(self, numbers: Iterable[int], others: Mapping[int, Parser]) -> Iterator[Array]:
        """Yield record arrays in which column i is field `str(i)`. An invalid cell is NaN.

        `others` maps each non-numeric column index to its parser; `str` preserves the text.
        """
        parsers: dict[int, Parser] = dict.fromkeys(numbers, self.parse_cell)
        suffixes = {c: suffix for c, suffix in self._unit_suffixes.items() if c in parsers}
        others = {c: partial(self.parse_cell, suffix=s) for c, s in suffixes.items()} | dict(others)
        parsers |= others
        kinds = {column: "O" if parse is str else "f8" for column, parse in parsers.items()}
        # Every column is listed, even a blank last one, so that numpy rejects other lengths.
        delimiter, width = self._dialect.delimiter, self.width
        if delimiter != " " and self._first_lines:
            lengths = (line.count(delimiter) + 1 for line in self._first_lines[:SAMPLE_LINES])
            width = max(width, statistics.mode(lengths))
        dtype = np.dtype([(str(column), kinds.get(column, "U1")) for column in range(width)])
        later_lines = map(self._dialect.split_lines, self._blocks)
        for lines in itertools.chain([self._first_lines], later_lines):
            if parts := list(self._parse_lines(lines, dtype, parsers, others)):
                yield np.concatenate(parts) if len(parts) > 1 else parts[0]

    def close(self) -> None:
        self._blocks.close()

    def _parse_lines(
        self, lines: list[str], dtype: Any, parsers: dict[int, Parser], others: Mapping[int, Parser]
    ) -> Iterator[Array]:
        """Parse `lines` with numpy's C reader, with a per-cell fallback for malformed batches."""
        if not any(map(str.strip, lines)):
            return
        with suppress(ValueError):
            parsed = self._parse_with_numpy(lines, dtype, others)
            if len(parsed) == len(lines):  # otherwise an unmatched quote has merged lines
                yield parsed
                return
        if size := next((size for size in RETRY_BATCH_LINES if size < len(lines)), 0):
            for start in range(0, len(lines), size):
                yield from self._parse_lines(lines[start : start + size], dtype, parsers, others)
        elif rows := [self._pad_row(row) for row in map(self._dialect.split_cells, lines) if row]:
            parsed = np.zeros(len(rows), dtype)
            for column, parse in parsers.items():
                values = parsed[str(column)] = [parse(row[column]) for row in rows]
                invalid = (row for row, value in zip(rows, values, strict=True) if value != value)
                if not self.invalid_cell and (row := next(invalid, None)):
                    self.invalid_cell = column, row[column]
            yield parsed

    def _parse_with_numpy(
        self, lines: list[str], dtype: Any, others: Mapping[int, Parser]
    ) -> Array:
        delimiter = self._dialect.delimiter.strip(" ")
        converters: dict[Any, Any] = {c: parse for c, parse in others.items() if parse is not str}
        if self._decimal_mark == ",":
            lines = "\n".join(lines).translate(_SWAP_MARKS).split("\n")
            delimiter = delimiter.translate(_SWAP_MARKS)
            for column, parse in others.items():
                converters[column] = lambda cell, parse=parse: parse(cell.translate(_SWAP_MARKS))
        return np.loadtxt(
            lines, dtype, None, delimiter or None, converters, ndmin=1, encoding=None, quotechar='"'
        )

    def _find_header_rows(self, above: list[list[str]], width: int) -> list[int]:
        """Return the indices in `above` of the row of column names, and of any rows of units."""
        text_rows = [
            index
            for index, row in enumerate(above)
            if self._text_cells.issuperset(row) and not MISSING.issuperset(map(str.lower, row))
        ]
        max_width = width if self._dialect.delimiter == " " else MAX_COLUMNS
        wide = [index for index in text_rows if width <= len(above[index]) <= max_width]
        with_axes = [index for index in wide if _has_axis_names(above[index])]
        if not with_axes:
            return wide[-1:]
        below = range(with_axes[-1] + 1, len(above))
        units = itertools.takewhile(lambda i: i in text_rows and len(above[i]) > 1, below)
        return [with_axes[-1], *units]

    def _pad_row(self, row: list[str]) -> list[str]:
        """Pad `row` to the table's width. A longer row is two merged lines, so it is blanked."""
        return row + [""] * (self.width - len(row)) if len(row) <= self.width else [""] * self.width


def _has_axis_names(row: list[str]) -> bool:
    text = " ".join(row).replace("_", " ")
    return all(re.search(rf"\b{axis}|{axis}\b", text, re.IGNORECASE) for axis in "xyz")
