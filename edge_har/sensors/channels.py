"""The names and units of sensor channels."""

import math
import re
from collections.abc import Mapping, Sequence

from edge_har.errors import BadValueError, EdgeHarError
from edge_har.spec import Channel
from firmware_bridge.column_names import UNITS, expand_channel_name, parse_unit

RAW = "raw"
GRAVITY = 9.80665
ACCELERATION_UNITS = {"g": 1.0, "mg": 1e-3, "m/s2": 1 / GRAVITY}
ROTATION_UNITS = {"deg/s": 1.0, "rad/s": 180 / math.pi}
"""Each unit's value in g or in deg/s."""
UNIT_KINDS = (ACCELERATION_UNITS, ROTATION_UNITS)

GROUPS = {
    group: tuple(f"{group}_{axis}" for axis in "xyz")
    for group in ("acc", "body_acc", "gravity", "gyro")
}
MAGNITUDE = "acc_magnitude"
UCI_HAR = {9: ("body_acc", "gyro", "acc"), 6: ("body_acc", "gyro")}


def parse_model_channels(
    names: Sequence[str] | None, units: str | None, count: int
) -> tuple[Channel, ...]:
    """Parse `convert`'s `--channels` and `--units` into a model's `count` input channels."""
    stated = parse_units(units)
    if names and [_normalize_name(name) for name in names] == ["ucihar"]:
        if count not in UCI_HAR:
            raise BadValueError(f"uci-har means 9 or 6 channels, but the model takes {count}")
        names = UCI_HAR[count]
        if set(stated) <= {"g", "rad/s"}:
            stated = ["g", "rad/s"]
    if not names and set(stated) == {RAW}:
        names = [f"feature_{index}" for index in range(count)]
    entries = [_expand_channel_name(name) for name in names or ["acc"]]
    channels = [name for entry in entries for name in entry]
    if len(channels) != count:
        raise BadValueError(
            f"the model takes {count} channels, not {len(channels)} ({', '.join(channels)}); name "
            "them with --channels, as in acc,gyro or uci-har, or pass --units raw for any features"
        )
    if len(set(channels)) < count:
        raise BadValueError(f"--channels names a channel twice: {', '.join(channels)}")
    if len(stated) == len(entries) and (RAW in stated or _has_conflicting_units(stated)):
        stated = [unit for unit, entry in zip(stated, entries, strict=True) for _ in entry]
    result = tuple(map(Channel, channels, assign_units(channels, stated)))
    for channel in result:
        if channel.unit is None:
            choices = " or ".join(get_channel_units(channel.name)) or "raw, for an unknown channel"
            raise BadValueError(f"{channel.name} needs a unit; add to --units: {choices}")
    return result


def parse_units(units: str | None) -> list[str]:
    """Parse a flag such as `m/s^2,dps` into canonical unit names."""
    return [_normalize_unit(unit) for unit in units.split(",")] if units else []


def assign_units(names: Sequence[str], units: Sequence[str]) -> list[str | None]:
    """Return each channel's unit. `units` has one entry per channel or per channel type."""
    if len(units) == len(names) and (len(set(units)) < len(units) or _has_conflicting_units(units)):
        for name, unit in zip(names, units, strict=True):
            if unit != RAW and unit not in get_channel_units(name):
                raise BadValueError(f"{name} cannot be in {unit}; check the order of --units")
        return list(units)
    if _has_conflicting_units(units):
        raise BadValueError(f"--units needs one unit for each kind, or each of {', '.join(names)}")
    fallback = RAW if RAW in units else None
    return [next((u for u in units if u in get_channel_units(name)), fallback) for name in names]


def choose_columns(
    names: Sequence[str],
    choices: str | Sequence[str] | None,
    selectors: Mapping[str, int] | None = None,
) -> dict[int, str]:
    """Return the channel name for each column index that `--columns` selects.

    `choices` are column names or `#N`, for acceleration and then the gyroscope. `channel=column`
    names any other channel. Without `choices`, every column is selected, under a unique name.
    `selectors` maps each title and `#N` to an index, where N is not the index in `names`.
    """
    indices = dict(selectors or {f"#{index}": index for index in range(len(names))})
    if not choices:
        return dict(enumerate(deduplicate_names(names, [key for key in indices if key[:1] == "#"])))
    choices = choices.split(",") if isinstance(choices, str) else choices
    indices |= {name.casefold(): index for index, name in enumerate(names)}
    defaults = [*GROUPS["acc"], *GROUPS["gyro"], *(f"feature_{i}" for i in range(6, len(choices)))]
    chosen = {}
    for choice, default in zip(choices, defaults, strict=False):
        channel, _, column = map(str.strip, choice.rpartition("="))
        if column.casefold() not in indices:
            raise BadValueError(f"no column {column!r}; pass #N or one of: {', '.join(names)}")
        chosen[indices[column.casefold()]] = _parse_single_channel(channel) if channel else default
    if len(set(chosen.values())) < len(choices):
        raise BadValueError("--columns names a column or a channel twice; pass each once")
    return chosen


def deduplicate_names(names: Sequence[str], titles: Sequence[str]) -> list[str]:
    """Return `names` with `#N` appended to duplicates. Raise if two are accelerometers."""
    for index, name in enumerate(names):
        if name in GROUPS["acc"] and (first := names.index(name)) != index:
            cause = f"both {titles[first]!r} and {titles[index]!r} look like {name}"
            raise EdgeHarError(cause, "select one with --columns X,Y,Z, by name or as #N from 0")
    first_indices = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first_indices[name] == i else f"{name} #{i}" for i, name in enumerate(names)]


def get_channel_units(name: str) -> dict[str, float]:
    """Return the valid units of the channel `name`; the result is empty for an unknown channel."""
    if name in GROUPS["gyro"]:
        return ROTATION_UNITS
    is_known = name == MAGNITUDE or any(name in group for group in GROUPS.values())
    return ACCELERATION_UNITS if is_known else {}


def _has_conflicting_units(units: Sequence[str]) -> bool:
    return any(len(kind.keys() & units) > 1 for kind in UNIT_KINDS)


def _normalize_unit(text: str) -> str:
    if unit := parse_unit(text):
        return unit
    raise BadValueError(f"unknown unit {text!r}; use {', '.join(UNITS)}")


def _expand_channel_name(name: str) -> tuple[str, ...]:
    """Return the channel names for one entry of `--channels`."""
    word = _normalize_name(name)
    if not word:
        raise BadValueError("--channels has an empty name; separate the names with single commas")
    is_magnitude = re.fullmatch(r"(total)?(a|acc\w*)?magnitude|accmag", word)
    return (MAGNITUDE,) if is_magnitude else expand_channel_name(name)


def _parse_single_channel(name: str) -> str:
    expanded = expand_channel_name(name)
    return expanded[0] if len(expanded) == 1 else name


def _normalize_name(text: str) -> str:
    return re.sub(r"[\s_^*.-]", "", text.lower())
