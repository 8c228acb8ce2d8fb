"""A model's input format, window and labels, as stored in its file."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

from edge_har.errors import BadValueError

FORMAT_VERSION = 2
"""Format 2 adds `task`, and `mean` and `std` for frames. A model that needs neither is format 1."""
CLASSIFY, MULTILABEL, REGRESSION = TASKS = ("classify", "multilabel", "regression")
ACTIVE_THRESHOLD = 0.5
"""The probability from which a label of a multi-label model is active."""
MAX_STEPS = 100_000
MIN_RATE, MAX_RATE = 0.001, 100_000
MAX_SIDE = 8192

COLORS = ("rgb", "bgr", "grey")
PIXEL_RANGES = {"0..1": (0.0, 1.0), "-1..1": (-1.0, 1.0), "0..255": (0.0, 255.0)}
RESIZE_MODES = ("stretch", "crop", "pad")
INTERPOLATIONS = ("linear", "area", "nearest", "cubic")
POSE_FEATURES = {"keypoints": 51, "moving": 54, "chen": 9}
"""The size of one step. `keypoints` is 17 × (y, x, score), centred and scaled."""


@dataclass(frozen=True)
class Channel:
    """One column of a signal, such as `acc_x` in `m/s2`. The unit may be unknown."""

    name: str
    unit: str | None


class Input(ABC):
    """The interface of a model's input. Each subclass's dataclass fields are stored in the file."""

    kind: ClassVar[str]
    is_sensor: ClassVar[bool] = False
    takes_pixels: ClassVar[bool] = False
    takes_keypoints: ClassVar[bool] = False
    channels: tuple[Channel, ...] = ()
    color: str = ""
    spread: bool = False
    """Whether the model was trained on frames spread evenly over a whole clip."""
    merge: int = 1
    """Frames merged into each step with Gaussian weights; they are sampled at rate × merge."""
    person_crop: bool = False

    @property
    @abstractmethod
    def step_shape(self) -> tuple[int, ...]: ...

    @property
    def needs_pose_estimator(self) -> bool:
        return self.takes_keypoints or self.person_crop

    def get_normalization(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return `mean` and `std`, such that the network input is `(step - mean) / std`."""
        return (0.0,), (1.0,)


@dataclass(frozen=True)
class MotionInput(Input):
    """Sensor samples, or any features. The graph itself applies `mean` and `std`."""

    kind: ClassVar[str] = "motion"
    is_sensor = True
    channels: tuple[Channel, ...]
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        count = len(self.channels)
        _require(count > 0, "a model needs at least one channel")
        for channel in self.channels:
            is_complete = isinstance(channel.name, str) and isinstance(channel.unit, str)
            _require(is_complete, "every channel needs a name and a unit")
        _require_scaling(self.mean, self.std, count)

    @property
    def step_shape(self) -> tuple[int, ...]:
        return (len(self.channels),)

    def get_normalization(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.mean, self.std


@dataclass(frozen=True)
class FrameInput(Input):
    """Video frame input. The graph accepts uint8 RGB or grey, and applies `color` and `pixels`."""

    kind: ClassVar[str] = "frames"
    takes_pixels = True
    height: int
    width: int
    color: str = "rgb"
    pixels: str = "0..1"
    resize: str = "stretch"
    interpolation: str = "linear"
    spread: bool = False
    merge: int = 1
    person_crop: bool = False
    mean: tuple[float, ...] = (0.0,)
    """With `std`, applied after `pixels`, in the order of `color`."""
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        _require_count("height", self.height, MAX_SIDE)
        _require_count("width", self.width, MAX_SIDE)
        _require_count("merge", self.merge, 8)
        _require_choice("color", self.color, COLORS)
        _require_choice("pixels", self.pixels, tuple(PIXEL_RANGES))
        _require_choice("resize", self.resize, RESIZE_MODES)
        _require_choice("interpolation", self.interpolation, INTERPOLATIONS)
        _require_scaling(self.mean, self.std, self.step_shape[-1])

    @property
    def step_shape(self) -> tuple[int, ...]:
        return (self.height, self.width, 1 if self.color == "grey" else 3)

    def get_normalization(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        low, high = PIXEL_RANGES[self.pixels]
        means = tuple((mean - low) * 255 / (high - low) for mean in self.mean)
        return means, tuple(std * 255 / (high - low) for std in self.std)


@dataclass(frozen=True)
class PoseInput(Input):
    """Features of the MoveNet keypoints in each frame."""

    kind: ClassVar[str] = "pose"
    takes_keypoints = True
    features: str = "keypoints"
    spread: bool = False

    def __post_init__(self) -> None:
        _require_choice("features", self.features, tuple(POSE_FEATURES))

    @property
    def step_shape(self) -> tuple[int, ...]:
        return (POSE_FEATURES[self.features],)


@dataclass(frozen=True)
class Spec:
    """A model's metadata. Prediction k covers steps `[k * hop, k * hop + window)`, at `rate` Hz."""

    input: Input
    labels: tuple[str, ...]
    window: int
    hop: int
    rate: float
    report: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The converter's settings and measurements."""
    rest: tuple[str, ...] = ()
    """Labels that mean inactivity. They have scores, but are never the predicted label."""
    task: str = CLASSIFY

    def __post_init__(self) -> None:
        _require_count("window", self.window, MAX_STEPS)
        _require_count("hop", self.hop, MAX_STEPS)
        _require(MIN_RATE <= self.rate <= MAX_RATE, f"rate must be {MIN_RATE} to {MAX_RATE} Hz")
        _require(isinstance(self.report, dict), "the report must be a JSON object")
        _require_choice("task", self.task, TASKS)
        _require(len(self.labels) > 0, "a model needs at least one label")
        _require(len(self.labels) > 1 or self.task != CLASSIFY, "a model needs at least two labels")
        _require(all(isinstance(x, str) and x for x in self.labels), "a label cannot be empty")
        _require(len(set(self.labels)) == len(self.labels), "labels must be unique")
        _require(set(self.rest) <= set(self.labels), f"rest {self.rest} must be among the labels")

    @property
    def window_seconds(self) -> float:
        return self.window / self.rate

    @property
    def hop_seconds(self) -> float:
        return self.hop / self.rate

    def count_lead_in_steps(self, input_length: int) -> int:
        """Return the zero-padding step count that aligns the first window with a graph input."""
        return -self.window % input_length

    def count_warmup_hops(self, input_length: int) -> int:
        """Return the number of invocations of `input_length` steps before the first prediction."""
        return (self.window - 1) // input_length

    def count_steps_to_prediction(self, step_count: int) -> int:
        """Return the number of steps from `step_count` to the next window's end: at least 1."""
        remaining = self.window - step_count
        return remaining if remaining > 0 else (remaining - 1) % self.hop + 1

    def require_classifier(self, operation: str) -> None:
        """Raise BadValueError if `operation`, which needs one label per window, does not apply."""
        _require(
            self.task == CLASSIFY,
            f"{operation} needs a model with task classify, and this model's task is {self.task}; "
            "read its scores with `run` or `push` instead",
        )

    def replace_spread(self, spread: bool) -> "Spec":
        """Return a copy whose input has this `spread`. A sensor's spec is returned unchanged."""
        video_input: Any = self.input
        if video_input.is_sensor:
            return self
        return replace(self, input=replace(video_input, spread=spread))

    def _has_frame_scaling(self) -> bool:
        x = self.input
        return isinstance(x, FrameInput) and (x.mean, x.std) != (FrameInput.mean, FrameInput.std)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.input.takes_pixels and not self._has_frame_scaling():
            del fields["input"]["mean"], fields["input"]["std"]
        return fields | {"input": {"kind": self.input.kind} | fields["input"]}

    def to_json(self) -> str:
        fields = {"format": FORMAT_VERSION} | self.to_dict()
        if self.task == CLASSIFY and not self._has_frame_scaling():
            del fields["task"]
            fields["format"] = 1
        return json.dumps(fields, indent=1)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Spec":
        try:
            fields = json.loads(
                text, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
            )
            version = fields.pop("format")
            _require(version in (1, FORMAT_VERSION), f"its format is {version}; upgrade edge-har")
            names = {key: _parse_names(fields.get(key, [])) for key in ("labels", "rest")}
            return cls(**fields | names | {"input": _parse_input(**fields["input"])})
        except BadValueError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise BadValueError(f"its spec is damaged ({error!r}); convert it again") from error


def _parse_input(kind: str, **fields: Any) -> Input:
    if kind == MotionInput.kind:
        channels = tuple(Channel(**channel) for channel in fields["channels"])
        return MotionInput(channels, tuple(fields["mean"]), tuple(fields["std"]))
    fields |= {name: tuple(fields[name]) for name in ("mean", "std") if name in fields}
    kinds: dict[str, type[Input]] = {k.kind: k for k in (FrameInput, PoseInput)}
    return kinds[kind](**fields)


def _parse_finite_float(number: str) -> float | None:
    """Parse a float, mapping NaN and infinity to None so that reports are valid JSON."""
    return float(number) if math.isfinite(float(number)) else None


def _parse_names(names: Any) -> tuple[str, ...]:
    _require(isinstance(names, list), f"labels must be a list, not {names!r:.40}; convert it again")
    return tuple(names)


def _require(is_valid: bool, message: str) -> None:
    if not is_valid:
        raise BadValueError(message)


def _require_scaling(mean: tuple[float, ...], std: tuple[float, ...], channel_count: int) -> None:
    for name, values in (("mean", mean), ("std", std)):
        message = f"{name} needs 1 or {channel_count} values, one a channel"
        _require(len(values) in (1, channel_count), message)
        _require(all(abs(value) < 1e30 for value in values), f"{name} must be finite")
    _require(min(std) > 0, "std must be above zero")


def _require_count(name: str, value: int, maximum: int) -> None:
    is_valid = isinstance(value, int) and 1 <= value <= maximum
    _require(is_valid, f"{name} must be an integer from 1 to {maximum}, not {value!r}")


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    _require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
