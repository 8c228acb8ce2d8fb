"""Measure the CPU time and peak memory of each benchmark case, and print the results table."""

import compileall
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.camera_pose import MOVENET
from benchmarks.everything.cases import CASES, Case, Job
from benchmarks.everything.inputs import write_inputs

ROOT = Path(__file__).parents[2]
SCALES = (1, 10)
MAX_RUNS, TIME_BUDGET_SECONDS = 3, 0.5
# getrusage's peak starts from the parent's, so the child reads its own.
PROGRAM = """
import atexit, os, time
def report():
    peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    children = sum(os.times()[2:4]) if not start else 0
    with open("../report.json", "w") as file:
        print([time.process_time() - start + children, int(peak) / 1024], file=file)
start = 0
atexit.register(report)
{setup}
start = time.process_time() if {is_call} else 0
{work}
"""


class Cost(NamedTuple):
    seconds: float
    mib: float


def run_job(job: Job, directory: Path, scale: int) -> Cost:
    program = PROGRAM.format(setup=job.setup, is_call=bool(job.setup), work=job.work)
    environment = os.environ | {"EDGE_HAR_POSE_MODEL": str(MOVENET), "PYTHONPATH": str(ROOT)}
    with (directory / "session.txt").open() as stdin, tempfile.TemporaryDirectory() as out:
        program = program.replace("SCALE", str(scale)).replace("OUT", out)
        command = [sys.executable, "-c", program]
        done = subprocess.run(
            command, cwd=directory, env=environment, stdin=stdin, capture_output=True
        )
    if done.returncode:
        raise ChildProcessError(done.stderr.decode()[-2000:])
    return Cost(*json.loads((directory.parent / "report.json").read_text()))


@functools.cache
def measure_job(job: Job, directory: Path, scale: int) -> Cost:
    costs, end = [], time.monotonic() + TIME_BUDGET_SECONDS
    while len(costs) < MAX_RUNS and time.monotonic() < end:
        costs.append(run_job(job, directory / str(scale), scale))
    return min(costs)


def build_row(case: Case, directory: Path) -> list[str]:
    scales = SCALES if case.typical_input else SCALES[:1]
    pairs = [
        [measure_job(job, directory, scale) for job in (case.edge_har, case.peer)]
        for scale in scales
    ]
    columns = (
        (f"{cost.seconds:.3g}" for cost, _ in pairs),
        (f"{cost.seconds / peer.seconds:.2f}×" for cost, peer in pairs),
        (f"{cost.mib:.0f}" for cost, _ in pairs),
        (f"{peer.mib:.0f}" for _, peer in pairs),
    )
    seconds, ratios, mib, peer_mib = map(" → ".join, columns)
    return [case.name, case.typical_input, seconds, mib, case.peer.name, ratios, peer_mib]


def main(names: list[str]) -> None:
    cases = [case for case in CASES if not names or any(name in case.name for name in names)]
    if not cases:
        sys.exit(f"no such row; the names are: {'; '.join(case.name for case in CASES)}")
    for package in ("edge_har", "firmware_bridge", "convert", "train"):  # as pip does at an install
        compileall.compile_dir(ROOT / package, quiet=1)
    failures = []
    with tempfile.TemporaryDirectory() as scratch:
        for scale in SCALES:
            write_inputs(Path(scratch, str(scale)), scale)
        print("| job | typical input | CPU s | peak MiB | baseline | CPU ratio | baseline MiB |")
        print("|---|---|---:|---:|---|---:|---:|")
        for case in cases:
            try:
                print("|", " | ".join(build_row(case, Path(scratch))), "|", flush=True)
            except ChildProcessError as error:
                failures.append(f"{case.name} failed: {error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
