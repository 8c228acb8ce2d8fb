"""The Keras importer. Its layer rules are in `edge_har_convert.lower.layers`."""

import edge_har_convert.backend  # noqa: F401 (must precede the first import of Keras)
