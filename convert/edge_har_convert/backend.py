"""Imports TensorFlow and Keras with their start-up logs suppressed."""

import logging
import os

from edge_har._utils.imports import explain_import_failure
from edge_har._utils.stderr import suppress_native_stderr

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

with explain_import_failure(), suppress_native_stderr():
    import keras
    import tensorflow as tf

    keras.ops.zeros(1)  # the first operation logs its search for GPUs

for name in ("tensorflow", "absl"):
    logging.getLogger(name).setLevel(logging.ERROR)
# This pass miscomputes some TimeDistributed networks in graph mode.
tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
