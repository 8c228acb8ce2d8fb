"""Readers for the sensor recording formats of apps, data loggers and data sets."""

from edge_har.sources.recording.source import RecordingSource

__all__ = ["RecordingSource"]
