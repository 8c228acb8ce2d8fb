import csv
import itertools
import os
import tty

import numpy as np
import pytest

from edge_har.errors import EdgeHarError
from edge_har.sensors.channels import GRAVITY, parse_model_channels
from edge_har.sources import open_source
from edge_har.spec import FrameInput, MotionInput, Spec

TIMES = np.arange(1000) / 50
UP = np.array([0.6, 0.0, 0.8])
MOVEMENT = np.sin(2 * np.pi * np.outer(TIMES, [2, 3, 4])) * [0.2, 0.1, 0.3]
IN_G = UP + MOVEMENT
ROTATION = MOVEMENT[:, ::-1] * 500


def make_spec(names="acc", units="g", count=3):
    channels = parse_model_channels(names and names.split(","), units, count)
    return Spec(MotionInput(channels), ("a", "b"), 100, 25, 50.0)


def read_values(name, spec, **options):
    with open_source(name, spec, **options) as source:
        return np.concatenate([chunk.values for chunk in source])


def make_header(prefix, suffix=""):
    return ",".join(f"{prefix}{axis}{suffix}" for axis in "xyz")


@pytest.fixture
def recording(tmp_path):
    def write_recording(header, *columns):
        path = tmp_path / "session.csv"
        table = np.column_stack([TIMES, *columns])
        np.savetxt(path, table, "%.6f", ",", header=f"time (s),{header}", comments="")
        return path

    return write_recording


@pytest.mark.parametrize(
    ("suffix", "scale", "options"),
    [
        ("", 1, {}),
        ("", 1000, {}),
        ("", GRAVITY, {}),
        (" (mg)", 1000, {}),
        ("", GRAVITY, {"units": "m/s^2", "axes": None}),
        (" (g)", GRAVITY, {"units": "m/s2"}),
        (" (counts)", 16384, {"counts_per_g": 16384}),
    ],
)
def test_any_unit_is_converted_to_model_unit(recording, suffix, scale, options):
    values = read_values(
        recording(make_header("a", suffix), IN_G * scale), make_spec(units="m/s2"), **options
    )
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, IN_G * GRAVITY, atol=1e-4)


@pytest.mark.parametrize(
    ("header", "values", "options", "message"),
    [
        (make_header("a"), IN_G * 16384, {}, "cannot infer the unit.*--counts-per-g"),
        (make_header("a"), IN_G * 256, {}, "cannot infer the unit"),
        (make_header("a"), IN_G * 16384, {"counts_per_g": 8192}, "is 2 g"),
        (make_header("a"), IN_G * 8192, {"counts_per_g": 16384}, "is 0.5 g"),
        (make_header("a"), IN_G, {"units": "m/s2"}, "contradicts.*--units g$"),
        (make_header("a", " (g)"), IN_G * 1000, {}, "contradicts.*--units mg$"),
        (make_header("a"), MOVEMENT * GRAVITY, {}, "gravity is absent"),
        (make_header("a", " (m/s2)"), MOVEMENT * GRAVITY, {}, "no gravity"),
        (make_header("a", " (g)"), IN_G * 0, {}, "no gravity"),
        (make_header("linear acc ", " (g)"), MOVEMENT, {}, "gravity removed"),
        (
            make_header("gyro "),
            ROTATION,
            {},
            "needs acc_x, acc_y, acc_z, but the source has gyro_x",
        ),
        (make_header("a"), IN_G, {"units": "g", "counts_per_g": 2}, "conflict"),
        (make_header("a"), IN_G, {"counts_per_g": float("nan")}, "above zero"),
        (make_header("a"), IN_G, {"axes": "x,x,z"}, "once each"),
        (make_header("a"), IN_G, {"axes": "x,y,z,w"}, "once each"),
        (make_header("a"), IN_G, {"baud": 9600}, "--baud is not an option of a sensor recording"),
        (make_header("a"), IN_G, {"unit": "g"}, "--unit is not an option.*--units"),
    ],
)
def test_invalid_or_unconfirmed_input_raises(recording, header, values, options, message):
    with pytest.raises(EdgeHarError, match=message):
        read_values(recording(header, values), make_spec(), **options)


def test_explicit_unit_is_accepted_during_fast_rotation(recording):
    angle = 2 * np.pi * TIMES
    spinning = np.c_[0.87 * np.cos(angle), 0.87 * np.sin(angle), 0 * angle + 0.5] * GRAVITY
    values = read_values(recording(make_header("a"), spinning), make_spec(), units="m/s2")
    np.testing.assert_allclose(values, spinning / GRAVITY, atol=1e-4)


def test_trust_units_overrides_gravity_check(recording, caplog):
    path = recording(make_header("a"), IN_G * 2)
    with pytest.raises(EdgeHarError, match="--trust-units"):
        read_values(path, make_spec(), units="g")
    np.testing.assert_allclose(
        read_values(path, make_spec(), units="g", trust_units=True), IN_G * 2, atol=1e-4
    )
    assert "which is 2 g" in caplog.text
    with pytest.raises(EdgeHarError, match="cannot infer the unit"):
        read_values(path, make_spec(), trust_units=True)


def test_channels_are_matched_by_name_with_per_channel_units(recording):
    header = f"{make_header('gyro_', ' (deg/s)')},temperature,az,ay,ax"
    path = recording(header, ROTATION, TIMES, IN_G[:, ::-1] * 1000)
    values = read_values(path, make_spec("acc,gyro,Temperature", "g,rad/s,raw", 7))
    np.testing.assert_allclose(values, np.c_[IN_G, np.radians(ROTATION), TIMES], atol=1e-5)


def test_gyroscope_unit_is_never_inferred(recording):
    path = recording(f"{make_header('a')},{make_header('g')}", IN_G, ROTATION)
    spec = make_spec("acc,gyro", "g,deg/s", 6)
    np.testing.assert_allclose(read_values(path, spec, units="dps")[:, 3:], ROTATION, atol=1e-4)
    np.testing.assert_allclose(
        read_values(path, spec, counts_per_dps=4)[:, 3:], ROTATION / 4, atol=1e-4
    )
    with pytest.raises(EdgeHarError, match="gyro_x is not stated; pass --units deg/s or rad/s"):
        read_values(path, spec)
    with pytest.raises(EdgeHarError, match="out of range"):
        read_values(path, spec, units="rad/s")


def test_axes_option_remaps_every_sensor(recording):
    path = recording(f"{make_header('a')},{make_header('g')}", IN_G, ROTATION)
    values = read_values(path, make_spec("acc,gyro", "g,dps", 6), axes="Y, -z, -x", units="dps")
    expected = np.c_[IN_G, ROTATION][:, [1, 2, 0, 4, 5, 3]] * [1, -1, -1, 1, -1, -1]
    np.testing.assert_allclose(values, expected, atol=1e-4)


def test_body_gravity_and_magnitude_are_derived(recording):
    values = read_values(
        recording(make_header("a"), IN_G * 1000), make_spec("body,gravity,magnitude", "g", 7)
    )
    expected = np.c_[MOVEMENT, IN_G - MOVEMENT, np.linalg.norm(IN_G, axis=1)]
    np.testing.assert_allclose(values[100:], expected[100:], atol=0.01)


def test_total_acceleration_is_sum_of_body_and_gravity(recording):
    path = recording(
        f"{make_header('userAcceleration.')},{make_header('gravity.')}", MOVEMENT, IN_G - MOVEMENT
    )
    values = read_values(path, make_spec("acc,body", "mg", 6))
    np.testing.assert_allclose(values, np.c_[IN_G, MOVEMENT] * 1000, atol=0.01)


@pytest.mark.parametrize("header", [make_header("a"), make_header("linear acc ")])
def test_body_acceleration_model_does_not_require_gravity(recording, header):
    values = read_values(recording(header, MOVEMENT * 1000), make_spec("body"), units="mg")
    np.testing.assert_allclose(values[100:], MOVEMENT[100:], atol=0.01)


def test_raw_channels_are_matched_without_unit_check(recording):
    path = recording("left,right,heel", MOVEMENT * 77)
    np.testing.assert_allclose(read_values(path, make_spec(None, "raw")), MOVEMENT * 77, atol=1e-5)
    by_name = read_values(path, make_spec("heel,left", "raw", 2))
    np.testing.assert_allclose(by_name, MOVEMENT[:, [2, 0]] * 77, atol=1e-5)
    with pytest.raises(EdgeHarError, match="--columns"):
        read_values(path, make_spec(None, "raw", 2))
    with pytest.raises(EdgeHarError, match="needs toe"):
        read_values(path, make_spec("heel,left,toe", "raw"))


def test_channels_are_unchanged_without_spec(recording):
    path = recording(f"{make_header('a')},{make_header('g')}", IN_G * 4096, ROTATION)
    for options, unit, scale in (({}, None, 4096), ({"counts_per_g": 4096}, "g", 1)):
        with open_source(path, **options) as source:
            (chunk,) = source
        assert [channel.unit for channel in source.channels] == [unit] * 3 + [None] * 3
        np.testing.assert_allclose(chunk.values, np.c_[IN_G * scale, ROTATION], atol=1e-3)


def test_unit_mismatch_logs_warning_without_spec(recording, caplog):
    np.testing.assert_allclose(
        read_values(recording(make_header("a", " (mg)"), IN_G), None), IN_G, atol=1e-5
    )
    assert "pass --units g" in caplog.text


@pytest.mark.parametrize("spec", [None, make_spec(None, "raw")])
def test_duplicate_column_names_remain_distinct(recording, spec):
    np.testing.assert_allclose(read_values(recording("pad,pad,pad", IN_G), spec), IN_G, atol=1e-5)


def test_camera_model_rejects_sensor_source(recording):
    spec = Spec(FrameInput(8, 8), ("a", "b"), 4, 1, 10.0)
    with pytest.raises(EdgeHarError, match="takes frames"):
        open_source(recording(make_header("a"), IN_G), spec)


def test_recording_without_timestamps_requires_rate(tmp_path):
    np.savetxt(tmp_path / "bare.txt", IN_G)
    with pytest.raises(EdgeHarError, match="--rate"):
        read_values(tmp_path / "bare.txt", make_spec())
    assert len(read_values(tmp_path / "bare.txt", make_spec(), rate=50)) == len(IN_G)


def test_columns_option_selects_board_channels():
    board, port = os.openpty()
    tty.setraw(port)
    rows = np.c_[TIMES * 0 + 21, IN_G * 1000][:120]
    with open_source(os.ttyname(port), make_spec(), rate=50, columns="#1,#2,#3") as source:
        os.write(board, "".join("{:.0f} {:.0f} {:.0f} {:.0f}\n".format(*r) for r in rows).encode())
        samples = itertools.chain.from_iterable(chunk.values for chunk in source)
        values = np.array(list(itertools.islice(samples, 100)))
    os.close(board)
    os.close(port)
    # The first line may be partial, so the link may skip it.
    assert any(np.allclose(values, IN_G[skip : skip + 100], atol=1e-3) for skip in range(3))


def test_real_recordings_convert_to_g_or_raise_without_gravity(shared):
    with (shared / "sensor/wild/expected.csv").open() as table:
        rows = list(csv.DictReader(table))
    for row in rows:
        path = shared / "sensor/wild" / row["file"]
        options = {
            "rate": None if row["rate_hz"] else 119,
            "counts_per_g": 16384 if "counts" in row["unit"] else None,
        }
        if row["gravity_included"] == "no":
            with pytest.raises(EdgeHarError, match="total acceleration"):
                read_values(path, make_spec(), **options)
        else:
            sizes = np.linalg.norm(read_values(path, make_spec(), **options), axis=1)
            assert 0.9 < np.median(sizes) < 1.5, row["file"]


def test_high_amplitude_linear_acceleration_is_rejected_without_file_name_hint(shared, tmp_path):
    path = tmp_path / "run.csv"
    path.write_bytes((shared / "sensor/wild/sensorlogger_accelerometer.csv").read_bytes())
    with pytest.raises(EdgeHarError, match="no gravity"):
        read_values(path, make_spec())
