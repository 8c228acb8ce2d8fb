"""Identifies a file's format, and opens each of its tables as text."""

import io
import json
import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np

from edge_har._utils.archives import open_member, translate_read_errors
from edge_har.errors import EdgeHarError
from edge_har.sources.recording import text
from edge_har.sources.recording.documents import find_document_tables
from edge_har.sources.recording.table import MAX_COLUMNS
from edge_har.sources.recording.text import Blocks, format_blocks
from firmware_bridge.column_names import normalize_name
from firmware_bridge.decoder import Decoder
from firmware_bridge.line_shapes import find_repeating_group, get_line_shape

log = logging.getLogger(__name__)

MAX_TABLES = 100
MAX_DOCUMENT_BYTES = 64 << 20
MAX_UNPACKED_BYTES = 512 << 20
"""The limit for a workbook, and for a row group of a Parquet file."""
MAX_SHEET_ROWS = 1 << 20
HEAD_BYTES = 8192

Tables = dict[str, Callable[[], Blocks]]
"""A function that opens each table, by the table's name."""

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".json", ".jsonl")
_EXPORT_STEM = re.compile(r"(total |linear )?accel(eration|erometer)|raw data|wrist motion")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])')
_CBOR_START = re.compile(rb"(?s)(\xd9\xd9\xf7)?([\x81-\x9b\x9f].{0,4}?)?[\xa1-\xaf\xbf][a-x]")
"""A map with a text key, or a list of such maps."""
_LABELLED_NUMBER = re.compile(rb"\x1b\[|[A-Za-z_)]\d?[\"']? *+[:=(\[][ \t(\[]*+[-+]?\d")
_FOREIGN_FORMATS = {
    rb"MATLAB \d": ("a MATLAB file", "save the samples with writematrix or writetable"),
    rb"MD\xfc\x03": ("an Axivity .cwa file", "use Export Raw CSV in OmGui"),
    rb"Device Identity\r?\n": ("a GENEActiv .bin file", "use its PC software's Data Converter"),
    rb"\xd0\xcf\x11\xe0": ("an Excel 97 (.xls) workbook", "save it as .xlsx or CSV"),
    rb"\x89HDF": ("an HDF5 file", "export the samples as CSV or Parquet"),
    rb"SQLite format": ("an SQLite database", "export the table with sqlite3 -csv -header"),
    rb"#ROSBAG|\x89MCAP": ("a ROS bag", "export the IMU topic as CSV"),
    rb"(?s).{8}\.FIT": ("a FIT file", "export it as CSV with FitCSVTool"),
    rb"\x93NUMPY": ("a NumPy array", "save the samples with numpy.savetxt"),
    rb"ARROW1": ("an Arrow file", "save it as Parquet or CSV"),
    rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|(?s:.{257})ustar": ("an unsupported archive", "unpack it"),
    rb"\xff\xfe|\xfe\xff": ("UTF-16 text", "save it as UTF-8 CSV"),
}
_FOREIGN_ZIPS = {
    "log.bin": ("an ActiGraph .gt3x file", "export the raw samples as CSV in ActiLife"),
    "content.xml": ("an OpenDocument file", "save it as .xlsx or CSV"),
}


def is_export_directory(path: Path) -> bool:
    """Return whether `path` is an app's export, with a table that is named after the sensor."""
    return any(_EXPORT_STEM.fullmatch(normalize_name(file.stem)) for file in path.glob("*.csv"))


def open_tables(path: Path, resources: ExitStack) -> Tables:
    """Return the tables of a file or directory. The only table of a plain file is named ""."""
    if path.is_dir():
        if not is_export_directory(path):
            remedy = "pass a recording in it, or use `edge-har eval`"
            raise EdgeHarError("it is a directory with no Accelerometer.csv", remedy)
        files = (file for file in sorted(path.iterdir()) if _is_table_name(file.name))
        return {file.name: partial(text.read_blocks, file) for file in files}
    raw = resources.enter_context(path.open("rb"))
    if raw.peek(4).startswith(b"PK\3\4"):
        return _open_zip(raw, resources)
    if raw.peek(4).startswith(b"PAR1"):
        return {"": partial(_read_parquet, raw)}
    return _open_stream(resources.enter_context(text.decompress_stream(raw)), path)


def read_text(path: Path) -> Blocks:
    """Yield the text of each table in `path`, which may be compressed or zipped."""
    with translate_read_errors(path), ExitStack() as resources:
        for open_table in open_tables(path, resources).values():
            yield from open_table()


def _open_stream(stream: io.BufferedReader, path: PurePath) -> Tables:
    head = stream.peek(HEAD_BYTES)[:HEAD_BYTES]
    for pattern, (name, remedy) in _FOREIGN_FORMATS.items():
        if re.match(pattern, head):
            raise EdgeHarError(f"it is {name}, which edge-har does not read", remedy)
    suffix = PurePath(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix
    if _JSON_START.match(head) or suffix in (".json", ".jsonl"):
        return find_document_tables(_parse_json(_read_document(stream)))
    if _CBOR_START.match(head) or suffix == ".cbor":
        import cbor2

        content = _read_document(stream)
        document = cbor2.loads(content, strict_hashable_types=True, value_sharing=False)
        return find_document_tables(document)
    start = head.rstrip(b"\0")[:1024]
    is_binary = len(start) - len(start.translate(None, bytes(range(9)))) > 32
    if (is_binary or _matches_sketch_format(head)) and _is_serial_capture(stream):
        return {"": lambda: format_blocks(_decode_capture(stream))}
    if is_binary and len(start.replace(b"\0", b"").translate(None, bytes(range(9, 127)))) > 8:
        cause = f"it is a binary {suffix[:9]} file in a format that edge-har does not read"
        raise EdgeHarError(" ".join(cause.split()), "export it as CSV with the logger's software")
    return {"": partial(text.decode_blocks, stream)}


def _is_table_name(name: str) -> bool:
    file = PurePath(name)
    return file.suffix.lower() in _TABLE_SUFFIXES and not file.name.startswith(".")


def _open_zip(raw: IO[bytes], resources: ExitStack) -> Tables:
    archive = resources.enter_context(zipfile.ZipFile(raw))
    files = {member.filename: member for member in archive.infolist() if not member.is_dir()}
    if "xl/workbook.xml" in files:
        for member in files.values():
            open_member(archive, member).close()  # checks the compression method
        _check_unpacked_size(sum(member.file_size for member in files.values()))
        return _open_workbook(raw, resources)
    for marker, (name, remedy) in _FOREIGN_ZIPS.items():
        if marker in files:
            raise EdgeHarError(f"it is {name}, which edge-har does not read", remedy)
    # Apps put device metadata in a directory beside the data, and macOS adds its own.
    names = list(filter(_is_table_name, files)) or list(files)
    depth = min((name.count("/") for name in names), default=0)
    names = [name for name in names if name.count("/") == depth]
    if len(names) == 1:
        content: Any = open_member(archive, files[names[0]])
        stream = resources.enter_context(io.BufferedReader(content, text.BLOCK_CHARS))
        tables = _open_stream(stream, PurePath(names[0]))
        return {name or names[0]: open_table for name, open_table in tables.items()}

    def read_member(name: str) -> Blocks:
        return text.decode_blocks(open_member(archive, files[name]))

    return {name: partial(read_member, name) for name in names}


def _check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        cause = f"it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MiB"
        raise EdgeHarError(cause, "export it as CSV")


def _open_workbook(raw: IO[bytes], resources: ExitStack) -> Tables:
    import openpyxl

    workbook = openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)
    resources.callback(workbook.close)

    def read_sheet(sheet: Any) -> Blocks:
        sheet.reset_dimensions()  # some writers state a wrong size
        rows = islice(sheet.iter_rows(values_only=True), MAX_SHEET_ROWS)
        return format_blocks(row[: MAX_COLUMNS + 1] for row in rows if row)

    return {sheet.title: partial(read_sheet, sheet) for sheet in workbook.worksheets}


def _read_parquet(raw: IO[bytes]) -> Blocks:
    import pyarrow.csv
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(raw, page_checksum_verification=True)
    for index in range(file.num_row_groups):
        _check_unpacked_size(file.metadata.row_group(index).total_byte_size)
    for index, batch in enumerate(file.iter_batches(text.BLOCK_ROWS, use_threads=False)):
        options = pyarrow.csv.WriteOptions(include_header=not index)
        pyarrow.csv.write_csv(pyarrow.table(batch).flatten(), table := io.BytesIO(), options)
        yield table.getvalue().decode()


def _read_document(stream: IO[bytes]) -> bytes:
    if len(content := stream.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        cause = f"it is JSON or CBOR of over {MAX_DOCUMENT_BYTES >> 20} MiB"
        raise EdgeHarError(cause, "split it, or export it as CSV")
    return content


def _parse_json(content: bytes) -> Any:
    """Parse JSON, or JSON Lines as a list. A line that is not JSON becomes an empty record."""
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise

    def parse_line(line: bytes) -> Any:
        try:
            return json.loads(line.rstrip(b", "))
        except ValueError:
            return {}

    return [parse_line(line) for line in content.splitlines() if line.strip()]


def _matches_sketch_format(head: bytes) -> bool:
    """Return whether `head` ends in labelled numbers or alternating labels, and has no header."""
    lines = [line for line in head.splitlines()[:-1] if line.strip()]
    labelled_count = sum(bool(_LABELLED_NUMBER.search(line)) for line in lines[-40:])
    group = find_repeating_group([get_line_shape(line) for line in lines[-16:]])
    labels = {tuple(filter(None, shape)) for shape in group}
    if 5 * labelled_count <= len(lines[-40:]) and len(labels) < 2:
        return False
    widths = [len(re.findall(rb"[,;\t]", line)) for line in lines]
    headers = (line for line, width in zip(lines, widths, strict=True) if width == widths[-1] > 1)
    return all(None in get_line_shape(line) for line in islice(headers, 1))


def _is_serial_capture(stream: io.BufferedReader) -> bool:
    """Return whether the start of `stream` decodes to samples as a raw serial capture."""
    decoder = Decoder()
    return bool(decoder.feed(stream.peek()[: 4 * HEAD_BYTES]) or decoder.finish())


def _decode_capture(stream: IO[bytes]) -> Iterator[list[Any]]:
    """Decode a raw serial capture, and yield a header followed by its samples."""
    decoder, has_header = Decoder(), False
    while True:
        data = stream.read(text.BLOCK_CHARS)
        for chunk in decoder.feed(data) if data else decoder.finish():
            layout, has_times = chunk.layout, chunk.times is not None
            if not has_header:
                names = ["time"] * has_times + list(layout.names)
                units = [layout.time_unit] * has_times + list(layout.units)
                yield [f"rate {layout.rate} Hz"] if layout.rate else []
                yield [f"{n} ({u})" if u else n for n, u in zip(names, units, strict=True)]
                has_header = True
            columns = [chunk.values] if chunk.times is None else [chunk.times, chunk.values]
            yield from np.column_stack(columns).tolist()
        if not data:
            break
    if decoder.rejected:
        log.warning("skipped %d lines or frames that are not samples", decoder.rejected)
