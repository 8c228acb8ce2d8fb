"""Measures each precision in the device runtime, and chooses one."""

import logging
from dataclasses import dataclass
from pathlib import Path

from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import Model
from edge_har.progress import track_progress
from edge_har.runtime.recognizer import Recognizer
from edge_har.spec import REGRESSION
from edge_har.timing import make_push_workload, measure_interleaved
from edge_har_convert.check.equivalence import EquivalenceCheck
from edge_har_convert.check.gate import AccuracyGate
from edge_har_convert.check.sensitivity import Encoder
from edge_har_convert.precisions import PRECISIONS

log = logging.getLogger(__name__)

LATENCY_TIE_FACTOR = 1.2
"""Among precisions within this factor of the fastest, `auto` takes the smallest."""
TIMING_SECONDS = 0.1


@dataclass(frozen=True)
class Candidate:
    precision: str
    size: int
    """Bytes of graph and weights."""
    latency_us: float
    """The median for one prediction through `push`, on the machine that converted it."""
    agreement: float
    """With the source model, from 0 to 1: see `compute_agreement`."""
    accuracy: float | None
    passed: bool
    float_layers: list[str]
    """The layers that `auto` kept in float, because the gate fails with them quantized."""


def select_precisions(precision: str, has_data: bool, keep_candidates: bool) -> list[str]:
    if precision not in ("auto", *PRECISIONS):
        raise BadValueError(f"precision is {precision!r}; use auto, {', '.join(PRECISIONS)}")
    if precision == "int8" and not has_data:
        raise BadValueError("int8 is calibrated on real input; add --data")
    if precision != "auto":
        return [precision]
    return list(PRECISIONS if has_data else PRECISIONS[:-1] if keep_candidates else ["float32"])


def select_checkable_precisions(
    precisions: list[str], gate: AccuracyGate, is_training_data: bool
) -> list[str]:
    """Return the `precisions` that the gate's data can check.

    Raise if the gate diagnoses incorrect preprocessing, unless `is_training_data` is true.
    """
    problem = gate.diagnose_preprocessing()
    if problem and not is_training_data:
        raise EdgeHarError(
            f"{problem}, so the preprocessing is probably wrong; check the scaling (--mean, "
            "--std, --units, --pixels, --color) and the order of --labels, add --data-scaled if "
            "the data is scaled already, or --max-drop 100 to skip this check"
        )
    if "int8" in precisions and not len(gate.calibration):
        problem = "the data is too short to both calibrate int8 and test it"
        if precisions == ["int8"]:
            raise EdgeHarError(f"{problem}; give more --data")
    if problem and len(precisions) > 1:
        log.warning("%s, so the model stays float32", problem)
        return ["float32"]
    return precisions


def measure_candidates(
    files: dict[str, Path],
    equivalence: EquivalenceCheck,
    gate: AccuracyGate | None,
    float_layers: list[str],
) -> list[Candidate]:
    """Evaluate each of `files` on the gate. `float_layers` are unquantized in the int8 file."""
    calls = {name: make_push_workload(Recognizer(path)) for name, path in files.items()}
    latencies, candidates = measure_interleaved(calls, TIMING_SECONDS), []
    for name, latency in track_progress(latencies.items(), "checking each precision"):
        model, size = Model.load(files[name]), files[name].stat().st_size
        if gate:
            agreement, accuracy = gate.evaluate_model(model)
            passed = gate.is_within_tolerance(agreement, accuracy, auto=len(files) > 1)
        else:
            agreement, accuracy, passed = equivalence.measure_agreement(model), None, True
        kept = float_layers if name == "int8" else []
        candidates.append(Candidate(name, size, latency.p50_us, agreement, accuracy, passed, kept))
    return candidates


def choose_candidate(candidates: list[Candidate], encoder: Encoder) -> Candidate:
    passed = [candidate for candidate in candidates if candidate.passed]
    if not (gate := encoder.gate):
        return candidates[0]
    if not passed:
        first, name = candidates[0], gate.framework
        metrics = f"agrees with {name} on {first.agreement:.1%} of {len(gate.x)} windows"
        if gate.task == REGRESSION:
            metrics = f"has an RMS error of {1 - first.agreement:.1%} of an output's deviation"
        if first.accuracy is not None:
            metrics += f" and scores {first.accuracy:.1%} to {name}'s {gate.keras_accuracy:.1%}"
        worst = ", ".join(x for group in encoder.rank_layers(first.precision)[:3] for x in group)
        raise EdgeHarError(
            f"{first.precision} {metrics}, a loss of more than --max-drop {gate.max_drop:g}"
            f"{worst and f', most of all in {worst}'}; use --precision auto, or allow a larger drop"
        )
    fastest = min(candidate.latency_us for candidate in passed)
    near = [x for x in passed if x.latency_us <= LATENCY_TIE_FACTOR * fastest]
    return min(near, key=lambda candidate: candidate.size)
