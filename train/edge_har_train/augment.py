"""Random label-preserving transforms of a batch of pose or video windows."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from edge_har._utils.types import Array, Floats
from edge_har.vision.skeleton import JOINTS

_MIRRORED_JOINTS = [
    JOINTS.index(name.replace(*(("left", "right") if "left" in name else ("right", "left"))))
    for name in JOINTS
]
_POSITION_MASK = np.array((1, 1, 0), np.float32)
_HIPS, _LEGS = slice(11, 13), slice(13, 17)


def augment_poses(x: Floats, rng: Generator) -> Floats:
    """Randomize speed, mirroring, viewpoint, proportions and amplitude of `moving` features."""
    count, length, _ = x.shape

    def sample_mask(probability: float) -> Array:
        return np.asarray(rng.random(count) < probability)

    def sample_noise(scale: float | tuple[float, ...], *shape: int) -> Floats:
        return rng.standard_normal((count, *shape), np.float32) * np.array(scale, np.float32)

    # The cumulative sum of the body's displacement (y, x, size) is treated as an 18th joint.
    points = x.reshape(count, length, -1, 3)
    points[:, :, -1] = points[:, :, -1].cumsum(axis=1)
    points = _warp_time(points, rng)
    is_detected = points[:, :, :1, 2:] > 0

    mirrored = sample_mask(0.5)
    points[mirrored] *= (1, -1, 1)
    swapped = mirrored ^ sample_mask(0.3)  # MoveNet often swaps left and right
    points[swapped] = points[swapped][:, :, [*_MIRRORED_JOINTS, -1]]
    gain = (np.exp(sample_noise(0.2, 1, 1, 1)) - 1) * is_detected.all(axis=1, keepdims=True)
    points += (points - points.mean(axis=1, keepdims=True)) * (gain * _POSITION_MASK)
    transforms = Rotation.from_euler("z", sample_noise(8, 1), degrees=True).as_matrix()
    transforms[..., :2] *= np.exp(sample_noise(0.14, 1, 2))
    points = (points.reshape(count, -1, 3) @ transforms.astype(np.float32)).reshape(points.shape)

    joints, trajectory = points[:, :, :-1], points[:, :, -1]
    is_cropped = sample_mask(0.15)  # MoveNet puts out-of-frame legs near the hips
    estimated = (
        0.7 * np.tile(joints[is_cropped, :, _HIPS], (2, 1))
        + sample_noise(0.2, length, 4, 3)[is_cropped]
    )
    joints[is_cropped, :, _LEGS] = 0.3 * joints[is_cropped, :, _LEGS] + estimated * _POSITION_MASK
    joints += sample_noise((0.08, 0.08, 0.07), 1, len(JOINTS), 3) + sample_noise(
        (0, 0, 0.07), 1, 1, 3
    )
    joints[..., 2] = joints[..., 2].clip(0.02, 1)
    pan = sample_noise((0.005, 0.015, 0), 1, 3)
    trajectory[:] = (np.diff(trajectory, axis=1, prepend=trajectory[:, :1]) + pan).clip(-1, 1)
    return np.asarray((points * is_detected).reshape(x.shape))


def augment_angles(x: Floats, rng: Generator) -> Floats:
    """Randomize speed, mirroring, amplitude and offset of `chen` features."""
    x = _warp_time(x, rng)
    mirrored = rng.random(len(x)) < 0.5
    x[mirrored] = x[mirrored][..., [0, 2, 1, 4, 3, 6, 5, 8, 7]]
    mean, (gains, offsets) = x.mean(axis=1, keepdims=True), rng.normal(size=(2, len(x), 1, 9))
    varied = mean + (x - mean) * np.exp(0.2 * gains) + offsets * np.repeat((0.1, 0.05), (3, 6))
    return np.asarray(varied * x.any(axis=2, keepdims=True), np.float32)


def _warp_time(x: Floats, rng: Generator) -> Floats:
    """Resample each window at a random speed, forward or backward, reflecting at both ends."""
    count, last = len(x), x.shape[1] - 1
    speed = np.exp(rng.uniform(-0.3, 0.3, (count, 1))).astype(np.float32)
    speed = speed * np.where(rng.random((count, 1)) < 0.5, -1, 1)
    positions = np.abs(np.rint(last / 2 + (np.arange(last + 1) - last / 2) * speed))
    indices = (last - np.abs(last - positions)).astype(int)
    return np.asarray(x[np.arange(count)[:, None], indices])


def augment_frames(
    x: Array,
    rng: Generator,
    *,
    max_zoom: float = 0,
    max_rotation: float = 0,
    max_shift: float = 0,
    lighting_range: float = 0,
    color_std: float = 0,
    mirror: bool = False,
    roll: bool = False,
) -> Array:
    """Apply one random affine warp and one random color transform to each window of uint8 frames.

    `max_rotation` is in degrees, and `max_shift` is a fraction of the frame size. `color_std` is
    the noise in the matrix that mixes the channels. `roll` shifts the frames circularly in time.
    """
    import cv2

    _, length, height, width, channels = x.shape
    size, augmented = (width, height), np.empty_like(x)
    centre = ((width - 1) / 2, (height - 1) / 2)
    for frames, output in zip(x, augmented, strict=True):
        angle, zoom = rng.uniform(-max_rotation, max_rotation), 1 + max_zoom * rng.random()
        warp = cv2.getRotationMatrix2D(centre, angle, zoom)
        warp[:, 2] = warp[:, 2] + rng.uniform(-max_shift, max_shift, 2) * size
        if mirror and rng.random() < 0.5:
            warp[0] = (0, 0, width - 1) - warp[0]
        start = rng.integers(length) if roll else 0
        for index, frame in enumerate(output):
            cv2.warpAffine(frames[index - start], warp, size, frame, borderMode=cv2.BORDER_REFLECT)
        brightness, contrast = rng.uniform(1 - lighting_range, 1 + lighting_range, 2)
        matrix = contrast * np.eye(channels) + rng.normal(0, color_std, (channels, channels))
        offset = (1 - matrix.sum(axis=1)) * frames[0].mean()
        pixels = output.reshape(-1, width, channels)
        cv2.transform(pixels, brightness * np.column_stack([matrix, offset]), pixels)
    return augmented
