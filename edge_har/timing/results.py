"""Benchmark results, which can be saved as JSON and loaded for comparison."""

import json
import math
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from edge_har._utils.files import PathLike
from edge_har._utils.system_info import Condition, Machine
from edge_har.errors import EdgeHarError
from edge_har.timing.measure import Latency
from edge_har.timing.stage_profiler import LiveProfile
from edge_har.timing.startup import Startup

MAX_SAVED_BYTES = 64 << 20


@dataclass(frozen=True)
class Result:
    """The benchmark result of one model at one thread count."""

    model: str
    threads: int
    sha256: str
    size: int
    hop_seconds: float | None
    timings: dict[str, Latency]
    """`graph`, and with a spec `push`, front end included."""
    startup: Startup
    cpu_ms_per_second: float | None
    """The CPU time of `push` per second of input."""
    macro_f1: float | None
    tested_on: str | None
    sustained_us: list[float]
    """The median latency at each sample of `Run.sustained`."""
    live: LiveProfile | None
    layers_us: dict[str, float] | None = None
    """With `profile`, the median time of each layer on its own."""

    @property
    def latency(self) -> Latency:
        """The latency of `push` if it was timed, otherwise of the graph."""
        return self.timings.get("push", self.timings["graph"])


@dataclass(frozen=True)
class SustainedSample:
    seconds: float
    condition: Condition


@dataclass(frozen=True)
class Run:
    models: list[Result]
    date: str
    seconds: float
    machine: Machine
    versions: dict[str, str]
    before: Condition
    after: Condition
    sustained: list[SustainedSample]
    disturbances: list[str]
    """The reasons that the timings are unreliable, if any."""

    @classmethod
    def load(cls, path: PathLike) -> "Run":
        """Load a benchmark run from the JSON output of `edge-har bench --json`."""
        with Path(path).open("rb") as file:
            text = file.read(MAX_SAVED_BYTES)
        try:
            run: Run = _parse_typed_json(cls, json.loads(text))
            if not run.models or not all(_is_complete(x, run) for x in run.models):
                raise ValueError("it has no timings")
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise EdgeHarError(
                f"{path} is not a saved benchmark ({cause}); save one with `edge-har bench --json`"
            ) from error
        return run


def _is_complete(result: Result, run: Run) -> bool:
    timings = (result.latency, *result.timings.values())
    divisors = [*result.sustained_us, *(x.p50_us * len(x.rounds_us) for x in timings)]
    return min(divisors) > 0 and len(result.sustained_us) == len(run.sustained)


def _parse_typed_json(kind: Any, value: Any) -> Any:
    """Convert the JSON `value` to the type `kind`, and raise if it does not match."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _parse_typed_json(inner[0], value)
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        names = (name for name in hints if name in value or not hasattr(kind, name))  # no default
        fields = {name: _parse_typed_json(hints[name], value[name]) for name in names}
        return kind(**fields)  # type: ignore[operator]
    if kind is float and math.isfinite(value):
        return float(value)
    if kind is float or not isinstance(value, origin or kind):
        raise TypeError(f"{value!r:.40} is not of type {(origin or kind).__name__}")
    if origin is dict:
        return {name: _parse_typed_json(inner[1], item) for name, item in value.items()}
    return [_parse_typed_json(inner[0], item) for item in value] if origin is list else value
