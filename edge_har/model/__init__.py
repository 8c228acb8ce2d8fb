"""The model file, and the loaded model."""

from edge_har.model.file import BUNDLED, attach_arrays, attach_spec, find_model, read_spec
from edge_har.model.stream import Model

__all__ = ["BUNDLED", "Model", "attach_arrays", "attach_spec", "find_model", "read_spec"]
