"""Tests that a corrupt graph is detected when the model file is loaded."""

import zipfile
import zlib
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edge_har import EdgeHarError, Recognizer
from edge_har.inspection import inspect
from edge_har.model import BUNDLED
from edge_har.model.file import read_graph_bytes
from edge_har.spec import Channel, MotionInput, Spec
from tests.models import write_tiny_model

RELEASED = Path(__file__).parents[2] / "released" / "0.2.0"
SPEC = Spec(MotionInput((Channel("x", "raw"),)), ("a", "b"), 2048, 2048, 20)


@pytest.mark.parametrize("load", [Recognizer, inspect])
@pytest.mark.parametrize("offset", [0, 4096, 8192, 12288])
def test_zeroed_block_is_detected(load, offset, tmp_path):
    content = bytearray(write_tiny_model(path := tmp_path / "m.tflite", SPEC).read_bytes())
    content[offset : offset + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(EdgeHarError, match=r"m\.tflite.*checksum.*copy or convert it again"):
        load(path)


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.tflite")), ids=lambda path: path.stem)
def test_bundled_model_has_checksum(path):
    with zipfile.ZipFile(path) as archive:
        assert int(archive.read("graph.crc32"), 16) == zlib.crc32(read_graph_bytes(path))


def test_corrupt_graph_without_checksum_raises_single_line_error(tmp_path):
    model = schema.ModelT.InitFromPackedBuf(
        read_graph_bytes(write_tiny_model(tmp_path / "m.tflite", SPEC))
    )
    del model.subgraphs[0].operators[0]  # the next operator's input is never computed
    max(model.subgraphs[0].tensors, key=lambda tensor: tensor.buffer).buffer = 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    (path := tmp_path / "old.tflite").write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("edge_har.json", SPEC.to_json())
    with pytest.raises(EdgeHarError, match=r"fails to run.*convert it again"):
        Recognizer(path).push(np.arange(SPEC.window)[:, None])


@pytest.mark.parametrize(
    ("offset", "size", "cause"),
    [(8192, 4096, "bytes 8192 to 12288 are zero"), (58880, 512, "crashes the interpreter")],
)
def test_zeroed_block_is_detected_without_checksum(offset, size, cause, tmp_path):
    content = bytearray((RELEASED / "pocket.tflite").read_bytes())
    content[offset : offset + size] = bytes(size)
    (path := tmp_path / "old.tflite").write_bytes(content)
    with pytest.raises(EdgeHarError, match=rf"old\.tflite.*{cause}.*convert it again"):
        Recognizer(path)


def test_pruned_weights_load_without_checksum(tmp_path):
    content = bytearray((RELEASED / "pocket.tflite").read_bytes())
    content[8304:12400] = bytes(4096)
    (path := tmp_path / "old.tflite").write_bytes(content)
    assert Recognizer(path).labels == Recognizer(RELEASED / "pocket.tflite").labels


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.tflite")), ids=lambda path: path.stem)
def test_intact_file_without_checksum_starts_no_subprocess(path, monkeypatch):
    monkeypatch.delattr("subprocess.run")
    assert Recognizer(path).labels


def test_zeroed_block_in_the_zip_is_detected(tmp_path):
    content = (BUNDLED / "pocket.tflite").read_bytes()
    for offset in range(len(read_graph_bytes(BUNDLED / "pocket.tflite")), len(content) - 64, 251):
        damaged = content[:offset] + bytes(4096) + content[offset + 4096 :]
        (path := tmp_path / "m.tflite").write_bytes(damaged[: len(content)])
        with pytest.raises(EdgeHarError, match=r"damaged|truncated"):
            Recognizer(path)
