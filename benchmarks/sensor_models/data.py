"""The data sets, as clips with the labels of the bundled models."""

import lzma
from dataclasses import replace
from pathlib import Path

from edge_har.datasets import Clip, load_dataset

ROOT = Path(__file__).parent.parent.parent
SENSOR = ROOT.parent / "shared" / "data" / "sensor"
POCKET_DATASETS = ("wisdm_v1_raw", "motionsense", "harth")
MUVR_OPTIONS = {"rate": 50, "units": "g", "columns": "#0,#1,#2"}


def load_clips(name, rename=str):
    return [replace(clip, label=rename(clip.label)) for clip in load_dataset(SENSOR / name)]


def load_gym_datasets():
    """Return the clips of uLift, and those of the WISDM 2019 watch data, all labelled as rest."""
    return [load_clips("ulift"), load_clips("wisdm2019/watch", lambda label: "rest")]


def load_pocket_datasets():
    def rename_label(label):
        return "Jogging" if label == "running" else label.capitalize()

    return [load_clips(name, rename_label) for name in POCKET_DATASETS]


def load_barbell_sets():
    """Return one clip per file. Heavy-load sets have 5 reps, and medium-load sets 10."""
    clips = []
    for path in sorted((SENSOR / "barbell").glob("*.csv")):
        person, lift, load = path.name.split("-")[:3]
        reps = None if lift == "rest" else 5 if load.startswith("heavy") else 10
        clips.append(Clip(path, lift, person, reps=reps))
    return clips


def load_muvr_sets():
    """Return one clip per file, to be read with `MUVR_OPTIONS`."""
    clips = []
    for path in sorted((SENSOR / "muvr").glob("*.xz")):
        with lzma.open(path, "rt") as file:
            exercise, _, _, reps = file.readline().split(",")[3:]
        clips.append(Clip(path, exercise, "jan", reps=int(reps) or None))
    return clips


def list_test_people(clips):
    return sorted({clip.person for clip in clips})[3::4]


def select_test_clips(clips):
    people = list_test_people(clips)
    return [clip for clip in clips if clip.person in people]
