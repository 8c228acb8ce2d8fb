"""The `Recipe` type: a network function, its input spec and its hyperparameters."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import BadValueError
from edge_har.spec import FrameInput, Input, Spec

Augmentation = Callable[[Array, np.random.Generator], Array]
"""Transforms a batch of unscaled windows (uint8 for frames), and may modify it in place."""

_BOOLEANS = {"true": True, "false": False}
_FRACTION_SETTINGS = ("momentum", "label_smoothing", "dropout", "overhang")
_ZERO_ALLOWED_SETTINGS = (
    *_FRACTION_SETTINGS,
    "weight_decay",
    "class_weighting",
    "balance",
    "mixup",
    "distillation",
)


@dataclass(frozen=True)
class Recipe:
    """How to build and train one network.

    The learning rate warms up to `learning_rate`, and then follows a cosine decay to zero.
    """

    network: Callable[..., keras.Model]
    """Takes the class count, and any of the `settings` as keyword arguments."""
    input: Input
    window: int
    hop: int
    rate: float
    training_hop: int
    epochs: int
    batch_size: int
    learning_rate: float
    momentum: float = 0.9
    weight_decay: float = 0.0
    muon: bool = False
    """Optimize the hidden layers' kernels with Muon instead of AdamW."""
    label_smoothing: float = 0.0
    class_weighting: float = 0.0
    """A window's loss is divided by the size of its class raised to this power."""
    even_clips: bool = False
    """Sample every clip with equal probability, whatever its number of windows."""
    balance: float = 0.0
    """A window's sampling weight is its person's window count in its class, to the `-balance`."""
    overhang: float = 0.0
    """The fraction of a training window that may lie before or after its clip, in the same file."""
    augment: Augmentation | None = None
    mixup: float = 0.0
    """Interpolate pairs of windows and their targets, with weights from Beta(mixup, mixup)."""
    make_outliers: Augmentation | None = None
    """Converts windows to out-of-distribution ones, which are trained on a uniform target."""
    augmentation: bool = True
    """Whether to apply `augment`, `mixup` and `make_outliers`."""
    augment_calibration: bool = False
    """Fit the int8 ranges and the class regions to augmented windows, which widens them."""
    distillation: float = 0.0
    """The loss weight for regressing MoveNet's keypoints from the layer `frame_features`."""
    standardize: bool = False
    """Store the training data's mean and standard deviation in the spec."""
    head: Callable[..., keras.KerasTensor] | None = None
    """A second stage, trained on the frozen output of the network's layer named `features`."""
    head_epochs: int = 50
    network_arguments: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments that override the defaults of `network` and `head`."""

    @property
    def settings(self) -> dict[str, Any]:
        """The current value of every setting that `with_settings` accepts."""
        defaults = {
            name: parameter.default
            for function in filter(None, (self.network, self.head))
            for name, parameter in inspect.signature(function).parameters.items()
        }
        frame_settings = vars(self.input) if isinstance(self.input, FrameInput) else {}
        merged = defaults | dict(self.network_arguments) | frame_settings | vars(self)
        return {k: v for k, v in merged.items() if isinstance(v, int | float | str)}

    def with_settings(self, overrides: Mapping[str, Any]) -> "Recipe":
        """Return a copy with `overrides` applied. Their values may be strings."""
        current = self.settings
        if unknown := ", ".join(overrides.keys() - current.keys()):
            raise BadValueError(
                f"this recipe has no setting {unknown}; it has {', '.join(current)}"
            )
        values = {k: _parse_setting(k, str(v), current[k]) for k, v in overrides.items()}
        recipe_fields = {name: values.pop(name) for name in vars(self) if name in values}
        input_fields = {name: values.pop(name) for name in vars(self.input) if name in values}
        return replace(
            self,
            **recipe_fields,
            input=type(self.input)(**vars(self.input) | input_fields),
            network_arguments={**self.network_arguments, **values},
        )

    def make_spec(self, labels: tuple[str, ...]) -> Spec:
        return Spec(self.input, labels, self.window, self.hop, self.rate)

    def build_models(self, class_count: int) -> tuple[keras.Model, keras.Model]:
        """Return the first-stage network and the full model, which differ only with a `head`."""

        def call_with_settings(function: Callable[..., Any], *arguments: Any) -> Any:
            parameters = inspect.signature(function).parameters
            keywords = {k: v for k, v in self.settings.items() if k in parameters}
            return function(*arguments, class_count, **keywords)

        try:
            network = full_model = call_with_settings(self.network)
            if self.head:
                scores = call_with_settings(self.head, network.get_layer("features").output)
                full_model = keras.Model(network.inputs[0], scores, name=network.name)
        except BadValueError:
            raise
        except ValueError as error:
            reason = str(error).strip().partition("\n")[0]
            raise BadValueError(
                f"cannot build the network with these settings: {reason}"
            ) from error
        expected, actual = network.inputs[0].shape[1:], (self.window, *self.input.step_shape)
        if expected != actual:
            raise BadValueError(
                f"the network's input shape is {expected}, but the settings give {actual}"
            )
        return network, full_model


def _parse_setting(name: str, text: str, current_value: Any) -> Any:
    value_type = type(current_value)
    try:
        value = _BOOLEANS[text.lower()] if value_type is bool else value_type(text)
    except (KeyError, ValueError):
        raise BadValueError(f"{name} takes a value such as {current_value}, not {text!r}") from None
    if value_type in (int, float):
        limit = 1 if name in _FRACTION_SETTINGS else 1e6
        if not (0 < value < limit or (value == 0 and name in _ZERO_ALLOWED_SETTINGS)):
            raise BadValueError(f"{name} must be between 0 and {limit:.0f}, not {text}")
    return value
