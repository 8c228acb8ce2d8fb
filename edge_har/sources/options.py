"""The keyword arguments shared by all functions that open a source."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from edge_har.errors import BadValueError


class RecordingOptions(TypedDict, total=False):
    """Options for parsing a recording."""

    rate: float | None
    columns: str | Sequence[str] | None
    time_column: str | None
    time_unit: str | None


class SourceOptions(RecordingOptions, total=False):
    """The options of `open_source`, named after the CLI flags. None is treated as unset."""

    units: str | None
    counts_per_g: float | None
    counts_per_dps: float | None
    trust_units: bool
    axes: str | None
    baud: int | None
    rotate: int | None
    every_frame: bool
    """Deliver every video frame, not only those that the model samples."""


_SIGNAL_KEYS = ("units", "counts_per_g", "counts_per_dps", "trust_units", "axes")
_VALID_KEYS = {
    "board": (*_SIGNAL_KEYS, "rate", "baud", "columns"),
    "sensor recording": (*_SIGNAL_KEYS, *RecordingOptions.__annotations__),
    "video source": ("rate", "rotate", "every_frame"),
}


def validate_options(options: Mapping[str, object], source_kind: str) -> None:
    """Raise if a key of `options` that is not None does not apply to `source_kind`."""
    valid_keys = _VALID_KEYS[source_kind]
    for key, value in options.items():
        if value is not None and key not in valid_keys:
            flag, *flags = (f"--{k.replace('_', '-')}" for k in (key, *valid_keys))
            remedy = f"omit it, or use {', '.join(f for f in flags if f != '--every-frame')}"
            raise BadValueError(f"{flag} is not an option of a {source_kind}", remedy)
