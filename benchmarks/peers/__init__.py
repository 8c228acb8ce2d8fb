"""Third-party inference runtimes, with the precision variants to benchmark for each."""

from benchmarks.peers.tflite import convert_with_stock_tflite

__all__ = ["convert_with_stock_tflite"]
