"""Generate the input files of the benchmark jobs. `scale` multiplies each file's size."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.camera_pose import CLIP
from edge_har._utils.types import Array
from edge_har.model import BUNDLED
from firmware_bridge.wearer import MOVEMENTS, Wearer

RATE = 50
SESSION_SECONDS, HOUR, PEOPLE, BOUTS_PER_FILE = 600, 3600, 5, 5


@functools.cache
def generate_bout(number: int) -> Array:
    return Wearer(RATE, seed=1).bout(number)


def generate_movement(seconds: int) -> Array:
    """Return `seconds` of simulated sensor samples: a 600 s loop plus independent noise."""
    once = np.concatenate([generate_bout(number) for number in range(50)])
    values = np.resize(once, (seconds * RATE, 3))
    return values + np.random.default_rng(0).normal(0, 0.1, values.shape)


def format_csv(values: Array, jitter: float = 0) -> str:
    """Format `values` as CSV with a nanosecond timestamp column and three axis columns."""
    delays = np.random.default_rng(0).uniform(0, jitter, len(values))
    timestamps = 1_700_000_000 * 10**9 + ((np.arange(len(values)) / RATE + delays) * 1e9).astype(
        int
    )
    rows = zip(timestamps.tolist(), *values.T.tolist(), strict=True)
    return "time,x,y,z\n" + "".join(map("%d,%.6f,%.6f,%.6f\n".__mod__, rows))


def write_inputs(directory: Path, scale: int) -> None:
    (directory / "people").mkdir(parents=True)
    session = generate_movement(scale * SESSION_SECONDS)
    np.save(directory / "session.npy", session.astype(np.float32))
    np.savetxt(directory / "session.txt", session, "%.2f", ",", header="ax,ay,az", comments="")
    (directory / "session.csv").write_text(format_csv(session, jitter=0.004))

    hours = format_csv(generate_movement(scale * HOUR))
    (directory / "hours.csv").write_text(hours)
    (directory / "commas.csv").write_text(hours.replace(",", ";").replace(".", ","))
    (directory / "flawed.csv").write_text(re.sub(r"((?:.*\n){999}\d+),[^,]+", r"\1,0.1.2", hours))

    manifest, random = ["path,label,person"], np.random.default_rng(0)
    for person in range(scale * PEOPLE):
        for index, label in enumerate(MOVEMENTS):
            bouts = [
                generate_bout(index + len(MOVEMENTS) * n) for n in random.choice(12, BOUTS_PER_FILE)
            ]
            values = random.normal(np.concatenate(bouts), 0.3)
            (directory / f"people/{label}{person}.csv").write_text(format_csv(values, jitter=0.004))
            manifest.append(f"{label}{person}.csv,{label.title()},{person}")
    (directory / "people/manifest.csv").write_text("\n".join(manifest))

    for suffix in (".keras", ".tflite"):
        model = BUNDLED / ("pocket-tiny" if scale == 1 else "wrist")
        shutil.copy(model.with_suffix(suffix), directory / f"model{suffix}")
    shutil.copy(BUNDLED / "pocket.keras", directory)
    for model in ("pocket", "wrist", "workout"):
        shutil.copy(BUNDLED / f"{model}.tflite", directory / f"bare-{model}.tflite")
    repeat = ["-v", "error", "-stream_loop", str(2 * scale - 1), "-i", CLIP, "-an", "-c", "copy"]
    subprocess.run(["ffmpeg", *repeat, directory / "squats.mp4"], check=True)
