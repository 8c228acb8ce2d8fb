"""The importer of other tools' `.tflite` files. It needs no TensorFlow."""
