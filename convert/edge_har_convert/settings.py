"""Builds a spec from `convert`'s flags. Metadata missing from the model file requires a flag."""

import contextlib
import difflib
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from edge_har.errors import BadValueError
from edge_har.sensors.channels import parse_model_channels
from edge_har.spec import FrameInput, Input, MotionInput, Spec

InputShape = tuple[int | None, ...]
TimedInput = tuple[Input, int, float]
"""An input spec, its window and its rate."""

MIN_IMAGE_SIDE = 16
"""Without a sensor or video flag, an input with shorter sides is treated as reshaped samples."""
TASK_FLAG = "--task classify|multilabel|regression"
_SENSOR_FLAGS = ("units", "channels", "no_scaling")
_VIDEO_FLAGS = ("span", "color", "pixels", "resize", "interpolation")


class Settings(TypedDict, total=False):
    """The keyword arguments of `convert` and `wrap` that describe a model's input and output."""

    labels: Iterable[object] | None
    task: str | None
    hop: int | None
    rate: float | None
    window: int | None
    units: str | None
    channels: Sequence[str] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    no_scaling: bool
    span: float | None
    color: str | None
    pixels: str | None
    resize: str | None
    interpolation: str | None
    input_names: Iterable[str] | None
    output_name: str | int | None
    input_shape: Sequence[int] | None


def check_keywords(settings: Settings, function: Callable[..., Any]) -> None:
    """Raise if `function` received a keyword that is neither in `Settings` nor in its signature."""
    for name in settings.keys() - Settings.__optional_keys__:
        known = [*Settings.__annotations__, *(function.__kwdefaults__ or ())]
        (nearest,) = difflib.get_close_matches(name, known, 1, cutoff=0)
        raise BadValueError(f"{function.__name__} has no option {name}; did you mean {nearest}?")


def build_spec(settings: Settings, shape: InputShape, known: Spec | None, needs_task: bool) -> Spec:
    """Return the spec for an input of `shape`. Its task, labels and default hop are set later.

    `known` is the model's metadata. With `needs_task`, a list of missing flags includes --task.
    """
    if spec := known:
        names = *_SENSOR_FLAGS, "mean", "std", *_VIDEO_FLAGS, "rate", "window"
        if fixed := _list_given_flags(settings, *names):
            raise BadValueError(f"this model describes its own input; drop {', '.join(fixed)}")
    else:
        frames = _move_colour_axis_last(shape, settings.get("color") == "grey")
        is_video = _is_video(settings, frames)
        if is_video and frames != shape and shape[:2] == (3, 3) and len(shape) == 4:
            raise BadValueError(
                f"cannot distinguish the colour axis of {shape} from time; "
                "export the model with an input of (frames, height, width, 3)"
            )
        build, shape = (_build_video_input, frames) if is_video else (_build_sensor_input, shape)
        input_spec, window, rate = build(settings, shape, needs_task and not settings.get("task"))
        spec = Spec(input_spec, make_default_labels(2), window, 1, rate)
    return spec if (hop := settings.get("hop")) is None else replace(spec, hop=hop)


def _list_given_flags(settings: Settings, *names: str) -> list[str]:
    flags = {"--" + name.replace("_", "-"): settings.get(name) for name in names}
    return [flag for flag, x in flags.items() if x is not None and x is not False]


def _move_colour_axis_last(shape: InputShape, is_grey: bool) -> InputShape:
    """Return `shape` as (frames, height, width, colours), if it may be video in another order."""
    if not shape or shape[-1] in (1, 3):
        return shape
    if is_grey and len(shape) < 4:
        return (*shape, 1)
    for depth in (1, 3) if is_grey else (3, 1):
        if depth in (leading := list(shape[:-2])):
            leading.remove(depth)
            return (*leading, *shape[-2:], depth)
    return shape


def _is_video(settings: Settings, shape: InputShape) -> bool:
    sensor, video = (_list_given_flags(settings, *x) for x in (_SENSOR_FLAGS, _VIDEO_FLAGS))
    if sensor and video:
        raise BadValueError(f"{sensor[0]} is for sensors and {video[0]} for video; drop one")
    is_image = len(shape) in (3, 4) and shape[-1] in (1, 3)
    if video and not is_image:
        raise BadValueError(
            f"{video[0]} is for frames of 1 or 3 colours, and the model takes {shape}; "
            "add --color grey if those are frames, or pass --units, --rate and the scaling"
        )
    large = is_image and all((side or math.inf) >= MIN_IMAGE_SIDE for side in shape[-3:-1])
    return bool(video) or (large and not sensor)


def _build_video_input(settings: Settings, shape: InputShape, needs_task: bool) -> TimedInput:
    *frames, height, width, depth = shape
    if not height or not width:
        raise BadValueError(f"the frame size in {shape} is dynamic; save it with a fixed size")
    window = (frames[0] or settings.get("window")) if frames else 1
    rate, span = settings.get("rate"), settings.get("span")
    color, pixels = settings.get("color"), settings.get("pixels")
    mean, std = settings.get("mean"), settings.get("std")
    if rate is not None and span is not None:
        raise BadValueError("--rate and --span are mutually exclusive; give one")
    timed = rate is not None or span is not None
    _require_flags(
        needs_task,
        (not window, "--window N (the frames in one input)"),
        (not timed, "--rate HZ (frames a second in training) or --span SECONDS (a clip's)"),
        (depth == 3 and not color, "--color rgb|bgr (bgr if OpenCV read the frames)"),
        (not pixels, "--pixels 0..1|-1..1|0..255"),
        ((mean is None) != (std is None), "--mean M --std S together (as in training)"),
    )
    assert window and pixels
    if span is not None and not span > 0:
        raise BadValueError(f"--span must be above zero, not {span:g}")
    if depth == 3 and color == "grey":
        raise BadValueError("the model takes three colour channels; give --color rgb or bgr")
    color = color if color and depth == 3 else "grey"
    resizing = settings.get("resize") or "stretch", settings.get("interpolation") or "linear"
    input_spec = FrameInput(height, width, color, pixels, *resizing, spread=span is not None)
    input_spec = replace(input_spec, mean=_parse_numbers(mean, 0), std=_parse_numbers(std, 1))
    return input_spec, settings.get("window") or window, window / span if span else rate or 0


def _build_sensor_input(settings: Settings, shape: InputShape, needs_task: bool) -> TimedInput:
    mean, std, no_scaling = settings.get("mean"), settings.get("std"), settings.get("no_scaling")
    if no_scaling and _list_given_flags(settings, "mean", "std"):
        raise BadValueError("--no-scaling contradicts --mean and --std; drop one")
    has_scaling = no_scaling or (mean is not None and std is not None)
    window = settings.get("window") or _infer_window(settings, shape)
    choices = f": {shape[0]} or {shape[1]}" if len(shape) == 2 and all(shape) else ""
    count = _count_channels(settings, shape, window) if window else None
    rate, units = settings.get("rate"), settings.get("units")
    names = parse_names(settings.get("channels"))
    needs_names = count not in (None, 3) and not names and units != "raw"
    _require_flags(
        needs_task,
        (not window, f"--window N (the samples in one input of {shape}{choices})"),
        (rate is None, "--rate HZ (20 for WISDM, 50 for UCI-HAR)"),
        (not units and not names, "--units m/s2|g|mg|raw (raw for any other features)"),
        (not has_scaling, "--mean M --std S (as in training) or --no-scaling"),
        (needs_names, f"--channels (names for its {count} channels, such as acc,gyro or uci-har)"),
    )
    assert window and count and rate is not None
    channels = parse_model_channels(names, units, count)
    return MotionInput(channels, _parse_numbers(mean, 0), _parse_numbers(std, 1)), window, rate


def _infer_window(settings: Settings, shape: InputShape) -> int | None:
    """Return the steps of a steps × channels input, or None if it may be channels × steps."""
    if len(shape) != 2 or not shape[0] or not shape[1]:
        return None
    return shape[0] if shape[0] >= shape[1] or describes_channels(settings, shape[1]) else None


def describes_channels(settings: Settings, count: int) -> bool:
    """Return whether --channels and --units describe exactly `count` channels."""
    names, units = parse_names(settings.get("channels")), settings.get("units") or "raw"
    with contextlib.suppress(BadValueError):
        if names or units != "raw":
            return len(parse_model_channels(names, units, count)) == count
    return False


def _count_channels(settings: Settings, shape: InputShape, window: int) -> int:
    # A dynamic first axis counts groups of steps if the last axis matches the named channels.
    first, *group, last = shape if len(shape) > 2 else (1, 1)
    steps = math.prod(size or 0 for size in group)
    if not first and last and steps and window % steps == 0 and describes_channels(settings, last):
        return last
    # The window is the first axes, or an axis after the channels, or part of one flat axis.
    sizes = [size or window for size in shape]
    leading = {1, *itertools.accumulate(sizes, operator.mul)}
    flat = math.prod(sizes) in sizes and math.prod(sizes) % window == 0
    if shape.count(None) <= 1 and (window in (*leading, *sizes) or flat):
        return math.prod(sizes) // window
    raise BadValueError(f"--window {window} does not fit the model's input of {shape}")


def make_default_labels(classes: int, prefix: str = "class") -> tuple[str, ...]:
    return tuple(f"{prefix}_{number}" for number in range(classes))


def choose_default_hop(spec: Spec, stride: int = 1) -> int:
    """Return 1 for video, or the multiple of `stride` nearest to a tenth of a sensor's window."""
    return stride * max(1, round(spec.window / 10 / stride)) if spec.input.is_sensor else 1


def _require_flags(needs_task: bool, *flags: tuple[bool, str]) -> None:
    if missing := [flag for is_missing, flag in flags if is_missing]:
        missing += [TASK_FLAG] if needs_task else []
        raise BadValueError(f"the model file has no input metadata; add {'; '.join(missing)}")


def _parse_numbers(values: float | Sequence[float] | None, default: float) -> tuple[float, ...]:
    return tuple(map(float, np.ravel(default if values is None else values)))


def parse_names(names: Iterable[object] | None) -> tuple[str, ...]:
    """Parse comma-separated text, or any iterable, such as a label encoder's array of numbers."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(","))
    return () if names is None else tuple(map(str, names))


def find_channels_first_split(shape: Sequence[int], spec: Spec) -> tuple[int, int]:
    """Return `outer, channels`: an input of `shape` is (outer, channels, rest) when flattened.

    A window of steps is then (outer, rest, channels). For channels last, `channels` is 1.
    """
    if spec.input.takes_pixels:
        height, width, depth = spec.input.step_shape
        if depth == 3 != width and tuple(shape[-2:]) == (height, width) and 3 in shape:
            return math.prod(shape[: shape.index(3)]), 3
    elif spec.window in shape and spec.window not in (
        1,
        *itertools.accumulate(shape, operator.mul),
    ):
        return 1, math.prod(shape[: shape.index(spec.window)])
    return 1, 1
