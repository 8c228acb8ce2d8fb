"""Detects a table's delimiter and number format."""

import csv
import math
import re
import statistics
from typing import NamedTuple
from unicodedata import normalize

from firmware_bridge.column_names import find_time_unit, parse_unit, unwrap_header

_SPACES = " '\u2019\xa0\u202f"
_NUMBERS = {
    point: re.compile(
        rf"[-+\u2212]?(([1-9]\d?\d?([{group}{_SPACES}]\d\d\d)+|\d+)([{point}]\d+)?|[{point}]\d+"
        r"|\d+\.)([eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
"""The number pattern for each decimal mark."""
_TO_PLAIN = {
    point: str.maketrans({point: ".", "\u2212": "-"} | dict.fromkeys(group + _SPACES))
    for point, group in (".,", ",.")
}
_is_plain_number = re.compile("|".join(pattern.pattern for pattern in _NUMBERS.values())).fullmatch
_NEGATIVE = re.compile(r"^\(([\d.,]+)\)$|^([\d.,]+)-$")
_UNIT_SUFFIX = re.compile(r"[-+\u2212]?[\d.,]+(?:[eE][-+]?\d+)?+( ?[^\d\s.,:+-]\S{0,11})")


class Dialect(NamedTuple):
    delimiter: str
    rewrite: tuple[str, str] | None = None
    """A pattern and its replacement, which make the text a plain table."""

    def split_lines(self, block: str) -> list[str]:
        if self.rewrite:
            block = re.sub(*self.rewrite, block)
        return list(filter(None, block.split("\n")))

    def split_cells(self, line: str) -> list[str]:
        """Return the cells of `line` without trailing blanks. Quoted cells cannot span lines."""
        line = unwrap_header(line)
        if self.delimiter == " ":
            line = re.sub(r"(?<!\s)\s++(?=[(\[])", "", line.strip())  # a unit joins its name
        try:
            row = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]
        row = [cell.strip() for cell in row]
        while row and not row[-1]:
            row.pop()
        return row


_DIALECTS = [
    *map(Dialect, ";\t,| "),
    Dialect(",", (";", "\n")),  # WISDM ends a record with a semicolon, and a line may hold two
    Dialect(",", (r"(?m)^\(([^()\n]*)\)$", r"\1")),  # MicroPython prints tuples
    *(Dialect(mark, (" -> ", mark)) for mark in "\t, "),  # Arduino's monitor adds "time -> "
]


def find_dialect(head: str) -> Dialect:
    """Return the dialect that maximizes numeric cells per row in the last lines of `head`."""

    def count_numbers_per_row(dialect: Dialect) -> int:
        rows = map(dialect.split_cells, dialect.split_lines(head)[-30:])
        counts = (sum(map(is_number, row)) for row in rows)
        return statistics.median_low(list(filter(None, counts)) or [0])

    patterns = {d: d.rewrite[0] if d.rewrite else f"[{d.delimiter}]" for d in _DIALECTS[1:]}
    present = (dialect for dialect, pattern in patterns.items() if re.search(pattern, head))
    return max([_DIALECTS[0], *present], key=count_numbers_per_row)


def find_decimal_mark(columns: list[tuple[str, ...]], delimiter: str) -> str:
    texts = [" ".join(column) for column in columns]
    if delimiter != ";" and not re.search(r",|\.\d*\.", " ".join(texts)):
        return "."
    cells = [cell for column in columns for cell in column]
    match_counts = {mark: sum(map(bool, map(p.fullmatch, cells))) for mark, p in _NUMBERS.items()}
    if match_counts["."] != match_counts[","] or delimiter != ";":
        return "," if match_counts[","] > match_counts["."] else "."
    # Semicolons suggest that 1,234 is a fraction. 1.234 is not, if 987 is in the same column.
    commas = ("," in t or ("." in t and re.search(r"(?<![\d.])\d{3}( |$)", t)) for t in texts)
    return "," if any(commas) else "."


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in any notation, with or without a unit."""
    if _is_plain_number(cell):
        return True
    return len(cell) < 40 and bool(
        _is_plain_number(_simplify_number(cell)) or find_unit_suffix(cell)
    )


def find_unit_suffix(cell: str) -> str:
    """Return the unit suffix of a cell such as `0.04 s` or `0.98g`, or an empty string."""
    suffix = match[1] if (match := _UNIT_SUFFIX.fullmatch(cell)) else ""
    return suffix if suffix and (parse_unit(suffix) or find_time_unit(suffix)) else ""


def parse_number(cell: str, mark: str, suffix: str = "") -> float:
    """Parse `cell` as a number with the decimal `mark` and optional `suffix`, or return NaN."""
    cell, is_valid = cell.strip().removesuffix(suffix), _NUMBERS[mark].fullmatch
    if is_valid(cell) or is_valid(cell := _simplify_number(cell)):
        return float(cell.translate(_TO_PLAIN[mark]))
    return math.nan


def _simplify_number(cell: str) -> str:
    """Convert full-width characters, and the negative numbers `(0.5)` and `0.5-`."""
    return _NEGATIVE.sub(r"-\1\2", cell if cell.isascii() else normalize("NFKC", cell))
