"""The pipeline and its checks convert any SourceModel, without Keras or TensorFlow."""

import subprocess
import sys

PROGRAM = """
import sys
sys.modules.update(keras=None, tensorflow=None)  # importing either now raises
import numpy as np, pytest
from edge_har import EdgeHarError, Recognizer
from edge_har_convert import convert, network
from edge_har_convert.lower.builder import GraphBuilder

random = np.random.default_rng(0)
kernel, dense = (random.normal(size=x).astype(np.float32) for x in ((2, 3, 4), (4, 3)))

class NumpyModel:
    framework, input_shape, final_activation, loss_name = "NumPy", (12, 3), None, None
    bias = np.zeros(3, np.float32)

    def run_batch(self, inputs, reset):
        hidden = inputs[:, :-1] @ kernel[0] + inputs[:, 1:] @ kernel[1]
        return np.maximum(hidden, 0).mean(1) @ dense, None

    def lower(self, x):
        builder = GraphBuilder("conv")
        x = builder.node(network.Conv((1,), ((0, 0),), kernel, np.zeros(4), (1,)), x)
        x = builder.node(network.Activation("relu"), x)
        builder = GraphBuilder("head")
        x = builder.reduce(x, "MEAN", 1, keepdims=False)
        return builder.node(network.Conv((), (), dense, self.bias), x)

model, data = NumpyModel(), random.normal(size=(40, 12, 3)).astype(np.float32)
options = dict(rate=20, units="raw", no_scaling=True, task="classify", hop=2)
report = convert(model, "m.tflite", data=data, max_drop=100, precision="float32", **options)
assert report.layers["conv"] == "streams" and report.candidates[0].agreement == 1
steps = data[:2].reshape(24, 3)
expected = np.exp(model.run_batch(np.array([steps[i : i + 12] for i in range(0, 13, 2)]), True)[0])
actual = [prediction.scores for prediction in Recognizer("m.tflite").push(steps)]
np.testing.assert_allclose(actual, expected / expected.sum(1, keepdims=True), atol=1e-5)

model.bias = np.float32([1, 0, 0])  # `lower` now differs from `run_batch`
with pytest.raises(EdgeHarError, match="differ from NumPy's"):
    convert(model, "wrong.tflite", **options)
"""


def test_numpy_model_converts_with_frameworks_blocked(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.tflite"]
