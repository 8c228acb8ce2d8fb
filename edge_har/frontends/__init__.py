"""Converts samples, frames or keypoints to a model's steps, for training and for live use."""

from edge_har.frontends.base import FrontEnd, Steps
from edge_har.spec import Spec

__all__ = ["FrontEnd", "Steps", "create_front_end"]


def create_front_end(spec: Spec) -> FrontEnd:
    # Imported on demand, so that a sensor run never loads OpenCV.
    if spec.input.is_sensor:
        from edge_har.frontends.motion import MotionFrontEnd

        return MotionFrontEnd(spec)
    if spec.input.takes_pixels:
        from edge_har.frontends.frames import FrameFrontEnd

        return FrameFrontEnd(spec)
    from edge_har.frontends.pose import PoseFrontEnd

    return PoseFrontEnd(spec)
