"""Formats a benchmark run as tables and notes, for the terminal and the HTML report."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edge_har._utils.formatting import format_count, format_percent
from edge_har._utils.system_info import Condition
from edge_har.timing.compare import compare
from edge_har.timing.results import Result, Run
from edge_har.timing.stage_profiler import LiveProfile


class Section(NamedTuple):
    topic: str
    title: str
    rows: list[list[str]]
    """The first row is the header."""
    notes: list[str]


def build_sections(run: Run, baseline: Run | None = None) -> Iterator[Section]:
    yield _build_latency_section(run)
    yield _build_cost_section(run)
    for result in run.models:
        if result.layers_us:
            yield _build_layers_section(format_model_name(result, run), result.layers_us)
    yield _build_system_section(run)
    if run.sustained:
        yield _build_sustained_section(run)
    if baseline:
        yield _build_comparison_section(baseline, run)
    if profiles := {format_model_name(x, run): x.live for x in run.models if x.live}:
        yield _build_stages_section(profiles)
        yield _build_real_time_section(profiles)


def format_model_name(result: Result, run: Run) -> str:
    """Return the shortest name that distinguishes `result` within `run`."""
    short = Path(result.model).name
    same_name = {other.model for other in run.models if Path(other.model).name == short}
    name = short if len(same_name) == 1 else result.model
    if all(other.threads == 1 for other in run.models):
        return name
    return f"{name}, {format_count(result.threads, 'thread')}"


def format_verdict(live: LiveProfile) -> str:
    busy = f"busy {_format_number(100 * live.load)}% of the time"
    if live.keeps_up:
        headroom = _format_number(1 / max(live.load, 1e-6))
        return f"keeps up, with {headroom}× the speed it needs ({busy})"
    return f"does not keep up: {busy}, {live.dropped_share:.0%} of the input dropped"


def _build_latency_section(run: Run) -> Section:
    rows = [["model", "timed", "p50 µs", "p90 µs", "p99 µs", "max µs", "spread", "per second"]]
    for result in run.models:
        name = format_model_name(result, run)
        for timed, x in sorted(result.timings.items()):
            times = map(_format_number, (x.p50_us, x.p90_us, x.p99_us, x.max_us))
            rows.append([name, timed, *times, f"±{x.spread:.1%}", _format_number(x.per_second)])
    notes = ["graph: the interpreter's invoke() alone."]
    if any("push" in result.timings for result in run.models):
        notes.append("push: one hop of timed samples or 640 × 480 frames in, a prediction out.")
    return Section("latency", "One prediction", rows, notes)


def _build_cost_section(run: Run) -> Section:
    rows = [["model", "kB", "load ms", "warm-up ms", "peak MiB", "CPU ms/s of input", "macro-F1"]]
    for x in run.models:
        start = x.startup.load_ms, x.startup.first_call_ms, x.startup.peak_mib
        cells = map(_format_number, (x.size / 1e3, *start, x.cpu_ms_per_second))
        rows.append([format_model_name(x, run), *cells, format_percent(x.macro_f1)])
    tested = {Path(x.model).name: x.tested_on for x in run.models if x.tested_on}
    notes = [f"{name}: {text}" for name, text in tested.items()]
    return Section("cost", "Cost", _drop_empty_columns(rows), notes)


def _build_layers_section(name: str, layers_us: dict[str, float]) -> Section:
    total = sum(layers_us.values())
    rows = [["layer", "p50 µs", "of the sum"]]
    rows += [[k, _format_number(x), format_percent(x / (total or 1))] for k, x in layers_us.items()]
    note = f"Each layer is timed on its own. Their sum is {_format_number(total)} µs."
    return Section("layers", f"Layers of {name}", rows, [note])


def _build_system_section(run: Run) -> Section:
    notes = [_format_system_info(run), ", ".join(f"{name} {x}" for name, x in run.versions.items())]
    if before := _format_cpu_state(run.before):
        notes.append(f"Before: {before}. After: {_format_cpu_state(run.after)}.")
    if run.disturbances:
        notes.append(f"Disturbed, so do not quote this run: {'; '.join(run.disturbances)}.")
    return Section("machine", "Machine", [], notes)


def _build_sustained_section(run: Run) -> Section:
    rows = [["model", "first p50 µs", "last p50 µs", "change"]]
    for result in run.models:
        tenth = max(1, len(result.sustained_us) // 10)
        ends = (result.sustained_us[:tenth], result.sustained_us[-tenth:])
        first, last = map(statistics.median, ends)
        medians = map(_format_number, (first, last))
        rows.append([format_model_name(result, run), *medians, f"{last / first - 1:+.1%}"])
    notes = []
    if celsius := [m.condition.celsius for m in run.sustained if m.condition.celsius is not None]:
        notes.append(f"The CPU reached {max(celsius):.0f} °C.")
    if onset := next((m for m in run.sustained if m.condition.throttling), None):
        condition = _format_cpu_state(onset.condition)
        notes.append(f"Throttling began by {onset.seconds:.0f} s: {condition}.")
    return Section("sustained", f"Sustained for {run.sustained[-1].seconds:.0f} s", rows, notes)


def _build_comparison_section(baseline: Run, run: Run) -> Section:
    names = {(x.model, x.threads): format_model_name(x, run) for x in run.models}
    rows = [["model", "timed", "baseline µs", "now µs", "ratio", "95% range", ""]]
    notes = [f"Baseline: {baseline.date}, {_format_system_info(baseline)}"]
    if baseline.disturbances:
        notes.append(f"The baseline was disturbed: {'; '.join(baseline.disturbances)}.")
    for x in compare(baseline, run):
        name = names[x.model, x.threads]
        verdict = "faster" if x.high < 1 else "slower" if x.low > 1 else "no clear change"
        cells = map(_format_number, (x.baseline_us, x.p50_us))
        interval = f"{x.low:.2f} to {x.high:.2f}"
        rows.append([name, x.timed, *cells, f"{x.ratio:.2f}", interval, verdict])
        if x.timed == "graph" and (differences := "; ".join(x.differences)):
            notes.append(f"{name} is unlike its baseline, {x.baseline}: {differences}.")
    return Section("comparison", "Against the baseline", rows, notes)


def _build_stages_section(profiles: dict[str, LiveProfile]) -> Section:
    rows = [["model", *next(iter(profiles.values())).stages_us]]
    rows += [[name, *map(_format_number, x.stages_us.values())] for name, x in profiles.items()]
    return Section("stages", "CPU µs per prediction on the source", rows, [])


def _build_real_time_section(profiles: dict[str, LiveProfile]) -> Section:
    rows = [["model", "delay p50 ms", "delay p99 ms", "CPU % of a core", "predictions", "dropped"]]
    for name, x in profiles.items():
        cells = map(_format_number, (x.delay_p50_ms, x.delay_p99_ms, 100 * x.cpu_share))
        rows.append([name, *cells, str(x.answers), str(x.dropped)])
    notes = [f"{name} {format_verdict(live)}." for name, live in profiles.items()]
    return Section(
        "pace", f"At the true rate of {next(iter(profiles.values())).source}", rows, notes
    )


def _format_system_info(run: Run) -> str:
    x = run.machine
    governor = x.governor and f"governor {x.governor}"
    parts = (x.board, x.cpu, format_count(x.cores, "core"), governor, x.system)
    return ", ".join(filter(None, parts))


def _format_cpu_state(x: Condition) -> str:
    flags = ["not throttled"] if x.throttling == [] else x.throttling or []
    parts = (x.celsius and f"{x.celsius:.0f} °C", x.mhz and f"{x.mhz:.0f} MHz", *flags)
    return ", ".join(str(part) for part in parts if part)


def _drop_empty_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    columns = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    return [list(row) for row in zip(*columns, strict=True)]


def _format_number(value: float | None) -> str:
    """Format `value` with about three significant digits and no exponent."""
    if value is None:
        return "-"
    return f"{value:,.{sum(0 < value < limit for limit in (100, 10, 1))}f}"
