"""Metrics of `Prediction.label` and of the events, on whole clips that were not used in training.

Penn Action and UI-PRMD have joint annotations and no video, so their clips have simulated MoveNet
errors, and Penn Action's are looped to 8 s.
"""

import sys
from collections import Counter, defaultdict

import numpy as np

from benchmarks.workout_model import data
from benchmarks.workouts import DATA
from edge_har import Recognizer

MIN_LOOPED_FRAMES = 80
SYNTHETIC_CLIP_COUNT = 50
UNTRAINED_PENN = ("bench_press", "clean_and_jerk")
UNTRAINED_PRMD = ("hurdle_step", "shoulder_extension", "shoulder_rotation", "straight_leg_raise")
PRMD_LABELS = {"deep_squat": "BodyWeightSquats", "inline_lunge": "Lunges"}
PRMD_VARIANTS = ("shoulder_abduction", "shoulder_scaption", "side_lunge", "sit_to_stand")
"""Variants of lateral raises, lunges and squats, for which neither result is wrong."""


def pad_to_window(keypoints):
    return keypoints[data.loop_frames(len(keypoints), 1, data.SPEC.window)]


def find_bouts(recognizer, keypoints):
    recognizer.reset()
    events = recognizer.push_events(pad_to_window(keypoints)) + recognizer.finish()
    return [event for event in events if event.kind == "bout_end"]


def report_labels(recognizer, clips):
    """Print the accuracy of each clip's most frequent label, and of the top scores."""
    clip_results, window_results, top_results = defaultdict(list), [], []
    for clip in clips:
        recognizer.reset()
        predictions = recognizer.push(pad_to_window(clip.keypoints))
        labels = Counter(each.label for each in predictions if each.label)
        clip_results[clip.activity].append(
            max(labels, key=labels.get, default=None) == clip.activity
        )
        window_results += [each.label == clip.activity for each in predictions]
        total = sum(each.scores * bool(each.confidence) for each in predictions)
        top_results.append(recognizer.labels[total.argmax()] == clip.activity)
    print(f"  most frequent label: {np.mean(np.hstack(list(clip_results.values()))):.1%} of clips")
    print(f"  top mean score: {np.mean(top_results):.1%}; labels: {np.mean(window_results):.1%}")
    print("  " + ", ".join(f"{name} {sum(x)}/{len(x)}" for name, x in clip_results.items()))


def report_bouts(title, recognizer, clips, expected_labels):
    """Print bout accuracy: correct clips have only the expected label, or no bout for negatives."""
    results, errors, seconds = defaultdict(list), defaultdict(Counter), Counter()
    for clip in clips:
        labels = [bout.label for bout in find_bouts(recognizer, clip.keypoints)]
        expected = expected_labels.get(clip.activity)
        results[clip.activity].append(set(labels) == {expected} - {None})
        errors[clip.activity].update(label for label in labels if label != expected)
        seconds[clip.activity] += len(clip.keypoints) / data.RATE
    overall = np.hstack(list(results.values()))
    print(f"{title}: {overall.mean():.1%} of {len(overall)} clips")
    for name, correct in results.items():
        summary = f"{sum(correct)}/{len(correct)} in {seconds[name] / 60:.1f} min"
        print(f"  {name:24} {summary}; other bouts: {dict(errors[name])}")


def load_videos(directory, activities):
    for activity in activities:
        for path in sorted((DATA / "video" / directory / activity).glob("*.mp4")):
            yield data.PoseClip(activity, path.stem, data.load_video_keypoints(path))


def main():
    recognizer, rng = (
        Recognizer(sys.argv[1] if sys.argv[1:] else "workout"),
        np.random.default_rng(1000),
    )
    ucf101 = list(data.load_ucf101(is_test=True))
    report_bouts("UCF101", recognizer, ucf101, {label: label for label in data.LABELS})
    report_labels(recognizer, ucf101)

    def load_annotated_clips(penn_activities, prmd_activities):
        yield from data.load_penn_action(rng, penn_activities, True, MIN_LOOPED_FRAMES)
        yield from data.load_prmd(rng, prmd_activities, is_test=True)

    clips = load_annotated_clips(data.PENN_LABELS, PRMD_LABELS)
    report_bouts("Penn Action and UI-PRMD", recognizer, clips, data.PENN_LABELS | PRMD_LABELS)
    clips = [
        *load_annotated_clips(UNTRAINED_PENN, UNTRAINED_PRMD),
        *load_videos("weizmann", ("bend", "wave1", "wave2")),
    ]
    report_bouts("No bout, untrained exercises", recognizer, clips, {})
    report_bouts("No bout, variants", recognizer, load_annotated_clips((), PRMD_VARIANTS), {})
    clips = [
        *data.load_ucf11(is_test=True),
        *load_videos("weizmann_masks", ["walk"]),
        *load_annotated_clips(["strum_guitar"], ()),
    ]
    report_bouts("No bout, other activities", recognizer, clips, {})
    clips = [
        data.PoseClip(each.function.__name__, "", data.synthesize_keypoints(each, rng))
        for each in data.GENERATORS
        for _ in range(SYNTHETIC_CLIP_COUNT)
    ]
    labels = {
        each.function.__name__: each.label for each in data.GENERATORS if each.label != data.OTHER
    }
    report_bouts("Synthetic", recognizer, clips, labels)

    for row in data.read_rows(DATA / "video/home/expected.csv"):
        keypoints = data.load_video_keypoints(DATA / "video/home" / row["file"])
        print(f"{row['file']}, {len(keypoints) / data.RATE:.0f} s: {row['label']} {row['reps']}")
        for bout in find_bouts(recognizer, keypoints):
            print(f"  {bout.label} {bout.count}, from {bout.start:.1f} s to {bout.time:.1f} s")


if __name__ == "__main__":
    main()
