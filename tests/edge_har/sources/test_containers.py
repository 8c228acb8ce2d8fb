"""Tests of multi-table exports, documents, workbooks and the real recordings in shared/data."""

import csv
import gzip
import io
import itertools
import json
import os
import struct
import sys
import threading
import tty
import zipfile

import cbor2
import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from edge_har import EdgeHarError
from edge_har.sensors.channels import ACCELERATION_UNITS, GRAVITY
from edge_har.sources import open_source
from edge_har.sources.recording import RecordingSource, containers, documents, text
from firmware_bridge.decoder import Decoder
from firmware_bridge.wearer import Wearer
from tests.edge_har.sources.test_sensors import make_spec, read_values
from tests.samples import run_command

TIMES = np.arange(150) / 25
TOTAL = Wearer(25).bout(0)[:150].astype(float).round(3)
UP = TOTAL.mean(axis=0) * GRAVITY / np.linalg.norm(TOTAL.mean(axis=0)) + 0 * TOTAL
ROWS = [[round(1000 * time), *row] for time, row in zip(TIMES, TOTAL.tolist(), strict=True)]
PACKETS = [ROWS[start : start + 10] for start in range(0, len(ROWS), 10)]
SPEC = make_spec(units="m/s2")


def format_table(header, *columns):
    np.savetxt(table := io.StringIO(), np.column_stack(columns), "%.4f", ",")
    return f"{header}\n{table.getvalue()}"


def format_logger_table(values, times=TIMES):
    return format_table("time,seconds_elapsed,z,y,x", 1.7e18 + times * 1e9, times, values[:, ::-1])


def make_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def make_workbook(sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def make_parquet(columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


def make_vector(row):
    return dict(zip("xyz", row[1:], strict=True))


RECORDS = [{"t": row[0]} | make_vector(row) for row in ROWS]
EDGE_IMPULSE = {
    "payload": {
        "interval_ms": 40,
        "sensors": [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"],
        "values": TOTAL.tolist(),
    }
}
DOCUMENTS = {
    "records": RECORDS,
    "nested objects": [{"ts": r[0], "imu": {"accel": make_vector(r)}, "ok": True} for r in ROWS],
    "vectors": {"data": [{"millis": r[0], "gyro": [1, 2, 3], "acc": r[1:]} for r in ROWS]},
    "rows": ROWS,
    "rows and names": {"columns": ["time_ms", "ax", "ay", "az"], "data": ROWS},
    "columns": {"sample_rate": 25} | dict(zip("xyz", TOTAL.T.tolist(), strict=True)),
    "list per sensor": {"gyroscope": [r | {"x": 0} for r in RECORDS], "accelerometer": RECORDS},
    "interleaved sensors": [
        each for r in RECORDS for each in (r | {"type": "gyro", "x": 0}, r | {"type": "accel"})
    ],
    "packets": [{"Timestamp": p[0][0], "ArrayAcc": list(map(make_vector, p))} for p in PACKETS],
    "messages": [
        {
            "id": 7,
            "payload": [
                {"name": "accelerometer", "time": r[0], "values": make_vector(r)} for r in p
            ],
        }
        for p in PACKETS
    ],
    "Edge Impulse": EDGE_IMPULSE,
}
PHYPHOX = '"Time (s)",' + ",".join(f'"{{0}} {axis} ({{1}})"' for axis in "xyz")
EXPORTS = {
    "Android": {
        "Accelerometer.csv": format_logger_table(TOTAL - UP),
        "AccelerometerUncalibrated.csv": format_logger_table(TOTAL + 0.1),
        "Annotation.csv": "",
        "TotalAcceleration.csv": format_logger_table(TOTAL),
    },
    "iOS": {
        "Accelerometer.csv": format_logger_table(TOTAL - UP),
        "Gravity.csv": format_logger_table(UP[::2], TIMES[::2] + 0.013),
        "Magnetometer.csv": format_logger_table(UP),
        "Metadata.csv": "version,device name\n3,Phone",
    },
    "phyphox": {
        "Accelerometer.csv": format_table(PHYPHOX.format("Acceleration", "m/s^2"), TIMES, TOTAL),
        "Gyroscope.csv": format_table(PHYPHOX.format("Gyroscope", "rad/s"), TIMES, UP),
        "meta/time.csv": "event,experiment time\nSTART,0.0",
    },
}
HEADER = ["time (ms)", "x", "y", "z"]
FILES = {
    **{f"{name}.json": json.dumps(document).encode() for name, document in DOCUMENTS.items()},
    **{f"{name}.zip": make_zip(members) for name, members in EXPORTS.items()},
    "directory.zip": make_zip({f"walk/{name}": t for name, t in EXPORTS["Android"].items()}),
    "json.zip": make_zip({"walk.json": json.dumps(RECORDS), "__MACOSX/._walk.json": "\0"}),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
    "truncated.ndjson.gz": gzip.compress(("\n".join(map(json.dumps, RECORDS)) + '\n{"t').encode()),
    "sample.cbor": cbor2.dumps(EDGE_IMPULSE),
    "sheet.xlsx": make_workbook({"Sheet1": [["Walk"], [], HEADER, *ROWS]}),
    "sheets.xlsx": make_workbook(
        {"Notes": [["phone"]], "Gyroscope": [HEADER, *ROWS], "Accelerometer": [HEADER, *ROWS]}
    ),
    "flat.parquet": make_parquet({"t": TIMES} | dict(zip("xyz", TOTAL.T, strict=True))),
    "nested.parquet": make_parquet(
        {
            "timestamp": np.datetime64("2025-03-04T10:20", "ns") + (TIMES * 1e9).astype(int),
            "acc": list(map(make_vector, ROWS)),
        }
    ),
    "converted.json.csv": format_table("t,x,y,z", TIMES, TOTAL).encode(),
    "linear with gravity.csv": format_table(
        PHYPHOX.format("Linear Acceleration", "m/s^2"), TIMES, TOTAL
    ).encode(),
    "watch in g.csv": format_table(
        "seconds_elapsed,gravityX,gravityY,gravityZ,accelerationX,accelerationY,accelerationZ",
        *(TIMES, UP / GRAVITY, (TOTAL - UP) / GRAVITY),
    ).encode(),
    "total beside gravity.csv": format_table(
        "t,gravityX,gravityY,gravityZ,accX,accY,accZ", TIMES, UP, TOTAL
    ).encode(),
}


def assert_reads_walking_samples(path):
    with open_source(path, SPEC) as source:
        chunks = list(source)
    np.testing.assert_allclose(np.vstack([chunk.values for chunk in chunks]), TOTAL, atol=2e-3)
    np.testing.assert_allclose(np.hstack([chunk.times for chunk in chunks]), TIMES, atol=1e-5)


@pytest.mark.parametrize("name", FILES)
def test_container_yields_total_acceleration_and_timestamps(tmp_path, name):
    (path := tmp_path / ("take." + name.partition(".")[2])).write_bytes(FILES[name])
    assert_reads_walking_samples(path)


@pytest.mark.parametrize("name", EXPORTS)
def test_export_directory_is_read_as_single_recording(tmp_path, name):
    zipfile.ZipFile(io.BytesIO(FILES[f"{name}.zip"])).extractall(tmp_path)
    assert_reads_walking_samples(tmp_path)
    description = json.loads(run_command("inspect", tmp_path, "--json"))
    assert (description["kind"], description["samples"]) == ("recording", len(TOTAL))


def test_secondary_sensor_is_interpolated_at_accelerometer_timestamps(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", 1500)
    times = np.arange(-20, 700) / 100 + 0.003
    tables = {
        "TotalAcceleration.csv": format_logger_table(TOTAL),
        "Gyroscope.csv": format_logger_table(np.outer(times, [1, 2, -1]), times),
    }
    (path := tmp_path / "a.zip").write_bytes(make_zip(tables))
    values = read_values(path, make_spec("acc,gyro", "m/s2,rad/s", 6))
    np.testing.assert_allclose(values, np.c_[TOTAL, np.outer(TIMES, [1, 2, -1])], atol=1e-3)
    tables["Gyroscope.csv"] = format_logger_table(TOTAL, TIMES + 3600)
    path.write_bytes(make_zip(tables))
    with pytest.raises(EdgeHarError, match="does not share the acceleration's clock"):
        read_values(path, SPEC)


@pytest.mark.parametrize("count", [25, 45])
def test_unit_is_inferred_from_short_sample(tmp_path, count):
    (path := tmp_path / "a.csv").write_text(format_table("t,x,y,z", TIMES[:count], TOTAL[:count]))
    np.testing.assert_allclose(read_values(path, SPEC), TOTAL[:count], atol=1e-4)


def test_high_amplitude_linear_acceleration_is_not_renamed(shared, tmp_path):
    header, *lines = (shared / "sensor/wild/sensorlogger_accelerometer.csv").read_text().split("\n")
    for start in range(0, 2000, 100):
        (path := tmp_path / "Accelerometer.csv").write_text(
            "\n".join([header, *lines[start:][:150]])
        )
        with pytest.raises(EdgeHarError, match="gravity removed"):
            read_values(path, SPEC)


SHARED_LIST = [[0]]
for _ in range(40):
    SHARED_LIST = [SHARED_LIST, SHARED_LIST]
REFUSED = {
    "a.mat": (b"MATLAB 5.0 MAT-file" + bytes(200), "a MATLAB file.*writematrix"),
    "a.cwa": (b"MD\xfc\x03" + bytes(1020), "Axivity.*OmGui"),
    "a.xls": (b"\xd0\xcf\x11\xe0" + bytes(500), r"Excel 97.*\.xlsx"),
    "a.gt3x": (make_zip({"log.bin": b"", "info.txt": b""}), "ActiGraph.*ActiLife"),
    "a.ubx": (np.random.default_rng(0).bytes(4000), r"binary \.ubx file.*export it as CSV"),
    "a.json": (b'{"model": "phone"}', "no list of samples"),
    "a.cbor": (cbor2.dumps({"values": SHARED_LIST}, value_sharing=True)[2:], "damaged"),
    "many.zip": (make_zip({f"{n}.csv": "1,2,3" for n in range(101)}), "101 tables.*limit"),
    "gps.zip": (make_zip({"a.csv": "p,q,r\n1,2,3", "b.csv": "p,q,r\n1,2,3"}), "no table of acc"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_unsupported_file_is_rejected_with_cause(tmp_path, name):
    content, message = REFUSED[name]
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(EdgeHarError, match=message):
        RecordingSource(path)


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (containers, "MAX_UNPACKED_BYTES", "sheet.xlsx"),
        (containers, "MAX_UNPACKED_BYTES", "flat.parquet"),
        (containers, "MAX_DOCUMENT_BYTES", "json.zip"),
        (containers, "MAX_DOCUMENT_BYTES", "sample.cbor"),
        (documents, "MAX_CELLS", "packets.json"),
        (documents, "MAX_CELLS", "records.json"),
    ],
)
def test_input_over_size_limit_is_rejected(tmp_path, monkeypatch, module, limit, name):
    monkeypatch.setattr(module, limit, 100)
    (path := tmp_path / name).write_bytes(FILES[name])
    with pytest.raises(EdgeHarError, match=" over "):
        RecordingSource(path)


@pytest.mark.parametrize(
    ("package", "name"),
    [("cbor2", "sample.cbor"), ("openpyxl", "sheet.xlsx"), ("pyarrow.csv", "flat.parquet")],
)
def test_missing_dependency_error_includes_extra_name(tmp_path, monkeypatch, package, name):
    monkeypatch.setitem(sys.modules, package, None)
    (path := tmp_path / name).write_bytes(FILES[name])
    with pytest.raises(EdgeHarError, match=r"is missing.*\[formats\]"):
        run_command("inspect", path)


COUNTS = np.random.default_rng(0).integers(-9000, 9000, (30, 9))


def encode_witmotion(kind, counts):
    frame = struct.pack("<2B4h", 0x55, kind, *counts, 2640)
    return frame + bytes([sum(frame) % 256])


@pytest.mark.parametrize("size", [1, 50, 5000])
@pytest.mark.parametrize("kinds", [[0x51], [0x51, 0x53], [0x50, 0x51, 0x52, 0x53], "bluetooth"])
def test_witmotion_frames_are_decoded_and_corrupt_frame_is_skipped(kinds, size):
    if kinds == "bluetooth":
        samples = [struct.pack("<2B9h", 0x55, 0x61, *row) for row in COUNTS]
    else:
        samples = [
            b"".join(encode_witmotion(k, row[3:6] if k == 0x52 else row[:3]) for k in kinds)
            for row in COUNTS
        ]
    samples[20] = samples[20].replace(b"U", b"V")
    data, decoder = b"\x12\x34" + b"".join(samples), Decoder()
    chunks = [c for i in range(0, len(data), size) for c in decoder.feed(data[i : i + size])]
    width = 6 if kinds == "bluetooth" or 0x52 in kinds else 3
    expected = np.delete(COUNTS, 20, 0)[:, :6] / np.repeat([2048, 16.384], 3)
    np.testing.assert_allclose(np.vstack([c.values for c in chunks]), expected[:, :width], 1e-6)
    assert decoder.rejected == 1


def read_pty(data, count, **options):
    board, port = os.openpty()
    tty.setraw(port)
    with open_source(os.ttyname(port), SPEC, **options) as source, os.fdopen(board, "wb") as device:
        # The leading line end stands for a line that was cut when the port was opened.
        writer = threading.Thread(target=lambda: (device.write(b"\n" + data), device.flush()))
        writer.start()
        samples = itertools.chain.from_iterable(chunk.values for chunk in source)
        values = np.array(list(itertools.islice(samples, count)))
        writer.join()
    os.close(port)
    return values


def test_serial_column_index_includes_timestamp_column():
    data = "".join(f"{t},{z},{y},{x},26.4\n" for t, x, y, z in ROWS).encode()
    np.testing.assert_allclose(read_pty(data, 150, columns="#3,#2,#1", rate=25), TOTAL, atol=1e-4)


def test_real_file_layouts_parse_to_expected_values(shared, monkeypatch):
    with (shared / "sensor/failing/expected.csv").open() as table:
        cases = list(csv.DictReader(table))
    for case in cases:
        path, count = shared / "sensor/failing" / case["file"], int(case["samples"])
        scale = ACCELERATION_UNITS[case["units"]] * GRAVITY
        options = {"rate": 25} if case["kind"] == "serial" else {}
        values = read_values(path, SPEC, **options)
        expected = [float(case[f"first_{axis}"]) for axis in "xyz"]
        np.testing.assert_allclose(values[0] / scale, expected, 1e-3, err_msg=path.name)
        flags = ["--rate", 25] if options else []
        description = json.loads(run_command("inspect", path, "--json", *flags))
        assert (description["samples"], description["units"]) == (count, case["units"]), path.name
        assert (round(description["rate"], 2), description["gravity"]) == (25, True), path.name
        if options:
            np.testing.assert_array_equal(read_pty(path.read_bytes(), count, rate=25), values)
            with path.open() as stream:
                monkeypatch.setattr(sys, "stdin", stream)
                np.testing.assert_array_equal(read_values("-", SPEC, rate=25), values)
