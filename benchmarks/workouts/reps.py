"""Measure the accuracy and CPU time of `RepCounter` on input chunks of 0.1 s.

uLift and gym_watch sets are trimmed to labelled bounds, and end with `finish`. Barbell and muvr
sets are padded at both ends with 5 s of the barbell data's standing rest, offset to match the set's
first or last samples, and UCFRep spans with 3 s of a static pose. Counts in that rest are included.
"First count" is the time from a set's first sample until any count appears.

The tuning parts are three uLift people, barbell lifter A, every other muvr exercise,
gym_watch's even days, every other Oxford walk, and UCF's even groups.
A WISDM walk's reference is the strongest frequency of its magnitude, over 30 s, among step rates.
"""

import csv
import lzma
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.workouts import DATA
from benchmarks.workouts.poses import change_speed, load_ucfrep, pad_with_rest
from edge_har import RepCounter, count_reps
from edge_har.datasets import Clip, load_dataset, load_segments
from edge_har.spec import Channel, MotionInput, Spec

SENSOR = DATA / "sensor"
STEPS_PER_MINUTE = {"walking": (80, 140), "jogging": (120, 200)}
ULIFT_TEST = ("p04", "p09", "p14", "p19", "p24", "p29", "p34")
ULIFT_VALIDATION = ("p03", "p13", "p23")


class Trial(NamedTuple):
    is_held_out: bool
    count: int
    signal: np.ndarray
    rate: float
    rest_seconds: float = 0
    """The padding at each end."""


def read_clips(clips: list[Clip], rate: float) -> Iterator[tuple[Clip, np.ndarray]]:
    channels = tuple(Channel(f"acc_{axis}", "g") for axis in "xyz")
    spec = Spec(MotionInput(channels), ("rest", "set"), 100, 100, rate)
    for index, segments in load_segments(dict(enumerate(clips)), spec, trust_units=True):
        yield clips[index], np.concatenate(segments)


def read_barbell_files(pattern: str) -> Iterator[tuple[str, np.ndarray]]:
    for path in sorted((SENSOR / "barbell").glob(pattern)):
        yield path.name, np.loadtxt(path, delimiter=",", skiprows=1, usecols=(3, 4, 5))


def pad_with_standing(samples: np.ndarray, rate: float, standing: np.ndarray) -> np.ndarray:
    def resample_sway(start: float) -> np.ndarray:
        indices = 12.5 * np.arange(start, start + 5, 1 / rate)
        axes = [np.interp(indices, np.arange(len(standing)), axis) for axis in standing.T]
        return np.column_stack(axes) - standing[40:290].mean(axis=0)

    length = round(0.2 * rate)
    first, last = samples[:length].mean(axis=0), samples[-length:].mean(axis=0)
    return np.concatenate((resample_sway(3) + first, samples, resample_sway(13) + last))


def load_ulift() -> Iterator[Trial]:
    people = ULIFT_TEST + ULIFT_VALIDATION
    clips = [clip for clip in load_dataset(SENSOR / "ulift") if clip.reps and clip.person in people]
    for clip, samples in read_clips(clips, 50):
        yield Trial(clip.person in ULIFT_TEST, clip.reps, samples, 50)


def load_gym_watch() -> Iterator[Trial]:
    for clip, samples in read_clips([c for c in load_dataset(SENSOR / "gym_watch") if c.reps], 50):
        yield Trial(int(clip.path.name[3:5]) % 2 == 1, clip.reps, samples, 50)


def load_barbell(standing: np.ndarray) -> Iterator[Trial]:
    for count, pattern in ((5, "*-heavy*"), (10, "*-medium*")):
        for name, samples in read_barbell_files(pattern):
            yield Trial(name[0] != "A", count, pad_with_standing(samples, 12.5, standing), 12.5, 5)


def load_muvr(standing: np.ndarray) -> Iterator[Trial]:
    sets = []
    for path in sorted((SENSOR / "muvr").glob("*.xz")):
        rows = list(csv.reader(lzma.decompress(path.read_bytes()).decode().splitlines()))
        if count := int(float(rows[0][6])):
            sets.append((rows[0][3], count, np.array([row[:3] for row in rows], float)))
    exercises = sorted({exercise for exercise, _, _ in sets})
    for exercise, count, samples in sets:
        is_held_out = exercises.index(exercise) % 2 == 1
        yield Trial(is_held_out, count, pad_with_standing(samples, 50, standing), 50, 5)


def load_keypoints(rate: float | None = None, has_handstands: bool = True) -> Iterator[Trial]:
    for span in load_ucfrep():
        if has_handstands or not span.exercise.startswith("Handstand"):
            frame_rate = rate or span.rate
            frames = change_speed(span.keypoints, span.rate / frame_rate)
            yield Trial(span.held_out, span.count, pad_with_rest(frames, frame_rate), frame_rate, 3)


def report_rep_accuracy(name: str, trials: Iterable[Trial]) -> None:
    rows, cpu_seconds, signal_seconds = [], 0.0, 0.0
    for is_held_out, expected, signal, rate, rest_seconds in trials:
        counter, first_time, size = RepCounter(rate), np.nan, max(1, round(rate / 10))
        cpu_seconds -= time.process_time()
        for index in range(0, len(signal), size):
            if counter.push(signal[index : index + size]) and np.isnan(first_time):
                first_time = (index + size) / rate - rest_seconds
        if not rest_seconds:
            counter.finish()
        cpu_seconds += time.process_time()
        signal_seconds += len(signal) / rate
        first_reps = first_time / (len(signal) / rate - 2 * rest_seconds) * expected
        rows.append((is_held_out, expected, abs(counter.count - expected), first_time, first_reps))
    table = np.array(rows)
    print(f"{name}: {1e6 * cpu_seconds / signal_seconds:.0f} µs of CPU time per second of signal")
    for is_held_out, part in enumerate(("tuning", "held out")):
        _, expected, errors, first_time, first_reps = table[table[:, 0] == is_held_out].T
        print(
            f"  {part:8} {len(errors):3} sets: {np.mean(errors <= 1):.1%} within one, "
            f"{np.mean(errors == 0):.0%} exact, {np.mean(errors[expected != 10] <= 1):.0%} of "
            f"those not 10; always 10 gives {np.mean(abs(expected - 10) <= 1):.0%}; median first "
            f"count after {np.nanmedian(first_time):.1f} s, {np.nanmedian(first_reps):.1f} reps"
        )


def report_step_accuracy(name: str, counts: list[tuple[int, float]]) -> None:
    counted, expected = np.transpose(counts)
    print(
        f"{name}, {len(counts)} walks: {counted.sum() / expected.sum():.1%} of the steps; "
        f"{np.mean(abs(counted / expected - 1) < 0.05):.0%} of walks within 5%"
    )


def report_wisdm(device: str) -> None:
    """Print counting errors on 30 s WISDM segments from `device`, for odd-numbered subjects."""
    labels = ("sitting", "standing", *STEPS_PER_MINUTE)
    paths = sorted((SENSOR / "wisdm2019" / device).glob("data_???[13579]_*"))
    clips = [clip for path in paths for clip in load_dataset(path) if clip.label in labels]
    rest_counts, step_counts = [], []
    for clip, samples in read_clips(clips, 20):
        for start in range(0, len(samples) - 600, 1200):
            count = count_reps(part := samples[start : start + 600], 20)
            if clip.label not in STEPS_PER_MINUTE:
                rest_counts.append(count)
                continue
            magnitude = np.linalg.norm(part, axis=1)
            power = np.abs(np.fft.rfft((magnitude - magnitude.mean()) * np.hanning(600), 4800))
            low, high = STEPS_PER_MINUTE[clip.label]  # four bins per step per minute
            step_counts.append((count, (low + power[4 * low : 4 * high].argmax() / 4) / 2))
    report_step_accuracy(f"WISDM {device}", step_counts)
    print(f"  {np.mean(np.array(rest_counts) == 0):.0%} of {len(rest_counts)} rests count nothing")


def main() -> None:
    [(_, sitting), (_, standing)] = read_barbell_files("*-rest-*")
    report_rep_accuracy("uLift", load_ulift())
    report_rep_accuracy("gym_watch", load_gym_watch())
    report_rep_accuracy("Barbell", load_barbell(standing))
    report_rep_accuracy("muvr", load_muvr(standing))
    report_rep_accuracy("UCFRep", load_keypoints())
    report_rep_accuracy("UCFRep at 10 frames a second", load_keypoints(rate=10))
    report_rep_accuracy("UCFRep without handstands", load_keypoints(has_handstands=False))
    print(f"Barbell rests, tuning: {[count_reps(rest, 12.5) for rest in (sitting, standing)]}")
    walks = read_clips(load_dataset(SENSOR / "oxford_steps")[1::2], 50)
    report_step_accuracy(
        "Oxford", [(count_reps(samples, 50), clip.reps) for clip, samples in walks]
    )
    report_wisdm("watch")
    report_wisdm("phone")
