"""Simulates MoveNet's keypoints from joint positions: projection, noise and occlusion."""

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

OPPOSITE_JOINTS = np.array([0, *(index + 1 if index % 2 else index - 1 for index in range(1, 17))])
MEAN_SCORES = np.repeat([0.57, 0.62, 0.62, 0.73, 0.6, 0.53, 0.75, 0.7, 0.62], [1, *[2] * 8])
"""One value per joint, measured on UCF101's squats."""


def project_joints(joints, rng, yaw):
    """Return the (y, x) of 3-D `joints` from a random camera at `yaw` degrees, and their depth."""
    angles = yaw, rng.triangular(-12, 5, 35), rng.normal(0, 2)
    centered = joints - joints.mean(axis=(0, 1))
    x, y, z = np.moveaxis(centered @ Rotation.from_euler("yxz", angles, True).as_matrix().T, -1, 0)
    depth = z.max() + rng.uniform(1.5, 5) - z
    return np.stack([-y, x], axis=-1) / depth[..., None], depth


def sample_correlated_noise(rng, correlation, shape):
    """Return noise of unit variance, with `correlation` between consecutive frames."""
    noise = rng.standard_normal(shape)
    noise[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=0)


def find_occluded_joints(points, depth):
    """Return a mask of the joints occluded by their contralateral joint, as in a side view."""
    separation = np.linalg.norm(points - points[:, OPPOSITE_JOINTS], axis=-1) * depth
    return depth - depth[:, OPPOSITE_JOINTS] > 1.5 * separation


def simulate_movenet(points, occluded, rng, first_cropped_joint=None, is_distant=False):
    """Return keypoints `(frames, 17, 3)` with MoveNet's scores and errors.

    The frame's lower edge is just above joint `first_cropped_joint`, if it is given. A person who
    `is_distant` has low scores and large errors, some of which move the whole body.
    """
    shape, points = points.shape[:2], points.copy()
    radius = np.sqrt(points.var(axis=1).sum(axis=1)).mean()
    scores = MEAN_SCORES * rng.uniform(
        *((0.45, 0.75) if is_distant else (0.65, 1.15))
    ) + rng.normal(0, 0.08, 17)
    scores = scores + 0.12 * sample_correlated_noise(rng, 0.35, shape)
    scores -= occluded * rng.uniform(0, 0.3)
    # An occluded joint is often reported on the visible one.
    attraction = occluded * (sample_correlated_noise(rng, 0.8, shape) > rng.normal(0.5, 1))
    points += 0.8 * attraction[..., None] * (points[:, OPPOSITE_JOINTS] - points)
    if first_cropped_joint:
        edge = np.median(points[:, first_cropped_joint, 0]) - rng.uniform(0, 0.4) * radius
        cropped = points[..., 0] > edge
        drift = sample_correlated_noise(rng, 0.7, points.shape) + rng.normal(0, 1, (17, 2))
        points[cropped, 0] = edge - rng.uniform(-0.05, 0.2) * radius
        points += cropped[..., None] * drift * (0.07, 0.15) * radius * rng.uniform(0.3, 1.5)
        scores[cropped] *= rng.uniform(0.1, 0.45)
    scores = scores.clip(0.02, 0.95)

    noise_scale = radius * np.exp(rng.uniform(np.log(0.006), np.log(0.035)))
    if is_distant:
        noise_scale = radius * rng.uniform(0.03, 0.08)
        points += noise_scale * rng.standard_t(2, (shape[0], 1, 2))
    errors = rng.standard_t(3, points.shape) + sample_correlated_noise(rng, 0.8, points.shape)
    errors[:, :5] = 0.4 * errors[:, :5] + 0.5 * errors[:, :1]  # the face moves as one
    points += noise_scale * errors / (0.4 + scores[..., None])
    for limbs in (slice(5, 11), slice(13, 17), slice(0, 17)):
        swapped = sample_correlated_noise(rng, 0.6, shape[:1]) > rng.uniform(1.2, 4)
        points[swapped, limbs] = points[swapped][:, OPPOSITE_JOINTS[limbs]]
    if rng.random() < 0.2:  # a handheld camera
        points += 0.015 * radius * sample_correlated_noise(rng, 0.7, (shape[0], 1, 2)).cumsum(0)
    return np.dstack([points, scores]).astype(np.float32)
