"""Converts a trained network to a streaming TFLite file: import, simplify, quantize, check."""

import importlib
from typing import TYPE_CHECKING, Any

from edge_har._utils.imports import explain_import_failure

if TYPE_CHECKING:
    from edge_har_convert.importers.keras.loading import load_model
    from edge_har_convert.pipeline import convert

__all__ = ["convert", "load_model"]

# Imported on first use: only the Keras importer needs TensorFlow.
_MODULES = {"convert": "pipeline", "load_model": "importers.keras.loading"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edge_har_convert' has no attribute {name!r}")
    with explain_import_failure():
        return getattr(importlib.import_module(f"edge_har_convert.{_MODULES[name]}"), name)
