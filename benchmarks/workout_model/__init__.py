"""The training data, training run and evaluation of the bundled `workout` model.

`python -m benchmarks.workout_model.train` rewrites the model in edge_har/bundled, and
`python -m benchmarks.workout_model.evaluate [MODEL]` prints the metrics of its model card.
Both need ../shared/data. MoveNet's keypoints for the videos are cached in build/keypoints.
"""
