"""A live `torch.nn.Module`, lowered through ONNX, with PyTorch itself as its oracle."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_har._utils.types import Floats
from edge_har.errors import BadValueError, EdgeHarError
from edge_har_convert.importers.onnx.model import OnnxModel, describe_error
from edge_har_convert.settings import Settings


class TorchModel(OnnxModel):
    framework = "PyTorch"

    def __init__(self, module: Any, settings: Settings) -> None:
        if not (shape := settings.get("input_shape")):
            raise BadValueError(
                "a torch.nn.Module has no input shape; give one without the batch axis, "
                "as in input_shape=(6, 128)"
            )
        import onnxscript  # noqa: F401 (the exporter needs it, and a missing extra is named)

        self._module = module
        self._device = next(module.parameters(), torch.empty(0)).device
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        try:
            example = torch.zeros(1, *shape, device=self._device)
            with self._enter_eval_mode(), contextlib.redirect_stdout(io.StringIO()):
                module(example)  # its own error is clearer than the exporter's
                program: Any = torch.onnx.export(module, (example,), dynamo=True, verbose=False)
        except Exception as error:  # the module's code can raise anything
            raise EdgeHarError(
                f"PyTorch cannot export the module with input_shape={shape}: "
                f"{describe_error(error.__cause__ or error)}; omit the batch axis from "
                "input_shape, and avoid control flow that depends on the input's values"
            ) from error
        super().__init__(program.model_proto, settings)

    @contextlib.contextmanager
    def _enter_eval_mode(self) -> Iterator[None]:
        modes = {layer: layer.training for layer in self._module.modules()}
        self._module.eval()
        try:
            yield
        finally:
            for layer, training in modes.items():
                layer.training = training

    def _run_window(self, inputs: list[Floats]) -> Any:
        with self._enter_eval_mode(), torch.no_grad():
            outputs = tree_leaves(self._module(torch.tensor(inputs[0], device=self._device)))
        return [outputs[self._output_index].cpu().numpy()]
