"""Streaming activity recognition for small Linux boards."""

import importlib
from typing import TYPE_CHECKING, Any

from edge_har._utils.imports import explain_import_failure
from edge_har.errors import EdgeHarError

if TYPE_CHECKING:
    from edge_har.activity.events import Event as Event
    from edge_har.activity.reps import RepCounter as RepCounter
    from edge_har.activity.reps import count_reps as count_reps
    from edge_har.activity.review import review_form as review_form
    from edge_har.results import Prediction as Prediction
    from edge_har.runtime.recognizer import Recognizer as Recognizer
    from edge_har.teaching import teach as teach

# Loaded on first use, so that `edge-har --help` does not wait for numpy.
_EXPORT_MODULES = {
    "Event": "activity.events",
    "Prediction": "results",
    "Recognizer": "runtime.recognizer",
    "RepCounter": "activity.reps",
    "count_reps": "activity.reps",
    "review_form": "activity.review",
    "teach": "teaching",
}
__all__ = ["EdgeHarError", *_EXPORT_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'edge_har' has no attribute {name!r}")
    with explain_import_failure():
        return getattr(importlib.import_module(f"edge_har.{_EXPORT_MODULES[name]}"), name)
