"""Detects stuck, all-zero and rescaled sensor input."""

import math
import struct

import numpy as np

from edge_har._utils.types import Array
from edge_har.frontends import Steps
from edge_har.model.stream import ModelOutputs
from edge_har.results import Fault
from edge_har.runtime.faults import FaultMonitor, WindowFaults
from edge_har.sensors.channels import ACCELERATION_UNITS, GROUPS, MAGNITUDE
from edge_har.spec import Spec

SHORT_SECONDS, LONG_SECONDS = 2.0, 5.0
"""How long a condition must hold: short if no healthy sensor meets it, otherwise long."""
CHECK_SECONDS = 1.0
"""The minimum interval between checks of healthy input."""
TOLERANCE = 1e-5
"""The relative rounding error that resampling adds to a constant signal."""
CALIBRATION_ROWS = 128
MIN_COARSE_G, MAX_COARSE_G = 0.0095, 0.26
"""A quantization step in this range hides the noise of a sensor at rest."""
COARSE_STEPS_G = (0.01, 0.016, 1 / 64)
"""Common coarse steps: two decimals in g, a micro:bit, and an 8-bit sensor."""
MAX_UNCHANGED_SECONDS = 300.0
"""Until then, input that has only ever had one value on such a grid is neither rest nor a fault."""
MAX_COARSE_LEVELS = 64
"""The same for channels of unknown unit: the observed range divided by the quantization step."""
REST_TOLERANCE_G = 0.12
LOW_G, HIGH_G, MAX_G = 0.6, 1.8, 8.5
"""Limits on the mean magnitude. Between HIGH_G and MAX_G, only a constant direction is a fault."""
MAX_MOVING_G = 4.8
"""The mean magnitude of walking at four times the scale is below this."""


class SensorMonitor(FaultMonitor):
    """Monitors the acceleration channels if the model has any, and otherwise all channels.

    The fast path compares one step with the previous check's. Only anomalous windows use numpy.
    """

    def __init__(self, spec: Spec) -> None:
        channels = spec.input.channels
        self._columns, self._one_g = list(range(len(channels))), 0.0
        for names in ((MAGNITUDE,), GROUPS["acc"]):
            columns = [index for index, channel in enumerate(channels) if channel.name in names]
            units = {str(channels[index].unit) for index in columns}
            if len(columns) == len(names) and len(units) == 1 and units <= {*ACCELERATION_UNITS}:
                self._columns, self._one_g = columns, 1 / ACCELERATION_UNITS[units.pop()]
        self._low, self._high = LOW_G * self._one_g, HIGH_G * self._one_g or math.inf
        fields = ("f" if index in self._columns else "4x" for index in range(len(channels)))
        row = struct.Struct("=" + "".join(fields))
        self._unpack_row, self._unpack_rows = row.unpack_from, row.iter_unpack
        self._row_size, self._width = row.size, len(channels)
        self._short_size = max(8, round(SHORT_SECONDS * spec.rate)) * row.size
        self._long_size = max(20, round(LONG_SECONDS * spec.rate)) * row.size
        self._hop, self._min_size = spec.hop, min(max(8, spec.window) * row.size, self._short_size)
        self._max_size = 8 * self._long_size
        self._check_interval = round(CHECK_SECONDS * spec.rate) * row.size
        self._max_unchanged_count = MAX_UNCHANGED_SECONDS * spec.rate
        self.is_calibrating = True
        self._distinct_rows: set[tuple[float, ...]] = set()
        super().__init__(spec)

    def reset(self) -> None:
        super().reset()
        self._history = bytearray()
        self._last_row: tuple[float, ...] = ()
        self._next_check = 0
        """An offset in `_history`. 0 forces an analysis: of the first window, and in a fault."""

    def calibrate(self, values: object) -> None:
        """Collect distinct raw samples, to estimate the quantization step before resampling."""
        for row in self._unpack_rows(np.asarray(values, np.float32).tobytes()):
            self._distinct_rows.add(row)
            if len(self._distinct_rows) >= CALIBRATION_ROWS:
                self.is_calibrating = False
                return

    def check_windows(self, steps: Steps, outputs: ModelOutputs) -> WindowFaults | None:
        history = self._history
        history += steps.values.tobytes()
        if len(history) < self._next_check:
            return None
        row_size, window_faults = self._row_size, WindowFaults()
        offset = len(history) - steps.values.nbytes
        for end, _, _ in outputs:
            stop = offset + end * row_size
            if stop < self._next_check:
                continue
            last = self._unpack_row(history, stop - row_size)
            magnitude = math.hypot(*last)
            if (
                not self._next_check
                or math.dist(self._last_row, last) <= TOLERANCE * magnitude + 1e-9
                or (not self._low <= magnitude <= self._high and self._has_scale_error(stop))
            ):
                step_count = self._step_count + stop // row_size
                if step_count < self._max_unchanged_count and self._is_quantized_constant():
                    window_faults[end] = None
                    continue
                self._detect_fault(stop)
                if fault := self._report_fault(step_count):
                    window_faults[end] = fault
            self._last_row = last
            self._next_check = 0 if self.fault else stop + self._check_interval
        if offset > self._max_size:
            excess = offset - self._long_size
            del history[:excess]
            self._step_count += excess // row_size  # counts only the deleted steps
            self._next_check = self._next_check and max(1, self._next_check - excess)
        return window_faults

    def _is_quantized_constant(self) -> bool:
        """Return whether a constant input is consistent with a low-resolution sensor at rest."""
        if not self._one_g or len(self._distinct_rows) != 1 or self.fault:
            return False
        row = np.array(next(iter(self._distinct_rows))) / self._one_g
        multiples = row / np.array(COARSE_STEPS_G)[:, None]
        is_on_grid = (abs(multiples - multiples.round()) < 0.005).all(axis=1).any()
        # Exactly 1 g is a placeholder: a real sensor has an offset.
        return bool(is_on_grid) and TOLERANCE < abs(math.hypot(*row) - 1) < REST_TOLERANCE_G

    def _has_scale_error(self, stop: int) -> bool:
        """Estimate from five steps whether the mean magnitude is outside its limits."""
        start = max(0, stop - self._short_size)
        stride = max(1, (stop - start) // self._row_size // 5) * self._row_size
        rows = [self._unpack_row(self._history, index) for index in range(start, stop, stride)]
        return not self._low <= sum(math.hypot(*row) for row in rows) / len(rows) <= self._high

    def _detect_fault(self, stop: int) -> None:
        if stop < self._min_size:
            return
        recent = self._history[max(0, stop - self._long_size) : stop]
        long = np.frombuffer(recent, np.float32).reshape(-1, self._width)[:, self._columns]
        long = long.astype(np.float64)
        short = long[-self._short_size // self._row_size :]
        if fault := self._detect_stuck_sensor(short, long) or self._detect_scale_error(short, long):
            # The faulty input may continue until just before the next check, a hop later.
            step_count = self._step_count + stop // self._row_size
            self._detected_fault, self._fault_end = fault, step_count + self._hop + self._window

    def _detect_stuck_sensor(self, short: Array, long: Array) -> Fault | None:
        if not _is_constant(short):
            return None
        rows = np.array(list(self._distinct_rows)).reshape(-1, len(self._columns))
        increments = np.diff(np.sort(rows, axis=0), axis=0)
        quantum = increments[increments > 0].min(initial=math.inf)
        if self._one_g:
            # A finer step is coarse too if all input so far varied by only one step.
            min_step = MIN_COARSE_G if increments.sum(axis=0).max() > 2.5 * quantum else 0
            is_coarse = min_step < quantum / self._one_g < MAX_COARSE_G
            error = abs(math.hypot(*short[-1]) - self._one_g)
            may_be_at_rest = error < REST_TOLERANCE_G * self._one_g + (
                quantum / 2 if is_coarse else 0
            )
        else:
            is_coarse = 0 < increments.sum(axis=0).max() / quantum < MAX_COARSE_LEVELS
            may_be_at_rest = True
        # A jump from vigorous motion to a constant needs no long confirmation.
        is_abrupt = bool(self._one_g) and np.ptp(long, axis=0).max() > 0.5 * self._one_g
        if may_be_at_rest and (is_coarse or not (is_abrupt or _is_constant(long))):
            return None
        return "stuck" if short[-1].any() else "all_zero"

    def _detect_scale_error(self, short: Array, long: Array) -> Fault | None:
        if not (self._one_g and self.check_scale):
            return None
        magnitude, steadiness = _measure_gravity(short / self._one_g)
        _, long_steadiness = _measure_gravity(long)
        # A signal with no constant component never had gravity in it, at any scale.
        is_low = magnitude < LOW_G and steadiness > 0.4
        # A swung sensor also reads several g in one direction, but higher or at a varying level.
        levels = [_measure_gravity(part)[0] for part in np.array_split(long, 4)]
        is_level = long_steadiness > 0.82 and max(levels) < 1.2 * min(levels)
        is_level = is_level and magnitude < MAX_MOVING_G
        is_high = short.shape[1] == 3 and magnitude > HIGH_G and (steadiness > 0.995 or is_level)
        if is_low and short.any(axis=1).mean() < 0.75:
            return "all_zero"
        return "wrong_scale" if is_low or is_high or magnitude > MAX_G else None


def _is_constant(steps: Array) -> bool:
    return np.allclose(steps, steps[-1], rtol=TOLERANCE, atol=1e-9)


def _measure_gravity(steps: Array) -> tuple[float, float]:
    """Return the mean magnitude, and the norm of the mean over the RMS magnitude (1 at rest)."""
    squares = np.square(steps).sum(axis=1)
    rms = math.sqrt(squares.mean())
    return float(np.sqrt(squares).mean()), math.hypot(*steps.mean(axis=0)) / (rms or 1)
