"""Profiles the pipeline stages on a real-time source, with no overhead for unprofiled runs."""

import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.files import PathLike
from edge_har._utils.system_info import read_machine
from edge_har._utils.types import Array
from edge_har.frontends import Steps
from edge_har.model.stream import Model, ModelOutputs, ModelState
from edge_har.outputs.json_lines import JsonLines
from edge_har.runtime.runner import Runner
from edge_har.runtime.stream import Stream
from edge_har.sources import CAMERA_PATTERN, is_video_source, open_source
from edge_har.sources.options import SourceOptions
from edge_har.spec import CLASSIFY
from edge_har.timing.measure import Timer
from edge_har.timing.replay_source import ReplaySource
from edge_har.vision.sampling import get_frame_rate

MIN_HOPS = 3
TIMEOUT_SECONDS = 20
FULL_LOAD, MAX_DROPPED_FRACTION = 0.95, 0.02


@dataclass(frozen=True)
class LiveProfile:
    """A run's metrics, measured from its first prediction. The field names are JSON keys."""

    source: str
    seconds: float
    answers: int
    stages_us: dict[str, float]
    """CPU time per prediction."""
    delay_p50_ms: float
    """From the capture of the newest input to the prediction."""
    delay_p99_ms: float
    dropped: int
    dropped_share: float
    cpu_share: float
    """The CPU time as a fraction of one core."""
    load: float
    """The fraction of the time that the loop is busy, or that all cores are, whichever is more."""
    keeps_up: bool


class _TimedModel(Model):
    timer: Timer

    def feed(self, steps: Array, state: ModelState | None = None) -> ModelOutputs:
        with self.timer:
            return super().feed(steps, state)


class _TimedStream(Stream):
    timer: Timer

    def preprocess(self, values: ArrayLike, times: ArrayLike | None = None) -> list[Steps]:
        with self.timer:
            return super().preprocess(values, times)


def measure_live(
    path: Path, threads: int, source: PathLike, seconds: float, **options: Unpack[SourceOptions]
) -> LiveProfile:
    """Profile the model at `path` on `source` for `seconds`, passing `options` to `open_source`."""
    other_threads = _read_thread_cpu_times().keys()
    model = _TimedModel.load(path, threads)
    pool_threads, spec = _read_thread_cpu_times().keys() - other_threads, model.spec
    stream = _TimedStream(model)
    model.timer, stream.timer = Timer(), Timer()
    seconds = max(seconds, MIN_HOPS * spec.hop_seconds)
    timeout = 2 * (spec.window_seconds + seconds) + TIMEOUT_SECONDS
    reopen = partial(open_source, source, spec, **options)
    replay = ReplaySource(reopen, 1 / get_frame_rate(spec), timeout)

    def read_totals() -> dict[str, float]:
        """Return running totals: CPU seconds, except for `wall`, `waiting` and the two counts."""
        return {
            "wall": time.monotonic(),
            "waiting": replay.wait_timer.seconds,
            "process": time.process_time(),
            "loop": time.thread_time() - replay.cpu_timer.seconds,
            "pool": sum(cpu for x, cpu in _read_thread_cpu_times().items() if x in pool_threads),
            "decode": replay.read_timer.seconds + replay.raw.decode_seconds,
            "preprocess": stream.timer.seconds,
            "infer": model.timer.seconds,
            "yielded": replay.yielded_count,
            "lost": replay.health.lost,
        }

    runner = Runner(stream, replay, with_events=spec.task == CLASSIFY)
    with replay, Path(os.devnull).open("w") as sink, closing(runner.run([JsonLines(sink)])) as run:
        predictions = (prediction for update in run for prediction in update.predictions)
        first, delays = next(predictions), []
        replay.is_paced = True
        before = read_totals()
        for prediction in predictions:
            delays.append(prediction.delay or 0)
            if time.monotonic() > before["wall"] + seconds:
                break
        used = {name: total - before[name] for name, total in read_totals().items()}

    stages = {
        "capture": 0.0,
        "decode": used["decode"],
        "preprocess": used["preprocess"],
        "infer": used["infer"] + used["pool"],
        "postprocess": used["loop"] - used["preprocess"] - used["infer"],
    }
    # The other threads read a device, or else are FFmpeg's, which both read and decode.
    is_video = is_video_source(source) and not CAMERA_PATTERN.match(str(source))
    stages["decode" if is_video else "capture"] += max(0, used["process"] - sum(stages.values()))
    cpu_fraction = used["process"] / used["wall"]
    load = max(1 - used["waiting"] / used["wall"], cpu_fraction / read_machine().cores)
    dropped_fraction = used["lost"] / max(1, used["lost"] + used["yielded"])
    p50, p99 = np.percentile(delays or [first.delay or 0], [50, 99]).tolist()
    return LiveProfile(
        source=replay.name,
        seconds=used["wall"],
        answers=len(delays),
        stages_us={name: 1e6 * cpu / max(1, len(delays)) for name, cpu in stages.items()},
        delay_p50_ms=1e3 * p50,
        delay_p99_ms=1e3 * p99,
        dropped=int(used["lost"]),
        dropped_share=dropped_fraction,
        cpu_share=cpu_fraction,
        load=load,
        keeps_up=bool(delays) and load < FULL_LOAD and dropped_fraction <= MAX_DROPPED_FRACTION,
    )


def _read_thread_cpu_times() -> dict[str, float]:
    """Return each thread's CPU seconds on Linux, including the interpreter's native threads."""
    seconds = {}
    for stats in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has just exited
            seconds[stats.parent.name] = int(stats.read_text().split()[0]) / 1e9
    return seconds
