"""Benchmarks model files on this machine."""

import hashlib
import logging
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Unpack

from edge_har._utils.files import PathLike
from edge_har._utils.formatting import format_count
from edge_har._utils.system_info import Condition, read_condition, read_machine
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import find_model, read_spec
from edge_har.model.interpreter import Interpreter
from edge_har.progress import start_task, track_progress
from edge_har.runtime.recognizer import Recognizer
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec
from edge_har.timing.layer_profiler import measure_layers
from edge_har.timing.measure import Latency, measure_interleaved
from edge_har.timing.results import Result, Run, SustainedSample
from edge_har.timing.stage_profiler import measure_live
from edge_har.timing.startup import measure_startup
from edge_har.timing.workloads import make_front_end_workload, make_invoke_workload

MAX_SECONDS, MAX_SUSTAIN_SECONDS = 300, 86_400
SUSTAIN_SAMPLE_COUNT, MAX_SUSTAIN_SAMPLE_SECONDS = 30, 10
MAX_SPREAD, MIN_CPU_FRACTION = 0.1, 0.9
PACKAGES = ("edge-har", "ai-edge-litert", "tflite-runtime", "numpy", "opencv-python-headless")

log = logging.getLogger(__name__)


def bench(
    models: Sequence[PathLike],
    seconds: float = 2,
    threads: Sequence[int] = (1,),
    *,
    profile: bool = False,
    sustain: float = 0,
    source: PathLike | None = None,
    data: PathLike | None = None,
    **options: Unpack[SourceOptions],
) -> Run:
    """Benchmark each model at each thread count, interleaved, for about `seconds` each.

    `source` then runs each on that input, `sustain` runs them continuously for that many seconds,
    `data` adds macro-F1, and `profile` times each layer. `options` are those of `open_source`, for
    the source or else the data.
    """
    if not (0 < seconds <= MAX_SECONDS and 0 <= sustain <= MAX_SUSTAIN_SECONDS):
        limits = f"--seconds in (0, {MAX_SECONDS}] and --sustain in [0, {MAX_SUSTAIN_SECONDS}]"
        raise BadValueError(f"cannot time for {seconds} s and sustain {sustain} s; give {limits}")
    if not models or not threads or isinstance(models, str):
        raise BadValueError('give lists of models and of threads, as in bench(["pocket"], 2, [1])')
    if options and not (source or data):
        raise BadValueError(f"--{min(options).replace('_', '-')} needs --source or --data")
    paths = {str(model): find_model(model) for model in models}
    specs = {name: read_spec(path) for name, path in paths.items()}
    can_push = {name: _supports_push(spec) for name, spec in specs.items()}
    if (source or data) and (specless := [name for name, spec in specs.items() if not spec]):
        problem = f"--source and --data need a spec, which {', '.join(specless)} lacks"
        if len(specless) == len(specs):
            raise EdgeHarError(f"{problem}; add one with `edge-har convert`")
        log.warning("%s", problem)
    cases = [(name, count) for name in paths for count in dict.fromkeys(threads)]
    scores = {
        name: _evaluate_macro_f1(path, data, {} if source else options)
        for name, path in paths.items()
        if data and specs[name]
    }

    before = read_condition()
    startups, profiles, calls = {}, {}, {}
    for name, n in track_progress(cases, "starting models"):
        startups[name, n] = measure_startup(paths[name], n, can_push[name])
    live_cases = [case for case in cases if source and specs[case[0]]]
    for name, n in track_progress(live_cases, "on the source"):
        profiles[name, n] = measure_live(paths[name], n, source or "", seconds, **options)
    for name, n in cases:
        calls[name, n, "graph"] = make_invoke_workload(Interpreter(paths[name], n))
        if can_push[name]:
            calls[name, n, "push"] = make_front_end_workload(Recognizer(paths[name], n))
    timings = measure_interleaved(calls, seconds * len(cases) / len(calls))
    complete_calls = {key[:2]: call for key, call in calls.items()}
    sustained = list(_run_sustained_load(complete_calls, sustain)) if sustain else []
    after = read_condition()

    results = []
    for case in cases:
        name, spec = case[0], specs[case[0]]
        case_timings = {key[2]: latency for key, latency in timings.items() if key[:2] == case}
        hop = spec.hop_seconds if spec else None
        macro_f1, tested_on = scores.get(name, (None, None))
        result = Result(
            *case,
            sha256=hashlib.sha256(paths[name].read_bytes()).hexdigest(),
            size=paths[name].stat().st_size,
            hop_seconds=hop,
            timings=case_timings,
            startup=startups[case],
            cpu_ms_per_second=case_timings["push"].cpu_us / 1e3 / hop
            if hop and can_push[name]
            else None,
            macro_f1=macro_f1,
            tested_on=tested_on,
            sustained_us=[latencies[case].p50_us for _, latencies in sustained],
            live=profiles.get(case),
            layers_us=measure_layers(paths[name], case[1], seconds) if profile else None,
        )
        results.append(result)
    samples, machine = [sample for sample, _ in sustained], read_machine()
    conditions = [before, *(sample.condition for sample in samples), after]
    date = datetime.now(UTC).isoformat(timespec="seconds")
    disturbances = find_disturbances(results, conditions, machine.cores)
    versions = _get_package_versions()
    return Run(results, date, seconds, machine, versions, before, after, samples, disturbances)


def find_disturbances(results: list[Result], conditions: list[Condition], cores: int) -> list[str]:
    flags = {flag for condition in conditions for flag in condition.throttling or ()}
    # The firmware also records flags that were set and cleared between two readings.
    first, last = (set(c.throttled_since_boot or ()) for c in (conditions[0], conditions[-1]))
    reasons = [f"the board reported: {flag}" for flag in sorted(flags | (last - first))]
    timings = [latency for result in results for latency in result.timings.values()]
    fraction = min(latency.cpu_us * latency.per_second / 1e6 for latency in timings)
    if fraction < MIN_CPU_FRACTION:
        reasons.append(f"other work took the core for up to {1 - fraction:.0%} of the time")
    if (spread := max(latency.spread for latency in timings)) > MAX_SPREAD:
        reasons.append(f"the speed varied by up to {spread:.0%} between rounds")
    if (threads := max(result.threads for result in results)) > cores:
        reasons.append(f"{threads} threads had to share {format_count(cores, 'core')}")
    return reasons


def _supports_push(spec: Spec | None) -> bool:
    if spec and spec.input.needs_pose_estimator:
        from edge_har.vision.movenet import find_movenet

        try:
            find_movenet()
        except EdgeHarError as error:
            log.warning("only the graph is timed: %s", error)
            return False
    return spec is not None


def _run_sustained_load(
    calls: dict[tuple[str, int], Callable[[], object]], seconds: float
) -> Iterator[tuple[SustainedSample, dict[tuple[str, int], Latency]]]:
    length = min(seconds / SUSTAIN_SAMPLE_COUNT, MAX_SUSTAIN_SAMPLE_SECONDS)
    start = time.monotonic()
    log.info("running continuously for %g s; Ctrl-C ends it early", seconds)
    with suppress(KeyboardInterrupt), start_task("sustained seconds", seconds) as task:
        while task.done < seconds:
            latencies = measure_interleaved(calls, length / len(calls))
            task.update_progress(time.monotonic() - start)
            yield SustainedSample(task.done, read_condition()), latencies


def _evaluate_macro_f1(path: Path, data: PathLike, options: SourceOptions) -> tuple[float, str]:
    from edge_har.evaluation import evaluate

    evaluation = evaluate(path, data, **options)
    return evaluation.macro_f1, evaluation.protocol


def _get_package_versions() -> dict[str, str]:
    installed = {name: x.version for name in PACKAGES for x in metadata.distributions(name=name)}
    return {"python": platform.python_version()} | installed
