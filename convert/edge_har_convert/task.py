"""Infers a network's task, and whether its outputs are logits or probabilities.

An ambiguous output is an error.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from edge_har._utils.types import Floats
from edge_har.errors import BadValueError
from edge_har.spec import CLASSIFY, MULTILABEL, REGRESSION, Spec
from edge_har.timing.workloads import generate_step_noise
from edge_har_convert.settings import TASK_FLAG, Settings, make_default_labels, parse_names

SUM_TOLERANCE = 1e-4
"""The tolerance within which a sum of probabilities counts as 1."""

# Names of IR primitives, activation functions and TFLite operators, in lower case.
_LAYOUT_OPS = {"reshape", "slice", "transpose", "squeeze", "strided_slice"}
_LAYOUT_OPS |= {"quantize", "dequantize"}
_FINAL_ACTIVATIONS = {"softmax": "softmax", "sigmoid": "sigmoid", "logistic": "sigmoid"}
_FINAL_ACTIVATIONS |= dict.fromkeys(("linear", "conv", "conv_2d", "fully_connected"), "linear")
_LOSS_PATTERNS = {
    CLASSIFY: r"(sparse)?categorical(focal)?crossentropy|kld|kldivergence",
    MULTILABEL: r"binary(focal)?crossentropy|bce",
    REGRESSION: r"m(s|a|sl|ap)e|mean(squared|absolute)\w*error|huber(loss)?|logcosh|poisson",
}


@dataclass(frozen=True)
class OutputLayout:
    """The selection and activation that give one window's scores from the network's output."""

    class_axis: int
    """The class axis, as a negative index. The last index is taken along every other axis."""
    activation: str | None
    """`softmax` or `sigmoid`, if one must be appended."""
    binary: bool
    """The one output p stands for the two scores 1 - p and p."""

    def select_outputs(self, outputs: Floats) -> Floats:
        """Reduce a batch of the network's `outputs` to shape `(windows, outputs)`."""
        outputs = outputs if outputs.ndim > 1 else outputs[:, None]
        outputs = np.moveaxis(outputs, self.class_axis, -1)
        return outputs.reshape(len(outputs), -1, outputs.shape[-1])[:, -1]

    def compute_scores(self, x: Floats) -> Floats:
        """Convert selected outputs to scores, independently of the converted graph."""
        if self.activation == "softmax":
            x = np.exp(x - x.max(1, keepdims=True))
            x = x / x.sum(1, keepdims=True)
        elif self.activation == "sigmoid":
            x = np.exp(-np.logaddexp(0, -x))
        return np.concatenate([1 - x, x], 1) if self.binary else x


def generate_probe_windows(spec: Spec) -> Floats:
    """Return noise windows of several magnitudes, for which only logits exceed the range 0..1."""
    mean = np.array(spec.input.get_normalization()[0], np.float32)
    noise = generate_step_noise(spec.input, 2 * spec.window) - mean
    windows = noise.reshape(2, spec.window, *spec.input.step_shape)
    return np.concatenate([windows * gain + mean for gain in (1, 100, -100)])


def find_final_activation(op_names: Iterable[str | None]) -> str | None:
    """Return `softmax`, `sigmoid`, `linear` or None, given `op_names` from the output backwards."""
    names = (str(name).lower() for name in op_names)
    return _FINAL_ACTIVATIONS.get(next((x for x in names if x not in _LAYOUT_OPS), ""))


def requires_task_flag(final_activation: str | None, loss_name: str | None) -> bool:
    """Return whether the task is certainly ambiguous, without running the network."""
    known = final_activation in ("linear", "sigmoid")
    return known and not _match_task(final_activation, loss_name)


def infer_output(
    outputs: Floats, activation: str | None, loss_name: str | None, spec: Spec, settings: Settings
) -> tuple[Spec, OutputLayout]:
    """Return `spec` with its task and labels, and the output's layout.

    `outputs` is a batch of the network's outputs on `generate_probe_windows`.
    `activation` is the result of `find_final_activation`.
    """
    outputs = outputs.reshape(len(outputs), *(outputs.shape[1:] or [1]))
    outputs = outputs[np.isfinite(outputs).reshape(len(outputs), -1).all(1)]
    stored_labels = () if spec.labels == make_default_labels(2) else spec.labels
    labels = parse_names(settings.get("labels")) or stored_labels
    bounded = bool(np.all((outputs >= 0) & (outputs <= 1 + SUM_TOLERANCE)))
    softmax_axes = _find_softmax_axes(outputs, bounded)
    axis = _find_class_axis(outputs.shape[1:], softmax_axes, len(labels), spec.window)
    count = outputs.shape[axis]

    has_logits = activation == "linear" or not bounded
    activation = "softmax" if softmax_axes else activation
    task = settings.get("task") or _infer_task(activation, loss_name, count, len(labels))
    binary = task == CLASSIFY and count == 1
    score_count = 2 if binary else count
    if labels and len(labels) != score_count:
        raise BadValueError(
            f"the model has {score_count} {'classes' if task == CLASSIFY else 'outputs'} and "
            f"--labels names {len(labels)}; give one for each, in the order of its outputs"
        )
    appended = None
    if task != REGRESSION and has_logits:
        appended = "softmax" if task == CLASSIFY and not binary else "sigmoid"
    labels = labels or make_default_labels(score_count, "output" if task == REGRESSION else "class")
    return replace(spec, labels=labels, task=task), OutputLayout(axis, appended, binary)


def _match_task(activation: str | None, loss_name: str | None) -> str | None:
    key = (loss_name or "").replace("_", "").lower()
    task = next((task for task, x in _LOSS_PATTERNS.items() if re.fullmatch(x, key)), None)
    if activation == "sigmoid":  # with a regression loss it may be a probability or a quantity
        return None if task == REGRESSION else task or MULTILABEL
    return CLASSIFY if activation == "softmax" else task


def _infer_task(activation: str | None, loss_name: str | None, count: int, label_count: int) -> str:
    if not (task := _match_task(activation, loss_name)):
        raise BadValueError(
            f"cannot infer the task from the model's final activation ({activation or 'unknown'}) "
            f"and saved loss ({loss_name or 'none'}); add {TASK_FLAG}"
        )
    return CLASSIFY if task == MULTILABEL and count == 1 != label_count else task


def _find_softmax_axes(outputs: Floats, bounded: bool) -> list[int]:
    """Return the axes along which the outputs, or their exponentials, always sum to 1."""
    if not len(outputs) or not (bounded or outputs.max() <= 0):
        return []
    probabilities = outputs if bounded else np.exp(outputs)
    axes = (axis for axis in range(1 - outputs.ndim, 0) if outputs.shape[axis] > 1)
    return [x for x in axes if np.allclose(probabilities.sum(x), 1, atol=SUM_TOLERANCE)]


def _find_class_axis(
    shape: tuple[int, ...], softmax_axes: list[int], label_count: int, window: int
) -> int:
    axes = [axis for axis in range(-len(shape), 0) if shape[axis] > 1 or axis == -1]
    labelled_axes = [axis for axis in axes if label_count in (shape[axis], max(2, shape[axis]))]
    per_step_axes = [-1] if math.prod(shape[:-1]) == window != shape[-1] else []
    for evidence in (softmax_axes, labelled_axes, per_step_axes):
        axes = [axis for axis in axes if axis in evidence] or axes
    if len(axes) > 1:
        sizes = sorted({shape[axis] for axis in axes})
        remedy = "select one step in the model, as in keras.Model(model.input, model.output[:, -1])"
        if len(sizes) > 1:
            remedy = f"add --labels with {' or '.join(map(str, sizes))} names"
        raise BadValueError(f"cannot infer the class axis of the model's output {shape}; {remedy}")
    return axes[0]
