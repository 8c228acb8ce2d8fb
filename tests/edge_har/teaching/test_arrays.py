"""Validation of the untrusted arrays in a model file."""

import io
import zipfile

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer, teach
from edge_har.model import attach_spec, file, read_spec


@pytest.fixture
def taught_model_path(base_model_path, write_dataset, tmp_path):
    teach(
        base_model_path,
        write_dataset("gym", count=20, squat=(3, 0, 0)),
        path := tmp_path / "taught.tflite",
    )
    return path


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def rewrite_arrays(path, changes, compression=zipfile.ZIP_STORED):
    members = {name: encode_npy(array) for name, array in file.read_arrays(path).items()} | changes
    spec = read_spec(path)
    path.write_bytes(file.read_graph_bytes(path))
    attach_spec(path, spec)
    with zipfile.ZipFile(path, "a", compression) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(f"{name}.npy", data)


ORIGIN = np.zeros(24, "f4")
BAD_ORIGINS = {
    "missing": None,
    "empty": b"",
    "truncated": encode_npy(ORIGIN)[:-1],
    "short": encode_npy(ORIGIN[1:]),
    "extra axis": encode_npy(ORIGIN[None]),
    "NaN": encode_npy(ORIGIN + np.nan),
    "doubles": encode_npy(ORIGIN.astype(float)),
    "pickle": encode_npy(ORIGIN.astype(object)),
    "claims terabytes": encode_npy(ORIGIN).replace(b"(24,), }" + b" " * 11, b"(2400000000000,), }"),
}


@pytest.mark.parametrize("name", BAD_ORIGINS)
def test_invalid_array_raises_a_one_line_error(name, taught_model_path):
    rewrite_arrays(taught_model_path, {})
    assert Recognizer(taught_model_path).labels[-1] == "squat"
    rewrite_arrays(taught_model_path, {"head.origin": BAD_ORIGINS[name]})
    with pytest.raises(EdgeHarError, match=r"^[^\n]*convert it again$"):
        Recognizer(taught_model_path)


def test_model_with_added_labels_is_rejected_without_its_head(taught_model_path):
    rewrite_arrays(
        taught_model_path,
        {name: None for name in file.read_arrays(taught_model_path) if name.startswith("head")},
    )
    with pytest.raises(EdgeHarError, match="3 scores for 4 labels"):
        Recognizer(taught_model_path)


def test_teach_rejects_invalid_stored_examples(taught_model_path, tmp_path):
    rewrite_arrays(taught_model_path, {"examples.truth": encode_npy(np.ones((2, 4), "f4"))})
    with pytest.raises(EdgeHarError, match="damaged"):
        teach(taught_model_path, tmp_path / "gym", tmp_path / "again.tflite")


def test_array_size_is_checked_before_decompression(taught_model_path, monkeypatch):
    monkeypatch.setattr(file, "MAX_ARRAY_BYTES", 1 << 20)
    rewrite_arrays(taught_model_path, {"padding": bytes(1 << 20)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(EdgeHarError, match="over the limit of 1 MiB"):
        Recognizer(taught_model_path)


def test_bzip2_compressed_arrays_are_rejected(taught_model_path):
    rewrite_arrays(taught_model_path, {}, zipfile.ZIP_BZIP2)
    with pytest.raises(EdgeHarError, match="compression"):
        Recognizer(taught_model_path)
