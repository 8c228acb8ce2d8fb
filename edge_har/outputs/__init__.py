"""Destinations for predictions. `Recognizer.run` passes each update to all of its outputs."""

from edge_har.outputs.base import Output, Update

__all__ = ["Output", "Update"]
