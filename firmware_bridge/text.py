"""Decodes the text lines that unmodified sketches print."""

import logging
import re
from codecs import BOM_UTF8
from collections import Counter, deque

import numpy as np

from firmware_bridge.errors import EdgeHarError
from firmware_bridge.line_format import Line, LineFormat
from firmware_bridge.line_shapes import REWRITES, Rewrite, get_line_shape, normalize_separators
from firmware_bridge.samples import MAX_VALUE, DecodedChunk

log = logging.getLogger(__name__)

MAX_LINE = 1 << 18
DETECTION_SAMPLES, EVIDENCE_SAMPLES = 12, 48
"""The samples that determine a format: the larger count, if values must identify the columns."""
MAX_HISTORY_LINES = 600
"""Enough for the banners, and for samples that span many lines."""
GAP_BAD_LINES = 5
_MINUS = "\N{MINUS SIGN}".encode()
_AMBIGUITY_MESSAGE = "two sensors use the same line format; print both on one line, or label each"
_BOOT = re.compile(rb"rst:0x|rst cause|^Started|sample rate|MPU6050 (test|Found)|Python v\d", re.I)


class TextDecoder:
    """Decodes lines, independently of how the bytes are split. The first lines set the format."""

    def __init__(self) -> None:
        self.rejected = 0
        """The number of lines that were not samples, excluding banners before the first sample."""
        self._format: LineFormat | None = None
        self._pending = b""
        self._in_partial_line = False
        self._history: deque[Line] = deque(maxlen=MAX_HISTORY_LINES)
        self._rewrites: list[Rewrite] = []
        self._rewrite_counts: Counter[Rewrite] = Counter()
        self._retry_countdown = 0
        self._bad_line_count = 0
        self._gap = self._has_warned = False

    @property
    def has_format(self) -> bool:
        return self._format is not None

    def feed(self, data: bytes) -> list[DecodedChunk]:
        text = self._pending + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        text, self._pending = text[:end].replace(_MINUS, b"-"), text[end:]
        if text and self._in_partial_line:
            self._in_partial_line = False
            first = text.splitlines()[0]
            if None in get_line_shape(first):  # a line with no numbers may still be the header
                self.rejected += 1
                text = text[len(first) :]
        if len(self._pending) > MAX_LINE:
            self.interrupt(has_loss=True)
        if not self._format:
            return self._infer_format(text)
        return self._parse_lines(self._format, self._rewrite_text(text))

    def interrupt(self, has_loss: bool) -> None:
        """Discard a partial line. With `has_loss`, the stream may resume in mid-line."""
        self._in_partial_line |= has_loss or bool(self._pending)
        self._pending = b""
        if has_loss:
            if self._format and self._format.joiner:
                self._format.joiner.pending.clear()
            banners = (entry for entry in self._history if None not in entry[0])
            self._history = deque(banners, MAX_HISTORY_LINES)

    def finish(self) -> list[DecodedChunk]:
        """Terminate the last line at the end of the input, and return the remaining samples."""
        chunks = self.feed(b"\n")
        counts = Counter(shape for shape, _ in self._history if None in shape)
        formats = (LineFormat(shape, list(self._history)) for shape, _ in counts.most_common(8))
        line_format = next((each for each in formats if each.is_data), None)
        return self._start_parsing(line_format, b"") if line_format else chunks

    def _infer_format(self, text: bytes) -> list[DecodedChunk]:
        lines = text.removeprefix(BOM_UTF8).splitlines(keepends=True)
        for index, line in enumerate(lines):
            for rewrite in REWRITES if not line.isspace() else ():
                line, count = rewrite[0].subn(rewrite[1], line)
                self._rewrite_counts[rewrite] += bool(count)
            formats = [self._add_line(part) for part in line.splitlines(True) if part.strip()]
            if line_format := next(filter(None, formats), None):
                return self._start_parsing(line_format, b"".join(lines[index + 1 :]))
        return []

    def _add_line(self, line: bytes) -> LineFormat | None:
        """Append `line` to the history, and return the format if enough samples confirm it."""
        shape = get_line_shape(line)
        self._history.append((shape, line))
        self._retry_countdown -= 1
        if None not in shape or self._retry_countdown > 0:
            return None
        if sum(shape == other for other, _ in self._history) < DETECTION_SAMPLES:
            return None
        line_format = LineFormat(shape, list(self._history))
        required_count = EVIDENCE_SAMPLES if line_format.is_tentative else DETECTION_SAMPLES
        is_full = len(self._history) == MAX_HISTORY_LINES and line_format.first_index < 32
        if line_format.is_data and (line_format.example_count >= required_count or is_full):
            return line_format
        self._retry_countdown = max(DETECTION_SAMPLES, len(self._history) // 4)
        return None

    def _start_parsing(self, line_format: LineFormat, remainder: bytes) -> list[DecodedChunk]:
        """Parse the buffered history with `line_format` from its first sample, then `remainder`."""
        if line_format.error:
            raise line_format.error
        first = line_format.first_index + line_format.is_first_truncated
        text = b"".join(line for _, line in list(self._history)[first:])
        self._format, min_count = line_format, line_format.example_count / 2
        self._rewrites = [each for each in REWRITES if self._rewrite_counts[each] > min_count]
        self._history.clear()
        return self._parse_lines(line_format, text + self._rewrite_text(remainder))

    def _rewrite_text(self, text: bytes) -> bytes:
        for pattern, replacement in self._rewrites:
            text = pattern.sub(replacement, text)
        return text

    def _parse_lines(self, line_format: LineFormat, text: bytes) -> list[DecodedChunk]:
        text = text.replace(line_format.record_end, b"\n")
        if line_format.joiner:
            text = line_format.joiner.join_lines(text)
        chunks, blocks, position = list[DecodedChunk](), list[bytes](), 0
        for match in line_format.block_pattern.finditer(normalize_separators(text)):
            if match.start() > position:
                self._reject_lines(line_format, text[position : match.start()])
            if self._bad_line_count >= GAP_BAD_LINES:
                chunks += self._build_chunks(line_format, blocks)
                blocks, self._gap = [], True
            blocks.append(match[0])
            position, self._bad_line_count = match.end(), 0
        if position < len(text):
            self._reject_lines(line_format, text[position:])
        return chunks + self._build_chunks(line_format, blocks)

    def _reject_lines(self, line_format: LineFormat, text: bytes) -> None:
        for line in filter(bytes.strip, text.splitlines()):
            self.rejected += 1
            if _BOOT.search(line) and self._bad_line_count < GAP_BAD_LINES:
                log.warning("the board was reset")
                self._bad_line_count = GAP_BAD_LINES
            self._bad_line_count += 1
            if self._bad_line_count == GAP_BAD_LINES and not self._has_warned:
                example = line[:80].decode("latin-1")
                log.warning("skipping lines that are not samples, such as %a", example)
                self._has_warned = True
            if line_format.is_contradicted_by(line):
                raise EdgeHarError(_AMBIGUITY_MESSAGE)

    def _build_chunks(self, line_format: LineFormat, blocks: list[bytes]) -> list[DecodedChunk]:
        if not blocks:
            return []
        values, timestamps = line_format.parse_block(b"".join(blocks))
        if timestamps is not None or np.abs(values).max() > MAX_VALUE:
            is_valid = np.abs(values).max(axis=1) <= MAX_VALUE
            if timestamps is not None:  # a record of zeros, time included, is a logger's dropout
                is_valid &= (timestamps != 0) | values.any(axis=1)
                is_valid &= np.abs(timestamps) <= MAX_VALUE
                timestamps = timestamps[is_valid]
            self.rejected += len(values) - int(is_valid.sum())
            values = values[is_valid]
        if not len(values):
            return []
        gap, self._gap = self._gap, False
        return [DecodedChunk(values.astype(np.float32), timestamps, gap, layout=line_format.layout)]
