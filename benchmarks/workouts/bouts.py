"""Measure bout detection on HAPT's continuous sessions.

A `pocket` network with HAPT's usual 2.56 s window is trained on 16 people, and the other 8 are
pushed through `push_events` a hop at a time. (The constants were tuned on half of the 16,
with a network trained on the other half.) The true bouts are the spans of the six basic activities.

The first table is for a file converted without data, which never rejects a window as unknown. The
second is for the file as `train` writes it: each rejection is then an error that top scores avoid.

- Surplus changes: changes of top score, or new bouts, per session, minus the ground-truth count.
- Added delay: from the first correct top score in a true bout until its bout has been reported.
- Accuracy: at each window's middle, within true bouts. Time outside any bout is an error.
- Found: bouts of the correct label cover at least half of the true bout.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.workouts import DATA
from edge_har import Recognizer
from edge_har.datasets import Clip, load_dataset, open_clip

HAPT = DATA / "sensor/hapt"
CLASSES = ["WALKING", "WALKING_UPSTAIRS", "WALKING_DOWNSTAIRS", "SITTING", "STANDING", "LAYING"]
HELD_OUT = ["12", "14", "17", "19", "22", "24", "27", "29"]


def count_changes(labels: np.ndarray) -> int:
    return int((labels[1:] != labels[:-1]).sum())


def measure_session(
    recognizer: Recognizer, clips: list[Clip], metrics: dict[str, list[float]]
) -> None:
    spec = recognizer.spec
    with open_clip(clips[0], spec) as source:
        samples = np.concatenate([chunk.values for chunk in source])
    recognizer.reset()
    predictions = recognizer.push(samples)
    times = np.array([prediction.time for prediction in predictions])
    centres = times - spec.window_seconds / 2
    raw = np.array(spec.labels)[[prediction.scores.argmax() for prediction in predictions]]
    live = np.array([prediction.label or "" for prediction in predictions])

    recognizer.reset()
    timed_events = [
        (event, (offset + spec.hop) / spec.rate)
        for offset in range(0, len(samples), spec.hop)
        for event in recognizer.push_events(samples[offset : offset + spec.hop])
    ] + [(event, times[-1]) for event in recognizer.finish()]
    started = {event.id: time for event, time in timed_events if event.kind == "bout_start"}
    bouts, truth, announced = np.full_like(raw, ""), np.full_like(raw, ""), np.zeros(len(raw))
    for bout in (event for event, _ in timed_events if event.kind == "bout_end"):
        inside = (centres >= bout.start) & (centres < bout.time)
        bouts[inside], announced[inside] = bout.label, started[bout.id]

    for clip in (clip for clip in clips if clip.label in CLASSES):
        inside = (centres >= clip.start) & (centres < clip.end)
        truth[inside] = clip.label
        top, correct = inside & (raw == clip.label), inside & (bouts == clip.label)
        metrics["found"].append(correct.sum() >= max(1, inside.sum() / 2))
        if top.any():
            delay = announced[correct][0] - times[top][0] if correct.any() else np.inf
            metrics["delay"].append(max(delay, 0))
    known = truth != ""
    for name, labels in {"top score": raw, "label": live, "bouts": bouts}.items():
        change_count = len(started) - 1 if name == "bouts" else count_changes(labels)
        metrics[f"surplus {name}"].append(change_count - count_changes(truth[known]))
        metrics[f"correct {name}"].extend(labels[known] == truth[known])


def report_sessions(title: str, model: Path, people: list[str]) -> None:
    sessions, metrics = defaultdict(list), defaultdict(list)
    for clip in load_dataset(HAPT):
        if clip.person in people:
            sessions[clip.path].append(clip)
    for clips in sessions.values():
        measure_session(Recognizer(model), clips, metrics)
    raw = sum(metrics["surplus top score"])
    print(f"HAPT, {title}: {len(people)} unseen people, {len(metrics['found'])} true bouts")
    for name, target in {"top score": "", "label": "", "bouts": "targets: 80%, no lower"}.items():
        surplus, accuracy = sum(metrics[f"surplus {name}"]), np.mean(metrics[f"correct {name}"])
        reduction = f"{surplus:4} surplus changes, {1 - surplus / raw:5.1%} fewer"
        print(f"  {name:10} {reduction}; accuracy {accuracy:.1%}  {target}")
    print(f"  median added delay {np.median(metrics['delay']):.2f} s (target: at most 2 s)")
    print(f"  true bouts found {np.mean(metrics['found']):.1%} (target: 95%)")


def main() -> None:
    from edge_har_convert import convert
    from edge_har_train import train

    with tempfile.TemporaryDirectory() as directory:
        trained = train(
            "pocket",
            HAPT,
            Path(directory, "hapt"),
            settings={"rate": 50, "epochs": 12, "training_hop": 48},
            classes=CLASSES,
            test_people=HELD_OUT,
            precision="float32",
        )
        plain = Path(directory, "plain.tflite")
        convert(trained.files.keras, plain, precision="float32")
        report_sessions("smoothing alone", plain, HELD_OUT)
        report_sessions("with unknown motion rejected", trained.files.tflite, HELD_OUT)
