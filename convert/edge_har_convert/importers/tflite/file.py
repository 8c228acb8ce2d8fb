"""The inputs and the output of another tool's `.tflite`, for both lowering and wrapping."""

import re
from pathlib import Path

from edge_har.errors import BadValueError
from edge_har.model import read_spec
from edge_har.model.interpreter import describe_graph
from edge_har.timing.startup import measure_startup
from edge_har_convert.importers.endpoints import JoinedInputs, select_output
from edge_har_convert.settings import Settings
from edge_har_convert.task import find_final_activation


class TFLiteFile:
    def __init__(self, path: Path, settings: Settings) -> None:
        measure_startup(path, 1, push=False)  # a corrupt file fails there, in a subprocess
        if read_spec(path):
            raise BadValueError(
                f"{path} has a spec already; to change it, convert the original again"
            )
        self.content, self.graph = path.read_bytes(), (graph := describe_graph(path))
        # The stock converter shuffles the inputs, so they are sorted: input_2, then input_10.
        keys = {
            k: re.sub(r"\d+", lambda x: x[0].zfill(9), name) for k, name in graph.inputs.items()
        }
        self.input_indices = sorted(keys, key=keys.__getitem__)
        shapes = {graph.inputs[x]: tuple(graph.tensors[x].shape) for x in self.input_indices}
        if any(len(shape) < 2 or shape[0] not in (1, None) for shape in shapes.values()):
            raise BadValueError(f"the inputs are {shapes}; export the model with a batch of 1")
        self.inputs = JoinedInputs({name: shape[1:] for name, shape in shapes.items()}, settings)
        self.output_index = [*graph.outputs][select_output([*graph.outputs.values()], settings)]
        shape = graph.tensors[self.output_index].shape
        if len(shape) > 3 and any(size not in (1, None) for size in shape[:-1]):
            raise BadValueError(
                f"the output has shape {shape}, not class scores; give a classifier"
            )
        self.final_operators, indices = [], [self.output_index]
        for op in reversed(graph.operators):  # backwards along first inputs
            if any(index in op.outputs for index in indices):
                self.final_operators.append(op)
                indices = op.inputs[:1]
        self.final_activation = find_final_activation(op.code for op in self.final_operators)
