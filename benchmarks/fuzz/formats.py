"""A valid sample of each format, its reader, and the integrity check that applies to it."""

import bz2
import gzip
import io
import json
import lzma
import struct
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import cbor2
import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet

from edge_har import Recognizer
from edge_har.datasets import load_dataset, load_windows
from edge_har.model.file import SPEC_MEMBER, read_graph_bytes
from edge_har.sources import open_source
from firmware_bridge import protocol
from firmware_bridge.simulator import BinaryEncoder
from firmware_bridge.wearer import Wearer

MODEL = Path(__file__).parents[2] / "tests/released/format-1.tflite"
RATE = 20
WALK = Wearer(RATE).bout(0)[:120].astype(float).round(2)
_MESSAGE_SEPARATOR = b"<message>"


class Format(NamedTuple):
    name: str
    file: str
    sample: bytes
    read: Callable[[Path], list[Any]]
    """Returns the file's rows of numbers."""
    guard: Literal["checksums", "lines", None] = None
    seal: Callable[[bytes], bytes] = bytes
    """Makes the file from the sample, or from a mutant of it."""


@cache
def get_recognizer() -> Recognizer:
    return Recognizer(MODEL)


def read_samples(name: Path | str, **options: Any) -> list[Any]:
    rows, clock, model = [], [], get_recognizer()
    model.reset()
    with open_source(name, model.spec, **options) as source:
        for values, times, _ in source:
            scores = [prediction.scores for prediction in model.push(values, times)]
            assert np.isfinite(scores).all(), "a score is not finite"
            rows += list(values)
            clock += list(times)
    assert np.isfinite(clock).all() and (np.diff(clock) >= 0).all(), "time does not run forward"
    return rows


def read_stdin_samples(path: Path, **options: Any) -> list[Any]:
    with path.open() as bytes_sent, patch("sys.stdin", bytes_sent):
        return read_samples("-", **options)


def read_windows(path: Path) -> list[Any]:
    windows = load_windows(load_dataset(path.parent), get_recognizer().spec)
    labels = [""] * len(windows) if windows.y is None else [windows.classes[y] for y in windows.y]
    return [
        np.r_[x.ravel(), list(map(ord, label))] for x, label in zip(windows.x, labels, strict=True)
    ]


def read_predictions(path: Path) -> list[Any]:
    model = Recognizer(path)
    json.dumps(model.spec.to_dict(), allow_nan=False)
    return [np.r_[p.scores, p.time] for p in model.push(WALK, np.arange(len(WALK)) / RATE)]


def format_lines(head: str, line: str) -> bytes:
    fields = (
        {"x": x, "y": y, "z": z, "ms": 50 * n, "s": n / RATE, "label": "AB"[n // 60]}
        for n, (x, y, z) in enumerate(WALK)
    )
    return (head + "".join(map(line.format_map, fields))).encode()


def build_zip(members: dict[str, bytes], start: bytes = b"") -> bytes:
    file = io.BytesIO(start)
    with zipfile.ZipFile(file, "a") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def encode_npy(array: Any) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def make_member_format(
    archive_format: Format, members: dict[str, bytes], name: str, start: bytes = b""
) -> Format:
    """Return a format that mutates zip member `name` and then repacks the archive."""
    return archive_format._replace(
        name=f"{archive_format.name}, {name}",
        sample=members[name],
        guard=None,
        seal=lambda content: build_zip(members | {name: content}, start),
    )


def list_wire_formats() -> Iterator[Format]:
    at_rate = partial(read_stdin_samples, rate=RATE)
    for name, head, line, read in [
        ("bare", "Started\r\nAcceleration in m/s2\r\nX\tY\tZ\r\n", "{x}\t{y}\t{z}\r\n", at_rate),
        ("labels", "", "Accel X: {x}, Y: {y}, Z: {z} m/s^2\nTemperature: 25.1 degC\n", at_rate),
        ("clock", "time_ms,ax,ay,az\n", "{ms},{x},{y},{z}\n", read_stdin_samples),
        ("WISDM", "", "33,Walking,{ms}000000,{x},{y},{z};\n", read_stdin_samples),
        ("log prefix", "", "\x1b[32mI ({ms}) imu: ax={x}m/s2 ay={y}m/s2 az={z}m/s2\n", at_rate),
        ("extra columns", "", "{ms},2,{x},{y},{z},26.4\n", read_stdin_samples),
    ]:
        yield Format(f"text wire, {name}", "wire", format_lines(head, line), read, "lines")
    group = (
        "Accelerometer:\n X1 = {x}\n Y1 = {y}\n Z1 = {z}\nGyroscope:\n X1 = 0\n Y1 = 0\n Z1 = 1\n"
    )
    yield Format("text wire, line groups", "wire", format_lines("", group), at_rate)
    frames = (struct.pack("<2B4h", 0x55, 0x51, *row, 0) for row in (WALK * 209).astype(int))
    witmotion = b"".join(frame + bytes([sum(frame) % 256]) for frame in frames)
    yield Format("WitMotion wire", "wire", witmotion, at_rate)
    sent = b"".join(map(BinaryEncoder(RATE).encode, np.split(WALK, 24)))
    yield Format("binary wire", "wire", sent, read_stdin_samples, "checksums")
    messages = _MESSAGE_SEPARATOR.join(filter(None, map(protocol.decode_frame, sent.split(b"\0"))))

    def encode_frames(messages: bytes) -> bytes:
        parts = messages.split(_MESSAGE_SEPARATOR)
        return b"".join(protocol.encode_frame(part[: protocol.MAX_MESSAGE]) for part in parts)

    yield Format("binary wire, messages", "wire", messages, read_stdin_samples, None, encode_frames)


def list_recording_formats() -> Iterator[Format]:
    plain = format_lines("time (s),x (m/s2),y (m/s2),z (m/s2)\n", "{s},{x},{y},{z}\n")
    european = format_lines("Walk\nTime;aX;aY;aZ\n", "31/01/24 10:30:{s:05.2f};{x};{y};{z}\r\n")
    for name, sample in [
        ("CSV", plain),
        ("decimal commas and dates", european.replace(b".", b",")),
        ("units in cells", format_lines("time,x,y,z\n", "{s} s,{x} m/s2,{y} m/s2,{z} m/s2\n")),
        ("sketch output", format_lines("", "t:{ms} ax:{x} ay:{y} az:{z}\n")),
        ("no header", format_lines("Logged at 20 Hz\n", "{x} {y} {z}\n")),
    ]:
        yield Format(f"recording, {name}", "walk.csv", sample, read_samples, "lines")
    sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"]
    payload = {"interval_ms": 1000 / RATE, "sensors": sensors, "values": WALK.tolist()}
    yield Format(
        "recording, JSON", "walk.json", json.dumps({"payload": payload}).encode(), read_samples
    )
    for suffix, packed in {
        "gz": gzip.compress(plain, mtime=0),
        "bz2": bz2.compress(plain),
        "xz": lzma.compress(plain),
        "zip": build_zip({"walk.csv": plain}),
    }.items():
        yield Format(f"recording, {suffix}", f"walk.{suffix}", packed, read_samples, "checksums")


def list_container_formats() -> Iterator[Format]:
    columns = {"t": (np.arange(len(WALK)) / RATE).tolist()} | dict(
        zip("xyz", WALK.T.tolist(), strict=True)
    )
    rows = list(zip(*columns.values(), strict=True))
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    packets = [{"t": n / RATE, "acc": WALK[n : n + 8].tolist()} for n in range(0, len(WALK), 8)]
    pyarrow.parquet.write_table(pyarrow.table(columns), parquet := io.BytesIO())
    for name, file, sample in [
        ("JSON Lines", "walk.jsonl", "\n".join(map(json.dumps, records)).encode()),
        ("JSON packets", "walk.json", json.dumps({"imu": packets}).encode()),
        ("CBOR", "walk.cbor", cbor2.dumps({"samples": records})),
        ("Parquet", "walk.parquet", parquet.getvalue()),
    ]:
        yield Format(f"recording, {name}", file, sample, read_samples)
    table = format_lines("time (s),x,y,z\n", "{s},{x},{y},{z}\n")
    members = {"Accelerometer.csv": table, "Gyroscope.csv": table, "Metadata.csv": b"phone\n"}
    yield (export := Format("export", "walk.zip", build_zip(members), read_samples, "checksums"))
    yield make_member_format(export, members, "Gyroscope.csv")
    workbook = openpyxl.Workbook()
    for row in [list(columns), *rows]:
        workbook.worksheets[0].append(row)
    workbook.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members.pop("docProps/core.xml")  # it holds the current time
    yield (excel := Format("Excel", "walk.xlsx", build_zip(members), read_samples, "checksums"))
    yield make_member_format(excel, members, "xl/worksheets/sheet1.xml")


def list_dataset_formats() -> Iterator[Format]:
    def make_directory_reader(files: dict[str, bytes]) -> Callable[[Path], list[Any]]:
        def read(path: Path) -> list[Any]:
            for name in files.keys() - {path.name}:
                path.with_name(name).write_bytes(files[name])
            return read_windows(path)

        return read

    walk = {"walk.csv": format_lines("time (s),x,y,z\n", "{s},{x},{y},{z}\n")}
    manifest = b"path,label,person,start,end,reps\nwalk.csv,a,ann,0,2.5,3\nwalk.csv,b,bob,0:03,,1\n"
    yield Format("manifest", "manifest.csv", manifest, make_directory_reader(walk))
    labelled = format_lines("user,activity,ms,x,y,z\n", "7,{label},{ms},{x},{y},{z}\n")
    yield Format("labelled rows", "rows.csv", labelled, read_windows)
    hapt = {
        "labels.txt": b"1 1 1 1 240\n1 1 2 241 480\n",
        "activity_labels.txt": b"1 WALKING\n2 SITTING\n",
        "acc_exp01_user01.txt": b"0.01 0.02 0.98\n" * 480,
    }
    for name, sample in hapt.items():
        yield Format(f"HAPT, {name}", name, sample, make_directory_reader(hapt))
    x = WALK.astype(np.float32).reshape(2, -1, 3)
    yield Format("npy", "windows.npy", encode_npy(x), read_windows)
    members = {
        "x.npy": encode_npy(x),
        "y.npy": encode_npy([1, 0]),
        "classes.npy": encode_npy(["sit", "walk"]),
    }
    yield (npz := Format("npz", "ann.npz", build_zip(members), read_windows, "checksums"))
    yield from (make_member_format(npz, members, name) for name in members)


def list_model_formats() -> Iterator[Format]:
    """Yield formats that mutate the appended zip. The interpreter parses the graph."""
    graph = read_graph_bytes(MODEL)
    with zipfile.ZipFile(MODEL) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    tail = build_zip(members, graph)[len(graph) :]
    yield (
        model := Format("model", "model.tflite", tail, read_predictions, "checksums", graph.__add__)
    )
    for name in (SPEC_MEMBER, "head.projection.npy", "head.weights.npy", "regions.centres.npy"):
        yield make_member_format(model, members, name, graph)


def list_formats() -> list[Format]:
    return [
        *list_wire_formats(),
        *list_recording_formats(),
        *list_container_formats(),
        *list_dataset_formats(),
        *list_model_formats(),
    ]
