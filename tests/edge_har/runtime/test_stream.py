"""Tests of multiple streams that share one loaded model."""

from contextlib import nullcontext

import numpy as np
import pytest

from edge_har import Recognizer
from edge_har.model import Model
from edge_har.runtime.runner import Runner
from edge_har.runtime.stream import Stream
from edge_har.sources import Chunk, Health, Source
from edge_har.spec import Channel, MotionInput, Spec
from firmware_bridge.wearer import Wearer
from tests.conftest import ROOT
from tests.models import write_tiny_model

TAUGHT_MODEL = ROOT / "tests/released/format-1.tflite"


def convert_to_dicts(results):
    return [result.to_dict() for result in results]


@pytest.mark.parametrize("name", ["pocket", "wrist", TAUGHT_MODEL, (9, 4), (5, 12)], ids=str)
def test_interleaved_streams_equal_separate_recognizers(name, tmp_path):
    if isinstance(name, tuple):  # the window and hop of a whole-window graph
        spec = Spec(MotionInput((Channel("x", "raw"),)), ("a", "b"), *name, 20)
        name = write_tiny_model(tmp_path / "m.tflite", spec)
    model, random = Model.load(name), np.random.default_rng(0)
    pairs = [(Stream(model), Recognizer(name)) for _ in range(3)]
    prediction_count = 0
    for _ in range(300):
        stream, recognizer = pairs[random.integers(len(pairs))]
        if random.random() < 0.03:
            stream.reset()
            recognizer.reset()
            continue
        shape = (random.integers(40), len(model.spec.input.channels))
        values = random.normal(0, 5, shape)
        expected = convert_to_dicts(recognizer.push(values))
        assert convert_to_dicts(stream.predict(stream.preprocess(values))) == expected
        prediction_count += len(expected)
    assert prediction_count > 50


def test_state_is_saved_only_when_another_state_is_fed():
    model, steps = Model.load("pocket"), np.ones((200, 3), np.float32)
    first, second = model.create_state(), model.create_state()
    model.feed(steps, first)
    model.feed(steps, first)
    assert first.saved_tensors == b""
    model.feed(steps, second)
    assert 0 < len(first.saved_tensors) < 4000


class ListSource(Source):
    def __init__(self, chunks):
        super().__init__("chunks")
        self.chunks, self.lags = chunks, []

    def __iter__(self):
        return iter(self.chunks)

    def send_prediction(self, label_index, confidence, lag=0):
        self.lags.append(lag)

    def close(self):
        pass


def split_into_chunks(values, size):
    times = np.arange(len(values)) / 20
    return [Chunk(values[i : i + size], times[i : i + size]) for i in range(0, len(values), size)]


def test_single_loop_runs_multiple_runners_with_shared_model():
    model = Model.load("pocket")
    sources = [ListSource(split_into_chunks(Wearer(20).bout(0)[i:], 7)) for i in (0, 1)]
    runners = {Runner(Stream(model), source, with_events=True): [] for source in sources}
    for index in range(max(len(source.chunks) for source in sources)):
        for runner, predictions in runners.items():
            for chunk in runner.source.chunks[index : index + 1]:
                predictions += runner.process_chunk(chunk).predictions
    for runner, predictions in runners.items():
        assert predictions
        assert convert_to_dicts(predictions) == convert_to_dicts(
            Recognizer("pocket").run(runner.source)
        )


def test_stream_gaps_and_faults_are_not_written_to_the_source():
    times = np.arange(400) / 20
    times[200:] += 5
    source, recognizer = ListSource([Chunk(np.zeros((400, 3)), times)]), Recognizer("pocket")
    assert list(recognizer.run(source))
    assert recognizer.health == Health(gaps=1, fault="all_zero", faults=1)
    assert source.health == Health()


def test_output_can_access_source_subclass_attributes():
    class TaggingOutput:
        shows_frames = False

        def open(self, source, spec):
            assert isinstance(source, ListSource)
            source.tag = source.name
            return nullcontext(lambda update: None)

    source = ListSource(split_into_chunks(Wearer(20).bout(0), 50))
    assert list(Recognizer("pocket").run(source, [TaggingOutput()]))
    assert source.tag == "chunks"


def test_source_receives_lag_between_window_end_and_latest_input():
    source = ListSource(split_into_chunks(Wearer(20).bout(0)[:150], 50))
    [*_, latest] = Recognizer("pocket").run(source)
    assert source.lags == [pytest.approx(150 / 20 - latest.time)]
    assert source.lags[0] > 0
