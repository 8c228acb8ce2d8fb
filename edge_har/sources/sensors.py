"""A board or a recording, converted to a model's channels and units."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from edge_har._utils.archives import prefix_errors
from edge_har.errors import EdgeHarError
from edge_har.sensors import mapping, units
from edge_har.sensors.channels import RAW, choose_columns
from edge_har.sensors.mapping import ChannelMap, Columns
from edge_har.sources.base import Chunk, Source
from edge_har.sources.board import BoardSource, is_board
from edge_har.sources.options import RecordingOptions, SourceOptions, validate_options
from edge_har.spec import Channel, Spec

log = logging.getLogger(__name__)


class SensorSource(Source):
    """Converts the samples of `raw`, or of the source `name`. See docs/sensors.md for `options`.

    With `spec`, the first chunk is delayed by 1 s or more, until gravity confirms the unit.
    Without it, channels are converted only as `options` require.
    """

    gravity: bool | None = None
    """Whether the acceleration includes gravity. None if not checked or not conclusive."""

    def __init__(
        self,
        name: str,
        spec: Spec | None = None,
        raw: Source | None = None,
        **options: Unpack[SourceOptions],
    ) -> None:
        super().__init__(name)
        self._is_board = not raw and is_board(name)
        validate_options(options, "board" if self._is_board else "sensor recording")
        self._required = _get_model_channels(name, spec)
        self._flags = units.UnitFlags(
            options.get("units"), options.get("counts_per_g"), options.get("counts_per_dps")
        )
        self._axes = mapping.parse_axes(options.get("axes"))
        self.trust_units = bool(options.get("trust_units"))
        # A recording selects its own columns, because some may not be numeric.
        self._column_choices = options.get("columns") if self._is_board else None
        if self._is_board:
            hop = spec.hop_seconds if spec else 0
            raw = BoardSource(name, baud=options.get("baud"), rate=options.get("rate"), hop=hop)
        self.raw = raw or _open_recording(name, options)
        self.live, self.health = self.raw.live, self.raw.health
        self.channels = self._required or self.raw.channels
        if self._flags.given and {channel.unit for channel in self._required} == {RAW}:
            log.warning("the model takes raw values, so they are not converted from any unit")

    def __iter__(self) -> Iterator[Chunk]:
        chunks = map(self._require_times, self.raw)
        if not (buffered := list(itertools.islice(chunks, 1))):  # a board's channels come with it
            return
        required, available = self._required, self.raw.channels
        selectors = self.raw.selectors if isinstance(self.raw, BoardSource) else None

        def read_probe() -> Iterator[Chunk]:
            return itertools.chain(buffered[:], _buffer_chunks(chunks, buffered))

        with prefix_errors(self.name):
            names = choose_columns([c.name for c in available], self._column_choices, selectors)
            channels = {i: Channel(name, available[i].unit) for i, name in names.items()}
            if self._may_measure_gravity():
                renamed = units.find_misnamed_channels(self._build_columns(channels), read_probe)
                channels = {
                    i: replace(c, name=renamed.get(c.name, c.name)) for i, c in channels.items()
                }
                if renamed and not self._is_board:  # a recording describes its columns by name
                    self.raw.channels = tuple(channels.values())
            columns = mapping.match_raw_channels(self._build_columns(channels), required)
            mapping.check_channels_present(columns, required)
            if self._may_measure_gravity() and mapping.get_acceleration_columns(columns):
                columns, self.gravity = units.resolve_units(
                    columns, read_probe(), required, self.trust_units
                )
            for chunk in buffered:
                units.check_rotation(chunk.values, columns, required)
            resolved = (
                units.resolve_channel_unit(channel, columns) for channel in channels.values()
            )
            self.channels = required or tuple(resolved)
            convert = ChannelMap(columns, required or _mark_unscaled_as_raw(self.channels, columns))
        for chunk in itertools.chain(buffered, chunks):
            yield Chunk(convert(chunk.values, chunk.times, chunk.gap), chunk.times, chunk.gap)

    def send_prediction(self, activity: int | None, confidence: float, late: float = 0) -> None:
        self.raw.send_prediction(activity, confidence, late)

    def close(self) -> None:
        self.raw.close()

    def _require_times(self, chunk: Chunk) -> Chunk:
        if self._required and chunk.times is None:
            flags = "--rate HZ" if self._is_board else "--rate HZ, or --time-column"
            raise EdgeHarError(f"{self.name} has no timestamps or rate; pass {flags}")
        return chunk

    def _build_columns(self, channels: dict[int, Channel]) -> Columns:
        return mapping.remap_axes(self._flags.build_columns(channels), self._axes)

    def _may_measure_gravity(self) -> bool:
        if not self._required:
            return not self.live  # a recorder could lose samples that are buffered here
        return any(map(mapping.is_derivable, self._required))


def _open_recording(name: str, options: SourceOptions) -> Source:
    from edge_har.sources.recording import RecordingSource

    if not Path(name).exists():
        raise EdgeHarError(
            f"no file at {name}; pass a recording, a video, a serial port such as /dev/ttyACM0, "
            "simulated, picamera or usb:0"
        )
    given: dict[str, Any] = {key: options.get(key) for key in RecordingOptions.__annotations__}
    return RecordingSource(name, **given)


def _get_model_channels(name: str, spec: Spec | None) -> tuple[Channel, ...]:
    if spec is None:
        return ()
    if not spec.input.is_sensor:
        cause = f"this model takes frames, and {name} is not a camera or video"
        raise EdgeHarError(cause, "pass picamera, usb:0 or a video file")
    return spec.input.channels


def _mark_unscaled_as_raw(channels: Sequence[Channel], columns: Columns) -> list[Channel]:
    return [c if columns[c.name].scale else Channel(c.name, RAW) for c in channels]


def _buffer_chunks(chunks: Iterator[Chunk], buffered: list[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        buffered.append(chunk)
        yield chunk
