"""Drawing the prediction, notes and the skeleton on a frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from edge_har._utils.formatting import sanitize_text
from edge_har._utils.types import Array, Floats
from edge_har.activity.form import Form
from edge_har.outputs.summary import format_prediction
from edge_har.results import Prediction
from edge_har.vision.skeleton import JOINTS, MIN_JOINT_SCORE

WHITE, RED = (255, 255, 255), (255, 40, 40)
BONES = {
    (255, 170, 0): ((5, 7), (7, 9), (5, 11), (11, 13), (13, 15), (0, 1), (1, 3)),  # left
    (0, 200, 255): ((6, 8), (8, 10), (6, 12), (12, 14), (14, 16), (0, 2), (2, 4)),  # right
    WHITE: ((5, 6), (11, 12)),
}


def format_form_notes(form: Form | None) -> tuple[list[str], list[str]]:
    """Return the text lines for a repetition's `form`, and the names of the joints to mark."""
    if form is None:
        return [], []
    symmetry = "" if form.symmetry is None else f", symmetry {form.symmetry:.0%}"
    return [f"{form.joint} {form.range:.0f} deg{symmetry}"], [form.lagging] if form.lagging else []


def draw_overlay(
    frame: Array,
    prediction: Prediction | None,
    keypoints: Floats | None = None,
    notes: Sequence[str] = (),
    marks: Sequence[str] = (),
) -> Array:
    """Return a copy of the RGB `frame` with the label, `notes`, the skeleton and `marks`."""
    canvas = np.array(frame, order="C")
    scale = max(min(frame.shape[:2]), 120) / 480
    thickness = math.ceil(2 * scale)
    if keypoints is not None:
        joints = enumerate(keypoints)
        points = {i: (round(x), round(y)) for i, (y, x, s) in joints if s >= MIN_JOINT_SCORE}
        for color, bones in BONES.items():
            for a, b in bones:
                if a in points and b in points:
                    cv2.line(canvas, points[a], points[b], color, thickness + 1, cv2.LINE_AA)
        for point in points.values():
            cv2.circle(canvas, point, thickness + 1, WHITE, cv2.FILLED, cv2.LINE_AA)
        for joint in points.keys() & map(JOINTS.index, marks):
            cv2.circle(canvas, points[joint], round(22 * scale), RED, thickness + 1, cv2.LINE_AA)
    lines = [format_prediction(prediction), *notes] if prediction else notes
    font, margin, top = cv2.FONT_HERSHEY_SIMPLEX, round(8 * scale), 0
    for index, text in enumerate(map(sanitize_text, lines)):
        size = scale * (0.8 if index else 1)
        (width, height), baseline = cv2.getTextSize(text, font, size, thickness)
        bottom = top + height + baseline + 2 * margin
        canvas[top:bottom, : width + 2 * margin] //= 4
        corner, top = (margin, top + margin + height), bottom
        cv2.putText(canvas, text, corner, font, size, WHITE, thickness, cv2.LINE_AA)
    return canvas
