"""A board on a serial port, a program on standard input, or the simulated wearer."""

import itertools
import logging
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from io import BufferedIOBase, UnsupportedOperation
from pathlib import Path
from typing import TextIO, cast

from edge_har._utils.archives import prefix_errors
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sources.base import Chunk, Source
from edge_har.spec import MAX_RATE, Channel
from firmware_bridge import protocol, timestamps
from firmware_bridge.clock import Clock
from firmware_bridge.decoder import Decoder
from firmware_bridge.diagnostics import NoSampleMonitor
from firmware_bridge.samples import DecodedChunk, Layout
from firmware_bridge.serial_link import PipeLink, SerialLink

log = logging.getLogger(__name__)

STDIN, SIMULATED = "-", "simulated"
DEFAULT_BAUD = 115200
SILENCE_SECONDS = 2.0
EARLY_SECONDS = 0.005
"""Each sleep ends this much early, so that wake-ups converge on the last sample of a window."""
BURST_SECONDS = 0.1
"""The typical duration of a burst. Any further lateness is subtracted from the next sleep."""
_PORT_NAME = re.compile(r"/dev/(tty|cu\.|serial|pts/|rfcomm)|(\\\\\.\\)?(?i:COM)\d+$|\w+://")


def is_board(name: str) -> bool:
    """Return whether BoardSource handles `name`, even if the port is disconnected."""
    return name in (STDIN, SIMULATED) or bool(_PORT_NAME.match(name)) or Path(name).is_char_device()


def _is_regular_file(stream: TextIO) -> bool:
    """Return whether `stream` is a file. On Windows, pipes and consoles are `seekable` too."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except UnsupportedOperation:  # an in-memory stream
        return stream.seekable()


class BoardSource(Source):
    """Reads a port, a pyserial URL, `-` or `simulated`. See docs/boards.md for the formats.

    `rate` overrides the stated or measured rate. `hop` is the seconds between predictions: after
    `send_prediction`, the link sleeps for that long, which saves CPU time.
    """

    live = True

    def __init__(
        self, name: str, *, baud: int | None = None, rate: float | None = None, hop: float = 0.0
    ) -> None:
        super().__init__(name)
        if rate is not None and not 0 < rate <= MAX_RATE:
            raise BadValueError(f"--rate must be above 0 and at most {MAX_RATE} Hz, not {rate}")
        baud = DEFAULT_BAUD if baud is None else baud
        if baud <= 0:
            raise BadValueError(f"--baud must match the sketch's Serial.begin, not {baud}")
        self._decoder, self._clock = Decoder(), Clock(rate)
        self._monitor = NoSampleMonitor(name, None if name == STDIN else baud, 2 * SILENCE_SECONDS)
        self._layout: Layout | None = None
        self._gap, self._hop, self._arrival, self._dropped_count = False, hop, 0.0, 0
        with ExitStack() as resources:
            self._link = self._open_link(baud, resources)
            self._resources = resources.pop_all()

    @property
    def selectors(self) -> Mapping[str, int] | None:
        """The channel index for each valid `--columns` selector: a column title or `#N`."""
        return self._layout.selectors if self._layout else None

    def __iter__(self) -> Iterator[Chunk]:
        health, clock = self.health, self._clock
        with prefix_errors(self.name):
            for chunk in self._read_chunks():
                if clock.is_unit_ambiguous and self.name == STDIN:
                    remedy = "name it in a header, as in time_ms,ax,ay,az, or pass --rate"
                    raise EdgeHarError(timestamps.AMBIGUOUS_UNIT_MESSAGE, remedy)
                chunk.gap = chunk.gap and health.received > 0
                health.received += len(chunk.values)
                health.lost = clock.lost_count + self._dropped_count
                health.gaps += chunk.gap
                health.rate = clock.rate
                yield chunk

    def send_prediction(self, activity: int | None, confidence: float, late: float = 0) -> None:
        """Send the prediction to a binary-protocol board. This is a no-op for text formats."""
        if isinstance(self._link, SerialLink):
            early = max(EARLY_SECONDS, late - BURST_SECONDS)
            self._link.sleep_until = self._arrival + self._hop - early
            if self._decoder.binary:
                message = protocol.encode_activity(activity, confidence)
                self._link.send(protocol.encode_frame(message))

    def close(self) -> None:
        self._resources.close()

    def _open_link(self, baud: int, resources: ExitStack) -> PipeLink | SerialLink:
        if self.name == STDIN:
            self.live = not _is_regular_file(sys.stdin)
            return PipeLink(cast(BufferedIOBase, sys.stdin.buffer))
        port = self.name
        if self.name == SIMULATED:
            from firmware_bridge.simulator import SimulatedBoard
            from firmware_bridge.wearer import Wearer

            log.info("this wearer is simulated: no real sensor is being read")
            wearer = Wearer()
            board = SimulatedBoard(map(wearer.bout, itertools.count()), wearer.rate, binary=True)
            port = resources.enter_context(board).port
        return resources.enter_context(closing(SerialLink(port, baud)))

    def _read_chunks(self) -> Iterator[Chunk]:
        health, link, decoder = self.health, self._link, self._decoder
        while (received := link.read(SILENCE_SECONDS)) is not None:
            health.connected, health.reconnects = link.connected, link.reconnects
            if not received.data:
                yield from self._handle_silence()
                continue
            if received.dropped_lines is not None:
                log.warning("reading fell behind %s; its oldest data was dropped", self.name)
                self._dropped_count += 0 if decoder.binary else received.dropped_lines
            if received.follows_loss:
                decoder.interrupt()
                self._gap = True
            chunks, self._arrival = decoder.feed(received.data), received.arrival_time or 0.0
            if not chunks:
                self._monitor.add_bytes(received.data, decoder.binary, bool(self._layout))
            yield from self._assign_times(chunks, received.arrival_time, received.has_exact_arrival)
        yield from self._assign_times(decoder.finish(), None)
        yield from self._clock.flush()
        if self.name == STDIN and not health.received:
            raise EdgeHarError(self._monitor.describe_problem())
        if self.name == STDIN and health.rejected:
            log.warning("standard input: skipped %d lines that are not samples", health.rejected)

    def _assign_times(
        self, chunks: list[DecodedChunk], arrival: float | None, is_arrival_exact: bool = True
    ) -> list[Chunk]:
        timed = []
        for chunk in chunks:
            if chunk.layout is not self._layout:
                self._set_layout(chunk.layout)
            chunk.gap, self._gap = chunk.gap or self._gap, False
            self._monitor.clear()
            timed += self._clock.assign_times(chunk, arrival, is_arrival_exact)
        self.health.rejected = self._decoder.rejected + self._clock.duplicate_count
        return timed

    def _set_layout(self, layout: Layout) -> None:
        channels = tuple(map(Channel, layout.names, layout.units))
        if self.channels and channels != self.channels:
            raise EdgeHarError("the board's channels or units have changed; restart the command")
        self._layout, self.channels = layout, channels

    def _handle_silence(self) -> Iterator[Chunk]:
        if self._link.connected:
            self._monitor.warn_once()
        if self._layout:
            self._decoder.interrupt(has_loss=False)
            yield from self._clock.handle_silence()
            self._gap = self.health.received > 0
