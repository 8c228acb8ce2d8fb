import bz2
import gzip
import lzma
import random
import re
import tracemalloc
import zipfile
from datetime import datetime, timedelta

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.sources.recording import RecordingSource, text

TIMES = np.arange(400) / 50
VALUES = np.random.default_rng(0).normal([0, 0, 9.8], 1, (400, 3)).round(3)
CLEAN = "time (s),x,y,z\n" + "".join(
    f"{t:.2f},{x},{y},{z}\n" for t, (x, y, z) in zip(TIMES, VALUES, strict=True)
)
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read_recording(tmp_path):
    def read_content(content, name="a.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with RecordingSource(path, **options) as source:
            chunks = list(source)
        source.values = np.concatenate([chunk.values for chunk in chunks])
        timed = chunks[0].times is not None
        source.times = np.concatenate([chunk.times for chunk in chunks]) if timed else None
        source.gap_times = [float(chunk.times[0]) for chunk in chunks if chunk.gap and timed]
        return source

    return read_content


def make_timed_table(name, timestamps):
    rows = (f'"{s}",{x},{y},{z}\n' for s, (x, y, z) in zip(timestamps, VALUES, strict=True))
    return f"{name},x,y,z\n" + "".join(rows)


def quote_cells(table):
    rows = (line.split(",") for line in table.splitlines())
    return "\n".join(",".join(f'"{cell.replace(".", ",")}"' for cell in row) for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.upper(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ";\n"),
        CLEAN.replace("\n0.5", "\n,,,\n0.5"),
        CLEAN.replace("-", "\u2212"),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " ", ", ", "   ")),
        *(CLEAN.replace(",", separator).replace(".", ",") for separator in ";\t "),
        quote_cells(CLEAN),
        "Walk 3 of 2024\n\nDevice,phone,,\n" + CLEAN,
        "Title,of,four,cells\n" + CLEAN,
        "# " + CLEAN,
        '# format: "%float(time),%float(RawAccelX),%float(RawAccelY),%float(RawAccelZ)"\n' + BODY,
        HEADER + ",note\n" + BODY.replace("\n", ",set=1\n"),
        "time,x,y,z\n"
        + re.sub(r"(?m)^(.+?),(.+),(.+),(.+)", r"\1 s,\2 m/s²,\3 m/s²,\4 m/s²", BODY),
        "time,x,y,z\ns,m/s2,m/s2,m/s2\n" + BODY,
        BODY,
        "Sensor ready\n" + BODY,
        re.sub(r"(.+)", r"(\1)", BODY),
        re.sub(r"(?m)^(.*?),", r"10:30:0\1 -> ", BODY),
        "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        gzip.compress(CLEAN.encode()),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
    ids=lambda content: ascii(content[:2] if isinstance(content, bytes) else content[:30]),
)
def test_file_dialect_and_compression_do_not_change_samples(read_recording, content):
    source = read_recording(content)
    assert [channel.name for channel in source.channels] == ["acc_x", "acc_y", "acc_z"]
    np.testing.assert_array_equal(source.values, VALUES.astype(np.float32))
    np.testing.assert_allclose(source.times, TIMES, atol=1e-9)
    assert (source.health.rejected, source.health.gaps) == (0, 0)


def test_zip_ignores_metadata_and_rejects_two_accelerometers(tmp_path):
    path = tmp_path / "export.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("Raw Data.csv", CLEAN)
        archive.writestr("meta/device.csv", "model,phone")
    assert sum(len(chunk.values) for chunk in RecordingSource(path)) == 400
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("Other Data.csv", CLEAN)
    with pytest.raises(EdgeHarError, match=r"several tables of acceleration.*unpack"):
        RecordingSource(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:  # which unpacks with no bound
        archive.writestr("Raw Data.csv", CLEAN)
    with pytest.raises(EdgeHarError, match="unusual compression"):
        RecordingSource(path)


@pytest.mark.parametrize(("separator", "group"), [(";", "."), ("\t", ","), (",", " ")])
def test_thousands_separators_are_not_decimal_marks(read_recording, separator, group):
    rows = [[-120, 950, 16384], [1200, 40, 15999]] * 5
    lines = (separator.join(f"{n:_}".replace("_", group) for n in row) for row in rows)
    np.testing.assert_array_equal(read_recording("\n".join(lines)).values, rows)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%S.%f+01:00",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%d %b %Y %H:%M:%S.%f",
        "%H:%M:%S:%f",
        "%d/%m/%Y %H:%M:%S",  # a spreadsheet has dropped the fractions
    ],
)
def test_dates_in_any_format_increase_across_midnight(read_recording, date_format):
    start = datetime(2024, 1, 31, 23, 59, 57)
    source = read_recording(
        make_timed_table("Date", [f"{start + timedelta(seconds=t):{date_format}}" for t in TIMES])
    )
    np.testing.assert_allclose(source.times, TIMES, atol=1e-6)
    assert source.health.gaps == 0


@pytest.mark.parametrize(
    ("name", "start", "per_second", "unit"),
    [
        ("t", 0, 1, "s"),
        ("millis", 5000, 1e3, "ms"),
        ("timestamp", 1.7e12, 1e3, "ms"),
        ("Zeit (µs)", 0, 1e6, "us"),
        ("time", 1.8e15, 1e9, "ns"),  # since boot, and as large as a date in microseconds
        ("time (min)", 0, 1 / 60, "min"),
        ("time", 45000, 1 / 86400, "days"),
    ],
)
def test_time_unit_is_inferred_from_column_name_or_interval(
    read_recording, name, start, per_second, unit
):
    source = read_recording(make_timed_table(name, start + TIMES * per_second))
    assert source.describe_columns()["time_unit"] == unit
    np.testing.assert_allclose(source.times, TIMES, atol=1e-5)


@pytest.mark.parametrize("start", [0, 2e4, 2e9])  # the last two resemble Unix times
def test_ambiguous_time_unit_requires_flag(read_recording, start):
    table = make_timed_table("time", start + np.arange(400) * 500)
    with pytest.raises(EdgeHarError, match="--time-unit"):
        read_recording(table)
    assert read_recording(table, time_unit="us").health.rate == pytest.approx(2000)
    assert read_recording(table, rate=2).times[1] == 0.5


@pytest.mark.parametrize("name", ["time", "sample"])
def test_row_counter_is_neither_time_column_nor_channel(read_recording, name):
    source = read_recording(make_timed_table(name, range(400)))
    assert source.times is None
    assert len(source.channels) == 3


@pytest.mark.parametrize("rate", [None, 50])
def test_pauses_and_backward_jumps_are_gaps_with_or_without_rate(read_recording, rate):
    timestamps = TIMES + 3 * (TIMES >= 2) - 100 * (TIMES >= 6)
    source = read_recording(make_timed_table("time (s)", timestamps), rate=rate)
    assert source.gap_times == pytest.approx([2, 6] if rate else [5, 9])
    assert source.health.rate == pytest.approx(50)


@pytest.mark.parametrize(
    ("pattern", "kind", "unit"),
    [
        ("a{X}", "acc", None),
        ("Ac{X}", "acc", None),
        ("Accel_{X}_mg", "acc", "mg"),
        ("{x}acc [g]", "acc", "g"),
        ("Beschleunigung {x} (m/s²)", "acc", "m/s2"),
        ("acc {x} (ms-2)", "acc", "m/s2"),
        ("accelerationIncludingGravity.{x}", "acc", None),
        ("motionUserAcceleration{X}(G)", "body_acc", "g"),
        ("Acceleration {x} (without g)", "body_acc", None),
        ("FreeAcc_{X}", "body_acc", None),
        ("linear_velocity_{x}", None, None),
        ("gravity.{x}", "gravity", None),
        ("Gyro{X} (°/s)", "gyro", "deg/s"),
        ("{x}-axis (deg/s)", "gyro", "deg/s"),
        ("rotationRate.{x}", "gyro", None),
        ("Magnetic field {x} (µT)", None, None),
        ("{x} (µT)", None, None),
    ],
)
def test_channels_and_units_are_inferred_from_column_names(read_recording, pattern, kind, unit):
    names = [pattern.format(x=axis, X=axis.upper()) for axis in "zxy"]
    source = read_recording(",".join(["time", *names]) + "\n" + BODY)
    expected = [f"{kind}_{axis}" for axis in "xyz"] if kind else names
    assert [(c.name, c.unit) for c in source.channels] == [(name, unit) for name in expected]
    np.testing.assert_allclose(source.values[0], VALUES[0, [1, 2, 0] if kind else [0, 1, 2]])


def test_channels_preserve_file_order_with_sorted_axes(read_recording):
    source = read_recording("temp,gz,gy,gx,ax,ay,az\n" + "1,2,3,4,5,6,7\n" * 3)
    assert source.values[0].tolist() == [1, 4, 3, 2, 5, 6, 7]


def test_mostly_non_numeric_column_is_skipped_with_warning(read_recording, caplog):
    source = read_recording("x,y,z,pulse,note\n" + "1,2,3,70,fine\n" + "1,2,3,err,fine\n" * 9)
    assert source.values.shape == (10, 3)
    (warning,) = caplog.messages
    assert "column 'pulse' is not numbers, such as 'err'" in warning


def test_ros_linear_acceleration_maps_to_total_acceleration(read_recording):
    names = (
        f"{field}.{axis}" for field in ("linear_acceleration", "angular_velocity") for axis in "xyz"
    )
    source = read_recording(",".join(names) + "\n" + "1,2,3,4,5,6\n" * 3)
    assert [channel.name for channel in source.channels][::3] == ["acc_x", "gyro_x"]


def test_unparsable_time_column_logs_warning(read_recording, caplog):
    assert (
        read_recording(make_timed_table("time", [f"{20 * n} beats" for n in range(400)])).times
        is None
    )
    assert "no time column: cannot parse '0 beats'" in caplog.text


def test_counter_overflow_is_not_a_gap(read_recording):
    source = read_recording(make_timed_table("ms", (60_000 + 20 * np.arange(400)) % 2**16))
    np.testing.assert_allclose(source.times, TIMES, atol=1e-9)
    assert source.health.gaps == 0


@pytest.mark.parametrize("row", ["(1),2,(3.5)", "1-,2,3.5-", "\uff0d\uff11,\uff12,-3\uff0e5"])
def test_spreadsheet_number_notations_are_parsed(read_recording, row):
    source = read_recording("x,y,z\n" + f"1,2,3\n{row}\n" * 9)
    assert source.values.tolist() == [[1, 2, 3], [-1, 2, -3.5]] * 9


def test_cell_with_mismatched_unit_is_rejected(read_recording):
    source = read_recording("x,y,z\n" + "1g,2g,3g\n1g,2g,3g\n900mg,2g,3g\n1g,2g,3g\n" * 9)
    assert (source.health.received, source.health.rejected) == (27, 9)


def test_two_accelerometers_require_columns_flag(read_recording):
    table = "arm_acc_x,arm_acc_y,arm_acc_z,leg_acc_x,leg_acc_y,leg_acc_z\n" + "1,2,3,4,5,6\n" * 3
    with pytest.raises(EdgeHarError, match=r"arm_acc_x.*leg_acc_x.*--columns"):
        read_recording(table)
    source = read_recording(table, columns="LEG_ACC_X,#4,leg_acc_z,gyro_z=#0")
    assert [channel.name for channel in source.channels] == ["acc_x", "acc_y", "acc_z", "gyro_z"]
    assert source.values[0].tolist() == [4, 5, 6, 1]


@pytest.mark.parametrize("seed", range(10))
def test_malformed_rows_are_counted_and_skipped(read_recording, monkeypatch, caplog, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK_CHARS", rng.choice([700, 5000, 100_000]))
    malformed_rows = [
        "{0},nan,1,2",
        "{0},1,,2",
        "{0},1,2",
        "{0},1,2,3,4,5",
        '{0},"1,2,3',
        "{0},1e38,1,1",
    ]
    malformed_rows += [HEADER, "0,0,0,0", "rst:0x1 (POWERON)", "\0\0\0"]
    lines, malformed_indices = BODY.splitlines(), rng.sample(range(1, 400), 25)
    for row in malformed_indices:
        lines[row] = rng.choice(malformed_rows).format(TIMES[row])
    source = read_recording("\n".join([HEADER, *lines]))
    np.testing.assert_array_equal(
        source.values, np.delete(VALUES, malformed_indices, 0).astype(np.float32)
    )
    np.testing.assert_allclose(source.times, np.delete(TIMES, malformed_indices))
    assert "skipped 25 malformed rows of 400" in caplog.text


@pytest.mark.filterwarnings("error")
def test_random_corruption_yields_samples_or_edge_har_error(read_recording):
    rng, readable = random.Random(0), 0
    for _ in range(300):
        data = bytearray(CLEAN[: rng.choice([20, 60, 600])].encode())
        for _ in range(rng.randint(1, 15)):
            data[rng.randrange(len(data))] = rng.choice(b'\n\n,,;\t ":.-e09x\0\xff')
        try:
            source = read_recording(bytes(data))
        except EdgeHarError:
            continue
        readable += 1
        assert source.times is None or (np.diff(source.times) >= 0).all()
    assert readable > 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no samples"),
        (HEADER, "no samples"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (lzma.compress(CLEAN.encode())[:-200], "damaged"),
        ('{"a": ' + "[" * 100_000, "truncated or damaged"),
        (CLEAN + "1" * 500_000, "has a line of over"),
        (make_timed_table("time", TIMES[::-1]), "timestamps decrease"),
        ("sensor,x,y,z\n" + "ACC,0,0,1\nGYRO,0,0,0\n" * 9, "mix several sensors"),
        ("device,x,y,z\n" + "left,0,0,1\nright,0,1,0\n" * 9, "mix several sensors"),
        ("1,2,3,4,5,6\n" + "1,err,3,4,5,6\n" * 9, "column '#1' is not numbers, such as 'err'"),
        (CLEAN + "9,1,2,ERR5\n" * 401, "401 of 801 rows are malformed.*'ERR5' in column 'z'"),
        (CLEAN + "9,1,nan,3\n" * 401, "malformed.*'nan' in column 'y'"),
    ],
    ids=range(12),
)
def test_unreadable_file_raises_with_cause(read_recording, content, message):
    with pytest.raises(EdgeHarError, match=message):
        read_recording(content)


def test_wisdm_v1_parses_every_complete_record(shared, read_recording):
    source = read_recording((shared / "sensor/wisdm_v1.1/raw_lines.txt").read_bytes())
    assert (source.health.received, source.health.rejected) == (16, 2)
    np.testing.assert_allclose(source.values[-5:, 0], [0.65, 9.04, 9.08, 9, 8.88])


def test_peak_memory_is_independent_of_file_size(tmp_path):
    peaks = []
    for copies in (40, 400):
        (path := tmp_path / "long.csv").write_text(HEADER + "\n" + BODY * copies)
        tracemalloc.start()
        assert sum(len(chunk.values) for chunk in RecordingSource(path)) == 400 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
