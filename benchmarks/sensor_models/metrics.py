"""Compute the evaluation metrics reported in the sensor model cards."""

import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.sensor_models import data
from edge_har import Recognizer, teach
from edge_har.datasets import load_segments
from edge_har.datasets.clip import BufferedSource
from edge_har.evaluation import evaluate, evaluate_recordings
from edge_har.evaluation.merging import merge_classes
from edge_har.model import Model
from edge_har.sources import Chunk

IOS_AXES, SIDEWAYS_AXES = "-x,-y,-z", "y,-x,z"
GYM_NAMES = {
    "arm_curl": ["biceps_curl", "straight-bar-biceps-curl"],
    "bench_press": ["bench", "incline_press", "dumbbell-chest-press", "barbell-press"],
    "bb_military_press": ["ohp", "shoulder_press", "dumbbell-press"],
    "deadlift": ["dead"],
}
"""The classes of gym_watch, barbell and muvr that are closest to one of `gym`'s exercises."""
BARBELL_NAMES = {"back_squat": ["squat"], "bb_bent_over_row": ["row"]}
LESSON_DRAWS = 10


def print_recording_metrics(title, model, clips, **options):
    result = evaluate_recordings(model, clips, **options)
    print(f"{title}:", "; ".join(f"{k}: {v}" for k, v in result.format_metrics().items()))
    return result


def rename_clips(clips, rules):
    names = {old: new for new, old_names in rules.items() for old in old_names}
    return [replace(clip, label=names.get(clip.label, clip.label)) for clip in clips]


def write_decimated_copies(clips, directory):
    """Write and return copies of uLift `clips`, decimated by 4 without anti-aliasing."""
    for path in {clip.path for clip in clips}:
        values = np.loadtxt(path, delimiter=",", skiprows=2)[::4] / 1000
        table = np.c_[np.arange(len(values)) / 12.5, values]
        np.savetxt(directory / path.stem, table, "%.3f", ",", header="time,x,y,z", comments="")
    return [replace(clip, path=directory / clip.path.stem) for clip in clips]


def measure_gym(model="gym"):
    ulift, everyday = map(data.select_test_clips, data.load_gym_datasets())
    result = print_recording_metrics("uLift", model, ulift)
    not_ten = replace(result, sets=[each for each in result.sets if each.reps != 10])
    always_ten = np.mean([abs(each.reps - 10) <= 1 for each in result.sets])
    print(
        f"  within one, of {len(not_ten.sets)} sets not of 10 reps: {not_ten.counts_within_one:.1%}"
    )
    print(f"  within one, by always answering 10: {always_ten:.1%}")
    print(
        "  errors:",
        Counter((s.label, s.bout_label) for s in result.sets if s.label != s.bout_label),
    )
    print_recording_metrics("uLift, other arm", model, ulift, axes="-x,y,z")
    print_recording_metrics("uLift, y along the forearm", model, ulift, axes=SIDEWAYS_AXES)
    with tempfile.TemporaryDirectory() as directory:
        print_recording_metrics(
            "uLift, 12.5 Hz", model, write_decimated_copies(ulift, Path(directory))
        )
    print_recording_metrics("WISDM 2019 watch", model, everyday)
    gym_watch = rename_clips(data.load_clips("gym_watch"), GYM_NAMES)
    print_recording_metrics("gym_watch", model, gym_watch, axes=IOS_AXES)
    barbell = rename_clips(data.load_barbell_sets(), GYM_NAMES | BARBELL_NAMES)
    print_recording_metrics("barbell, as recorded", model, barbell)
    print_recording_metrics("barbell, with --axes", model, barbell, axes=SIDEWAYS_AXES)
    muvr = rename_clips(data.load_muvr_sets(), GYM_NAMES)
    muvr = [clip for clip in muvr if clip.label in GYM_NAMES]
    print_recording_metrics("muvr", model, muvr, axes=IOS_AXES, **data.MUVR_OPTIONS)


def print_label_recall(title, model, clips, merge=None):
    clips, label_map = merge_classes(clips, Model.load(model).spec, merge or {}, ())
    result = evaluate_recordings(model, clips, label_map)
    by_class = ", ".join(f"{label} {recall:.0%}" for label, recall in result.label_recall.items())
    print(f"{title}: mean class recall {result.mean_label_recall:.1%} ({by_class})")


def measure_pocket(name):
    for title, clips in zip(data.POCKET_DATASETS, data.load_pocket_datasets(), strict=True):
        print_label_recall(title, name, data.select_test_clips(clips))
    windows = evaluate(name, data.SENSOR / "wisdm_v1.1")  # which skips the training people
    print(f"wisdm_v1.1 windows: macro-F1 {windows.macro_f1:.1%}, accuracy {windows.accuracy:.1%}")
    phone, stairs = data.load_clips("wisdm2019/phone"), {"stairs": ["Upstairs", "Downstairs"]}
    print_label_recall("WISDM 2019 phone", name, phone, stairs)
    people = sorted({clip.person for clip in phone})[1::2]  # the others were used for tuning
    print_label_recall("  its test half", name, [c for c in phone if c.person in people], stairs)


def measure_teaching(models=("gym", "wrist")):
    """Call `teach` on two random sets per person and exercise; classify the held-out sets."""
    datasets = {"barbell": (data.load_barbell_sets(), {})}
    datasets["muvr"] = data.load_muvr_sets(), data.MUVR_OPTIONS
    for title, (clips, options) in datasets.items():
        sets = defaultdict(lambda: defaultdict(list))
        for index, segments in load_segments(
            dict(enumerate(clips)), Model.load("gym").spec, **options
        ):
            clip, samples = clips[index], max(segments, key=len)
            if clip.label != "rest" and len(samples) >= 100:  # half of the longer window
                sets[clip.person][clip.label].append(replace(clip, window=samples))
        for model in models:
            hits = [hit for each in sets.values() for hit in classify_holdout_sets(model, each)]
            print(f"{title}, taught on {model}: {np.mean(hits):.1%} of {len(hits)} sets named")


def classify_holdout_sets(model, sets_by_label):
    """Yield whether `classify` is correct on each held-out set, per random `teach` split."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        taught = Path(directory, "taught.tflite")
        for _ in range(LESSON_DRAWS):
            orders = [rng.permutation(clips) for clips in sets_by_label.values()]
            teach(model, [c for order in orders for c in order[:2]], taught, only=True, force=True)
            recognizer = Recognizer(taught)
            for clip in (clip for order in orders for clip in order[2:]):
                chunk = Chunk(clip.window, np.arange(len(clip.window)) / recognizer.spec.rate)
                source = BufferedSource(clip.path, recognizer.spec.input.channels, [chunk])
                yield recognizer.classify(source).label == clip.label
