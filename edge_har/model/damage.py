"""Detects zeroed blocks in the graph of a file from 0.2.0 or earlier, which has no checksum."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MIN_RUN_BYTES = 128
BLOCK_BYTES = 4096
MAX_MARGIN_BYTES = 16
"""The zero bytes that may adjoin a zero vector or a lost block, as padding or by chance."""
PROBE_TIMEOUT_SECONDS = 120
_PROBE_SCRIPT = """
import pathlib, sys
from edge_har.model.interpreter import Interpreter
Interpreter(pathlib.Path(sys.argv[1])).invoke()
"""


def check_zeroed_blocks(path: Path, graph: bytes) -> None:
    """Raise ValueError if `graph` has a zeroed storage block, or zeros that crash the runtime.

    Pruned weights are zeros too, so an unaligned zero run only triggers a test load, in
    a subprocess: zeroed tables pass the flatbuffer verifier, and then segfault in a kernel.
    """
    runs = list(_find_zero_runs(graph))
    for start, end in runs:
        if end - start >= BLOCK_BYTES and (
            max(-start % BLOCK_BYTES, end % BLOCK_BYTES) < MAX_MARGIN_BYTES
        ):
            raise ValueError(f"bytes {start} to {end} are zero")
    if runs:
        import subprocess  # on demand, as an intact file rarely needs it

        command = [sys.executable, "-P", "-c", _PROBE_SCRIPT, str(path)]
        probe = subprocess.run(
            command, capture_output=True, timeout=PROBE_TIMEOUT_SECONDS, check=False
        )
        if probe.returncode not in (0, 1):  # 1 is an exception, which loading raises again
            raise ValueError("its graph crashes the interpreter")


def _find_zero_runs(graph: bytes) -> Iterator[tuple[int, int]]:
    """Yield the bounds of each long run of zeros that is not one whole flatbuffer vector."""
    for run in re.finditer(bytes(MIN_RUN_BYTES) + b"\0*", graph):
        start, end = run.span()
        data_start = start + -start % 4  # the run begins with the high bytes of the vector's length
        length = int.from_bytes(graph[data_start - 4 : data_start], "little")
        if not any(0 <= end - data_start - length * size < MAX_MARGIN_BYTES for size in (1, 4, 8)):
            yield start, end
