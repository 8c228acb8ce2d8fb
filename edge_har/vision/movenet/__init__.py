"""MoveNet Lightning: one person's 17 keypoints, tracked from frame to frame."""

from edge_har.vision.movenet.download import find_movenet
from edge_har.vision.movenet.estimator import compute_body_extent, compute_mean_score
from edge_har.vision.movenet.tracker import PoseTracker

__all__ = ["PoseTracker", "compute_body_extent", "compute_mean_score", "find_movenet"]
