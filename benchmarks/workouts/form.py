"""Measure form analysis on known changes to the keypoints of UCFRep's squats and jumping jacks.

- Symmetry: the working joint's left side is scaled to 60% of its range.
- Range: both sides are scaled to 60%.
- Tempo: the span is played at 70% of its speed.
- Departure: the span's first half is the reference for its second, which is played at 80% to 125%
  of its speed, translated and scaled. Each angle is then offset by 45° for 0.6 s. It is detected if
  that angle is reported in that interval. Timing error is the maximum of the start and end errors.
"""

from collections import defaultdict

import numpy as np

from benchmarks.workouts.poses import Span, change_speed, load_ucfrep, rotate_limb
from edge_har import review_form
from edge_har.activity.form import compute_filtered_angles
from edge_har.vision.skeleton import ANGLE_ENDPOINTS, ANGLES

EXERCISES = ("BodyWeightSquats", "JumpingJack")
ALL_JOINTS = tuple(ANGLE_ENDPOINTS)


def compute_median_form(keypoints: np.ndarray, rate: float, joint: str) -> dict[str, float]:
    forms = [rep.form for rep in review_form(keypoints, rate=rate, joint=joint).reps if rep.form]
    forms = [form for form in forms if form.symmetry is not None]
    measures = [(f.range, f.left / max(f.right, 1), f.closing + f.opening) for f in forms]
    medians = np.median(measures or [[np.nan] * 3], axis=0)
    return dict(zip(("range", "symmetry", "tempo"), medians, strict=True))


def measure_changes(span: Span, results: dict[str, list[float]]) -> None:
    keypoints, rate = span.keypoints, span.rate
    forms = [rep.form for rep in review_form(keypoints, rate=rate).reps if rep.form]
    if not forms:
        return
    joint, angles = forms[0].joint, compute_filtered_angles(keypoints, rate)

    def reduce_range(keypoints: np.ndarray, side: str) -> np.ndarray:
        angle = angles[:, ANGLES.index(f"{side}_{joint}")]
        start = angle[np.isnan(angle).argmin()]
        return rotate_limb(keypoints, f"{side}_{joint}", np.nan_to_num(0.4 * (start - angle)))

    before, asymmetric = (
        compute_median_form(keypoints, rate, joint),
        reduce_range(keypoints, "left"),
    )
    changed = {
        "symmetry": asymmetric,
        "range": reduce_range(asymmetric, "right"),
        "tempo": change_speed(keypoints, 0.7),
    }
    for name, after in changed.items():
        results[name].append(compute_median_form(after, rate, joint)[name] / before[name])


def measure_departures(
    span: Span, rng: np.random.Generator, results: dict[str, list[float]]
) -> None:
    half, rate = len(span.keypoints) // 2, span.rate
    reference = span.keypoints[: max(half, round(len(span.keypoints) / span.count))]
    speed = np.exp(rng.uniform(np.log(0.8), np.log(1.25)))
    attempt = change_speed(span.keypoints[half:], speed) * (1.5, 1.5, 1) + (20, 40, 0)
    results["clean"].append(not review_form(attempt, reference, rate=rate).departures)
    times = np.arange(len(attempt)) / rate
    for name, angle in zip(ANGLES, compute_filtered_angles(attempt, rate).T, strict=True):
        start = rng.uniform(0, times[-1] - 0.6)
        during = (times >= start) & (times < start + 0.6)
        if np.isnan(angle[during]).any():
            continue
        degrees = during * (45 if angle[during].mean() < 90 else -45)
        modified = rotate_limb(attempt, name, degrees)
        departures = review_form(modified, reference, rate=rate, joint=ALL_JOINTS).departures
        overlapping = [
            d for d in departures if d.joint == name and d.start < start + 0.6 and d.end > start
        ]
        results["named"].append(bool(overlapping))
        if overlapping:
            results["timing"].append(
                max(abs(overlapping[0].start - start), abs(overlapping[-1].end - start - 0.6))
            )


def main() -> None:
    for part, held_out in {"tuning": False, "held out": True}.items():
        spans = [s for s in load_ucfrep() if s.exercise in EXERCISES and s.held_out == held_out]
        results, rng = defaultdict(list), np.random.default_rng(0)
        for span in spans:
            measure_changes(span, results)
            measure_departures(span, rng, results)
        print(f"Form, {part}: {len(spans)} spans")
        for name, expected in {"symmetry": 0.6, "range": 0.6, "tempo": 1 / 0.7}.items():
            measured = np.isfinite(results[name]).sum()
            low, middle, high = np.nanpercentile(results[name], (10, 50, 90))
            print(
                f"  {name:8} × {expected:.2f} reads as × {middle:.2f} "
                f"(8 in 10 from {low:.2f} to {high:.2f}; {measured} spans)"
            )
        print(
            f"  departures: {np.mean(results['named']):.0%} of {len(results['named'])} named, with "
            f"a median timing error of {np.median(results['timing']):.2f} s; "
            f"{np.mean(results['clean']):.0%} of unchanged halves have none"
        )
