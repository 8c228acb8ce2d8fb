"""Translates a TensorFlow SavedModel to a `.tflite`, which that importer then reads."""

from pathlib import Path

import tensorflow as tf

from edge_har._utils.stderr import suppress_native_stderr
from edge_har.errors import EdgeHarError


def convert_saved_model(directory: Path) -> bytes:
    """Return the model as a float32 `.tflite`. This runs its graph."""
    try:
        with suppress_native_stderr():
            converter = tf.lite.TFLiteConverter.from_saved_model(str(directory))
            # Otherwise a recurrent layer with an open batch axis needs TensorFlow's operators.
            converter._experimental_default_to_single_batch_in_tensor_list_ops = True
            return bytes(converter.convert())
    except Exception as error:  # TensorFlow may raise anything
        reason = " ".join(str(error).split()).split("error: ", 1)[-1][:200]
        raise EdgeHarError(
            f"cannot convert the SavedModel {directory} ({reason}); give a .keras or .h5 file"
        ) from error
