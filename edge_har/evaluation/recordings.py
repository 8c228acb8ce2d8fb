"""Evaluation of smoothed labels and bouts on whole recordings."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Unpack

from edge_har._utils.archives import prefix_errors
from edge_har._utils.files import PathLike
from edge_har.activity.events import Event
from edge_har.datasets import Clip, open_clip
from edge_har.errors import TooShortError
from edge_har.evaluation.merging import REST
from edge_har.outputs import Output, Update
from edge_har.progress import track_progress
from edge_har.runtime.recognizer import Recognizer
from edge_har.sources import Source
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec

TIME_TOLERANCE = 1e-6
MAX_SAMPLE_INTERVAL = 2.0
"""A longer interval between samples, in seconds, does not count as rest."""
_JSON_METRICS = (
    *("sets_found", "sets_named", "counts_within_one", "false_sets_per_hour", "rest_seconds"),
    *("mean_label_recall", "label_recall"),
)


@dataclass(frozen=True)
class SetResult:
    """A labelled set and its longest matching bout. A match overlaps half of either interval."""

    path: str
    start: float
    label: str
    reps: int | None
    bout_label: str | None
    """None if no bout matches the set."""
    count: int
    bout_count: int
    """The number of bouts that match the set."""


@dataclass(frozen=True)
class FalseSet:
    """A false positive: a detected bout that matches only rest annotations."""

    path: str
    start: float
    label: str
    count: int


@dataclass
class RecordingEvaluation:
    """`Recognizer`'s output compared with the annotations. A metric is None if it has no data."""

    sets: list[SetResult] = field(default_factory=list)
    false_sets: list[FalseSet] = field(default_factory=list)
    rest_seconds: float = 0.0
    label_hits: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    """By class, whether `Prediction.label` was correct for each window inside a clip."""

    @property
    def sets_found(self) -> float | None:
        return _compute_mean(result.bout_count > 0 for result in self.sets)

    @property
    def sets_named(self) -> float | None:
        return _compute_mean(result.bout_label == result.label for result in self.sets)

    @property
    def counts_within_one(self) -> float | None:
        """The fraction of sets whose count is within ±1 of `reps`. A missed set is an error."""
        return _compute_mean(
            result.bout_count > 0 and abs(result.count - result.reps) <= 1
            for result in self.sets
            if result.reps
        )

    @property
    def false_sets_per_hour(self) -> float | None:
        return 3600 * len(self.false_sets) / self.rest_seconds if self.rest_seconds else None

    @property
    def label_recall(self) -> dict[str, float]:
        return {label: fmean(hits) for label, hits in sorted(self.label_hits.items()) if hits}

    @property
    def mean_label_recall(self) -> float | None:
        return _compute_mean(self.label_recall.values())

    def format_metrics(self) -> dict[str, str]:
        """Return the description and the formatted value of each metric that has data."""
        counted = sum(bool(result.reps) for result in self.sets)
        fractions = {
            "smoothed label, mean class recall": self.mean_label_recall,
            f"sets found, of {len(self.sets):,}": self.sets_found,
            f"sets named, of {len(self.sets):,}": self.sets_named,
            f"counts within one, of {counted:,}": self.counts_within_one,
        }
        texts = {name: f"{value:.1%}" for name, value in fractions.items() if value is not None}
        if self.rest_seconds:
            name = f"false sets an hour, in {self.rest_seconds / 3600:.3g} h of rest"
            texts[name] = f"{self.false_sets_per_hour:.1f}"
        return texts

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _JSON_METRICS} | {
            "sets": list(map(asdict, self.sets)),
            "false_sets": list(map(asdict, self.false_sets)),
        }


def evaluate_recordings(
    model: PathLike,
    clips: Sequence[Clip],
    label_map: Mapping[str, str] | None = None,
    **options: Unpack[SourceOptions],
) -> RecordingEvaluation:
    """Run `model` over the whole file of each of `clips`, and compare labels and bouts with them.

    `label_map` maps each model label to its class name in `clips`. A clip with a rest label, or
    the label `rest`, is rest. Unannotated time, and other classes that the model lacks, are
    ignored.
    """
    recognizer, result = Recognizer(model), RecordingEvaluation()
    label_map = label_map or {label: label for label in recognizer.labels}
    rest = {REST, *(label_map[label] for label in recognizer.spec.rest)}
    active_labels = {label: name for label, name in label_map.items() if name not in rest}
    by_file = defaultdict(list)
    for clip in clips:
        if clip.window is None:  # skip precomputed windows
            by_file[clip.path].append(clip)
    for path, file_clips in track_progress(by_file.items(), "running whole recordings"):
        collector = _Collector()
        with prefix_errors(path), suppress(TooShortError):  # its sets then count as not found
            source = open_clip(file_clips[0], recognizer.spec, **options)
            deque(recognizer.run(source, [collector]), maxlen=0)
        _add_recording(result, collector, file_clips, active_labels, rest, recognizer.spec)
    return result


class _Collector(Output):
    """An output that collects prediction times and labels, ended bouts and input time spans."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.labels: list[str | None] = []
        self.bouts: list[Event] = []
        self.segments: list[list[float]] = []
        """The first and last time of each segment of input with no gap."""

    def open(self, source: Source, spec: Spec) -> AbstractContextManager[Callable[[Update], None]]:
        return nullcontext(self._write_update)

    def _write_update(self, update: Update) -> None:
        self.times += [prediction.time for prediction in update.predictions]
        self.labels += [prediction.label for prediction in update.predictions]
        self.bouts += [event for event in update.events if event.kind == "bout_end"]
        if update.chunk and update.chunk.times is not None:
            for time in update.chunk.times.tolist():
                if self.segments and time - self.segments[-1][1] <= MAX_SAMPLE_INTERVAL:
                    self.segments[-1][1] = time
                else:
                    self.segments.append([time, time])


def _add_recording(
    result: RecordingEvaluation,
    output: _Collector,
    clips: list[Clip],
    active_labels: Mapping[str, str],
    rest: set[str],
    spec: Spec,
) -> None:
    """Add one file to `result`. `active_labels` maps the model's non-rest labels to classes."""
    bouts = [bout for bout in output.bouts if bout.label in active_labels]
    starts, ends = [bout.start for bout in bouts], [bout.time for bout in bouts]
    in_rest, in_activity = set[int](), set[int]()
    for clip in clips:
        label, start, end = str(clip.label), clip.start or 0.0, clip.end or math.inf
        overlaps = {}  # by bout index, for overlaps of at least half of the bout or of the clip
        for index in range(bisect_right(ends, start), bisect_left(starts, end)):
            overlap = min(end, ends[index]) - max(start, starts[index])
            if 2 * overlap >= min(bouts[index].duration, end - start):
                overlaps[index] = overlap
        (in_rest if label in rest else in_activity).update(overlaps)
        if label in rest:
            result.rest_seconds += sum(
                max(0, min(end, last) - max(start, first)) for first, last in output.segments
            )
        elif label in active_labels.values():
            bout = bouts[max(overlaps, key=overlaps.__getitem__)] if overlaps else None
            name, count = (active_labels[bout.label], bout.count) if bout else (None, 0)
            result.sets.append(
                SetResult(str(clip.path), start, label, clip.reps, name, count, len(overlaps))
            )
        else:
            continue
        first = bisect_left(output.times, start + spec.window_seconds - TIME_TOLERANCE)
        inside = output.labels[first : bisect_right(output.times, end + TIME_TOLERANCE)]
        expected = None if label in rest else label
        result.label_hits[label] += [active_labels.get(each or "") == expected for each in inside]
    for bout in (bouts[index] for index in sorted(in_rest - in_activity)):
        name = active_labels[bout.label]
        result.false_sets.append(FalseSet(str(clips[0].path), bout.start, name, bout.count))


def _compute_mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None
