"""Measure the accuracy of bouts, repetitions and form. Each module documents its method.

`python -m benchmarks.workouts` runs all four modules, or only those passed as arguments.
Constants were tuned on the "tuning" rows, and the "held out" rows are the test results.
Requires ../shared/data, and the `train` extra.
"""

from pathlib import Path

DATA = Path(__file__).parents[3] / "shared/data"
