"""Validation of untrusted model files and their specs."""

import json
import re
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har.model.file import MAX_SPEC_BYTES, SPEC_MEMBER, read_arrays
from edge_har.spec import Channel, FrameInput, MotionInput, PoseInput, Spec
from tests.conftest import ROOT
from tests.models import write_tiny_model

MOTION = MotionInput((Channel("acc_x", "g"), Channel("acc_y", "g")), (0.0, 1.0), (2.0,))
SPEC = Spec(MOTION, ("rest", "Kniebeugen ü"), window=8, hop=2, rate=12.5)


@pytest.mark.parametrize(
    "model_input", [MOTION, FrameInput(4, 6, "bgr", merge=3), PoseInput("chen")]
)
def test_spec_round_trips_through_json(model_input):
    spec = Spec(model_input, ("a", "b"), 8, 2, 12.5)
    assert Spec.from_json(spec.to_json()) == spec


def write_model_with_spec(path, text):
    content = write_tiny_model(path, SPEC).read_bytes()
    path.write_bytes(content[: content.rindex(b"PK\3\4")])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(SPEC_MEMBER, text)
    return path


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(json.loads(SPEC.to_json()) | {"format": 99}), "upgrade edge-har"),
        (json.dumps(json.loads(SPEC.to_json()) | {"window": 9}), "does not match its spec"),
        (json.dumps(json.loads(SPEC.to_json()) | {"labels": "ab"}), "labels must be a list"),
        ("[" * 100_000, "damaged"),
        (" " * (MAX_SPEC_BYTES + 1), "over the limit"),
    ],
    ids=["newer", "another graph", "labels in one word", "nested", "huge"],
)
def test_invalid_spec_raises_with_its_cause(text, cause, tmp_path):
    with pytest.raises(EdgeHarError, match=cause):
        Recognizer(write_model_with_spec(tmp_path / "m.tflite", text))


def test_any_value_in_any_spec_field_loads_or_raises_edge_har_error(tmp_path):
    invalid_values = [
        None,
        -1,
        0,
        1e400,
        10**30,
        0.5,
        True,
        "",
        "x",
        [],
        [[]],
        ["a", 1],
        {},
        {"kind": 1},
    ]
    for key_path in [(name,) for name in SPEC.to_dict()] + [
        ("input", n) for n in ("kind", *vars(MOTION))
    ]:
        for value in invalid_values:
            fields = json.loads(SPEC.to_json())
            (fields["input"] if len(key_path) == 2 else fields)[key_path[-1]] = value
            try:
                recognizer = Recognizer(
                    write_model_with_spec(tmp_path / "m.tflite", json.dumps(fields))
                )
            except EdgeHarError:
                continue
            assert recognizer.push(np.zeros((8, 2)))[0].scores.shape == (2,), (key_path, value)
            assert isinstance(recognizer.spec.report, dict)


def test_truncated_file_raises_a_one_line_error(tmp_path):
    content = write_tiny_model(path := tmp_path / "m.tflite", SPEC).read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(EdgeHarError, match=r"^[^\n]*m\.tflite[^\n]*$"):
            Recognizer(path)


def test_corrupt_zip_directory_does_not_silently_drop_arrays(tmp_path):
    content = (ROOT / "tests/released/format-1.tflite").read_bytes()
    (path := tmp_path / "m.tflite").write_bytes(content)
    names = read_arrays(path).keys()
    for entry in re.finditer(b"PK\1\2", content):
        for field in (29, 31, 33, 46):  # the lengths of its name, extras and comment; its name
            damaged = bytearray(content)
            damaged[entry.start() + field] ^= 0x40
            path.write_bytes(damaged)
            with suppress(EdgeHarError):
                assert read_arrays(path).keys() == names


def test_missing_model_error_lists_the_bundled_models():
    with pytest.raises(EdgeHarError, match="pocket"):
        Recognizer("poket")
