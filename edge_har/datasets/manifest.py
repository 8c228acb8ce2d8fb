"""A CSV file that lists clips: path, label, person, start, end, reps."""

import csv
import io
import itertools
import math
import re
from pathlib import Path

from edge_har._utils.archives import prefix_errors
from edge_har._utils.files import write_atomically
from edge_har.datasets.clip import Clip
from edge_har.errors import EdgeHarError
from edge_har.sources.recording.columns import LABEL, PERSON
from edge_har.sources.recording.text import read_blocks
from firmware_bridge.column_names import normalize_name

MANIFEST = "manifest.csv"
HEADER_SEARCH_BYTES, MAX_TITLE_LINES = 1 << 14, 30
MAX_NUMBER = 1e12
FIELDS = {
    "path": re.compile(r"path|file ?(name|path)?|video|recording"),
    "label": LABEL,
    "person": PERSON,
    "start": re.compile(r"start( time)?( \(?s(econds)?\)?)?"),
    "end": re.compile(r"end( time)?( \(?s(econds)?\)?)?"),
    "reps": re.compile(r"reps|repetitions"),
    "split": re.compile(r"split"),
}
NEW_HEADER = b"path,label,person,start,end,reps"


class Manifest:
    """The column layout of a manifest. It is falsy for a file that has no `path` column."""

    def __init__(self, path: Path, head: bytes = b"") -> None:
        self.path = path
        self.columns: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        if not head and path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                head = file.read(HEADER_SEARCH_BYTES)
        lines = [raw.decode("utf-8-sig", "replace") for raw in head.splitlines()[:MAX_TITLE_LINES]]
        for (line_index, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
            names = [normalize_name(name) for name in next(csv.reader([line], delimiter=delimiter))]
            columns = {
                field: index
                for field, pattern in FIELDS.items()
                for index, name in reversed(list(enumerate(names)))
                if pattern.fullmatch(name.strip('" '))
            }
            if "path" in columns and len(columns) > max(1, len(self.columns)):
                self.columns, self._width = columns, len(names)
                self._delimiter, self._header = delimiter, line_index
        if path.name.lower() == MANIFEST and not self.columns:
            raise EdgeHarError(f"{path} has no header with path and label; add one, in UTF-8")

    def __bool__(self) -> bool:
        return bool(self.columns)

    def read_clips(self) -> list[Clip]:
        if "label" not in self.columns:
            raise EdgeHarError(f"{self.path} has no label column; name the class column `label`")
        lines = itertools.chain.from_iterable(map(io.StringIO, read_blocks(self.path)))
        body = itertools.islice(lines, self._header + 1, None)
        rows = csv.reader(body, delimiter=self._delimiter, skipinitialspace=True)
        with prefix_errors(self.path):
            try:
                return [self._parse_clip(row) for row in rows if any(map(str.strip, row))]
            except (ValueError, OSError, csv.Error) as error:
                raise EdgeHarError(f"line {self._header + 1 + rows.line_num}: {error}") from error

    def format_row(self, cells: dict[str, str]) -> str:
        """Return `cells` as a CSV line with this file's column order and delimiter."""
        if missing := [name for name, cell in cells.items() if cell and name not in self.columns]:
            raise EdgeHarError(f"{self.path} has no {missing[0]} column; add one to its header")
        cells_by_index = {index: cells.get(name, "") for name, index in self.columns.items()}
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self._delimiter, lineterminator="\n")
        writer.writerow(cells_by_index.get(index, "") for index in range(self._width))
        return line.getvalue()

    def _parse_clip(self, row: list[str]) -> Clip:
        cells = {name: row[i].strip() for name, i in self.columns.items() if i < len(row)}
        relative_path = Path(cells.get("path", "").replace("\\", "/"))
        path = self.path.parent / relative_path
        if not path.is_file():
            raise ValueError(f"no file at {path}; paths are relative to the manifest")
        if not (label := cells.get("label")):
            raise ValueError(f"{relative_path} has no label; give it one, or remove the line")
        start, end, reps = (_parse_number(key, cells.get(key)) for key in ("start", "end", "reps"))
        if end is not None and end <= (start or 0):
            raise ValueError("end is not after start; both are seconds into the file")
        person, split = cells.get("person", ""), cells.get("split", "").lower() or None
        person = self._get_first_spelling(person)
        count = None if reps is None else round(reps)
        return Clip(path, label, person or None, start, end, count, split)

    def _get_first_spelling(self, person: str) -> str:
        """Return the first spelling of `person`, ignoring case except in a single letter."""
        return self._spellings.setdefault(person.casefold() if person[1:] else person, person)


def add_to_manifest(directory: Path, **cells: str) -> None:
    """Append a row atomically, under a lock against concurrent processes."""
    from filelock import FileLock  # imported on demand, because it loads asyncio

    path = directory / MANIFEST
    with FileLock(directory / f".{MANIFEST}.lock"):
        content = (path.read_bytes() if path.exists() else b"").rstrip(b"\r\n") or NEW_HEADER
        row = Manifest(path, content[:HEADER_SEARCH_BYTES]).format_row(cells)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content + b"\n" + row.encode())


def _parse_number(name: str, cell: str | None) -> float | None:
    """Parse a count, or seconds in the format 75.5, 75,5 or 1:15.5."""
    if not cell or cell.lower() in ("na", "n/a", "nan", "-"):
        return None
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < MAX_NUMBER for part in parts):
        raise ValueError(f"{name} is {cell!r}; give a non-negative number, or leave it empty")
    return float(sum(part * 60**exponent for exponent, part in enumerate(reversed(parts))))
