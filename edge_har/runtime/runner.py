"""Drives a stream from a source: gaps, pacing, health, and feedback to the source."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import monotonic
from typing import Any, cast

from edge_har.errors import BadValueError
from edge_har.frontends import Steps
from edge_har.outputs import Output, Update
from edge_har.results import Prediction
from edge_har.runtime import whole_input
from edge_har.runtime.pacing import Pacer
from edge_har.runtime.stream import Stream
from edge_har.sources import Chunk, Health, Source


class Runner:
    """Connects one source to one stream. `process_chunk` is non-blocking, for any event loop."""

    def __init__(self, stream: Stream, source: Source, with_events: bool = False) -> None:
        self._stream, self.source, self._with_events = stream, source, with_events
        stream.reset()
        stream.monitor.check_scale, stream.monitor.fault_count = not source.trust_units, 0
        self._spec, self._is_sensor = stream.spec, stream.spec.input.is_sensor
        self._pacer = Pacer(self._spec) if source.live and not self._is_sensor else None
        self._gap_count, self._has_predicted = 0, False
        has_learned_short_sets = stream.model.head or self._spec.rest
        self._can_repeat = self._is_sensor and has_learned_short_sets and not source.live
        self._initial_segments: list[Steps] = []
        """The input before the first prediction, if a short recording can be repeated."""

    def get_health(self) -> Health:
        """Return the source's counters, plus the gaps and faults detected by the stream."""
        health = self._stream.monitor.add_faults(self.source.health)
        return replace(health, gaps=health.gaps + self._gap_count)

    def run(self, outputs: Sequence[Output] = ()) -> Generator[Update, None, None]:
        """Write each update to every output, then yield it. Any exit ends the open bout."""
        source = cast(Source, _MonitoredSource(self))
        with ExitStack() as stack:
            writers = [stack.enter_context(output.open(source, self._spec)) for output in outputs]
            is_closed = False
            try:
                for update in self._read_updates():
                    for write in writers:
                        write(update)
                    yield update
            except GeneratorExit:
                is_closed = True
                raise
            finally:
                if events := self._stream.event_tracker.finish():
                    update = Update(None, [], None, events)
                    for write in writers:
                        with suppress(BrokenPipeError):
                            write(update)
                    if not is_closed:
                        yield update

    def process_chunk(self, chunk: Chunk) -> Update:
        stream = self._stream
        if self._is_sensor and not stream.step_count:
            self._check_channels()
        events = stream.restart_after_gap() if chunk.gap else []
        segments = stream.preprocess(chunk.values, chunk.times)
        if self._is_sensor:  # a slow sensor may pause too long for this model
            for segment in segments:
                self._gap_count += segment.gap
        elif self._pacer:
            segments = self._pacer.limit_steps(segments)
        if self._with_events:
            predictions, new_events = stream.predict_with_events(segments)
            events += new_events
        else:
            predictions = stream.predict(segments)
        if self._pacer:
            self._pacer.record_inference(bool(predictions))
            del predictions[:-1]  # a slow caller would fall further behind with each stale one
        if predictions:
            self._report_predictions(predictions, segments[-1])
        elif self._can_repeat and not self._has_predicted:
            self._initial_segments += [Steps(chunk.values[:0], None, chunk.gap), *segments]
        return Update(chunk, predictions, stream.front_end.keypoints, events)

    def predict_spread(self) -> Prediction:
        from edge_har.runtime import spread  # on demand, so that a sensor run never loads OpenCV

        return spread.predict_spread(self._stream, self.source)

    def _read_updates(self) -> Iterator[Update]:
        """Yield an update per chunk, and a final prediction for input shorter than a window."""
        stream, source = self._stream, self.source
        for chunk in source:
            yield self.process_chunk(chunk)
        if self._has_predicted or self._pacer:
            return
        if self._is_sensor:
            prediction = whole_input.predict_repeated_input(stream, source, self._initial_segments)
        else:
            prediction = self.predict_spread()
        events = stream.event_tracker.add_prediction(prediction) if self._with_events else []
        yield Update(None, [prediction], None, events)

    def _report_predictions(self, predictions: list[Prediction], segment: Steps) -> None:
        """Send the latest prediction to the source, and set `delay` on every prediction."""
        self._has_predicted, latest, lag = True, predictions[-1], 0.0
        if segment.times is not None and len(segment.times):
            lag = segment.times.item(-1) + 1 / self._spec.rate - latest.time
        label_index = self._spec.labels.index(latest.label) if latest.label else None
        self.source.send_prediction(label_index, latest.confidence, lag)
        if (captured_at := self.source.captured_at) is not None:
            for prediction in predictions:
                prediction.delay = monotonic() - captured_at

    def _check_channels(self) -> None:
        """Raise if a caller-opened source's channels or units do not match the model's."""
        source = self.source
        if source.channels and source.channels != self._spec.input.channels:
            raise BadValueError(
                f"{source.name} does not give this model's channels and units; "
                "give its name instead, or open it with `open_source(name, recognizer.spec)`"
            )


class _MonitoredSource:
    """A proxy of the source for outputs, which overrides `health` with the runner's value."""

    def __init__(self, runner: Runner) -> None:
        object.__setattr__(self, "runner", runner)

    def __getattribute__(self, name: str) -> Any:  # also forwards `__class__`, for `isinstance`
        runner = object.__getattribute__(self, "runner")
        return runner.get_health() if name == "health" else getattr(runner.source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "runner").source, name, value)
