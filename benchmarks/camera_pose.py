"""Measure the pose front end's overhead over MoveNet's `invoke`.

A real clip is scaled to a camera's 640 × 480 and preloaded. The front end receives each frame
with its timestamp: it resamples, crops, resizes, runs MoveNet, tracks the person and
computes the features. Each call is interleaved with a direct `invoke` on the same frame, and the
result is the ratio of their median CPU times. Requires ../shared/data.
"""

import os
from pathlib import Path
from statistics import median
from time import thread_time

import cv2
import numpy as np

from edge_har.frontends import create_front_end
from edge_har.model.interpreter import Interpreter
from edge_har.sources import open_source
from edge_har.spec import POSE_FEATURES, PoseInput, Spec
from edge_har.vision.movenet.download import MOVENET_FILE_NAME, POSE_MODEL_VARIABLE

DATA = Path(__file__).parents[2] / "shared" / "data"
CLIP = DATA / "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g08_c01.mp4"
MOVENET = DATA / "models/pretrained" / MOVENET_FILE_NAME
FRAMES, RATE = 1000, 25


def main() -> None:
    os.environ[POSE_MODEL_VARIABLE] = str(MOVENET)
    with open_source(CLIP) as video:
        frames = [cv2.resize(chunk.values[0], (640, 480)) for chunk in video]
    bare = Interpreter(MOVENET)
    [image] = bare.inputs.values()
    for features in POSE_FEATURES:
        front_end = create_front_end(Spec(PoseInput(features), ("a", "b"), 25, 1, RATE))
        front_end_times, invoke_times = [], []
        for index in range(FRAMES):
            frame, time = frames[index % len(frames)], np.array([index / RATE])
            image[0] = cv2.resize(frame, image.shape[1:3])
            start = thread_time()
            bare.invoke()
            middle = thread_time()
            [segment] = front_end.process(frame[None], time)
            front_end_times.append(thread_time() - middle)
            invoke_times.append(middle - start)
            assert segment.values.any(), "the person was lost"
        print(
            f"{features}: invoke {median(invoke_times) * 1e6:.0f} µs, "
            f"front end {median(front_end_times) * 1e6:.0f} µs: "
            f"{median(front_end_times) / median(invoke_times) - 1:+.1%} (target: at most +15%)"
        )


if __name__ == "__main__":
    main()
