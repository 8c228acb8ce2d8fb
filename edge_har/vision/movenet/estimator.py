"""Running MoveNet on one box of a frame."""

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Floats
from edge_har.errors import EdgeHarError
from edge_har.model.interpreter import Interpreter
from edge_har.vision.movenet.download import MOVENET_FILE_NAME, find_movenet
from edge_har.vision.resize import Box, resize_box
from edge_har.vision.skeleton import JOINTS


class PoseEstimator:
    def __init__(self, model: PathLike | None = None) -> None:
        path = find_movenet(model)
        interpreter = Interpreter(path)
        image, *_ = interpreter.inputs.values()
        joints, *_ = interpreter.outputs.values()
        if image.ndim != 4 or image.shape[3] != 3 or joints.shape != (1, 1, len(JOINTS), 3):
            raise EdgeHarError(f"{path} is not a single-pose MoveNet; give {MOVENET_FILE_NAME}")
        self._invoke, self._image, self._joints = interpreter.invoke, image[0], joints[0, 0]

    def estimate_pose(self, frame: Array, box: Box) -> Floats:
        """Return each joint's (y, x, score) within `box`, in the pixels of `frame`."""
        resize_box(self._image, frame, box)
        self._invoke()
        keypoints: Floats = self._joints * np.array((box.height, box.width, 1), np.float32)
        keypoints += np.array((box.top, box.left, 0), np.float32)
        return keypoints


# On 17 joints, lists are several times faster than numpy.
def compute_mean_score(keypoints: Array) -> float:
    return float(sum(keypoints[:, 2].tolist()) / len(JOINTS))


def compute_body_extent(keypoints: Array) -> tuple[float, float, float, float]:
    """Return the centre (y, x), height and width of all joints, including low-scoring ones."""
    ys, xs, _ = keypoints.T.tolist()
    top, bottom, left, right = min(ys), max(ys), min(xs), max(xs)
    return (top + bottom) / 2, (left + right) / 2, bottom - top, right - left
