"""One prediction for a whole recording or clip."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import TooShortError
from edge_har.frontends import Steps
from edge_har.frontends.motion import repeat_segment
from edge_har.results import Prediction
from edge_har.runtime.stream import Stream
from edge_har.sources import Source
from edge_har.spec import CLASSIFY

MIN_LABELLED_FRACTION = 0.25
"""A clip has no label unless this fraction of its windows have one."""


def average_predictions(stream: Stream, predictions: Iterable[Prediction]) -> Prediction:
    """Label the mean scores of the windows with valid input, in constant memory."""
    total, window_count, labelled_count = np.zeros(len(stream.spec.labels)), 0, 0
    for latest in predictions:
        if latest.has_valid_input:
            total += latest.scores
            window_count += 1
            labelled_count += latest.label is not None
    if not window_count:
        return latest
    mean = stream.label_scores(latest.time, (total / window_count).astype(np.float32))
    if mean.task == CLASSIFY and labelled_count < MIN_LABELLED_FRACTION * window_count:
        mean.label = None
    return mean


def predict_repeated_input(stream: Stream, source: Source, segments: list[Steps]) -> Prediction:
    """Classify input shorter than a window by repeating it, as training does with short sets."""
    spec, groups = stream.spec, list[list[Array]]()
    seconds = stream.step_count / spec.rate
    for segment in segments:
        if segment.gap or not groups:
            groups.append([])
        groups[-1].append(segment.values)
    arrays = (repeat_segment(np.concatenate(group), spec) for group in groups)
    repeated = [Steps(array.astype(np.float32), None, gap=True) for array in arrays]
    if predictions := stream.predict(repeated):
        return replace(average_predictions(stream, predictions), time=seconds)
    raise TooShortError(
        f"{source.name} is too short: the model needs {spec.window_seconds:g} s with no gap "
        f"({spec.window} samples at {spec.rate:g} Hz), and it gave {seconds:.3g} s in all; "
        "record for longer"
    )
