import numpy as np
import pytest

from edge_har import Recognizer
from firmware_bridge.wearer import BOUT_SECONDS, MOVEMENTS, Wearer


@pytest.mark.parametrize("number", range(len(MOVEMENTS)), ids=list(MOVEMENTS))
def test_bundled_model_classifies_each_simulated_activity(number):
    wearer = Wearer()
    values = wearer.bout(number)[int(wearer.rate) :]
    predictions = Recognizer("pocket").push(values, np.arange(len(values)) / wearer.rate)
    labels = {str(prediction.label).lower() for prediction in predictions}
    assert labels == {wearer.get_activity(number * BOUT_SECONDS)}
