"""Finds the title of each number in a sketch's lines, and parses those lines in bulk."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from firmware_bridge import column_names, line_shapes
from firmware_bridge.column_names import find_time_unit, is_counter_name, parse_column_name
from firmware_bridge.errors import EdgeHarError
from firmware_bridge.line_shapes import ANY_WORD, WISDM_SHAPE, Shape, normalize_separators
from firmware_bridge.samples import Doubles, Layout
from firmware_bridge.schema import infer_schema

MAX_HEADER_LABELS = 64
_VECTORS = ("acc", "body_acc", "gravity", "gyro", "mag")
_NON_FINITE = frozenset({b"nan", b"inf", b"ovf"})
_WISDM_TITLES = ["time (ns)", "x (m/s2)", "y (m/s2)", "z (m/s2)"]

Line = tuple[Shape, bytes]


class LineFormat:
    """The format of the samples that include lines of `shape`, inferred from `history`."""

    def __init__(self, shape: Shape, history: Sequence[Line]) -> None:
        shapes = [each for each, _ in history]
        start = shapes.index(shape)
        counts = Counter(filter(None, shapes[start:]))
        max_count = max(count for each, count in counts.items() if None in each)
        # Lines of one shape may follow several headings, so other lines can be a few times rarer.
        frequent = {s: n / max_count for s, n in counts.items() if n > max(1, max_count / 5)}
        recent = shapes[max(0, start - line_shapes.MAX_GROUP_LINES) :]
        group = _find_sample_lines(recent, frequent)
        group = group if any(None in each for each in group) else [shape]
        members, titles = _select_members(group)
        self.first_index = next(i for i, each in enumerate(shapes) if each == members[0])
        """The index in `history` of the first line of the first sample."""
        banners = [_decode_banner(line) for _, line in history[: self.first_index]]
        self.record_end = b";" if shape == WISDM_SHAPE else b"\n"
        self._shape = shape = tuple(chain(*members))
        lines = [line for each, line in history if each == shape]
        self.joiner = None
        ignored = [s for s in frequent if s not in members and _NON_FINITE.isdisjoint(s)]
        if ignored or len(members) > 1:
            self.joiner = line_shapes.LineJoiner(members, ignored)
        if self.joiner:
            lines = self.joiner.join_lines(b"".join(line for _, line in history)).splitlines()
            lines = [line for line in lines if line_shapes.get_line_shape(line) == shape]
            self.joiner.pending.clear()
        examples = [normalize_separators(line.split(self.record_end)[0]) for line in lines]
        self.example_count = len(examples)
        self.is_first_truncated = not self.joiner and _is_first_line_truncated(examples)
        table = self._parse_numbers(b" ".join(examples[self.is_first_truncated :]))

        header = _find_header(banners, len(shape), len(titles)) if len(members) == 1 else []
        has_labels = any(not re.fullmatch(r"([xyz] )?\(.*\)|", title) for title in titles)
        if len(header) == len(shape) and shape[0] is None and shape[-2:-1] == (None,):
            self._shape = tuple(word and ANY_WORD for word in shape)  # a column of text
            titles = [name for name, word in zip(header, shape, strict=True) if word is None]
            has_labels, header = False, []
        elif has_labels:
            header = []
        names = [""] * (len(titles) - len(header)) + header  # a header may omit the timestamp
        if header and len(names) == len(titles):
            titles = [f"{n} {t.lstrip('xyz ')}".strip() for n, t in zip(names, titles, strict=True)]
        words = examples[-1].split() if examples else []
        numbers = (word for word, kind in zip(words, shape, strict=False) if kind is None)
        clocks = [i for i, word in enumerate(numbers) if word.startswith(line_shapes.CLOCK_PREFIX)]
        titles = ["time (s)" if index in clocks else title for index, title in enumerate(titles)]
        pattern = line_shapes.build_pattern(self._shape)
        self.block_pattern = re.compile(rb"(?m)^(?: *+%b *+\n\s*+)++" % pattern)
        """Matches consecutive lines of this format, after `normalize_separators`."""
        self._has_labels, banner = has_labels, _find_sensor_banner(banners)
        schema = infer_schema(dict(enumerate(titles)), lambda index: table[:, index], banner)
        self.is_tentative, self._channel_indices = schema.is_tentative, list(schema.channels)
        if self.joiner:  # the order of lines depends on where the stream was joined
            self._channel_indices.sort(key=lambda index: schema.channels[index][0][:4] != "acc_")
        omitted = set(range(len(titles) - len(header))) if header else set()
        self.error = None
        if len(header) > len(titles) or not omitted <= set(schema.counters):
            cause = f"its header has {len(header)} columns and its lines have {len(titles)}"
            self.error = EdgeHarError(cause, "print a number in every column")
        self._time_index = _select_time_index(table, schema.counters, clocks, titles)
        self._is_reordered = self._channel_indices != list(range(len(titles)))
        self.layout = self._build_layout(
            titles, [schema.channels[i] for i in self._channel_indices], banner
        )
        names = list(self.layout.names)
        simple = {name for name in names if " " not in name and not name.startswith("feature_")}
        has_axes = any(parse_column_name(name).sensor in _VECTORS for name in simple)
        is_named = len(simple) >= 3 and (has_axes or len(simple) == len(names))
        self.is_data = bool(names and examples) and (is_named or not has_labels)
        """False for text with a number in it, such as a progress message."""

    def parse_block(self, block: bytes) -> tuple[Doubles, Doubles | None]:
        """Return the values and timestamps in `block`, a match of `block_pattern`."""
        table = self._parse_numbers(block)
        values = table[:, self._channel_indices] if self._is_reordered else table
        return values, None if self._time_index is None else table[:, self._time_index]

    def is_contradicted_by(self, line: bytes) -> bool:
        """Return whether `line` announces another sensor, whose lines would have this shape."""
        if self._has_labels or b" in " not in line:
            return False
        sensor, _, unit = parse_column_name(line.decode(errors="replace").strip())
        return bool(sensor and unit) and f"{sensor}_x" not in self.layout.names

    def _build_layout(
        self, titles: list[str], channels: list[tuple[str, str | None]], banner: str
    ) -> Layout:
        sensor, _, unit = parse_column_name(banner)
        units = tuple(own or (unit if name[:-2] == sensor else None) for name, own in channels)
        fields = [word for word in self._shape if word in (None, ANY_WORD)]
        positions = [position for position, word in enumerate(fields) if word is None]
        selectors: dict[str, int] = {}
        for channel, index in enumerate(self._channel_indices):
            selectors |= {f"#{positions[index]}": channel, titles[index].casefold(): channel}
        time_unit = None if self._time_index is None else find_time_unit(titles[self._time_index])
        names = tuple(name for name, _ in channels)
        return Layout(names, units, any(titles), time_unit=time_unit, selectors=selectors)

    def _parse_numbers(self, block: bytes) -> Doubles:
        words, width = block.split(), len(self._shape)
        if any(self._shape):
            for position in reversed(range(width)):
                if self._shape[position]:
                    del words[position::width]
                    width -= 1
        return np.fromiter(map(float, words), np.float64, len(words)).reshape(-1, width)


def _find_sample_lines(shapes: list[Shape], frequencies: dict[Shape, float]) -> list[Shape]:
    """Return the line shapes that repeat once per sample, starting at a sensor's first line."""
    if len(frequencies) < 2:
        return list(frequencies)
    titles = {shape: _parse_titles(shape) for shape in frequencies}
    regular = {
        shape
        for shape, frequency in frequencies.items()
        if frequency > 0.7 or None not in shape or any(map(_is_required_column, titles[shape]))
    }
    group = list(line_shapes.find_repeating_group([s for s in shapes if s in regular]))
    with_axes = [shape for shape in titles if any(map(_is_acceleration, titles[shape]))]
    numeric = [shape for shape in group if None in shape]
    has_headings = any(_parse_heading(shape, len(set(group)) > 2) for shape in group)
    if not numeric or (not has_headings and any(group.count(s) > 1 for s in with_axes or group)):
        group = with_axes  # the other lines come at a rate of their own
    for _ in group:
        previous, first = (
            "".join(parse_column_name(title).axis or "" for title in _parse_titles(group[index]))
            for index in (-1, 0)
        )
        follows_heading = None in group[0] and _parse_heading(group[-1], False)
        if previous[-1:] + first[:1] not in ("xy", "yz") and not follows_heading:
            break
        group = group[1:] + group[:1]
    return group


def _select_members(group: list[Shape]) -> tuple[list[Shape], list[str]]:
    """Return the lines of `group` that form one sample, and the titles of their numbers."""
    numeric = [shape for shape in group if None in shape]
    lines, heading = list[tuple[Shape, list[str]]](), ""
    for shape in group:
        if None not in shape:
            heading = _parse_heading(shape, len(set(numeric)) < len(numeric))
        if None in shape or heading:
            lines.append((shape, _parse_titles(shape, heading)))
    if not any(_is_acceleration(title) for _, titles in lines for title in titles):
        lines = [(shape, list(map(_strip_log_prefix, titles))) for shape, titles in lines]
    if any(_is_acceleration(title) for _, titles in lines for title in titles):
        # A status line may change its words later, and must not invalidate the samples.
        essential = {shape for shape, titles in lines if any(map(_is_required_column, titles))}
        lines = [(shape, titles) for shape, titles in lines if shape in essential or not titles]
    return [shape for shape, _ in lines], [title for _, titles in lines for title in titles]


def _parse_heading(shape: Shape, allow_unknown: bool) -> str:
    text = "" if None in shape else b" ".join(filter(None, shape)).decode(errors="replace")
    text = re.sub(r"(?i) x y z\b", "", text)
    return text if parse_column_name(text).sensor or (allow_unknown and text[:1].isalpha()) else ""


def _parse_titles(shape: Shape, heading: str = "") -> list[str]:
    """Return a title for each number in `shape`: its label and unit, with the sensor's name."""
    if shape == WISDM_SHAPE:
        return _WISDM_TITLES
    words = [word.decode(errors="replace") if word else None for word in shape]
    labels, units = [""], dict[int, str]()
    has_suffixes = words[0] is None and all(map(_parse_any_unit, filter(None, words)))
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word is None:
            labels.append("")
            continue
        may_be_unit = len(labels) > 1 and not labels[-1]
        may_be_unit &= following is not None or has_suffixes or "/" in word
        if may_be_unit and (unit := _parse_any_unit(word)):
            units[len(labels) - 2] = unit
        else:
            labels[-1] = f"{labels[-1]} {word}".lstrip()
    if parse_column_name(suffix := labels.pop()).sensor:  # as in "X: 1 Y: 2 Z: 3 uT"
        heading = suffix
    _label_vectors(labels, units, heading)
    return column_names.complete_titles(list(_compose_titles(labels, units, heading)))


def _parse_any_unit(word: str) -> str | None:
    return column_names.parse_unit(word) or find_time_unit(word)


def _label_vectors(labels: list[str], units: dict[int, str], heading: str) -> None:
    """Add axes to three bare numbers that follow a sensor's name or precede a unit, in place."""
    for index in range(len(labels) - 2):
        label = labels[index]
        if any(labels[index + 1 : index + 3]) or not (label or heading or index + 2 in units):
            continue
        sensor, axis, _ = parse_column_name(label or heading)
        is_triple = labels[index + 3 : index + 4] != [""]
        has_unit = units.get(index + 2) in column_names.UNITS and index + 3 not in units
        if (sensor and is_triple) or (has_unit and not units.keys() & {index, index + 1}):
            labels[index : index + 3] = [f"{label if sensor else ''} {a}".strip() for a in "xyz"]
        elif not axis and not is_counter_name(label):  # a tag, such as $IMU
            labels[index] = ""


def _compose_titles(labels: list[str], units: dict[int, str], heading: str) -> Iterator[str]:
    heading_unit = parse_column_name(heading).unit
    for index, label in enumerate(labels):
        unit = units.get(index)
        if parse_column_name(short := _strip_log_prefix(label)).sensor:
            label = short
        if heading and re.fullmatch(r"[xyzXYZ]\d?", label):
            label, unit = f"{heading} {label[0]}", unit or heading_unit
        elif parse_column_name(label).axis:  # a label that names its own sensor
            heading = ""
        yield f"{label} ({unit})".lstrip() if unit else label


def _strip_log_prefix(title: str) -> str:
    """Convert a title such as `main ax` to `ax`, if the other words name no sensor."""
    sensor, axis, _ = parse_column_name(title)
    return re.sub(r"^[^(]* (?=[^(])", "", title) if axis and not sensor else title


def _is_acceleration(title: str) -> bool:
    sensor, axis, _ = parse_column_name(title, "acc")
    return sensor == "acc" and bool(axis)


def _is_required_column(title: str) -> bool:
    sensor, axis, _ = parse_column_name(title, "acc")
    return (sensor in _VECTORS and bool(axis)) or is_counter_name(title)


def _decode_banner(line: bytes) -> str:
    text = re.sub(rb"^[ \[]*%b\S* \]?" % re.escape(line_shapes.CLOCK_PREFIX), b"", line)
    return text.decode(errors="replace").strip()


def _find_header(banners: Sequence[str], *widths: int) -> list[str]:
    """Return the fields of the latest banner whose width is in `widths`, or that has three axes."""
    mismatched: list[str] = []
    for banner in map(column_names.unwrap_header, reversed(banners)):
        fields = [field.strip(' ":#') for field in re.split(r"[,;\t|]", banner.strip(",;\t "))]
        delimited = len(fields) > 1
        fields = fields if delimited else re.split(r"[: ]+(?![(\[])", banner.strip(": "))
        if None in line_shapes.get_line_shape(" ".join(fields[:MAX_HEADER_LABELS]).encode()):
            continue
        axes = {parse_column_name(field).axis for field in fields[:MAX_HEADER_LABELS]}
        has_axes = axes >= {"x", "y", "z"}
        # With spaces alone, only channel names distinguish a header from prose.
        is_distinct = delimited and len(set(fields)) == len(fields)
        if len(fields) in widths and all(fields) and (is_distinct or has_axes):
            return fields
        if delimited and has_axes:
            mismatched = mismatched or fields
    return mismatched


def _find_sensor_banner(banners: Sequence[str]) -> str:
    """Return a banner such as "Gyroscope in degrees/second", for acceleration if there is one."""
    by_sensor = {parse_column_name(text).sensor: text for text in banners if " in " in text}
    return by_sensor.get("acc") or next((text for key, text in by_sensor.items() if key), "")


def _select_time_index(
    table: Doubles, counters: list[int], clocks: list[int], titles: list[str]
) -> int | None:
    """Return the timestamp column among `counters`, excluding times of day with duplicates."""

    def rank_counter(index: int) -> tuple[bool, ...]:
        steps = np.diff(table[:, index].clip(-1e30, 1e30))
        return bool((steps > 0).any()), bool((steps != 1).any()), index not in clocks

    usable = [
        index
        for index in counters
        if (index not in clocks or np.diff(table[:, index]).all())
        and not column_names.ROW_NUMBER.fullmatch(column_names.normalize_name(titles[index]))
    ]
    return max(usable, key=rank_counter, default=None)


def _is_first_line_truncated(lines: list[bytes]) -> bool:
    """Return whether only line 0 starts with an integer, as when `0.51` is truncated to `51`."""
    has_point = [b"." in line.split()[0] for line in lines]
    return len(has_point) > 3 and not has_point[0] and all(has_point[1:])
