"""The public API of the runtime: one model, one stream, and a runner for each source."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from threading import get_ident
from typing import Unpack

from numpy.typing import ArrayLike

from edge_har._utils.files import PathLike
from edge_har.activity.events import Event
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import Model
from edge_har.outputs import Output
from edge_har.results import Prediction
from edge_har.runtime import whole_input
from edge_har.runtime.ownership import PUSH_ERROR, RUN_ERROR, StreamOwner
from edge_har.runtime.runner import Runner
from edge_har.runtime.stream import Stream
from edge_har.sources import Health, Source, is_video_source, open_source
from edge_har.sources.options import SourceOptions
from edge_har.spec import CLASSIFY


class Recognizer:
    """Recognises activities with a converted `.tflite`, or a bundled model given by name.

    for prediction in Recognizer("pocket").run("/dev/ttyACM0"):
        print(prediction.time, prediction.label, prediction.confidence)
    """

    def __init__(self, model: PathLike, threads: int = 1) -> None:
        self._model = Model.load(model, threads)
        self.spec = self._model.spec
        self.labels = list(self.spec.labels)
        self._stream, self._owner = Stream(self._model), StreamOwner()
        self._runner: Runner | None = None

    @property
    def health(self) -> Health:
        """The counters and input fault of the current or most recent source."""
        runner = self._runner
        return runner.get_health() if runner else self._stream.monitor.add_faults(Health())

    def push(self, values: ArrayLike, times: ArrayLike | None = None) -> list[Prediction]:
        """Feed samples, frames or keypoints, and return a prediction per completed window.

        `times` is in seconds. Without it, the values must be at the model's rate already.
        """
        stream, owner = self._stream, self._owner
        if owner.busy_error:  # `reserve`, inlined for speed
            raise EdgeHarError(owner.busy_error)
        owner.busy_error = PUSH_ERROR
        try:
            if times is not None and owner.thread_id != get_ident():
                owner.transfer_to_thread(times, stream.front_end.last_time)
            return stream.predict(stream.preprocess(values, times))
        finally:
            owner.busy_error = None

    def push_events(self, values: ArrayLike, times: ArrayLike | None = None) -> list[Event]:
        """Feed input as `push` does, and return its events. Call `finish` when the input ends."""
        self.spec.require_classifier("push_events")
        stream, owner = self._stream, self._owner
        with owner.reserve(PUSH_ERROR):
            if times is not None and owner.thread_id != get_ident():
                owner.transfer_to_thread(times, stream.front_end.last_time)
            return stream.predict_with_events(stream.preprocess(values, times))[1]

    def finish(self) -> list[Event]:
        """End the open bout, if any, and return the resulting events."""
        return self._stream.event_tracker.finish()

    def reset(self) -> None:
        """Discard all buffered input and stream state."""
        self._stream.reset()

    def run(
        self,
        source: PathLike | Source,
        outputs: Sequence[Output] = (),
        **options: Unpack[SourceOptions],
    ) -> Generator[Prediction, None, None]:
        """Yield predictions from a port, a camera, a file or an open `Source`.

        `options` are passed to `open_source`, and have the names of the `edge-har run` flags.
        """
        with_events = bool(outputs) and self.spec.task == CLASSIFY
        with (
            self._start_run(source, outputs, options, with_events) as runner,
            closing(runner.run(outputs)) as updates,
        ):
            for update in updates:
                yield from update.predictions

    def events(
        self,
        source: PathLike | Source,
        outputs: Sequence[Output] = (),
        **options: Unpack[SourceOptions],
    ) -> Generator[Event, None, None]:
        """Yield each `bout_start`, `rep` and `bout_end` event. The arguments are those of `run`.

        The open bout ends at a gap, at the source's end, and before an error or Ctrl-C is raised.
        """
        self.spec.require_classifier("events")
        with (
            self._start_run(source, outputs, options, with_events=True) as runner,
            closing(runner.run(outputs)) as updates,
        ):
            for update in updates:
                yield from update.events

    def classify(self, source: PathLike | Source, **options: Unpack[SourceOptions]) -> Prediction:
        """Return one prediction for a whole recording or clip: the mean of its windows' scores.

        A `spread` model instead receives one window of frames sampled uniformly across the clip.
        """
        with self._start_run(source, (), options, with_events=False) as runner:
            if runner.source.live and runner.source.name != "-":
                raise EdgeHarError(f"{runner.source.name} is live; classify a file, or use `run`")
            if self.spec.input.spread:
                return runner.predict_spread()
            predictions = (each for update in runner.run() for each in update.predictions)
            return whole_input.average_predictions(self._stream, predictions)

    @contextmanager
    def _start_run(
        self,
        source: PathLike | Source,
        outputs: Sequence[Output],
        options: SourceOptions,
        with_events: bool,
    ) -> Iterator[Runner]:
        """Reserve the stream and open `source` for the duration of the context."""
        with self._owner.reserve(RUN_ERROR):
            if not isinstance(source, Source):
                if is_video_source(source) and any(output.shows_frames for output in outputs):
                    options["every_frame"] = True
                source = open_source(source, self.spec, **options)
            elif options:
                raise BadValueError(f"{source.name} is open already; leave out {min(options)}")
            with source:
                self._runner = Runner(self._stream, source, with_events)
                yield self._runner
