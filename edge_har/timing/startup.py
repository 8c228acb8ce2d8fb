"""Measures load time and peak memory, in a new process."""

import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from edge_har.errors import EdgeHarError
from edge_har.model.interpreter import Interpreter, load_runtime
from edge_har.runtime.recognizer import Recognizer
from edge_har.timing.workloads import fill_inputs, make_front_end_workload

_CHILD = f"import sys, {__name__} as startup; startup.run_child(*sys.argv[1:])"


@dataclass(frozen=True)
class Startup:
    imports_ms: float
    """From launch until Python, numpy and the interpreter are imported."""
    load_ms: float
    first_call_ms: float
    """The warm-up: the graph's first run."""
    peak_mib: float | None
    """The peak memory of the process, with the front end. None where there is no /proc."""


def measure_startup(path: Path, threads: int, push: bool) -> Startup:
    """Load `path` in a child process. Raise if it crashes the interpreter."""
    arguments = json.dumps([str(path), threads, push, time.monotonic()])
    # -P keeps the scripts in the working directory from shadowing libraries.
    child = subprocess.run([sys.executable, "-P", "-c", _CHILD, arguments], capture_output=True)
    if child.returncode:
        raise EdgeHarError(f"{path} crashes the interpreter; copy or convert it again")
    metrics = json.loads(child.stdout.splitlines()[-1])
    if isinstance(metrics, str):
        raise EdgeHarError(metrics)
    return Startup(*metrics)


def run_child(arguments: str) -> None:
    name, threads, push, launch_time = json.loads(arguments)
    try:
        metrics = _measure_load_times(Path(name), threads, launch_time)
        if push:
            make_front_end_workload(Recognizer(name, threads))
        print(json.dumps([*metrics, _read_peak_memory_mib()]))
    except (EdgeHarError, OSError) as error:
        print(json.dumps(str(error)))
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        print(json.dumps(f"{name} does not run ({reason}); convert it with built-in operators"))


def _measure_load_times(path: Path, threads: int, launch_time: float) -> list[float]:
    load_runtime()
    imported = time.monotonic()
    interpreter = Interpreter(path, threads)
    loaded = time.monotonic()
    fill_inputs(interpreter)
    filled = time.monotonic()
    interpreter.invoke()
    return [1e3 * x for x in (imported - launch_time, loaded - imported, time.monotonic() - filled)]


def _read_peak_memory_mib() -> float | None:
    # Not getrusage, whose peak starts from the parent's.
    status = Path("/proc/self/status")
    peak = re.search(rb"VmHWM:\s*(\d+)", status.read_bytes()) if status.exists() else None
    return int(peak[1]) / 1024 if peak else None
