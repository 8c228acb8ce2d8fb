"""Synchronization of the repetition counter and the bout detector with a model's predictions."""

from dataclasses import replace

import numpy as np

from edge_har._utils.types import Array
from edge_har.activity.bouts import BoutDetector
from edge_har.activity.counter_input import MAX_CHANNELS, MIN_RATE
from edge_har.activity.events import Event
from edge_har.activity.exercises import EXERCISE_JOINTS
from edge_har.activity.reps import Rep, RepCounter
from edge_har.results import Prediction
from edge_har.sensors.channels import ACCELERATION_UNITS, GROUPS, MAGNITUDE
from edge_har.spec import Spec


class EventTracker:
    """Converts input steps and predictions to events. Frame input produces no rep events."""

    def __init__(self, spec: Spec) -> None:
        self._rate, self._bouts = spec.rate, BoutDetector(spec)
        self._columns, self._gravity = _select_counter_channels(spec)
        is_countable = spec.input.takes_keypoints or 0 < len(self._columns) <= MAX_CHANNELS
        self._counter = RepCounter(spec.rate) if is_countable and spec.rate >= MIN_RATE else None
        self._step_count = 0
        self._origin = 0.0

    def process_segment(
        self, signal: Array, start: float, predictions: list[Prediction]
    ) -> list[Event]:
        """Return the events for the samples or keypoints in `signal`, which begins at `start`."""
        if not self._step_count:
            self._bouts.set_start_time(start)
        self._origin = start - self._step_count / self._rate  # skipped camera steps shift it
        self._step_count += len(signal)
        if self._columns:
            signal = signal[:, self._columns] + self._gravity
        events, index = [], 0
        for prediction in predictions:
            end = round((prediction.time - start) * self._rate)
            events += self._count_reps(signal[index:end]) + self.add_prediction(prediction)
            index = end
        return events + self._count_reps(signal[index:])

    def add_prediction(self, prediction: Prediction) -> list[Event]:
        if self._counter and prediction.label:
            self._counter.joints = EXERCISE_JOINTS.get(prediction.label, ())
        return self._bouts.add_prediction(prediction)

    def finish(self) -> list[Event]:
        reps = self._counter.finish() if self._counter else []
        self._step_count = 0
        return self._bouts.add_reps(self._shift_rep_times(reps)) + self._bouts.finish()

    def _count_reps(self, signal: Array) -> list[Event]:
        reps = self._counter.push(signal) if self._counter and len(signal) else []
        return self._bouts.add_reps(self._shift_rep_times(reps)) if reps else []

    def _shift_rep_times(self, reps: list[Rep]) -> list[Rep]:
        origin = self._origin
        return [replace(rep, start=origin + rep.start, end=origin + rep.end) for rep in reps]


def _select_counter_channels(spec: Spec) -> tuple[list[int], Array]:
    """Return the acceleration columns (default: all), and a gravity offset if it is absent."""
    channels = spec.input.channels
    for names in (GROUPS["acc"], GROUPS["body_acc"], (MAGNITUDE,)):
        if columns := [i for i, channel in enumerate(channels) if channel.name in names]:
            gravity, unit = np.zeros(len(columns)), str(channels[columns[0]].unit)
            if names is GROUPS["body_acc"] and unit in ACCELERATION_UNITS:
                gravity[-1] = 1 / ACCELERATION_UNITS[unit]
            return columns, gravity
    return list(range(len(channels))), np.zeros(1)
