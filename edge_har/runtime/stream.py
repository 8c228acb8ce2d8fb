"""The state of one input stream, from its front end to its events. It does no I/O."""

from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats
from edge_har.activity.event_tracker import EventTracker
from edge_har.activity.events import Event
from edge_har.activity.smoothing import Smoother
from edge_har.frontends import Steps, create_front_end
from edge_har.model import Model
from edge_har.results import Prediction
from edge_har.runtime.faults import FaultMonitor
from edge_har.runtime.sensor_monitor import SensorMonitor
from edge_har.spec import CLASSIFY


class _NoLabelSmoother(Smoother):
    """A no-op smoother for multi-label and regression tasks."""

    def update(self, scores: Floats, distance: float = 0) -> tuple[str | None, float]:
        return None, 1.0


class Stream:
    """The state of one input. Streams can share one `Model`, if their calls do not overlap."""

    def __init__(self, model: Model) -> None:
        self.model, self.spec = model, model.spec
        self.front_end = create_front_end(self.spec)
        self.monitor = self._create_monitor()
        self.event_tracker = EventTracker(self.spec)
        self.step_count = 0
        self._model_state = model.create_state()
        self._is_classifier = self.spec.task == CLASSIFY
        self._smoother = (Smoother if self._is_classifier else _NoLabelSmoother)(self.spec)

    def preprocess(self, values: ArrayLike, times: ArrayLike | None = None) -> list[Steps]:
        """Convert input to segments of steps, for `predict` or `predict_with_events`."""
        segments = self.front_end.process(values, times)
        if self.monitor.is_calibrating:
            self.monitor.calibrate(values)
        return segments

    def predict(self, segments: list[Steps]) -> list[Prediction]:
        """Return a prediction for each window that ends in `segments`."""
        predictions = []
        rate = self.spec.rate
        for segment in segments:
            steps, step_times, is_empty = segment.values, segment.times, segment.is_empty
            if segment.gap:
                self._clear_window()
            outputs = self.model.feed(steps, self._model_state)
            faults = self.monitor.check_windows(segment, outputs)
            for end, scores, distance in outputs:
                if step_times is None:
                    time = (self.step_count + end) / rate
                else:
                    time = step_times.item(end - 1) + 1 / rate
                if faults and end in faults:
                    self._smoother.reset()
                    predictions.append(Prediction(time, scores, None, 0.0, fault=faults[end]))
                elif is_empty and is_empty[end - 1]:
                    self._smoother.reset()
                    predictions.append(Prediction(time, scores, None, 0.0, is_empty=True))
                else:
                    label, confidence = self._smoother.update(scores, distance)
                    predictions.append(Prediction(time, scores, label, confidence))
            self.step_count += len(steps)
        if not self._is_classifier:
            for prediction in predictions:
                prediction.apply_task(self.spec)
        return predictions

    def predict_with_events(self, segments: list[Steps]) -> tuple[list[Prediction], list[Event]]:
        predictions, events = [], []
        for segment in segments:
            if segment.gap:
                events += self.event_tracker.finish()
            start = self.step_count / self.spec.rate
            had_fault = self.monitor.fault is not None
            new_predictions = self.predict([segment])
            predictions += new_predictions
            if len(segment.values):
                start = start if segment.times is None else float(segment.times[0])
                signal = segment.values if segment.keypoints is None else segment.keypoints
                events += self._track_events(signal, start, new_predictions, had_fault)
        return predictions, events

    def label_scores(self, time: float, scores: Floats, distance: float = 0) -> Prediction:
        """Return the prediction for `scores` alone, with no smoothing over earlier windows."""
        smoother = type(self._smoother)(self.spec)
        prediction = Prediction(time, scores, *smoother.update(scores, distance))
        prediction.apply_task(self.spec)
        return prediction

    def restart_after_gap(self) -> list[Event]:
        """Discard the partial window, and return the events that end the open bout."""
        self.front_end.reset()
        self._clear_window()
        return self.event_tracker.finish()

    def reset(self) -> None:
        """Discard all buffered input and state, except for the fault count."""
        fault_count, self.monitor = self.monitor.fault_count, self._create_monitor()
        self.monitor.fault_count = fault_count
        self.event_tracker, self.step_count = EventTracker(self.spec), 0
        self.restart_after_gap()

    def _create_monitor(self) -> FaultMonitor:
        return (SensorMonitor if self.spec.input.is_sensor else FaultMonitor)(self.spec)

    def _clear_window(self) -> None:
        self.model.reset(self._model_state)
        self.monitor.reset()
        self._smoother.reset()

    def _track_events(
        self, signal: Array, start: float, predictions: list[Prediction], has_fault: bool
    ) -> list[Event]:
        """Track the parts of `signal` outside faults. The start of a fault ends the open bout."""
        events, first_step, first_prediction = [], 0, 0
        rate, track = self.spec.rate, self.event_tracker.process_segment
        for count, prediction in enumerate(predictions, 1):
            if has_fault != (prediction.fault is not None):
                has_fault, end = not has_fault, round((prediction.time - start) * rate)
                if has_fault:
                    part = predictions[first_prediction:count]
                    events += track(signal[first_step:end], start + first_step / rate, part)
                    events += self.event_tracker.finish()
                first_step, first_prediction = end, count
        if has_fault:
            return events
        part = predictions[first_prediction:]
        return events + track(signal[first_step:], start + first_step / rate, part)
