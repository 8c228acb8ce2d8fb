"""Times each layer of a `.tflite` as a separate graph, with the same delegate as the full graph."""

import struct
from collections import defaultdict
from pathlib import Path

from edge_har.errors import EdgeHarError
from edge_har.model.interpreter import Interpreter, describe_graph
from edge_har.model.layers import name_layers
from edge_har.progress import track_progress
from edge_har.timing.measure import measure_interleaved
from edge_har.timing.workloads import make_invoke_workload

# Field indices in the TFLite schema, which tflite-runtime does not ship.
_MODEL_SUBGRAPHS, _TENSOR_SHAPE = 2, 0
_SUBGRAPH_TENSORS, _SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS, _SUBGRAPH_OPERATORS = range(4)


def measure_layers(path: Path, threads: int, seconds: float) -> dict[str, float]:
    """Return each layer's median latency in microseconds. Profiling lasts about `seconds`."""
    content, layers = path.read_bytes(), defaultdict[str, set[int]](set)
    graph = describe_graph(path)
    operators, tensors = graph.operators, graph.tensors
    # Operators on only weights or shapes run with each layer that reads their results.
    activations, helpers = set(graph.inputs), dict[int, set[int]]()
    ends = (([*x.outputs[:1], *x.inputs[-1:]], x.code) for x in operators)
    names = name_layers((code, (tensors[i].name for i in x if i in tensors)) for x, code in ends)
    for index, (operator, name) in enumerate(zip(operators, names, strict=True)):
        required = {index}.union(*(helpers.get(x, ()) for x in operator.inputs))
        if operator.code == "SHAPE" or activations.isdisjoint(operator.inputs):
            helpers |= dict.fromkeys(operator.outputs, required)
        else:
            activations.update(operator.outputs)
            layers[name] |= required
    make_invoke_workload(whole := Interpreter(content))
    times, shapes = {}, whole.get_tensor_shapes()
    for name, indices in track_progress(layers.items(), "timing layers"):
        reads = {x for i in indices for x in operators[i].inputs} & activations
        writes = {x for i in indices for x in operators[i].outputs} & activations
        outside = {x for i, other in enumerate(operators) if i not in indices for x in other.inputs}
        outputs = writes & {*outside, *graph.outputs} or writes
        inputs = {x: shapes[x] for x in reads - writes}
        part = _extract_subgraph(content, sorted(indices), inputs, sorted(outputs))
        try:
            calls = {name: make_invoke_workload(Interpreter(part, threads))}
        except (EdgeHarError, RuntimeError) as error:
            message = f"layer {name} of {path} does not run on its own; omit --profile"
            raise EdgeHarError(message) from error
        times[name] = measure_interleaved(calls, seconds / len(layers))[name].p50_us
    return times


def _extract_subgraph(
    content: bytes, operators: list[int], inputs: dict[int, list[int]], outputs: list[int]
) -> bytes:
    """Return the flatbuffer `content` with only these indices in its main graph's lists.

    `inputs` includes each input's shape, because a file stores placeholders for dynamic shapes.
    """
    data = bytearray(content + bytes(-len(content) % 4))

    def follow_offset(position: int) -> int:
        return position + int(struct.unpack_from("<I", content, position)[0])

    def find_field(table: int, index: int) -> int:
        vtable = table - struct.unpack_from("<i", content, table)[0]
        return table + int(struct.unpack_from("<H", content, vtable + 4 + 2 * index)[0])

    main = follow_offset(follow_offset(find_field(follow_offset(0), _MODEL_SUBGRAPHS)) + 4)
    for index, shape in inputs.items():
        tensor = follow_offset(follow_offset(find_field(main, _SUBGRAPH_TENSORS)) + 4 + 4 * index)
        if shape:
            struct.pack_into(
                f"<{len(shape)}i",
                data,
                follow_offset(find_field(tensor, _TENSOR_SHAPE)) + 4,
                *shape,
            )
    vector = follow_offset(find_field(main, _SUBGRAPH_OPERATORS))
    offsets = [
        follow_offset(vector + 4 + 4 * x) - vector - 4 - 4 * i for i, x in enumerate(operators)
    ]
    struct.pack_into(f"<I{len(offsets)}I", data, vector, len(offsets), *offsets)
    for index, values in ((_SUBGRAPH_INPUTS, [*inputs]), (_SUBGRAPH_OUTPUTS, outputs)):
        field = find_field(main, index)  # the new list may be longer, so it is appended
        struct.pack_into("<I", data, field, len(data) - field)
        data += struct.pack(f"<I{len(values)}i", len(values), *values)
    return bytes(data)
