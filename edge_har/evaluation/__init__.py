"""A converted model's accuracy on labelled data, measured with the device runtime."""

from edge_har.evaluation.holdout import TRAINED_ON, compute_fingerprints, select_clips_by_person
from edge_har.evaluation.metrics import ClassMetrics, Evaluation, pool_evaluations
from edge_har.evaluation.recordings import RecordingEvaluation, evaluate_recordings
from edge_har.evaluation.scoring import evaluate, score_clips

__all__ = [
    "TRAINED_ON",
    "ClassMetrics",
    "Evaluation",
    "RecordingEvaluation",
    "compute_fingerprints",
    "evaluate",
    "evaluate_recordings",
    "pool_evaluations",
    "score_clips",
    "select_clips_by_person",
]
