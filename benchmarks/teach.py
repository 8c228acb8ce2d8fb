"""Measure unknown-motion rejection and `teach`, on people who were not used for tuning.

Settings were tuned on 40% of the WISDM watch subjects. The remaining 60% are evaluated
here, each with int8 `wrist` networks trained on all other subjects. The first run trains those
nine networks, for fewer epochs than the bundled one (about twelve minutes of one core), and caches
them in build/teach; delete it when training or regions change. docs/teach.md describes each
measurement.
"""

import logging
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_har import Recognizer, teach
from edge_har.datasets import Clip, load_dataset, load_segments, load_windows
from edge_har.model import Model, attach_spec, find_model, read_spec
from edge_har.model.file import read_graph_bytes
from edge_har.teaching.examples import compute_feature_rows
from edge_har.timing import make_push_workload, measure_interleaved

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "teach"
SENSOR = ROOT.parent / "shared" / "data" / "sensor"
TESTED_FIFTHS = (0, 3, 4)
EPOCHS = 15
TEACH_SECONDS = 30
DRAWS = 10


def train_missing_models(clips, jobs):
    """Train each missing model. `jobs` maps its path to the people and classes to exclude."""
    missing = {path: job for path, job in jobs.items() if not path.exists()}
    if not missing:
        return
    from edge_har_train import RECIPES
    from edge_har_train.outputs import save_tflite
    from edge_har_train.stages import train_windows

    WORK.mkdir(parents=True, exist_ok=True)
    recipe = RECIPES["wrist"].with_settings({"epochs": EPOCHS})
    everything = load_windows(clips, read_spec(find_model("wrist")), hop=recipe.training_hop)
    for path, (people, classes) in missing.items():
        windows = everything.select_windows(~np.isin(everything.people, people))
        windows = windows.for_labels([name for name in windows.classes if name not in classes])
        save_tflite(train_windows(recipe, windows), path, windows, "int8")


def load_longest_segments(clips, people):
    """Return each clip of `people` with its longest segment at the model's rate."""
    chosen = {number: clip for number, clip in enumerate(clips) if clip.person in people}
    segments = load_segments(chosen, read_spec(find_model("wrist")))
    return {
        clips[number]: max(clip_segments, key=len)
        for number, clip_segments in segments
        if clip_segments
    }


def predict_segment(recognizer, segment):
    recognizer.reset()
    return recognizer.push(segment)


def report_unknown_motion(models, segments):
    windows = []
    for path, (people, left_out) in models.items():
        recognizer, model = Recognizer(path), Model.load(path)
        regions = model.regions
        for clip, segment in segments.items():
            if clip.person in people and (predictions := predict_segment(recognizer, segment)):
                rows = np.array(list(compute_feature_rows(model, segment)))
                embeddings, scores = np.split(rows, [len(model.embedding)], axis=1)
                top = scores.argmax(axis=1)
                distances = np.square(embeddings * regions.scale - regions.centres[top]).sum(axis=1)
                windows += zip(
                    [clip.label] * len(top),
                    [clip.label in left_out] * len(top),
                    [prediction.label is None for prediction in predictions],
                    distances / regions.limits[top],
                    -scores.max(axis=1),
                    strict=True,
                )
    labels, unknown, unlabelled, *measures = map(np.array, zip(*windows, strict=True))
    print(
        f"label None for {unlabelled[unknown].mean():.1%} of unknown windows (target 50%), "
        f"and a label for {1 - unlabelled[~unknown].mean():.1%} of known ones (target 90%)"
    )
    fractions = {name: unlabelled[unknown & (labels == name)].mean() for name in np.unique(labels)}
    print("  by class:", ", ".join(f"{name} {value:.0%}" for name, value in fractions.items()))
    for name, measure in zip(("distance", "top score"), measures, strict=True):
        rejected = np.mean(measure[unknown] > np.quantile(measure[~unknown], 0.9))
        print(f"  {name} alone, unsmoothed, keeping exactly 90%: {rejected:.1%} (target 50%)")


def report_activity_changes(models, segments):
    """Print rejection rates over shuffled 30 s activities, with no reset between them."""
    random, unlabelled = np.random.default_rng(0), {True: [], False: []}
    for path, (people, left_out) in models.items():
        recognizer = Recognizer(path)
        step_count, window = round(TEACH_SECONDS * recognizer.spec.rate), recognizer.spec.window
        for person in people:
            recognizer.reset()
            for clip in random.permutation([clip for clip in segments if clip.person == person]):
                recognizer.push(segments[clip][: window - 1])  # these windows hold two activities
                predictions = recognizer.push(segments[clip][window - 1 : step_count])
                unlabelled[clip.label in left_out] += [
                    prediction.label is None for prediction in predictions
                ]
    print(
        f"  changing activity every 30 s: {np.mean(unlabelled[True]):.1%} rejected, "
        f"{1 - np.mean(unlabelled[False]):.1%} kept"
    )


def report_adaptation(models, segments, taught):
    errors, seconds = Counter(), []
    for path, (people, _) in models.items():
        for person in people:
            selected = {
                clip: segment for clip, segment in segments.items() if clip.person == person
            }
            teach_steps = round(TEACH_SECONDS * read_spec(path).rate)
            start_time = time.process_time()
            teach(
                path,
                [replace(clip, window=segment[:teach_steps]) for clip, segment in selected.items()],
                taught,
                force=True,
            )
            seconds.append(time.process_time() - start_time)
            for when, recognizer in (("before", Recognizer(path)), ("after", Recognizer(taught))):
                for clip, segment in selected.items():
                    truth = recognizer.labels.index(clip.label)
                    for prediction in predict_segment(recognizer, segment[teach_steps:]):
                        errors[when, "windows"] += 1
                        errors[when, "top score"] += prediction.scores.argmax() != truth
                        errors[when, "label, with None an error"] += prediction.label != clip.label
    for name in ("top score", "label, with None an error"):
        before, after = (errors[x, name] / errors[x, "windows"] for x in ("before", "after"))
        print(
            f"{len(seconds)} wearers, {name}: errors fall by {1 - after / before:.1%} "
            f"(target 55%), from {before:.1%} to {after:.1%}"
        )
    print(f"teaching 18 activities: {np.median(seconds):.2f} s of CPU (target: seconds)")


def generate_barbell_splits():
    """Yield per-lifter splits: two random training sets per lift, and the held-out sets."""
    sets = {}
    for path in sorted((SENSOR / "barbell").glob("*.csv")):
        person, lift = path.name.split("-")[:2]
        if lift != "rest":
            sets.setdefault(person, {}).setdefault(lift, []).append(Clip(path, lift, person))
    random = np.random.default_rng(0)
    for lifts in [*sets.values()] * DRAWS:
        orders = [random.permutation(clips) for clips in lifts.values()]
        yield [c for order in orders for c in order[:2]], [c for order in orders for c in order[2:]]


def report_barbell_accuracy(model, taught, only):
    outcomes = Counter()
    for clips, others in generate_barbell_splits():
        teach(model, clips, taught, only=only, force=True)
        recognizer = Recognizer(taught)
        for clip in others:
            label = recognizer.classify(clip.path).label
            outcomes["named" if label == clip.label else "wrong" if label else "unsure"] += 1
    fractions = ", ".join(f"{k} {n / outcomes.total():.1%}" for k, n in outcomes.most_common())
    print(f"barbell sets, {'lifts only' if only else 'old classes kept'}: {fractions} (target 95%)")


def report_retention(path, people, segments, taught):
    teach(path, next(generate_barbell_splits())[0], taught, force=True)
    selected = {clip: segment for clip, segment in segments.items() if clip.person in people}
    before, after = (
        np.mean(
            [
                p.label == clip.label
                for clip in selected
                for p in predict_segment(each, selected[clip])
            ]
        )
        for each in (Recognizer(path), Recognizer(taught))
    )
    print(f"old classes' labels after five lifts are added: {after:.1%} right, from {before:.1%}")


def report_push_overhead(taught, bare):
    teach("wrist", next(generate_barbell_splits())[0], taught, force=True)
    bare.write_bytes(read_graph_bytes(find_model("wrist")))
    attach_spec(bare, read_spec(find_model("wrist")))
    models = {"bare": bare, "regions": "wrist", "regions and head": taught}
    times = measure_interleaved(
        {name: make_push_workload(Recognizer(path)) for name, path in models.items()}, 1
    )
    plain = times.pop("bare").p50_us
    for name, latency in times.items():
        print(f"{name}: {latency.p50_us - plain:+.1f} µs on {plain:.0f} a push (target: a few)")


def main():
    logging.disable(logging.WARNING)
    clips = load_dataset(SENSOR / "wisdm2019" / "watch")
    people, classes = (sorted({getattr(c, key) for c in clips}) for key in ("person", "label"))
    fifths = [people[first::5] for first in TESTED_FIFTHS]
    whole = {WORK / f"all-{n}.tflite": (fifth, []) for n, fifth in enumerate(fifths)}
    partial = {WORK / f"without-{n}.tflite": (fifths[n % 3], classes[n::6]) for n in range(6)}
    train_missing_models(clips, partial | whole)
    segments = load_longest_segments(clips, {person for fifth in fifths for person in fifth})
    with tempfile.TemporaryDirectory() as directory:
        taught = Path(directory, "taught.tflite")
        report_unknown_motion(partial, segments)
        report_activity_changes(partial, segments)
        report_adaptation(whole, segments, taught)
        for only in (False, True):
            report_barbell_accuracy("wrist", taught, only)
        report_retention(next(iter(whole)), fifths[0], segments, taught)
        report_push_overhead(taught, Path(directory, "bare.tflite"))


if __name__ == "__main__":
    main()
