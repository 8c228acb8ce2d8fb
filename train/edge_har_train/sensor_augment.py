"""Random label-preserving transforms of a batch of accelerometer windows, in m/s²."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from edge_har._utils.types import Array, Floats
from edge_har.sensors.channels import GRAVITY

STATIC_VARIANCE = 1.0
"""The summed variance of the three axes, in (m/s²)², below which a window shows only a posture."""
_SWAPPED_AXES = [1, 0, 2]


def augment_motion(
    x: Floats,
    rng: Generator,
    *,
    speed_range: float,
    tilt_std: float,
    yaw_std: float = 0,
    nearest: bool = False,
) -> Floats:
    """Randomize each window's speed, amplitude, tilt and yaw about gravity (in degrees)."""
    count, length, _ = x.shape
    # Indices wrap around, so any start offset and any speed fill the window.
    positions = rng.uniform(0, length, (count, 1))
    positions = positions + np.arange(length) * _sample_log_uniform(rng, speed_range, count, 1)
    positions = np.rint(positions) if nearest else positions  # interpolation attenuates peaks
    return _scale_and_rotate(_interpolate_samples(x, positions), rng, tilt_std, yaw_std)


def augment_orientation(x: Floats, rng: Generator) -> Floats:
    """Apply `augment_motion`, then a random 180-degree rotation about at most one axis."""
    axis_signs = np.array([(1, 1, 1), (-1, -1, 1), (-1, 1, -1), (1, -1, -1)], np.float32)
    x = augment_motion(x, rng, speed_range=0.1, tilt_std=15)
    return np.asarray(x * rng.choice(axis_signs, (len(x), 1)))


def augment_thigh(x: Floats, rng: Generator, *, tilt_std: float, yaw_std: float) -> Floats:
    """Apply `augment_motion`, and vary how the sensor is mounted on the thigh.

    Half of the windows with motion have x and y swapped. Static windows do not, because only the
    direction of gravity identifies a posture. Gravity near x is ambiguous: it is standing with a
    sideways sensor, and a little further from x, sitting with a phone at the side of the thigh.
    """
    is_static, gravity = x.var(axis=1).sum(axis=1) < STATIC_VARIANCE, np.abs(x.mean(axis=1))
    is_ambiguous = is_static & (gravity.argmax(axis=1) == 0)
    is_rolled = is_static & (gravity.argmax(axis=1) == 2) & (rng.random(len(x)) < 0.3)
    is_swapped = ~is_static & (rng.random(len(x)) < 0.5)
    result = augment_motion(
        x, rng, speed_range=0.22, tilt_std=tilt_std, yaw_std=yaw_std, nearest=True
    )
    roll = Rotation.from_rotvec(rng.uniform(-70, 70, (len(x), 1)) * (0, 1, 0), degrees=True)
    result[is_ambiguous] = x[is_ambiguous]
    result[is_rolled] = result[is_rolled] @ roll.as_matrix()[is_rolled]
    result[is_swapped] = result[is_swapped][..., _SWAPPED_AXES]
    return result


def augment_exercise(x: Floats, rng: Generator) -> Floats:
    """Randomize tempo, effort and the position of a wristband whose x axis is along the forearm.

    The window's centre is preserved, because a window may contain the start or end of a set.
    """
    count, length, _ = x.shape

    def sample_uniform(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (count, 1)).astype(np.float32)

    last, speed = length - 1, np.exp(sample_uniform(-0.7, 0.25))  # heavy lifts are slow
    offsets, frequency = np.arange(length, dtype=np.float32) - last / 2, sample_uniform(0.03, 0.12)
    drift = np.sin(frequency * offsets + sample_uniform(0, 2 * np.pi)) / frequency
    positions = last / 2 + (offsets + sample_uniform(0, 0.3) * drift) * speed
    positions = np.abs(last - np.abs(last - np.abs(positions + sample_uniform(-10, 10))))
    x = _interpolate_samples(x, positions)  # reflected at both ends

    # Speed changes the vertical acceleration, which is about `norm - GRAVITY`, but not gravity.
    norm = np.sqrt(np.einsum("wsc,wsc->ws", x, x)) + 1e-3
    gain = speed ** sample_uniform(0, 1) * np.exp(sample_uniform(-0.2, 0.2))
    x *= (np.maximum(GRAVITY + (norm - GRAVITY) * gain, 0) / norm)[..., None]
    x = _scale_and_rotate(x, rng, tilt_std=(12, 7, 7), yaw_std=8)
    is_swapped = rng.random(count) < 0.15  # some bands have y along the forearm
    x[is_swapped] = x[is_swapped][..., _SWAPPED_AXES]
    return np.asarray(x + rng.normal(0, 0.2, (count, 1, 3)), np.float32)


def make_white_noise(x: Floats, rng: Generator) -> Floats:
    """Return white noise of 1 to 10 m/s² plus gravity, in the original or a random direction."""
    gravity = x.mean(axis=1, keepdims=True)
    random_gravity = rng.normal(size=gravity.shape)
    random_gravity *= GRAVITY / np.linalg.norm(random_gravity, axis=2, keepdims=True)
    gravity = np.where(rng.random((len(x), 1, 1)) < 0.5, gravity, random_gravity)
    return np.asarray(rng.normal(gravity, 10 ** rng.random((len(x), 1, 1)), x.shape), x.dtype)


def _interpolate_samples(x: Floats, positions: Array) -> Floats:
    """Interpolate each window at the fractional indices `positions`, with wraparound."""
    count, length, _ = x.shape
    lower, offsets = positions.astype(int), length * np.arange(count)[:, None]
    samples = x.reshape(-1, 3)
    left, right = (samples.take(offsets + (lower + shift) % length, axis=0) for shift in (0, 1))
    return np.asarray(left + (right - left) * (positions - lower)[..., None].astype(np.float32))


def _scale_and_rotate(
    x: Floats, rng: Generator, tilt_std: float | tuple[float, ...], yaw_std: float
) -> Floats:
    """Scale each window's deviation from its mean, and rotate the window."""
    gravity = x.mean(axis=1, keepdims=True)
    x = gravity + (x - gravity) * _sample_log_uniform(rng, 0.2, len(x), 1, 1)
    tilt = Rotation.from_rotvec(rng.normal(0, tilt_std, (len(x), 3)), degrees=True)
    up = gravity[:, 0] / (np.linalg.norm(gravity, axis=2) + 1e-6)
    yaw = Rotation.from_rotvec(up * rng.normal(0, yaw_std, (len(x), 1)), degrees=True)
    return np.asarray(x @ (yaw * tilt).as_matrix().astype(np.float32))


def _sample_log_uniform(rng: Generator, scale: float, *shape: int) -> Floats:
    return np.exp(rng.uniform(-scale, scale, shape)).astype(np.float32)
