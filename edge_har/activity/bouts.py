"""Segmentation of smoothed predictions and repetitions into bouts.

    activity   rest . . |  squat  squat  squat  squat  | rest . . .
    label      . . . . . . . |  squats                      | . . . .
    emitted                       ^ bout_start                   ^ bout_end
    backdated           |------------------------------|

A label must persist before it starts or ends a bout, and lags by about half a window. A change of
activity often looks like unknown motion, so a class accumulates evidence while it has the top
score, labelled or not. Only a label starts a bout.

A sensor model with a rest class segments sets. Similar exercises share its scores, so their
evidence is pooled, and the set takes the label with the greatest summed score.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from edge_har._utils.types import Array
from edge_har.activity.events import Event, Kind
from edge_har.activity.exercises import STATIC_EXERCISES
from edge_har.activity.reps import Rep
from edge_har.activity.smoothing import SMOOTHING_SECONDS
from edge_har.results import Prediction
from edge_har.spec import Spec

START_SECONDS, POOLED_START_SECONDS, POSE_START_SECONDS = 1.4, 2.2, 3.0
"""The evidence that starts a bout: the integral over time of the squared score. A pose model with
a rest class needs more than one movement gives, since sitting down resembles a squat."""
REPLESS_START_SECONDS = 5.0
"""The pooled evidence that starts a set in which no repetition has been counted."""
START_MARGIN, SWITCH_MARGIN = 0.3, 0.7
"""With pooled evidence, the lead in integrated score, in window lengths, that a label needs over
the second best to start a set, and over the open set's label to replace it."""
MAX_UNDECIDED_SECONDS = 15.0
"""The evidence at which a set is decided without those margins."""
END_SECONDS = 4.0
"""How long a bout stays open without a label, and how far it may precede its first label."""
REP_TIMEOUT_SECONDS = 30
"""How long a repetition stays pending without a bout."""


@dataclass
class _Bout:
    label: str | None
    start: float
    end: float
    score_integrals: Array
    evidence: float = 0
    was_labelled: bool = False
    id: int = 0
    count: int = 0
    rep_span: list[float] = field(default_factory=list)
    """The first repetition's start and the last one's end."""

    def make_event(self, kind: Kind, time: float, cadence: float | None = None) -> Event:
        return Event(kind, self.id, str(self.label), self.start, time, self.count, cadence)


class BoutDetector:
    def __init__(self, spec: Spec) -> None:
        self._window, self._hop = spec.window_seconds, spec.hop_seconds
        self._lag = self._window / 2 + SMOOTHING_SECONDS
        self._labels, self._rest = spec.labels, spec.rest
        self._is_pooled = spec.input.is_sensor and bool(spec.rest)
        self._is_exercise = np.isin(spec.labels, spec.rest, invert=True)
        self._start_evidence = POOLED_START_SECONDS if self._is_pooled else START_SECONDS
        if spec.input.takes_keypoints and spec.rest:
            self._start_evidence = POSE_START_SECONDS
        self._bout_count = 0
        self.set_start_time(0.0)

    def set_start_time(self, time: float) -> None:
        """Reset the detector for an input that starts at `time`, which no bout can precede."""
        self._min_start, self._unlabelled_seconds = time, 0.0
        self._open: _Bout | None = None
        self._candidate: _Bout | None = None
        self._last_time: float | None = None
        self._pending: list[tuple[float, Rep]] = []  # each with the start of its set
        self._set_start = self._confirmed_until = -math.inf

    def add_prediction(self, prediction: Prediction) -> list[Event]:
        label, now, top_label = prediction.label, prediction.time, self._get_top_label(prediction)
        centre = max(now - self._lag, self._min_start)
        start, self._last_time = self._min_start if self._last_time is None else centre, now
        end = min(centre + self._hop, now)
        self._pending = [item for item in self._pending if item[1].end > now - REP_TIMEOUT_SECONDS]
        self._unlabelled_seconds = self._unlabelled_seconds + self._hop if label is None else 0
        if self._open and label == self._open.label:
            return self._extend_bout(self._open, end)

        events, candidate = [], self._candidate
        is_same_set = self._is_pooled and top_label and candidate and candidate.label
        if not candidate or not (is_same_set or candidate.label == top_label):
            events = self._resolve_candidate()
            candidate = self._candidate = _Bout(top_label, start, end, np.zeros(len(self._labels)))
        candidate.end = end
        if top_label is not None:
            self._add_evidence(candidate, prediction, top_label)
        if label is None:
            candidate.start = max(candidate.start, centre - END_SECONDS)
            if self._unlabelled_seconds >= END_SECONDS:
                events += self._resolve_candidate() + self._end_bout(math.inf)
        elif self._has_evidence(candidate) and self._has_score_margin(candidate):
            events += self._start_bout(candidate)
        elif candidate.evidence >= MAX_UNDECIDED_SECONDS:
            events += self._resolve_candidate()
        return events

    def add_reps(self, reps: list[Rep]) -> list[Event]:
        for rep in reps:
            if rep.number == 1:
                self._set_start = rep.start
            self._pending.append((self._set_start, rep))
        return [] if self._candidate else self._assign_reps()

    def finish(self) -> list[Event]:
        """End the open bout. No minimum duration applies to a label spanning the input."""
        events, candidate = self._resolve_candidate(), self._candidate
        is_idle = not (self._open or self._unlabelled_seconds)
        if candidate and is_idle and candidate.start == self._min_start:
            events += self._start_bout(candidate)
        if self._open and not self._candidate and self._last_time is not None:
            self._open.end = max(self._open.end, self._last_time)
            self._confirmed_until = math.inf
        return events + self._end_bout(math.inf)

    def _get_top_label(self, prediction: Prediction) -> str | None:
        """Return the label or top-scoring class, or None for a rest label or invalid input."""
        label = prediction.label or self._labels[prediction.scores.argmax()]
        return label if prediction.has_valid_input and label not in self._rest else None

    def _add_evidence(self, candidate: _Bout, prediction: Prediction, top_label: str) -> None:
        score = prediction.scores[self._labels.index(top_label)]
        if self._is_pooled:
            score = (scores := prediction.scores * self._is_exercise).sum()
            candidate.score_integrals += self._hop * scores
            candidate.label = self._labels[candidate.score_integrals.argmax()]
            candidate.was_labelled |= prediction.label is not None
        candidate.evidence += self._hop * float(score) ** 2

    def _has_evidence(self, candidate: _Bout) -> bool:
        if self._is_pooled and not (self._pending and self._pending[-1][1].end > candidate.start):
            return candidate.evidence >= REPLESS_START_SECONDS
        return candidate.evidence >= self._start_evidence

    def _has_score_margin(self, candidate: _Bout) -> bool:
        if not self._is_pooled:
            return True
        other, best = np.sort(candidate.score_integrals)[-2:]
        if self._open:
            other = candidate.score_integrals[self._labels.index(str(self._open.label))]
        return bool(best - other >= self._window * (SWITCH_MARGIN if self._open else START_MARGIN))

    def _resolve_candidate(self) -> list[Event]:
        """Merge a labelled candidate with enough evidence into the open bout, or start one."""
        candidate = self._candidate
        if not (candidate and candidate.was_labelled and self._has_evidence(candidate)):
            return []
        if self._open:
            return self._extend_bout(self._open, candidate.end)
        return self._start_bout(candidate)

    def _extend_bout(self, bout: _Bout, end: float) -> list[Event]:
        self._candidate, bout.end = None, max(bout.end, end)
        # A new set may be another exercise, until a window that lies inside it confirms the label.
        self._confirmed_until = max(self._confirmed_until, (self._last_time or 0) - self._window)
        return self._assign_reps()

    def _start_bout(self, bout: _Bout) -> list[Event]:
        # Backdate it to the start of the current set, unless the previous bout confirmed that set.
        if self._set_start > self._confirmed_until:
            reps = [rep for set_start, rep in self._pending if set_start == self._set_start]
            if reps and reps[-1].end > bout.start:
                bout.start = min(bout.start, reps[0].start)
        events, self._candidate = self._end_bout(bout.start), None
        self._bout_count += 1
        bout.id, bout.start = self._bout_count, max(bout.start, self._min_start)
        self._open, self._confirmed_until = bout, self._last_time or 0.0
        return [*events, bout.make_event("bout_start", bout.start), *self._assign_reps()]

    def _end_bout(self, max_end: float) -> list[Event]:
        if not (bout := self._open):
            return []
        events = self._assign_reps(before=bout.end)
        end = max(min(bout.end, max_end), bout.start, *bout.rep_span)
        cadence = 60 * bout.count / (bout.rep_span[1] - bout.rep_span[0]) if bout.count else None
        self._open, self._min_start, self._confirmed_until = None, end, -math.inf
        return [*events, bout.make_event("bout_end", end, cadence)]

    def _assign_reps(self, before: float = math.inf) -> list[Event]:
        """Move the pending repetitions of confirmed sets to the open bout."""
        bout, events = self._open, []
        while bout and self._pending:
            set_start, rep = self._pending[0]
            if set_start > self._confirmed_until or rep.start >= before:
                break
            set_end = max(other.end for start, other in self._pending if start == set_start)
            del self._pending[0]
            # A set may begin before the bout, but not one that also ended before it.
            is_inside = set_end > bout.start and rep.end > self._min_start
            if is_inside and bout.label not in STATIC_EXERCISES:
                bout.start = min(bout.start, max(rep.start, self._min_start))
                bout.count += 1
                bout.rep_span = [bout.rep_span[0] if bout.rep_span else rep.start, rep.end]
                events.append(replace(bout.make_event("rep", rep.end, rep.cadence), form=rep.form))
        return events
