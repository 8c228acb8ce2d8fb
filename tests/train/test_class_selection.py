from pathlib import Path

import pytest

from edge_har import EdgeHarError
from edge_har.datasets import Clip
from edge_har_train.splits import select_labelled_clips

CLIPS = [Clip(Path("a.csv"), label) for label in ("PushUps", "tilt+", "tilt-", "level 15", None)]


def test_class_selection_uses_label_matching_rule():
    selected = select_labelled_clips(CLIPS, ["push ups", "Tilt-"])
    assert [clip.label for clip in selected] == ["PushUps", "tilt-"]
    with pytest.raises(EdgeHarError, match=r"no class level 1\.5"):
        select_labelled_clips(CLIPS, ["push ups", "level 1.5"])
