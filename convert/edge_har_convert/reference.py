"""The source model as the oracle: its predictions for the steps that the runtime accepts."""

import math

import numpy as np

from edge_har._utils.types import Array, Floats
from edge_har.errors import BadValueError
from edge_har.progress import track_progress
from edge_har.spec import Spec
from edge_har_convert.importers import SourceModel
from edge_har_convert.scaling import scale_steps
from edge_har_convert.settings import InputShape, find_channels_first_split
from edge_har_convert.task import OutputLayout, generate_probe_windows

BATCH_VALUES = 1 << 22
"""Input values in one call of the source model, which bounds its memory."""


class Reference:
    def __init__(self, source: SourceModel, spec: Spec) -> None:
        self.source, self.spec = source, spec
        self.window_shape = (spec.window, *spec.input.step_shape)
        self.input_shape = resolve_input_shape(source.input_shape, self.window_shape)
        self._outer, self._channels = find_channels_first_split(self.input_shape, spec)
        probes = self.prepare_inputs(generate_probe_windows(spec))
        self.probe_outputs = source.run_batch(probes, reset=True)[0]
        self.layout = OutputLayout(-1, None, binary=self.probe_outputs[0].size < len(spec.labels))
        """For a model that ends in its own activation, until `infer_output` replaces it."""

    def compute_scores(self, windows: Array) -> Floats:
        return self.predict(windows)[0]

    def predict(self, windows: Array, in_sequence: bool = False) -> tuple[Floats, Floats | None]:
        """Return the scores, and the input of the final softmax or sigmoid if it is accessible.

        `in_sequence` preserves a stateful RNN's state between windows.
        """
        size = 1 if in_sequence else max(1, BATCH_VALUES // math.prod(self.input_shape))
        starts, outputs, logits = range(0, len(windows), size), [], []
        for start in track_progress(starts, f"running {self.source.framework}"):
            inputs = self.prepare_inputs(windows[start : start + size])
            output, logit = self.source.run_batch(inputs, reset=not (in_sequence and start))
            outputs.append(self.layout.select_outputs(output))
            logit = output if self.layout.activation else logit
            if logit is not None:
                logits.append(self.layout.select_outputs(logit))
        scores = self.layout.compute_scores(np.concatenate(outputs))
        return scores, np.concatenate(logits) if len(logits) == len(outputs) else None

    def unscale_windows(self, windows: Array) -> Array:
        """Invert the input scaling of `windows`, from network inputs to `push` inputs."""
        input_spec = self.spec.input
        if windows.shape[-len(input_spec.step_shape) :] != input_spec.step_shape:
            raise BadValueError(
                f"the data has shape {windows.shape} and the model takes {self.input_shape}; "
                "give data for this model"
            )
        mean, std = (np.array(x, np.float32) for x in input_spec.get_normalization())
        steps: Array = windows * std + mean
        if input_spec.takes_pixels:
            if np.abs(steps - mean).max() > 2 * (255 - mean.min()):
                raise BadValueError("the data exceeds the --pixels range; drop --data-scaled")
            steps = np.rint(steps).clip(0, 255).astype(np.uint8)
        return steps[..., ::-1] if input_spec.color == "bgr" else steps

    def unfold_inputs(self, inputs: Array) -> Array:
        """Reshape `inputs` from the network's input shape to windows of steps."""
        inner_size = math.prod(self.input_shape) // (self._outer * self._channels)
        windows = inputs.reshape(-1, self._channels, inner_size).swapaxes(1, 2)
        return windows.reshape(-1, *self.window_shape)

    def prepare_inputs(self, windows: Array) -> Floats:
        """Scale and reshape `windows` of steps to the network's input."""
        x = scale_steps(self.spec, windows).reshape(len(windows) * self._outer, -1, self._channels)
        return x.swapaxes(1, 2).reshape(len(windows), *self.input_shape)


def resolve_input_shape(declared: InputShape, steps: tuple[int, ...]) -> tuple[int, ...]:
    """Return the `declared` input shape, with dynamic lengths taken from the window's shape."""
    pairs = zip(declared[::-1], steps[::-1], strict=False)
    shape = [size or default for size, default in pairs][::-1]
    shape = [*(size or -1 for size in declared[: -len(shape)]), *shape]
    if declared.count(None) == 1 or (None in declared[:1] and len(declared) != len(steps)):
        shape[declared.index(None)] = -1
    try:
        return np.empty(steps, bool).reshape(shape).shape
    except ValueError:
        message = f"the model takes {declared}, which a window of {steps} does not fill"
        raise BadValueError(f"{message}; check --window and --channels") from None
