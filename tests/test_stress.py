"""Short runs of benchmarks.fuzz and benchmarks.soak."""

import subprocess
import sys
from random import Random

from benchmarks.fuzz.mutations import mutate_bytes
from tests.conftest import ROOT


def run_benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_fuzzer_finds_no_parser_fault():
    *formats, total = run_benchmark("fuzz", "--cases", "40")
    assert total.startswith("0 faults")
    assert len(formats) > 20
    assert not any(" 0 refused" in line for line in formats)


def test_mutation_is_deterministic_for_a_seed():
    first, again = ([mutate_bytes(b"1,2,3\n" * 9, Random(n)) for n in range(50)] for _ in range(2))
    assert first == again
    assert len(set(first)) > 40


def test_processes_with_all_outputs_recover_from_each_injected_fault(tool):
    tool("mosquitto")
    assert sum("recovered from 1 of each" in line for line in run_benchmark("soak", "0")) == 4
