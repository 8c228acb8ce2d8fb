"""Plans one hop's memory as one array, in which buffers with disjoint lifetimes overlap."""

from collections.abc import Sequence

import numpy as np

from edge_har._utils.types import Array
from edge_har.model.stream import INPUT, NEXT_STATE_PREFIX, SCORES
from edge_har_convert.export.codegen import Listing
from edge_har_convert.export.head import STRANGENESS
from edge_har_convert.export.operators import translate_graph
from edge_har_convert.export.program import Program, get_base_array
from edge_har_convert.tflite.graph import Graph


def compile_hop(graph: Graph, hop: int) -> tuple[Listing, int, int]:
    """Return one hop's listing, its memory size in floats, and the offset of its input."""
    program = Program()
    views = translate_graph(graph, program)
    states = {key: views[x] for key, x in graph.inputs.items()}
    steps, addresses = states.pop(INPUT), {}
    for key in (SCORES, STRANGENESS):
        if output := graph.outputs.get(key):
            field = np.empty(output.shape, np.float32)  # outside the planned memory
            program.add_elementwise("copy", field, views[output])
            addresses[id(field)] = f"state->{key}"
    pairs = [(x, views[graph.outputs[NEXT_STATE_PREFIX + key]]) for key, x in states.items()]
    _schedule_state_copies(program, pairs)
    persistent = list(states.values())
    if len(steps) > hop:  # a whole window, which slides
        program.add_elementwise("copy", steps[:-hop], steps[hop:])
        persistent.append(steps)
    offsets, floats = _allocate_buffers(program, steps, persistent)
    addresses |= {key: f"m + {offset}" for key, offset in offsets.items()}
    return Listing(program, addresses), floats, offsets[id(steps)]


def _schedule_state_copies(program: Program, pairs: Sequence[tuple[Array, Array]]) -> None:
    """Schedule each state update after the last read of the previous value, to free its buffer."""
    states = {id(get_base_array(state)) for state, _ in pairs}
    values = [program.copy_view(x) if id(get_base_array(x)) in states else x for _, x in pairs]
    for (state, _), value in zip(pairs, values, strict=True):
        state_id, value_id = id(get_base_array(state)), id(get_base_array(value))
        uses = enumerate((call.get_buffer_ids() for call in program.calls), 1)
        index = max((i for i, ids in uses if state_id in ids or ids[0] == value_id), default=0)
        program.calls, later = program.calls[:index], program.calls[index:]
        program.add_elementwise("copy", state, value)
        program.calls += later


def _allocate_buffers(
    program: Program, first: Array, persistent: Sequence[Array]
) -> tuple[dict[int, int], int]:
    """Return each buffer's offset by its id, and the total size, in floats.

    `first` is written before the first call, and `persistent` buffers are never freed.
    """
    lifetimes = {id(first): [0, 0]} | {id(x): [0, len(program.calls)] for x in persistent}
    for index, call in enumerate(program.calls):
        for key in filter(program.buffers.__contains__, call.get_buffer_ids()):
            lifetime = lifetimes.setdefault(key, [index, index])
            lifetime[1] = max(lifetime[1], index)
    transient = lifetimes.keys() - set(map(id, persistent))
    keys = sorted(lifetimes, key=lambda key: (key in transient, -program.buffers[key].size))
    starts, ends = np.array([lifetimes[key] for key in keys]).T
    sizes = np.array([program.buffers[key].size for key in keys])
    offsets = np.zeros_like(sizes)
    for n in range(len(keys)):
        neighbours = np.flatnonzero((starts[:n] <= ends[n]) & (starts[n] <= ends[:n]))
        for other in neighbours[offsets[neighbours].argsort()]:
            if offsets[n] + sizes[n] > offsets[other]:
                offsets[n] = max(offsets[n], offsets[other] + sizes[other])
    return dict(zip(keys, offsets.tolist(), strict=True)), int((offsets + sizes).max())
