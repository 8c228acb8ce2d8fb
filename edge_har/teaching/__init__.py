"""Adapting a converted model to new recordings, with numpy alone."""

from edge_har.teaching.adaptation import TeachResult, teach
from edge_har.teaching.regions import fit_regions

__all__ = ["TeachResult", "fit_regions", "teach"]
