"""Imports ONNX files, and PyTorch modules through ONNX. It needs no TensorFlow."""
