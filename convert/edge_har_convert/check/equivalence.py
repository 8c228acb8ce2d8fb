"""Checks a converted model against its source on a short stream of real data or noise."""

import logging

import numpy as np

from edge_har._utils.types import Array, Floats
from edge_har.errors import EdgeHarError
from edge_har.model import Model
from edge_har.model.interpreter import Interpreter
from edge_har.model.stream import SCORES
from edge_har.spec import REGRESSION
from edge_har.timing.workloads import generate_step_noise
from edge_har_convert.check.agreement import compute_agreement
from edge_har_convert.reference import Reference
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import Tensor

log = logging.getLogger(__name__)

WINDOW_COUNT = 6
DATA_WINDOWS = 3
"""Windows of real data that are concatenated into the stream."""
TOLERANCE = 1e-3
"""Relative to the largest output. Rounding is about a thousand times smaller."""
MIN_LOGIT_SCALE = 0.01
"""Smaller logits may be the result of cancellation, which has no relative accuracy."""
PERTURBATION = 1e-5
"""A relative change of the input that bounds the rounding error of a deep float32 network."""
_LOGITS = "logits"


class EquivalenceCheck:
    def __init__(self, reference: Reference, stateful: bool, data: Array | None = None) -> None:
        self._reference, self._stateful = reference, stateful
        self._framework, self._spec = reference.source.framework, (spec := reference.spec)
        length = (WINDOW_COUNT - 1) * spec.hop + spec.window
        noise = generate_step_noise(spec.input, length)
        streams = [noise, np.abs(noise)]  # some networks take a root or a logarithm
        if data is not None:
            steps = np.concatenate(data[np.linspace(0, len(data) - 1, DATA_WINDOWS, dtype=int)])
            streams.insert(0, np.resize(steps, (max(length, len(steps)), *steps.shape[1:])))
        for self._steps in streams:
            starts = range(0, len(self._steps) - spec.window + 1, spec.hop)
            self._indices = np.linspace(0, len(starts) - 1, WINDOW_COUNT).round().astype(int)
            windows = [self._steps[starts[i] :][: spec.window] for i in self._indices]
            self._windows = np.array(windows)
            self._expected, self._expected_logits = reference.predict(self._windows, stateful)
            if np.isfinite(self._expected).all():
                return
        raise EdgeHarError(f"{self._framework} itself outputs NaN; check that training converged")

    def require_equivalence(self, content: bytes) -> float:
        """Return the float32 graph's relative error, or raise if it is above TOLERANCE.

        The error is measured before a final softmax or sigmoid, which hides errors when it
        saturates and amplifies the rounding of large logits when it does not.
        """
        graph, expected = flatbuffer.read_graph(content), self._expected_logits
        logits = _find_logits(graph.outputs[SCORES])
        if expected is None or logits is None or logits.size != expected.shape[1]:
            logits, expected = graph.outputs[SCORES], self._expected
        graph.outputs[_LOGITS] = build.copy(build.reshape(logits, (1, -1)))
        interpreter = Interpreter(flatbuffer.write_graph(graph))
        model, hop = Model(interpreter, self._spec), self._spec.hop
        results = [
            (scores, interpreter.outputs[_LOGITS][0].copy())
            for chunk in np.split(self._steps, range(self._spec.window, len(self._steps), hop))
            for _, scores, _ in model.feed(chunk)
        ]
        scores, actual = (np.array(column)[self._indices] for column in zip(*results, strict=True))
        min_scale = 1e-30 if self._spec.task == REGRESSION else MIN_LOGIT_SCALE
        difference = float(np.abs(actual - expected).max())
        error = difference / max(float(np.abs(expected).max()), min_scale)
        # A softmax or sigmoid cannot increase an absolute error.
        score_error = float(np.abs(scores - self._expected).max()) - difference
        tolerable = error <= TOLERANCE
        if not tolerable and difference <= self._measure_sensitivity(expected):
            tolerable = True
            log.warning(
                "the model amplifies rounding on the test input, so float32 is verified only to "
                "%.1g of the outputs' magnitude; give representative input with --data",
                error,
            )
        if not (tolerable and score_error <= TOLERANCE):
            raise EdgeHarError(
                f"the converted model's outputs differ from {self._framework}'s by "
                f"{max(error, score_error):.2g} of their magnitude (limit {TOLERANCE:g}); make "
                "sure that no layer is called with training=True or computes in half precision"
            )
        return error

    def _measure_sensitivity(self, expected: Floats) -> float:
        """Return the maximum change in the source's `expected` outputs under input perturbation."""
        gains = np.random.default_rng(0).normal(1, PERTURBATION, self._windows.shape)
        scores, logits = self._reference.predict(self._windows * gains, self._stateful)
        perturbed = scores if expected is self._expected or logits is None else logits
        return float(np.abs(perturbed - expected).max())

    def measure_agreement(self, model: Model) -> float:
        model.reset()
        scores = np.array([result[1] for result in model.feed(self._steps)])
        return compute_agreement(self._spec.task, scores[self._indices], self._expected)


def _find_logits(scores: Tensor) -> Tensor | None:
    """Return the input of the final softmax or sigmoid. A binary model concatenates 1 - p and p."""
    while source := scores.match_producer("RESHAPE", "CONCATENATION"):
        scores = source.inputs[-1 if source.code == "CONCATENATION" else 0]
    source = scores.match_producer("SOFTMAX", "LOGISTIC")
    return source.inputs[0] if source else None
