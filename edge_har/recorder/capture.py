"""`record`: appends each chunk to disk, so a crash or full disk loses at most one chunk."""

import io
import itertools
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from edge_har._utils.files import PathLike, check_replacement, write_atomically
from edge_har._utils.types import Array, Times
from edge_har.datasets.manifest import MANIFEST, Manifest, add_to_manifest
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.progress import start_task
from edge_har.recorder import formats
from edge_har.sources import Health, Source, is_video_source, open_source
from edge_har.sources.options import SourceOptions

log = logging.getLogger(__name__)

MIN_GAP_SECONDS, MIN_GAP_STEPS = 2.0, 8
"""A gap is written as a pause of at least both lengths, so that every reader detects it."""


@dataclass
class Recorded:
    path: Path
    seconds: float
    count: int
    """The number of samples or frames."""
    health: Health


def record(
    source: PathLike,
    out: PathLike,
    *,
    label: str | None = None,
    person: str | None = None,
    reps: int | None = None,
    seconds: float | None = None,
    force: bool = False,
    **options: Unpack[SourceOptions],
) -> Recorded:
    """Record `source` until `seconds` have passed, the source ends or Ctrl-C is pressed.

    `out` is a directory, in which the file is `LABEL/PERSON_001.csv` or `.mkv`, or the path of a
    new file. With a `label`, the file is added to that directory's manifest as soon as it has data.
    An existing file is replaced only with `force`, once the source yields data. `options` are those
    of `open_source`.
    """
    label, person = _validate_cell("label", label), _validate_cell("person", person)
    if not label and (person or reps is not None):
        raise BadValueError("--person and --reps are stored with a label; give --label")
    is_video = is_video_source(source)
    root, paths = _get_output_paths(Path(out), ".mkv" if is_video else ".csv", label, person)
    replaces_file = Path(out).exists() and not Path(out).is_dir()
    if replaces_file:
        check_replacement(out, source, force=force)
        _check_is_unlisted(Path(out))
    row = {"label": label, "person": person, "reps": "" if reps is None else str(reps)}
    with open_source(source, None, **options) as opened:
        chunks = _rebase_timestamps(opened, seconds or math.inf)
        if (first := next(chunks, None)) is None:
            raise EdgeHarError(f"{opened.name} gave no data to record; check the source")
        frame = first[0][0]
        if is_video:
            header, encode = formats.encode_video_header(frame), formats.encode_video_frames
        else:
            header, encode = formats.encode_csv_header(opened.channels), formats.encode_csv_rows
        with _replace_file(Path(out)) if replaces_file else _create_new_file(paths) as file:
            result = Recorded(Path(file.name), 0.0, 0, opened.health)
            with suppress(KeyboardInterrupt), start_task("recording seconds", seconds) as task:
                for values, times in itertools.chain([first], chunks):
                    for data in encode(values, times):
                        if file.tell():
                            _append_block(file, data)
                        else:
                            _start_recording(file, header + data, root, row)
                    result.count, result.seconds = result.count + len(times), float(times[-1])
                    task.update_progress(result.seconds)
            result.seconds = round(result.seconds * result.count / max(result.count - 1, 1), 6)
            if is_video:
                file.seek(0)
                file.write(formats.encode_video_header(frame, result.seconds))
            os.fsync(file.fileno())
    return result


def _start_recording(file: io.FileIO, data: bytes, root: Path, row: dict[str, str]) -> None:
    """Write the first block and add the manifest row, or delete the file on failure.

    The manifest thus never lists an empty file.
    """
    path = Path(file.name)
    try:
        _append_block(file, data)
        if row["label"]:
            add_to_manifest(root, path=path.relative_to(root).as_posix(), **row)
    except (EdgeHarError, OSError):
        file.close()  # Windows cannot delete an open file
        path.unlink()
        raise
    log.info("recording to %s; Ctrl-C stops", path)


def _rebase_timestamps(source: Source, seconds: float) -> Iterator[tuple[Array, Times]]:
    """Yield the values and zero-based times of each chunk of `source`, up to `seconds`."""
    offset, last = None, 0.0
    for values, times, gap in source:
        if times is None:
            raise EdgeHarError(f"{source.name} has no timestamps; give its rate with --rate")
        if offset is None:
            offset = -times[0]
        elif gap or times[0] + offset < last:
            pause = max(MIN_GAP_SECONDS, MIN_GAP_STEPS / (source.health.rate or math.inf))
            offset = max(offset, last + pause - times[0])
        times = times + offset
        count = int(times.searchsorted(seconds - 1e-7))
        if count:
            yield values[:count], times[:count]
        if count < len(times):
            return
        last = times[-1]


def _validate_cell(option: str, text: str | None) -> str:
    text = (text or "").strip()
    if not text.isprintable() or text.startswith(tuple(formats.FORMULA_PREFIXES)):
        raise BadValueError(
            f"--{option} must be one line, with no formula prefix ({formats.FORMULA_PREFIXES})"
        )
    return text


def _get_output_paths(
    out: Path, suffix: str, label: str, person: str
) -> tuple[Path, Iterator[Path]]:
    """Return the manifest's directory, and the candidate paths for the recording."""
    # `is_dir` comes last, because a concurrent recorder may create the directory.
    if not (out.exists() or out.suffix.lower() == ".csv" or is_video_source(out)) or out.is_dir():
        directory = out / _sanitize_file_name(label)
        stem = _sanitize_file_name(person) or "recording"
        return out, (directory / f"{stem}_{number:03}{suffix}" for number in itertools.count(1))
    if out.suffix.lower() != suffix or out.stem.lower() == "manifest":
        raise BadValueError(f"cannot record to {out}; give a directory, or a new {suffix} file")
    return out.parent, iter([out])


def _sanitize_file_name(text: str) -> str:
    """Return `text` as a file name, preserving signs, decimal points and combining marks."""
    marks = "".join(char for char in set(text) if unicodedata.category(char).startswith("M"))
    return re.sub(rf"(?:(?!(?<=\d)\.\d)[^\w{marks}+-])+", "_", text)[:50]


def _create_new_file(paths: Iterator[Path]) -> io.FileIO:
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            return io.FileIO(path, "x")
    raise EdgeHarError(f"{path} exists; give another name or a directory")


def _check_is_unlisted(path: Path) -> None:
    """Raise if a manifest lists `path`, as its row would then label the new recording."""
    for manifest in (directory / MANIFEST for directory in path.absolute().parents[:2]):
        clips = Manifest(manifest).read_clips() if manifest.is_file() else []
        if any(path.samefile(clip.path) for clip in clips):
            raise BadValueError(f"{manifest} lists {path}; remove that row, or give another name")


def _replace_file(path: Path) -> io.FileIO:
    """Replace `path` with an empty file of the same mode. Open readers are unaffected."""
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
    return io.FileIO(path, "w")


def _append_block(file: io.FileIO, data: bytes) -> None:
    """Append `data`, or truncate the file to its previous size if the write fails."""
    size = file.tell()
    try:
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        file.truncate(size)
        note = "; the earlier data is kept" if size else ""
        message = f"cannot write {file.name}: {error.strerror}{note}; free some space"
        raise EdgeHarError(message) from error
