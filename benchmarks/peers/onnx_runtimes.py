"""ONNX Runtime and OpenVINO, single-threaded, with input tensors bound before inference."""

# ruff: noqa: E402

import contextlib
import functools
import io
import itertools
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.peers.tflite import Runner
from edge_har._utils.types import Array

# Disable the libraries' telemetry.
os.environ |= {"NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}
sys.modules["openvino_telemetry"] = None

import nncf
import onnx
import onnxruntime
import openvino
from onnxruntime import quantization

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)
nncf.set_log_level(logging.ERROR)


class _Inputs(quantization.CalibrationDataReader):
    def __init__(self, inputs: Array) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, Array] | None:
        return next(({"input": x} for x in self._inputs), None)


def create_onnx_runtime_runners(
    model: onnx.ModelProto, calibration: Array | None
) -> dict[str, Runner]:
    """Return a float32 runner and, given `calibration`, dynamic and static int8 runners."""
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.onnx") for name in ("float32", "dynamic")}
        onnx.save(model, paths["float32"])
        if calibration is None:
            return {"float32": _create_session_runner(paths["float32"])}
        dynamic = {"op_types_to_quantize": ["MatMul", "LSTM", "GRU"]}
        quantization.quantize_dynamic(paths["float32"], paths["dynamic"], **dynamic)
        if any(node.op_type == "Conv" for node in model.graph.node):
            paths["int8"] = Path(directory, "int8.onnx")
            quantization.quantize_static(
                paths["float32"],
                paths["int8"],
                _Inputs(calibration),
                op_types_to_quantize=["Conv", "MaxPool", "Relu", "Pad"],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
            )
            quantization.quantize_dynamic(paths["int8"], paths["int8"], **dynamic)
        return {name: _create_session_runner(path) for name, path in paths.items()}


def _create_session_runner(path: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def bind_input(x: Array) -> Callable[[], Array]:
        (output,) = session.run(None, {"input": x})
        binding = session.io_binding()
        binding.bind_cpu_input("input", x)
        bound = onnxruntime.OrtValue.ortvalue_from_numpy(output)
        binding.bind_ortvalue_output(session.get_outputs()[0].name, bound)

        def run_inference() -> Array:
            session.run_with_iobinding(binding)
            return output

        return run_inference

    return bind_input


def create_openvino_runners(model: onnx.ModelProto, calibration: Array | None) -> dict[str, Runner]:
    """Return a float32 runner and, given `calibration`, bfloat16 and NNCF int8 runners."""
    core = openvino.Core()
    plain = core.read_model(io.BytesIO(model.SerializeToString()))
    if calibration is None:
        return {"float32": _create_request_runner(core, plain, "f32")}
    quantize = functools.partial(nncf.quantize, plain, nncf.Dataset(list(calibration)))
    with contextlib.redirect_stdout(io.StringIO()):
        models = {"": plain, "int8": quantize()}
        if any(node.op_type in ("LSTM", "GRU") for node in model.graph.node):
            cells = nncf.IgnoredScope(types=["LSTMSequence", "GRUSequence"], validate=False)
            models["int8 outside cells"] = quantize(ignored_scope=cells)
    floats = {"float32": "f32"}
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        floats["bfloat16"] = "bf16"
    runners = {}
    for (quantized, graph), (name, hint) in itertools.product(models.items(), floats.items()):
        with contextlib.suppress(RuntimeError):  # it cannot compile some of its own int8 cells
            runners[f"{quantized} + {name}" if quantized else name] = _create_request_runner(
                core, graph, hint
            )
    return runners


def _create_request_runner(core: Any, model: Any, precision: str) -> Runner:
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(model, "CPU", settings | {"INFERENCE_PRECISION_HINT": precision})

    def bind_input(x: Array) -> Callable[[], Array]:
        request = compiled.create_infer_request()
        request.set_input_tensor(openvino.Tensor(x))
        return lambda: request.infer(share_outputs=True)[0]

    return bind_input
