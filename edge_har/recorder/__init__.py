"""Capturing a source into a file that `eval`, `train` and `teach` can read."""

from edge_har.recorder.capture import Recorded, record

__all__ = ["Recorded", "record"]
