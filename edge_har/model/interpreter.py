"""A wrapper around the TFLite interpreter, which no other module uses directly."""

import ctypes
import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge_har._utils.stderr import suppress_native_stderr
from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError

RUNTIMES = ("ai_edge_litert", "tflite_runtime")
MAX_FILE_BYTES = 2 << 30  # a flatbuffer's own limit


class Interpreter:
    """A loaded graph of fixed shapes. Write into `inputs`, call `invoke()`, read `outputs`.

    The arrays are views of the interpreter's tensors, so input and output are zero-copy.
    Use one instance from one thread at a time.
    """

    def __init__(self, model: Path | bytes, threads: int = 1) -> None:
        name = "the model" if isinstance(model, bytes) else str(model)
        content = model if isinstance(model, bytes) else _read_model_bytes(model)
        runtime = load_runtime()
        try:
            with suppress_native_stderr():
                self._native = runtime.Interpreter(model_content=content, num_threads=threads)
                self._native.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0].partition(" Make sure")[0]
            lacks_op = re.search("(?i:builtin opcode)|custom op|Select", reason)
            remedy = "it needs operators that this runtime lacks" if lacks_op else "copy it again"
            raise EdgeHarError(f"cannot load {name} ({reason})", remedy) from error
        self.invoke: Callable[[], None] = self._native.invoke
        self.invoke_again: Callable[[], None] = self._native.invoke
        """Runs only the graph, on the inputs of the last `invoke`, for timing."""
        self._io_details = self._native.get_input_details(), self._native.get_output_details()
        try:
            self.inputs, self.outputs = map(self._create_views, self._io_details)
        except (ValueError, AttributeError):
            # A third-party graph with dynamic shapes or a scalar output.
            self.inputs, self.outputs = (
                {x["name"]: np.zeros(x["shape"], x["dtype"]) for x in details}
                for details in self._io_details
            )
            self.invoke = self._invoke_on_copies

    def get_tensor_shapes(self) -> dict[int, list[int]]:
        """Return the shapes by tensor index. Dynamic shapes reflect the last `invoke` call."""
        return {x["index"]: x["shape"].tolist() for x in self._native.get_tensor_details()}

    def _invoke_on_copies(self) -> None:
        for tensor in self._io_details[0]:
            self._native.set_tensor(tensor["index"], self.inputs[tensor["name"]])
        self._native.invoke()
        for tensor in self._io_details[1]:
            name, value = tensor["name"], self._native.get_tensor(tensor["index"])
            if self.outputs[name].shape == value.shape:
                self.outputs[name][...] = value
            else:
                self.outputs[name] = value

    def _create_views(self, tensors: list[dict[str, Any]]) -> dict[str, Array]:
        # invoke() refuses to run while one of the library's own views is alive, in case tensors
        # move. With fixed shapes they never do, so these views are created from the address.
        views = {}
        for tensor in tensors:
            view = self._native.tensor(tensor["index"])()
            memory: Any = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
            memory.owner = self._native
            views[tensor["name"]] = np.frombuffer(memory, view.dtype).reshape(view.shape)
        return views


class TensorInfo(NamedTuple):
    name: str
    shape: list[int | None]
    dtype: str


class OperatorInfo(NamedTuple):
    code: str
    inputs: list[int]
    outputs: list[int]


class GraphInfo(NamedTuple):
    """A file's main graph. `inputs` and `outputs` map tensor indices to the signature's names."""

    tensors: dict[int, TensorInfo]
    operators: list[OperatorInfo]
    inputs: dict[int, str]
    outputs: dict[int, str]


def describe_graph(path: Path) -> GraphInfo:
    """Describe the graph in `path` without preparing operators, which may be unsupported."""
    content, runtime = _read_model_bytes(path), load_runtime()
    try:
        with suppress_native_stderr():
            return _list_graph(runtime.Interpreter(model_content=content))
    except (ValueError, RuntimeError, SystemError) as error:
        raise EdgeHarError(f"{path} is not a complete TFLite model", "copy it again") from error


def _list_graph(native: Any) -> GraphInfo:
    tensors = {}
    for x in native.get_tensor_details():
        shape = [size if size >= 0 else None for size in x["shape_signature"].tolist()]
        tensors[x["index"]] = TensorInfo(x["name"], shape, np.dtype(x["dtype"]).name)
    operators = [
        OperatorInfo(x["op_name"], x["inputs"].tolist(), x["outputs"].tolist())
        for x in native._get_ops_details()
    ]
    signature: Any = next(iter(native._get_full_signature_list().values()), {})
    ends = []
    for key, end in {
        "inputs": native.get_input_details(),
        "outputs": native.get_output_details(),
    }.items():
        names = {index: name for name, index in signature.get(key, {}).items()}
        ends.append({x["index"]: names.get(x["index"], x["name"]) for x in end})
    return GraphInfo(tensors, operators, *ends)


def is_tflite(path: Path) -> bool:
    """Return whether `path` is a file with the TFLite identifier, regardless of its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def _read_model_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES or not is_tflite(path):
        raise EdgeHarError(f"{path} is not a TFLite model; make one with `edge-har convert`")
    return path.read_bytes()


def load_runtime() -> Any:
    for package in RUNTIMES:
        try:
            runtime = importlib.import_module(f"{package}.interpreter")
        except ModuleNotFoundError:
            continue
        if package == "tflite_runtime" and not np.__version__.startswith("1."):
            raise EdgeHarError("tflite-runtime needs numpy 1", 'run: pip install "numpy<2"')
        return runtime
    packages = "ai-edge-litert" if sys.maxsize > 2**32 else 'tflite-runtime "numpy<2"'
    raise EdgeHarError("no TFLite interpreter is installed", f"run: pip install {packages}")
