"""Measure the flash, RAM and instructions of exported models on an emulated Cortex-M4.

    python -m benchmarks.cortex_m [MODEL...]

Each model is built by arm-none-eabi-gcc with -Os and run in QEMU, on WISDM windows of every
activity, concatenated. Flash is the model's C linked alone: weights, code, labels, self-test and
their libc dependencies. RAM is the state and the maximum stack depth of any push, measured with a
stack watermark. SysTick counts the instructions of each push: under `-icount shift=0` it ticks once
in 40. They are not cycles, and no metric depends on the host's load.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_har._utils.types import Array, Floats
from edge_har.datasets import load_windows
from edge_har.model import Model
from edge_har.spec import Spec
from edge_har_convert.export import export

DRIVER = Path(__file__).with_suffix(".c")
WISDM = Path(__file__).parents[2] / "shared" / "data" / "sensor" / "wisdm_v1.1"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wdouble-promotion", "-Isrc"]
GCC = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-icount", "shift=0"]
TARGETS = {"pocket-tiny": (8192, 1536, 60_000)}


@dataclass(frozen=True)
class Cost:
    flash_bytes: int
    state_bytes: int
    instructions: int
    max_push_instructions: int
    self_test_instructions: int
    stack_bytes: int


def run_command(directory: Path, *command: object) -> str:
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
    result = subprocess.run(list(map(str, command)), cwd=directory, **options)
    assert result.returncode == 0, f"{command[0]} failed: {result.stderr}"
    return result.stdout


def run_in_emulator(directory: Path, samples: Floats) -> Cost:
    """Run `samples` through the export `model` in `directory`, and write its `predictions` file."""
    samples.astype(np.float32).tofile(directory / "samples")
    build = [*GCC, *STRICT, "-Os", "src/model.c"]
    run_command(directory, *build, "-nostartfiles", "-Wl,--entry=model_push", "-o", "alone.elf")
    sizes = run_command(directory, "arm-none-eabi-size", "alone.elf")
    text, data = sizes.splitlines()[1].split()[:2]
    link_flags = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"]
    run_command(directory, *build, DRIVER, *link_flags, "-o", "board.elf")
    stdout = run_command(directory, *QEMU, "-kernel", "board.elf")
    return Cost(int(text) + int(data), *map(int, stdout.split()))


def read_predictions(directory: Path, spec: Spec) -> tuple[list[float], Array, Floats]:
    """Return the sample count, the label index and the scores of each prediction."""
    rows = np.fromfile(directory / "predictions", np.float32).reshape(-1, 2 + len(spec.labels))
    return rows[:, 0].tolist(), rows[:, 1].astype(int), rows[:, 2:]


def main() -> None:
    for model in sys.argv[1:] or ["pocket-tiny", "pocket", "wrist"]:
        spec = Model.load(model).spec
        windows = load_windows(WISDM, Model.load("pocket").spec, limit=60)
        samples = windows.x.reshape(-1, 3)
        with tempfile.TemporaryDirectory() as directory:
            export(model, directory, name="model")
            cost = run_in_emulator(Path(directory), samples)
        metrics = {
            "flash, bytes": cost.flash_bytes,
            "RAM with stack, bytes": cost.state_bytes + cost.stack_bytes,
            "instructions a second of signal": round(cost.instructions * spec.rate / len(samples)),
            "instructions in the worst-case push": cost.max_push_instructions,
        }
        print(f"{model}: {spec.rate / spec.hop:g} predictions a second")
        targets = [f"target {target:,}" for target in TARGETS.get(model, ())]
        for (name, value), target in zip(metrics.items(), targets + [""] * 4, strict=False):
            print(f"  {name:36}{value:>12,}  {target}".rstrip())


if __name__ == "__main__":
    main()
