"""Compares two benchmark runs as latency ratios."""

import math
from dataclasses import dataclass

from edge_har.timing.results import Result, Run

STUDENT_T = 2.26
"""The t value for a 95% confidence interval from ten rounds."""


@dataclass(frozen=True)
class Ratio:
    model: str
    threads: int
    timed: str
    baseline: str
    baseline_us: float
    p50_us: float
    ratio: float
    """The ratio of the medians. Below 1 is faster than the baseline."""
    low: float
    high: float
    differences: list[str]
    """The settings, other than the machine, that differ between the two."""


def compare(baseline: Run, run: Run) -> list[Ratio]:
    """Compare each result with the closest baseline: by file, name, threads, then index."""
    ratios = []
    for index, new in enumerate(run.models):
        same_index = baseline.models[index : index + 1]
        old = max(baseline.models, key=lambda x: (*_compute_similarity(x, new), x in same_index))
        differences = _list_differences(baseline, old, run, new)
        for timed in (name for name in new.timings if name in old.timings):
            a, b = old.timings[timed], new.timings[timed]
            error = math.hypot(*(min(x.spread, 10) / math.sqrt(len(x.rounds_us)) for x in (a, b)))
            ratio, margin = b.p50_us / a.p50_us, math.exp(STUDENT_T * error)
            values = (a.p50_us, b.p50_us, ratio, ratio / margin, ratio * margin)
            ratios.append(Ratio(new.model, new.threads, timed, old.model, *values, differences))
    return ratios


def _compute_similarity(old: Result, new: Result) -> tuple[bool, ...]:
    return old.sha256 == new.sha256, old.model == new.model, old.threads == new.threads


def _list_differences(baseline: Run, old: Result, run: Run, new: Result) -> list[str]:
    pairs = {
        "model file": (old.sha256[:8], new.sha256[:8]),
        "seconds a hop": (old.hop_seconds, new.hop_seconds),
        "threads": (old.threads, new.threads),
        "seconds timed": (baseline.seconds, run.seconds),
        "models timed together": (len(baseline.models), len(run.models)),
        "governor": (baseline.machine.governor, run.machine.governor),
    }
    pairs |= {name: (baseline.versions.get(name), x) for name, x in run.versions.items()}
    return [f"{name} {a or 'none'} → {b or 'none'}" for name, (a, b) in pairs.items() if a != b]
