"""The training windows of `workout`: recorded, annotated and synthetic keypoints, weighted."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.workout_model import data
from benchmarks.workout_model.data import LABELS, OTHER, SPEC
from benchmarks.workout_model.motions import FRAME_COUNT
from edge_har.datasets import Windows
from edge_har.frontends.pose import PoseFrontEnd

SYNTHETIC_CLIPS_PER_WEIGHT = 14
UPRIGHT_CLASSES = ("BodyWeightSquats", "JumpRope", "JumpingJack", "Lunges", "WallPushups")


class Source(NamedTuple):
    name: str
    load: Callable
    """Takes a random generator, and returns `(label, group, keypoints)` for each clip."""
    weight: int
    """Its frequency in training. A UCF101 clip has a weight of 1."""
    hop: int


def load_recorded_clips(clips, label, rng):
    return [(label or clip.activity, clip.group, clip.keypoints) for clip in clips]


def load_annotated_clips(is_exercise, rng):
    """Return Penn Action exercise clips if `is_exercise`, else other clips labelled `OTHER`."""
    activities = set(data.PENN_LABELS) if is_exercise else data.PENN_OTHER_CLASSES
    return [
        (data.PENN_LABELS.get(clip.activity, OTHER), clip.group, clip.keypoints)
        for _ in range(4 if is_exercise else 2)
        for clip in data.load_penn_action(rng, activities, is_test=False)
    ]


def load_synthetic_clips(generator, rng):
    samples = []
    for index in range(generator.clip_count):
        keypoints = data.synthesize_keypoints(generator, rng)
        if rng.random() < (0.12 if generator.label == OTHER else 0.04):  # the tracker loses them
            start = rng.integers(-10, FRAME_COUNT)
            keypoints[max(start, 0) : start + rng.integers(10, 20)] = 0
        samples.append((generator.label, str(index), keypoints))
    return samples


def load_still_poses(clips, rng):
    """Return static clips: one recorded frame repeated, with the jitter of similar frames.

    The top position of a push-up is labelled as a plank, and any upright pose as `OTHER`.
    """
    samples = []
    for clip in clips:
        frames = clip.keypoints[clip.keypoints[..., 2].mean(axis=1) > 0.35]
        is_plank = clip.activity == "PushUps"
        if len(frames) < 15 or not (is_plank or clip.activity in UPRIGHT_CLASSES):
            continue
        highest_first = frames[:, 5:7, 0].mean(axis=1).argsort()
        for index in rng.choice(highest_first[: len(frames) // (5 if is_plank else 2)], 6):
            distances = np.abs(frames - frames[index])[..., :2].sum(axis=(1, 2))
            keypoints = frames[rng.choice(distances.argsort()[:5], FRAME_COUNT)]
            offsets = (keypoints - frames[index])[..., :2]
            offsets -= np.median(offsets, axis=1, keepdims=True)
            keypoints[..., :2] = frames[index, :, :2] + rng.uniform(0.15, 0.7) * offsets
            samples.append(("Plank" if is_plank else OTHER, clip.group, keypoints))
    return samples


def list_sources(ucf101_clips, ucf11_clips):
    """Return the sources of training data, given the recorded training clips."""
    return [
        Source("ucf101", partial(load_recorded_clips, ucf101_clips, None), len(ucf101_clips), 2),
        Source("ucf11", partial(load_recorded_clips, ucf11_clips, OTHER), 70, 4),
        Source("still", partial(load_still_poses, ucf101_clips), 50, 16),
        Source("penn_exercises", partial(load_annotated_clips, True), 110, 8),
        Source("penn_other", partial(load_annotated_clips, False), 50, 16),
        *(
            Source(
                each.function.__name__,
                partial(load_synthetic_clips, each),
                each.clip_count // SYNTHETIC_CLIPS_PER_WEIGHT,
                16,
            )
            for each in data.GENERATORS
        ),
    ]


def extract_windows(keypoints, hop):
    """Return the front end's windows for `keypoints`, except those ending with no detection."""
    indices = data.loop_frames(len(keypoints), 1, SPEC.window)
    steps = np.concatenate(
        [run.values for run in PoseFrontEnd(SPEC).process(keypoints[indices], None)]
    )
    windows = sliding_window_view(steps, SPEC.window, axis=0)[::hop].swapaxes(1, 2)
    return windows[windows[:, -1].any(axis=1)]


def load_source(seed, source):
    """Return the windows of `source`, and each window's label index, clip index and group."""
    samples = source.load(np.random.default_rng(seed))
    windows = [extract_windows(keypoints, source.hop) for _, _, keypoints in samples]
    clip_indices = np.repeat(np.arange(len(samples)), [len(each) for each in windows])
    labels = np.array([LABELS.index(label) for label, _, _ in samples])
    groups = np.array([group for _, group, _ in samples])
    return np.concatenate(windows), labels[clip_indices], clip_indices, groups[clip_indices]


def load_training_windows():
    """Return the windows of all sources.

    The recipe samples every value of `Windows.clips` with equal probability, so a source's clips
    are distributed over as many values as its weight.
    """
    sources = list_sources(
        list(data.load_ucf101(is_test=False)), list(data.load_ucf11(is_test=False))
    )
    parts, offset = [], 0
    for seed, source in enumerate(sources):
        x, y, clip_indices, _ = load_source(seed, source)
        parts.append((x, y, offset + clip_indices % source.weight))
        offset += source.weight
    x, y, clips = map(np.concatenate, zip(*parts, strict=True))
    return Windows(x, y, LABELS, people=None, clips=clips, groups=clips)
