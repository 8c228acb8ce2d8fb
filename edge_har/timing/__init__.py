"""Measures and compares the latency of models."""

from edge_har.timing.bench import bench
from edge_har.timing.compare import Ratio, compare
from edge_har.timing.measure import Latency, measure_interleaved
from edge_har.timing.results import Result, Run
from edge_har.timing.workloads import make_push_workload

__all__ = [
    "Latency",
    "Ratio",
    "Result",
    "Run",
    "bench",
    "compare",
    "make_push_workload",
    "measure_interleaved",
]
