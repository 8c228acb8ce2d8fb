import os
import subprocess
import sys

from edge_har.evaluation import evaluate

JAX_SCRIPT = """
import sys

BLOCKED = ("tensorflow", "ai_edge_litert")
sys.modules.update(dict.fromkeys(BLOCKED))

import keras
import numpy as np
from edge_har.datasets import load_windows
from edge_har_train import RECIPES, train
from edge_har_train.stages import train_windows

data, output = sys.argv[1:]
recipe = RECIPES["wisdm-cnn"].with_settings({"epochs": 3, "muon": True})
training, test = load_windows(data, recipe.make_spec(("a", "b"))).split()
print(np.mean(train_windows(recipe, training).predict(test.x).argmax(axis=1) == test.y))

for name in BLOCKED:
    del sys.modules[name]
train("wisdm-cnn", data, output, settings={"epochs": 3}, precision="float32")
assert keras.backend.backend() == "jax"
"""


def test_jax_fits_without_tensorflow_and_its_model_converts(people, tmp_path):
    command = [sys.executable, "-c", JAX_SCRIPT, people, tmp_path / "m"]
    output = subprocess.check_output(command, env=os.environ | {"KERAS_BACKEND": "jax"})
    assert float(output) > 0.9
    assert evaluate(tmp_path / "m.tflite", people).accuracy > 0.9
