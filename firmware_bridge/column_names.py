"""Parses a column name, from a sketch or an app, into a sensor, an axis and a unit."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

MAX_NAME_LENGTH = 200
MOTION = re.compile(r"(acc|body_acc|gravity|gyro)_[xyz]")
TIME_COLUMN_PATTERN = re.compile(
    r"time|epoch|elapsed|clock|\b(date|ticks?|(milli|micro|nano|sec|second)s)\b"
    r"|^(ts?|[mun]s)( [mun]?s)?$|[(\[][munμ]?s(ec)?[)\]]"
)
"""Matches the normalized name of a time column."""
ROW_NUMBER = re.compile(r"#|n|no|index|id|sample( \w+)?|seq\w*")

# Each table's patterns are searched for in a normalized name, and the first match is used.
# U+FFFD replaces a °, ² or µ that was not saved as UTF-8.
UNITS = {
    "m/s2": r"m ?/ ?\(?s(ec)?(\W{0,2}2|/s|\ufffd)|\bm[ .·]?s\W{0,3}2|\bmps ?2",
    "rad/s": r"\brad(ians?)?( ?/ ?s\w*| ?s|ps)?\b",
    "deg/s": r"(\bdeg(rees?)?|[°\ufffd]) ?[/ ] ?s\w*|\bdps\b|\bo/s\b",
    "mg": r"\b(mg|milli[- ]?g)\b",
    "g": r"[(\[] ?g'?s? ?[)\]]|(?<=\w)(?<!with)(?<!without) g([' ]?s)?$",
    "raw": r"\b(counts?|lsb)\b|\(raw\)",
}
_TIME_UNITS = {
    "ms": r"\b(ms|msecs?|millis\w*)\b",
    "us": r"\b([uμ]s|usecs?|micros\w*)\b|\ufffds",
    "ns": r"\b(ns|nsecs?|nanos\w*)\b",
    "s": r"\b(s|secs?|seconds?)\b",
    "min": r"\bmin(ute)?s?\b",
}
_SENSORS = {
    "mag": r"mag|compass|^m$|^[uμ] ?t(esla)?$",
    "angle": r"angle|\bori|euler|quat",
    "other": r"accur|bias|offset|jerk|drift|\bpos(ition)?\b|^(?!.*angular).*\bvel(ocity)?\b",
    "gyro": r"gyr|rotation(?! vector)|angular|omega|^(g|gy|w)$",
    "body_acc": r"(\blin|user|body|free)(.*acc|\w*( a)?$)|(without|excluding|no) g",
    "gravity": r"^(?!.*(incl|with)).*grav",
    "acc": r"acc|^ac?$|^g ?f(orce)?$",
}
_ANNOTATION = re.compile(r"[(\[](?![xyz]\b|with|no g)[^()]*[)\]]")
_FILLER = re.compile(
    r"\b(axis|values?|data|payload|samples|readings?|raw|norm|imu|sensor)\b|[\W_]+"
)
_AXES = (r"\b[xyz]\b", r"(?<!it|ma|od)(?<!erg|enc|rop|nde)[xyz]$|^[xyz](?=acc|gyr|norm|raw)")
_SENSOR_WORDS = re.compile(
    r"raw|total|body|linear|user|free|acc(el(eration|erometer)?)?|gyr(o(scope)?)?|grav(ity)?"
    r"|rotation(rate)?|angular(velocity)?"
)
_AXIS_TITLE = re.compile(r"(.*)([xyz])( \(.*\))?", re.IGNORECASE)
_COMMENT = re.compile(r'\s*(#|%|//) *([A-Za-z][\w ]*: *)?(?="?%?[^\W\d])')


class ColumnInfo(NamedTuple):
    sensor: str | None
    axis: str | None
    unit: str | None


def normalize_name(name: str) -> str:
    """Convert a name such as `userAccel_X` to `user accel x`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", normalize("NFKC", name[:MAX_NAME_LENGTH]))
    return " ".join(spaced.lower().split())


@lru_cache(1024)
def parse_column_name(name: str, default_sensor: str | None = None) -> ColumnInfo:
    """Parse a name such as `Accel_X_mg`. A bare axis name is assigned to `default_sensor`."""
    text = normalize_name(name)
    unit = find_first_match(UNITS, text)
    text = re.sub(UNITS[unit], "", text) if unit else text
    stem = _strip_filler_words(_ANNOTATION.sub("", text))
    axis = re.search(_AXES[0], stem) or re.search(_AXES[1], stem)
    remainder = _strip_filler_words(stem[: axis.start()] + stem[axis.end() :]) if axis else stem
    sensor = find_first_match(_SENSORS, remainder)
    if not remainder and (unit or not re.search(r"[(\[]\w", text)):  # x (µT) is another sensor
        sensor = default_sensor
    # The unit takes precedence, and identifies the sensor in any language.
    if sensor not in ("mag", "angle", "other") and unit in ("rad/s", "deg/s"):
        sensor = "gyro"
    elif sensor in (None, "gyro") and unit in ("m/s2", "g"):
        sensor = "acc"
    return ColumnInfo(sensor, axis and axis[0], unit)


def parse_unit(text: str) -> str | None:
    """Return the unit that matches all of `text`, such as `m/s^2` or `DPS`, or None."""
    text = normalize_name(text.lower())
    variants = (text, f"({text})")
    matches = (u for u, pattern in UNITS.items() for s in variants if re.fullmatch(pattern, s))
    return next(matches, None)


def find_time_unit(name: str) -> str | None:
    return find_first_match(_TIME_UNITS, normalize_name(name))


def is_counter_name(name: str) -> bool:
    """Return whether `name` denotes a timestamp or a row number column."""
    text = normalize_name(name)
    return bool(TIME_COLUMN_PATTERN.search(text) or ROW_NUMBER.fullmatch(text))


def expand_channel_name(name: str) -> tuple[str, ...]:
    """Return the motion channels that `name` consists of: one for `gx`, three for `gyro`.

    Any other name, such as `pulse` or `arm_acc_x`, is returned unchanged.
    """
    sensor, axis, _ = parse_column_name(name, "acc")
    words = _SENSOR_WORDS.sub("", re.sub(r"[\W_]", "", name.lower()))
    is_plain = re.fullmatch("[agw]?[xyz]|[xyz]" if axis else "a?", words)
    if is_plain and MOTION.fullmatch(f"{sensor}_x"):
        return tuple(f"{sensor}_{each}" for each in axis or "xyz")
    return (name.strip(),)


def complete_titles(titles: Sequence[str]) -> list[str]:
    """Return `titles` with the sensor before x, and the unit after z, repeated for each axis.

    ["Accel X", "Y", "Z (g)"] -> ["Accel X (g)", "Accel Y (g)", "Accel Z (g)"]
    """
    completed = list(titles)
    for index in range(len(titles) - 2):  # three bare columns in one unit of motion
        first = completed[index]
        is_triple = first[:1] == "(" and completed[index + 1 : index + 3] == [first, first]
        if is_triple and parse_unit(first[1:-1]) not in (None, "raw"):
            completed[index : index + 3] = [f"{axis} {first}" for axis in "xyz"]
    for index in range(1, len(titles)):
        previous, current = (_AXIS_TITLE.fullmatch(t) for t in completed[index - 1 : index + 1])
        is_next_axis = previous and current and (previous[2] + current[2]).lower() in ("xy", "yz")
        if previous and current and is_next_axis and current[1] in ("", previous[1]):
            completed[index] = previous[1] + current[2] + (current[3] or "")
            if current[3] and not previous[3] and current[2] in "zZ":
                for other in range(max(index - 2, 0), index):
                    completed[other] += current[3] * (completed[other][:-1] == previous[1])
    return completed


def unwrap_header(line: str) -> str:
    """Return a header without the comment around it, as in `# format: "%int(t),%float(x)"`."""
    if match := _COMMENT.match(line):
        line = re.sub(r'^"([^"]*)"$', r"\1", line[match.end() :].strip())
        return re.sub(r"%\w+\((\w+)\)", r"\1", line)
    return line


def _strip_filler_words(text: str) -> str:
    return " ".join(_FILLER.sub(" ", text).split())


def find_first_match(table: dict[str, str], text: str) -> str | None:
    return next((key for key, pattern in table.items() if re.search(pattern, text)), None)
