"""Measure how well departures separate UI-PRMD's correct repetitions from incorrect repetitions.

Each person's joints are projected to a camera at 45 degrees, with simulated MoveNet errors. The
reference is five correct repetitions, by the same person or by the next one. The recording is
the person's last five correct repetitions, or their last five incorrect ones. A repetition is
flagged if a departure overlaps it. A rejected reference flags nothing, and is counted.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import product

import numpy as np

from benchmarks.workout_model import camera
from benchmarks.workout_model.data import load_prmd_joints
from benchmarks.workouts import DATA
from edge_har import EdgeHarError, review_form

RATE, YAW, TOLERANCES = 25, 45, (25, 15)


def load_reps(path, first_rep, seed):
    """Return the keypoints of five repetitions, and their intervals in seconds."""
    joints, archive = load_prmd_joints(path)
    bounds = archive["rep_frames"][first_rep : first_rep + 5]
    joints = joints[bounds[0, 0] : bounds[-1, 1]]
    points, depth = camera.project_joints(joints, np.random.default_rng(0), YAW)
    occluded = camera.find_occluded_joints(points, depth)
    keypoints = camera.simulate_movenet(points, occluded, np.random.default_rng(seed))
    return keypoints, (bounds - bounds[0, 0]) / RATE


def main():
    paths_by_exercise, flags, accepted = defaultdict(list), defaultdict(list), []
    for path in sorted((DATA / "pose/ui_prmd").glob("*_correct.npz")):
        paths_by_exercise[path.stem[4:].removesuffix("_correct")].append(path)
    settings = [("own", tolerance) for tolerance in TOLERANCES] + [("another's", TOLERANCES[0])]
    for exercise, paths in paths_by_exercise.items():
        for (index, path), form, (owner, tolerance) in product(
            enumerate(paths), ("correct", "incorrect"), settings
        ):
            reference, _ = load_reps(path if owner == "own" else paths[index - 1], 0, (index, 0))
            recording_path = path.with_name(path.name.replace("correct", form))
            keypoints, intervals = load_reps(recording_path, 5, (index, 1))
            departures = None
            with suppress(EdgeHarError):
                departures = review_form(
                    keypoints, reference, rate=RATE, tolerance=tolerance
                ).departures
            accepted.append(departures is not None)
            for (start, end), name in product(intervals, (exercise, "all")):
                is_flagged = any(d.start < end and d.end > start for d in departures or ())
                flags[name, owner, tolerance, form].append(is_flagged)
    print("UI-PRMD, repetitions flagged: incorrect / correct")
    print(f"{'':20}", *(f"{f'{owner}, {tolerance}°':>16}" for owner, tolerance in settings))
    for name in (*paths_by_exercise, "all"):
        rates = [
            [np.mean(flags[name, *setting, form]) for form in ("incorrect", "correct")]
            for setting in settings
        ]
        print(f"{name:20}", *(f"{detected:9.0%} / {false:4.0%}" for detected, false in rates))
    print(f"references rejected: {1 - np.mean(accepted):.1%}")
