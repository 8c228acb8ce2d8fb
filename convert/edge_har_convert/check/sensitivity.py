"""Finds the layers with the largest quantization error, to exclude them from quantization."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from edge_har._utils.types import Array, Floats
from edge_har.model import Model
from edge_har.model.interpreter import Interpreter
from edge_har.progress import track_progress
from edge_har.spec import Spec
from edge_har_convert.check.gate import AccuracyGate
from edge_har_convert.network import Node
from edge_har_convert.precisions import encode_graph
from edge_har_convert.stream import build_streaming_graph
from edge_har_convert.tflite.weights import find_float_kernels

MAX_GROUPS = 12
"""A deeper network is measured in this many groups of consecutive layers, to bound the time."""
MAX_WINDOWS, MAX_VALUES = 32, 2_000_000
"""The data on which each group is measured: windows, and values in all of them."""


@dataclass(frozen=True)
class Encoder:
    """Serializes one network at any precision."""

    root: Node
    hop: int | None
    spec: Spec
    gate: AccuracyGate | None

    def encode_network(
        self, precision: str, float_layers: Collection[str] = (), calibration: Array | None = None
    ) -> bytes:
        graph = build_streaming_graph(self.root, self.hop)
        graph.float_layers = float_layers
        if calibration is None and self.gate:
            calibration = self.gate.calibration
        return encode_graph(graph, precision, self.spec, calibration)

    def rank_layers(self, precision: str) -> list[list[str]]:
        """Return groups of layers, by decreasing score error when only that group is quantized.

        Calibration windows are used if available, so that the gate's test windows remain held out.
        """
        assert self.gate
        windows = self.gate.calibration if len(self.gate.calibration) else self.gate.x
        count = min(len(windows), MAX_WINDOWS, max(2, MAX_VALUES // windows[0].size))
        windows = windows[np.linspace(0, len(windows) - 1, count, dtype=int)]
        used = {op.layer for op in find_float_kernels(build_streaming_graph(self.root, self.hop))}
        nodes = self.root.walk_topologically()
        layers = list(dict.fromkeys(x.layer for x in nodes if x.layer in used))

        def compute_scores(float_layers: Collection[str]) -> Floats:
            content = self.encode_network(precision, float_layers, windows)
            model = Model(Interpreter(content), self.spec)
            return np.array([model.score_window(x) for x in windows])

        if not layers:
            return []
        expected, errors = compute_scores(layers), []
        groups = [x.tolist() for x in np.array_split(layers, min(len(layers), MAX_GROUPS))]
        for group in track_progress(groups, "ranking layers by quantization error"):
            error = np.square(compute_scores({*layers} - {*group}) - expected).mean()
            errors.append(np.nan_to_num(error, nan=np.inf))
        return [groups[index] for index in np.argsort(errors)[::-1] if errors[index]]

    def find_float_layers(self, precision: str, content: bytes) -> tuple[list[str], bytes]:
        """Return the minimal top-ranked layers that must be float to pass the gate, and the file.

        If the fully quantized `content` passes, or no selection does, return it with no layers.
        """

        def passes_gate(candidate: bytes) -> bool:
            assert self.gate
            metrics = self.gate.evaluate_model(Model(Interpreter(candidate), self.spec))
            return self.gate.is_within_tolerance(*metrics, auto=True)

        for layers in () if passes_gate(content) else _iter_top_layers(self.rank_layers(precision)):
            if passes_gate(mixed := self.encode_network(precision, layers)):
                return layers, mixed
        return [], content


def _iter_top_layers(groups: list[list[str]]) -> Iterator[list[str]]:
    """Yield the layers of the first 1, 2, 4, ... `groups`, for counts below `len(groups)`."""
    for count in (2**x for x in range(max(len(groups) - 1, 0).bit_length())):
        yield [layer for group in groups[:count] for layer in group]
