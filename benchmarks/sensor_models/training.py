"""Train the bundled sensor models with `train`, and replace their files."""

import shutil
from dataclasses import replace

from benchmarks.sensor_models import data
from edge_har.evaluation import TRAINED_ON, compute_fingerprints
from edge_har.model import BUNDLED, attach_arrays, attach_spec, read_spec
from edge_har.model.file import read_arrays, read_graph_bytes

BUILD = data.ROOT / "build" / "sensor_models"
POCKET_SETTINGS = {"epochs": 6, "batch_size": 128}
"""The recipes' own epoch counts suit less data."""


def replace_bundled_model(name):
    from edge_har_train import train

    if name == "gym":
        datasets, options = data.load_gym_datasets(), {"settings": {"epochs": 18}, "rest": ["rest"]}
        clips = [clip for each in datasets for clip in each if clip.label != "unknown"]
    else:
        datasets, labels = data.load_pocket_datasets(), read_spec(BUNDLED / "pocket.tflite").labels
        clips = [clip for each in datasets for clip in each]
        options = {"settings": POCKET_SETTINGS, "classes": labels}
    people = [person for each in datasets for person in data.list_test_people(each)]
    BUILD.mkdir(parents=True, exist_ok=True)
    files = train(name, clips, BUILD / name, test_people=people, precision="int8", **options).files
    for path in (files.keras, files.tflite):
        shutil.copy(path, BUNDLED)
    if name != "gym":
        add_wisdm_window_fingerprints(BUNDLED / files.tflite.name)


def add_wisdm_window_fingerprints(path):
    """Mark wisdm_v1.1's windows as training data of `path`, so that `eval` excludes them."""
    clips = data.load_clips("wisdm_v1.1")
    test_people = data.list_test_people(clips)
    added = compute_fingerprints([clip for clip in clips if clip.person not in test_people])
    graph, spec, arrays = read_graph_bytes(path), read_spec(path), read_arrays(path)
    trained_on = sorted({*spec.report[TRAINED_ON], *added})
    path.write_bytes(graph)
    attach_spec(path, replace(spec, report=spec.report | {TRAINED_ON: trained_on}))
    attach_arrays(path, arrays)
