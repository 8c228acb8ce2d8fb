"""The TFLite Micro export. Its interpreter may crash, so it is checked in a subprocess."""

import bisect
import importlib.util
import json
import logging
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_har._utils.types import Floats
from edge_har.model import Model
from edge_har.model.interpreter import Interpreter
from edge_har.model.stream import INPUT, NEXT_STATE_PREFIX, SCORES
from edge_har.progress import start_task
from edge_har.spec import Spec
from edge_har_convert.export.codegen import format_initializer
from edge_har_convert.export.head import STRANGENESS
from edge_har_convert.tflite import flatbuffer
from edge_har_convert.tflite.graph import Graph

log = logging.getLogger(__name__)

ARENA_STEP = 256
TOLERANCE = 0.1
"""The maximum difference between two runtimes' scores. Their int8 kernels round differently."""


@dataclass(frozen=True)
class MicroModelInfo:
    precision: str
    model_bytes: int
    operators: list[str]
    arena_bytes: int | None
    """Measured on the host, whose pointers are wider. None if it could not be measured."""


def choose_micro_model(
    content: bytes, as_float32: bytes, spec: Spec, signal: Floats
) -> tuple[MicroModelInfo, bytes]:
    """Return `content` if TFLite Micro supports it, otherwise `as_float32`, with a description."""
    graph, arena = flatbuffer.read_graph(content), None
    operators = sorted({op.code for op in graph.list_operators()})
    precision = _detect_precision(graph)
    if sys.platform == "win32" or not importlib.util.find_spec("tflite_micro"):
        log.warning('the TFLite Micro export is unchecked; on x86-64 Linux, install ".[export]"')
        failure = "it has no kernels for them" if precision in ("float16", "dynamic") else None
    else:
        arena, failure = _run_in_subprocess(content, spec, signal)
    if failure and precision != "float32":
        log.warning(
            "TFLite Micro refuses %s weights (%s), so its array holds them as float32; convert "
            "with --precision float32, or int8 if no layer is recurrent and the last is small",
            *(precision, failure),
        )
        return choose_micro_model(as_float32, as_float32, spec, signal)
    if failure:
        log.warning("TFLite Micro refuses this model even as float32 (%s); use the C pair", failure)
    return MicroModelInfo(precision, len(content), operators, arena), content


def build_template_fields(info: MicroModelInfo, content: bytes, name: str) -> dict[str, Any]:
    """Return the fields of tflite.h and tflite.cc."""
    graph = flatbuffer.read_graph(content)
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    states = [key for key in inputs if key != INPUT]
    constants: dict[str, Any] = {"INPUT": inputs.index(INPUT)}
    constants |= {x.upper(): outputs.index(x) for x in (SCORES, STRANGENESS) if x in outputs}
    constants["STATES"] = len(states)
    if states:
        constants["STATE[]"] = f"{{{format_initializer(map(inputs.index, states))}}}"
        next_states = (outputs.index(NEXT_STATE_PREFIX + key) for key in states)
        constants["NEXT_STATE[]"] = f"{{{format_initializer(next_states)}}}"
    define = f"constexpr int {name.upper()}_TFLITE_{{}} = {{}};".format
    methods = (code.title().replace("_", "") for code in info.operators)
    return {
        "precision": info.precision,
        "size": len(content),
        "array": format_initializer(content),
        "arena": define("ARENA_BYTES", info.arena_bytes) if info.arena_bytes else "// Unmeasured.",
        "indices": "\n".join(define(*pair) for pair in constants.items()),
        "operator_count": len(info.operators),
        "operators": "\n".join(f"  resolver.Add{method}();" for method in methods),
    }


def _detect_precision(graph: Graph) -> str:
    """Return the precision of `graph`: dynamic if int8 weights have float activations."""
    types = [[x.dtype.name for x in op.inputs] for op in graph.list_operators()]
    if any(names[:2] == ["float32", "int8"] for names in types):
        return "dynamic"
    return next((x for x in ("float16", "int8") if any(x in names for names in types)), "float32")


def _run_in_subprocess(content: bytes, spec: Spec, signal: Floats) -> tuple[int | None, str | None]:
    """Run `signal` through TFLite Micro, and return the arena size or the cause of failure."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as micro; micro._serve_request()"]
    request = pickle.dumps((content, spec, signal))
    with start_task("trying TFLite Micro"):
        process = subprocess.run(command, input=request, capture_output=True)
    if process.returncode:
        first_line = process.stderr.decode(errors="replace").partition("\n")[0].strip()
        return None, first_line or "it crashed"
    arena, scores = json.loads(process.stdout)
    expected = Model(Interpreter(content), spec).feed(signal)[-1][1]
    agrees = np.allclose(scores, expected, atol=TOLERANCE)
    return (arena, None) if agrees else (None, "its scores are wrong")


class MicroInterpreter:
    """TFLite Micro behind the interpreter interface that `Model` uses."""

    def __init__(self, content: bytes, arena_bytes: int) -> None:
        graph = flatbuffer.read_graph(content)
        self.inputs = {name: np.zeros(x.shape, x.dtype) for name, x in graph.inputs.items()}
        self.outputs = {name: np.zeros(x.shape, x.dtype) for name, x in graph.outputs.items()}
        self._native = _create_native_interpreter(content, arena_bytes)

    def invoke(self) -> None:
        for index, values in enumerate(self.inputs.values()):
            self._native.set_input(values, index)
        self._native.invoke()
        for index, values in enumerate(self.outputs.values()):
            values[...] = self._native.get_output(index)


def _serve_request() -> None:
    """Print the minimum arena size and the scores for the request on stdin.

    The size is found by bisection, as the interpreter's own total omits temporary set-up memory.
    """
    if sys.platform == "win32":
        raise NotImplementedError("the arena search needs os.fork")
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    content, spec, signal = pickle.load(sys.stdin.buffer)
    tensors = flatbuffer.read_graph(content).list_tensors()
    max_size = sum(4 * x.size + 1024 for x in tensors) + (1 << 20)
    MicroInterpreter(content, max_size).invoke()

    def is_arena_sufficient(size: int) -> bool:
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            _create_native_interpreter(content, size).invoke()
            os._exit(0)
        finally:
            os._exit(1)

    sizes = range(ARENA_STEP, max_size + ARENA_STEP, ARENA_STEP)
    arena = sizes[bisect.bisect_left(sizes, True, key=is_arena_sufficient)]
    micro: Any = MicroInterpreter(content, arena)
    print(json.dumps([arena, Model(micro, spec).feed(signal)[-1][1].tolist()]))


def _create_native_interpreter(content: bytes, arena_bytes: int) -> Any:
    runtime = importlib.import_module("tflite_micro").runtime
    return runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
