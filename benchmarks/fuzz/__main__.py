import logging
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import click
import numpy as np

from benchmarks import fuzz
from benchmarks.fuzz.formats import Format, list_formats
from benchmarks.fuzz.mutations import mutate_bytes
from edge_har import EdgeHarError

CPU_SECONDS, WALL_SECONDS = 2, 60
MEMORY_MIB, HARD_LIMIT_MIB = 128, 2048
ONE_LINE = re.compile(r"[^\x00-\x1f]{1,1000}")
HEAD_BYTES = 600
"""The prefix of a text file from which its layout is inferred."""


class TimeLimitExceeded(BaseException):
    """Derives from BaseException, so that a reader cannot handle it as invalid input."""


def _raise_time_limit(*_: object) -> None:
    raise TimeLimitExceeded("the time limit was exceeded")


def read_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def limit_resources(baseline_mib: float) -> Iterator[None]:
    max_mib = max(read_peak_mib(), baseline_mib + MEMORY_MIB)  # a peak never falls
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(WALL_SECONDS)
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        assert read_peak_mib() <= max_mib, "it took too much memory"
        assert not caught, f"{caught[0].message}, at {Path(caught[0].filename).name}"


def check_rows(
    file_format: Format, mutant: bytes, rows: list[np.ndarray], true_rows: set[bytes]
) -> None:
    assert all(np.isfinite(row).all() for row in rows), "a number is not finite"
    changed = {row.tobytes() for row in rows} - true_rows
    if file_format.guard == "checksums":
        assert not changed, "a corrupt value passed the checksums"
    elif file_format.guard == "lines" and mutant.startswith(file_format.sample[:HEAD_BYTES]):
        damaged = set(mutant.splitlines()) - set(file_format.sample.splitlines())
        assert len(changed) <= len(damaged), "an intact line gave a corrupt value"


def run_cases(
    file_format: Format, directory: Path, cases: int, seed: int
) -> Iterator[tuple[str, str]]:
    """Yield each case's outcome (`read`, `refused`, or the fault's location) and message."""
    path = directory / file_format.file
    path.write_bytes(file_format.seal(file_format.sample))
    true_rows, baseline_mib = {row.tobytes() for row in file_format.read(path)}, read_peak_mib()
    assert true_rows, f"the sample of {file_format.name} gives nothing"
    for case in range(cases):
        mutant = mutate_bytes(file_format.sample, Random(f"{seed} {file_format.name} {case}"))
        path.write_bytes(file_format.seal(mutant))
        try:
            with limit_resources(baseline_mib):
                check_rows(file_format, mutant, file_format.read(path), true_rows)
        except (Exception, TimeLimitExceeded) as error:
            if isinstance(error, EdgeHarError) and ONE_LINE.fullmatch(str(error)):
                yield "refused", str(error)
            else:
                frames = traceback.extract_tb(error.__traceback__)
                project_frames = [frame for frame in frames if "/lib/python" not in frame.filename]
                *_, last_frame = (
                    frame for frame in project_frames if frame.name != _raise_time_limit.__name__
                )
                location = f"{Path(last_frame.filename).name}:{last_frame.lineno}"
                yield f"{type(error).__name__} at {location}", str(error)
        else:
            yield "read", ""


@click.command(help=fuzz.__doc__)
@click.option("--cases", default=2000, show_default=True, help="For each format.")
@click.option("--seed", default=0, show_default=True)
@click.option("--only", default="", metavar="TEXT", help="The formats with this in their name.")
def main(cases: int, seed: int, only: str) -> None:
    logging.disable()
    warnings.simplefilter("always")
    # numpy parses a header as Python, which emits syntax warnings for a damaged one.
    warnings.filterwarnings("ignore", "invalid (escape|octal|.* literal)|Reading `.npy`|Data type")
    for alarm in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(alarm, _raise_time_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (HARD_LIMIT_MIB << 20, HARD_LIMIT_MIB << 20))
    faults = 0
    for file_format in (file_format for file_format in list_formats() if only in file_format.name):
        counts: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as directory:
            for outcome, message in run_cases(file_format, Path(directory), cases, seed):
                counts[outcome] += 1
                if outcome not in ("read", "refused") and counts[outcome] == 1:
                    saved_input = Path(tempfile.mkdtemp(prefix="edge-har-fuzz-"), file_format.file)
                    Path(directory, file_format.file).rename(saved_input)
                    click.echo(f"{outcome}, on {saved_input}: {message[:100]!r}", err=True)
        read, refused = counts.pop("read", 0), counts.pop("refused", 0)
        faults += counts.total()
        click.echo(
            f"{file_format.name:<40}{read:>6} read{refused:>6} refused{counts.total():>6} faults"
        )
    click.echo(f"{faults} faults (target: 0)")
    sys.exit(bool(faults))


main()
