"""Synthesizes the accelerometer signal of a phone in a trouser pocket."""

from random import Random  # numpy.random would add a sixth to a run's memory
from typing import NamedTuple

import numpy as np

from firmware_bridge.samples import Doubles, Values

BOUT_SECONDS = 12.0
FADE_SECONDS = 0.6
FULL_SCALE = 19.6  # a phone's accelerometer clips at 2 g


class Impulse(NamedTuple):
    """A Gaussian pulse in each stride. `phase` and `width` are fractions of the stride."""

    phase: float
    width: float
    amplitude: tuple[float, float, float]


class Movement(NamedTuple):
    """An activity's signal parameters, in m/s², with y along the thigh."""

    gravity: tuple[float, float, float]
    noise: float
    stride_hz: float = 0.0
    impulses: tuple[Impulse, ...] = ()


WALK = (
    Impulse(0.00, 0.03, (9, 9, 14)),  # this leg's heel strikes
    Impulse(0.12, 0.025, (-3, 5, -4)),  # and the phone rattles
    Impulse(0.23, 0.025, (2, 4, -2)),
    Impulse(0.33, 0.08, (0, -3, 0)),  # the body passes over the leg
    Impulse(0.52, 0.06, (6, 3, 4)),  # the other heel strikes
    Impulse(0.67, 0.05, (2, 8, -3)),  # the thigh swings through
    Impulse(0.87, 0.07, (-4, -8, -3)),  # and drops
)
JOG = (
    Impulse(0.00, 0.04, (12, 10, 12)),  # this leg lands
    Impulse(0.06, 0.09, (6, 14, -3)),
    Impulse(0.30, 0.08, (4, -9, 3)),  # flight
    Impulse(0.55, 0.09, (-8, 15, 6)),  # the other leg lands
    Impulse(0.80, 0.08, (-11, -9, -8)),  # flight
)
MOVEMENTS = {
    "walking": Movement((0.8, 9.6, 0.0), 0.5, 0.95, WALK),
    "jogging": Movement((0.5, 7.4, -0.6), 1.5, 1.35, JOG),
    "standing": Movement((-1.2, 9.7, 0.7), 0.1),
    "sitting": Movement((2.2, 2.6, 9.2), 0.04),
}


class Wearer:
    """Cycles through walking, jogging, standing and sitting. `seed` determines the samples."""

    def __init__(self, rate: float = 50.0, seed: int = 0) -> None:
        self.rate, self._seed = rate, seed

    def get_activity(self, seconds: float) -> str:
        """Return the ground-truth activity at `seconds`."""
        return list(MOVEMENTS)[int(seconds // BOUT_SECONDS) % len(MOVEMENTS)]

    def bout(self, number: int) -> Values:
        """Return the samples `(n, 3)` of bout `number`, cross-faded from the previous bout."""
        first, end = (round(each * BOUT_SECONDS * self.rate) for each in (number, number + 1))
        times = np.arange(first, end) / self.rate
        random = Random(f"{self._seed} {number}")
        movements = list(MOVEMENTS.values())
        current, previous = (movements[i % len(movements)] for i in (number, max(number - 1, 0)))
        weight = np.minimum((times - times[0]) / FADE_SECONDS, 1)[:, None]
        values = weight * _synthesize_movement(current, times, random)
        values += (1 - weight) * _synthesize_movement(previous, times, random)
        return np.asarray(np.clip(values, -FULL_SCALE, FULL_SCALE), np.float32)


def _synthesize_movement(movement: Movement, times: Doubles, random: Random) -> Doubles:
    time = times[:, None]
    # The stride frequency and amplitude vary slowly.
    strides = movement.stride_hz * time + 0.03 * np.sin(0.9 * time)
    gain = 1 + 0.1 * np.sin(1.7 * time + np.array([0, 2, 4]))
    tremor = np.reshape([random.gauss() for _ in range(gain.size)], gain.shape)
    sway = np.sin(time * np.array([1.9, 2.9, 1.1])) + tremor
    values: Doubles = movement.gravity + movement.noise * sway
    for phase, width, amplitude in movement.impulses:
        distance = (strides - phase + 0.5) % 1 - 0.5
        pulse = np.exp(-0.5 * (distance / width) ** 2) - width * np.sqrt(2 * np.pi)  # of mean zero
        values += gain * pulse * amplitude
    return values
