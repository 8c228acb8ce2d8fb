"""Splits a sketch's lines into words and numbers, and joins the lines of one sample.

A line's shape is its words, with None for each number:

    Acceleration X: 0.1, Y: 0.2, Z: 9.8 m/s^2   ->   Acceleration X None Y None Z None m/s^2
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import groupby

Shape = tuple[bytes | None, ...]

MAX_WORDS = 2048
MAX_GROUP_LINES = 32
ANY_WORD = b"*"
WISDM_SHAPE: Shape = (ANY_WORD, ANY_WORD, None, None, None, None)
CLOCK_PREFIX = b"+00"
"""Marks a number that replaces a date or a time of day."""
_PUNCTUATION = b"\t,;:=|()[]{}<>\"'"
_TO_SPACES = bytes.maketrans(_PUNCTUATION + b"\r", b" " * len(_PUNCTUATION) + b"\n")
_BRACKETED = re.compile(rb"(?<![^\n\r,;\t])\(([\d.]+)\)(?![^\n\r,;\t])")
_NUMBER = rb"[-+]?+\d++(?:\.\d*+)?+(?:[eE][-+]?+\d++)?+"
_IS_NUMBER = re.compile(_NUMBER).fullmatch
_WISDM = re.compile(rb"\d+,[A-Za-z]+(,%b){4},?;" % _NUMBER)
_DATE = rb"(?<![\d.])\d{1,4}([-/.])\d\d?\1\d{1,4}"


def _convert_time_of_day(match: re.Match[bytes]) -> bytes:
    hours, minutes, seconds, fraction = match.groups(b"0")
    total = 3600 * int(hours) + 60 * int(minutes) + int(seconds)
    return b" %b%d.%b " % (CLOCK_PREFIX, total, fraction.replace(b",", b""))


Rewrite = tuple[re.Pattern[bytes], bytes | Callable[[re.Match[bytes]], bytes]]
REWRITES: tuple[Rewrite, ...] = (
    (re.compile(rb"\x1b\[[\d;]*+[A-Za-z]"), b""),  # a colour code
    (re.compile(_DATE + rb"[T ](?=\d\d?:\d\d)"), b""),
    (re.compile(_DATE + rb"(?=[,;\t] ?\d\d?:\d\d)"), CLOCK_PREFIX),  # a column of its own
    (
        re.compile(
            rb"(?<![\d.])(?<![A-Za-z\d]:)(\d\d?):(\d\d):(\d\d)"
            rb"(?:(?:[.:]|,(?=\d{3} ))(\d{1,9}(?:,\d{3}(?=]))?))?(?:Z|[-+]\d\d:?\d\d)?(?: ->)?"
        ),
        _convert_time_of_day,
    ),
    (  # decimal commas
        re.compile(rb"(?m)^(?=.*\d,\d)[-\d]++(,\d++)?([;\t] ?[-\d]++(,\d++)?)++(?=[;\t \r]*$)"),
        lambda match: match[0].replace(b",", b"."),
    ),
    (  # decimal commas after axis labels
        re.compile(rb"(?im)^([^\d,\n]{0,40}[xyz] ?[:=] *+-?\d++,\d++){3,}+(?=[^\d,\n]*+$)"),
        lambda match: match[0].replace(b",", b"."),
    ),
    (re.compile(rb"(?m)^>(\w++):(\d++):"), rb"time \2 \1 "),  # a timestamp after the label
    # A unit that is attached to its number.
    (re.compile(rb"(?<![\w.^/+-])(%b)(?=[A-Za-z%%\xb0\xc2])" % _NUMBER), rb"\1 "),
    # A labelled value with no line end, and then a vector with its unit.
    (
        re.compile(
            rb"(?m)^([A-Za-z ]++: *+%b ?[^\d\s-]++)(?= *+(%b ++){3}[^\d\s-])" % (_NUMBER, _NUMBER)
        ),
        rb"\1\n",
    ),
)
"""Each makes decorated lines plain. Only those that change a stream's first lines stay in use."""


def normalize_separators(text: bytes) -> bytes:
    """Return `text` with each separator replaced by a space. The length is unchanged."""
    if b"(" in text:  # spreadsheets write a negative number as (0.5)
        text = _BRACKETED.sub(rb"-\1 ", text)
    return text.translate(_TO_SPACES)


def get_line_shape(line: bytes) -> Shape:
    """Return the shape of `line`, or an empty tuple if it has over MAX_WORDS words."""
    if _WISDM.match(line):
        return WISDM_SHAPE
    shape = tuple(None if _IS_NUMBER(word) else word for word in normalize_separators(line).split())
    return shape if len(shape) - shape.count(None) <= MAX_WORDS else ()


def build_pattern(shape: Shape) -> bytes:
    """Return the pattern of a line of `shape`, after `normalize_separators`."""
    parts = []
    for word, group in groupby(shape):
        field = _NUMBER if word is None else rb"\S++" if word == ANY_WORD else re.escape(word)
        count = len(list(group))
        # Unrolled, a few fields match faster than a counted repeat.
        unrolled = b" ++".join([field] * count) if count <= 16 else None
        parts.append(unrolled or b"%b(?: ++%b){%d}+" % (field, field, count - 1))
    return b" ++".join(parts)


def find_repeating_group(shapes: Sequence[Shape]) -> Sequence[Shape]:
    """Return the shortest sequence that repeats through most of `shapes`, or an empty sequence."""
    for period in range(1, min(MAX_GROUP_LINES, len(shapes) // 2) + 1):
        repeats = [a == b for a, b in zip(shapes, shapes[period:], strict=False)]
        if sum(repeats) > 0.85 * len(repeats):
            groups = Counter(tuple(shapes[i : i + period]) for i in range(len(repeats) + 1))
            return next(g for g, count in groups.items() if 2 * count >= max(groups.values()))
    return ()


class LineJoiner:
    """Joins each sequence of `members` into one line, and drops lines of an `ignored` shape.

    Any other line passes through, as do the lines of an incomplete sequence.
    """

    def __init__(self, members: Sequence[Shape], ignored: Collection[Shape]) -> None:
        shapes = list(dict.fromkeys([*members, *ignored]))
        choices = b"|".join(b"(%b) *+$" % build_pattern(shape) for shape in shapes)
        self._pattern = re.compile(rb"(?m)^ *+(?:%b|\S.*)" % choices)
        self._sequence = [shapes.index(shape) + 1 for shape in members]
        self.pending: list[bytes] = []

    def join_lines(self, text: bytes) -> bytes:
        lines, pending, sequence = [], self.pending, self._sequence
        for match in self._pattern.finditer(normalize_separators(text)):
            if (index := match.lastindex) is None:
                lines.append(text[match.start() : match.end()])
            elif index == sequence[len(pending)]:
                pending.append(match[0])
                if len(pending) == len(sequence):
                    lines.append(b" ".join(pending))
                    pending.clear()
            elif index in sequence:  # a line was lost, so the others belong to two samples
                lines += [b"? " + b" ".join(pending)] if pending else []
                pending[:] = [match[0]] if index == sequence[0] else []
        return b"\n".join([*lines, b""])
