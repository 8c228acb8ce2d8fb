"""Loading labelled recordings and videos, and slicing them into model input windows."""

from edge_har.datasets.clip import Clip, open_clip
from edge_har.datasets.layouts import load_dataset
from edge_har.datasets.segments import load_segments
from edge_har.datasets.windowing import load_windows
from edge_har.datasets.windows import Windows

__all__ = ["Clip", "Windows", "load_dataset", "load_segments", "load_windows", "open_clip"]
