"""Resolves a sensor's units: from a flag, else from the source, else from gravity."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from edge_har._utils.types import Array
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sensors import channels as known
from edge_har.sensors import mapping
from edge_har.sensors.channels import ACCELERATION_UNITS, GROUPS, ROTATION_UNITS, get_channel_units
from edge_har.sensors.gravity import THRESHOLDS, GravityEstimate, measure_gravity
from edge_har.sensors.mapping import Column, Columns
from edge_har.spec import Channel
from firmware_bridge.samples import Chunk

log = logging.getLogger(__name__)

MAX_ANGULAR_RATE = 4200
"""In deg/s: just above the widest range of a wearable's gyroscope."""
_UNITS_REMEDY = "pass --units g, mg or m/s2, or --counts-per-g for raw counts"
_TRUST_REMEDY = f"{_UNITS_REMEDY}; if the unit is right and includes gravity, pass --trust-units"


class UnitFlags:
    """The parsed values of `--units`, `--counts-per-g` and `--counts-per-dps`."""

    def __init__(
        self, units: str | None, counts_per_g: float | None, counts_per_dps: float | None
    ) -> None:
        self._units = [unit for unit in known.parse_units(units) if unit != known.RAW]
        self._counts = {"g": counts_per_g, "deg/s": counts_per_dps}
        flags = {"--counts-per-g": counts_per_g, "--counts-per-dps": counts_per_dps}
        for (flag, counts), kind in zip(flags.items(), known.UNIT_KINDS, strict=True):
            if counts is not None and not 1e-6 < counts < math.inf:
                raise BadValueError(f"{flag} must be above zero, not {counts}")
            if counts and kind.keys() & self._units:
                raise BadValueError(f"{flag} and --units {units} conflict; pass one of them")
        self.given = bool(self._units or counts_per_g or counts_per_dps)

    def build_columns(self, channels: Mapping[int, Channel]) -> Columns:
        """Return each channel's column, scaled by the flags or else by the source's unit."""
        names = [channel.name for channel in channels.values()]
        flag_units = dict(zip(names, known.assign_units(names, self._units), strict=True))
        columns = {}
        for index, channel in channels.items():
            name, units = channel.name, get_channel_units(channel.name)
            scale = units.get(channel.unit or "")
            # Apps mix units in one file, so the flags apply only to acc_* and gyro_*.
            if "acc_x" not in flag_units or name in GROUPS["acc"] + GROUPS["gyro"]:
                counts = next((n for base, n in self._counts.items() if base in units), None)
                scale = 1 / counts if counts else units.get(flag_units[name] or "", scale)
            columns[name] = Column(index, scale=scale)
        return columns


def resolve_channel_unit(channel: Channel, columns: Columns) -> Channel:
    """Return `channel` with its resolved unit. Raw counts resolve to g or deg/s."""
    column = columns[channel.name]
    if column.scale is None:
        return channel
    names = {scale: unit for unit, scale in get_channel_units(channel.name).items()}
    return Channel(channel.name, names.get(column.scale, names[1.0]))


def find_misnamed_channels(
    columns: Columns, read_chunks: Callable[[], Iterable[Chunk]]
) -> dict[str, str]:
    """Return corrected names for acceleration channels inconsistent with the measured gravity.

    A "linear" acceleration may include gravity. With gravity columns, a "total" one may exclude it.
    """

    def has_gravity(names: Sequence[str], min_stillness: float = 0) -> bool:
        estimate, scale = _measure_sum([columns[name] for name in names], read_chunks())
        is_one_g = estimate.unit and (not scale or estimate.is_one_g(scale))
        return bool(is_one_g) and estimate.magnitude > min_stillness * estimate.rms

    total, body, gravity = GROUPS["acc"], GROUPS["body_acc"], GROUPS["gravity"]
    present = [names for names in (total, body, gravity) if columns.keys() >= set(names)]
    if present == [body] and has_gravity(body, THRESHOLDS.steady_stillness):
        return dict(zip(body, total, strict=True))
    if present == [total, gravity] and not has_gravity(total) and has_gravity(total + gravity):
        return dict(zip(total, body, strict=True))
    return {}


def _measure_sum(
    parts: list[Column], chunks: Iterable[Chunk]
) -> tuple[GravityEstimate, float | None]:
    """Return the gravity in the sum of `parts`, in their own unit, and that unit's scale."""
    scale = parts[0].scale if all(column.scale for column in parts) else None
    terms = [column if scale else column._replace(scale=None) for column in parts]
    totals = ((mapping.sum_acceleration(c.values, terms) / (scale or 1), c.times) for c in chunks)
    return measure_gravity(totals), scale


def resolve_units(
    columns: Columns, chunks: Iterable[Chunk], required: Sequence[Channel], trust_units: bool
) -> tuple[Columns, bool | None]:
    """Return `columns` with the acceleration's scale set, and whether it includes gravity.

    It consumes `chunks` until gravity is measured. With `required` channels, an unconfirmed unit is
    an error, unless it is stated and `trust_units` is set.
    """
    parts = mapping.get_acceleration_columns(columns)
    estimate, scale = _measure_sum(list(parts.values()), chunks)
    if scale is None and estimate.unit:
        scale = ACCELERATION_UNITS[estimate.unit]
        columns = columns | {name: column._replace(scale=scale) for name, column in parts.items()}
    with_gravity = set(mapping.DERIVED_CHANNELS) - set(GROUPS["body_acc"])
    if error := _diagnose_units(estimate, scale, any(c.name in with_gravity for c in required)):
        if required and not (trust_units and scale):
            raise error
        if scale:
            log.warning("%s", error.cause if trust_units else error)
    return columns, False if estimate.is_absent(scale) else estimate.is_steady or None


def check_rotation(values: Array, columns: Columns, required: Sequence[Channel]) -> None:
    """Raise if an angular rate in `values` exceeds MAX_ANGULAR_RATE in the stated unit."""
    for name in {c.name for c in required if c.unit in ROTATION_UNITS}.intersection(columns):
        index, _, scale = columns[name]
        if scale and (max_rate := abs(values[:, index]).max()) > MAX_ANGULAR_RATE / scale:
            cause = f"the gyroscope reads {max_rate:.4g}, which is out of range in the stated unit"
            raise EdgeHarError(cause, "pass --units deg/s, or --counts-per-dps for raw counts")


def _diagnose_units(
    estimate: GravityEstimate, scale: float | None, needs_gravity: bool
) -> EdgeHarError | None:
    """Return an error if `estimate` does not confirm a unit of `scale` g."""
    reading = f"gravity reads {estimate.magnitude:.5g}"
    if scale and estimate.unit and not estimate.is_one_g(scale):
        cause = f"{reading}, which contradicts the stated unit"
        return EdgeHarError(cause, f"pass --units {estimate.unit}")
    if (is_absent := estimate.is_absent(scale)) and needs_gravity:
        remedy = f"record the total acceleration, not the linear one, or {_TRUST_REMEDY}"
        return EdgeHarError("its acceleration shows no gravity, and the model needs it", remedy)
    if scale is None:
        reason = reading if estimate.is_steady else "gravity is absent or masked by motion"
        return EdgeHarError(f"cannot infer the unit, because {reason}", _UNITS_REMEDY)
    in_g = estimate.magnitude * scale
    is_conclusive = estimate.is_steady or in_g > THRESHOLDS.max_unsteady
    if is_conclusive and not is_absent and not estimate.is_plausible_scale(scale):
        return EdgeHarError(f"{reading}, which is {in_g:.3g} g", _TRUST_REMEDY)
    return None
