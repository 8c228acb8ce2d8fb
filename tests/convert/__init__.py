import edge_har_convert.backend  # noqa: F401  (starts TensorFlow quietly, before any test's import)
