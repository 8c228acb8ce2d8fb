"""Train and measure `gym`, `pocket` and `pocket-tiny`, by what `Recognizer` reports.

    python -m benchmarks.sensor_models gym pocket pocket-tiny teach    print the metrics
    python -m benchmarks.sensor_models --train gym                     replace the bundled files

Every fourth person of each data set is a test person, and no bundled file trained on them.
Training takes about 9 core-minutes for `gym`, and 3 for `pocket`.
"""
