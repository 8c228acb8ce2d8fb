"""Exports a sensor model as C99 and as an array for TFLite Micro, without TensorFlow."""

from edge_har_convert.export.library import Export, export

__all__ = ["Export", "export"]
