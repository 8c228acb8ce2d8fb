import re

import numpy as np
import pytest

from firmware_bridge.decoder import Decoder
from firmware_bridge.errors import EdgeHarError
from firmware_bridge.text import MAX_LINE

ACC = ("acc_x", "acc_y", "acc_z")
GYRO = ("gyro_x", "gyro_y", "gyro_z")
VALUES = np.random.default_rng(0).integers(-999, 999, (40, 3)) / 100
ARDUINO = "Started\r\n{0} sample rate = 119.00 Hz\r\n\r\n{1}\r\nX\tY\tZ\r\n"
MPU6050 = (
    "Adafruit MPU6050 test!\r\nMPU6050 Found!\r\nAccelerometer range set to: +-8G\r\n"
    "Gyro range set to: +- 500 deg/s\r\nFilter bandwidth set to: 21 Hz\r\n\r\n"
)
ROTATION = "Rotation X: 0.01, Y: 0.02, Z: 0.03 rad/s\r\n"
ADAFRUIT = "Acceleration X: {x}, Y: {y}, Z: {z} m/s^2\r\n"
TAB, COMMA = "{x}\t{y}\t{z}\r\n", "{x},{y},{z}\n"

# The banner, a line, the channels, and the stated unit of the first.
SKETCHES = {
    "arduino": (ARDUINO.format("Accelerometer", "Acceleration in g's"), TAB, ACC, "g"),
    "arduino, older": (ARDUINO.format("Accelerometer", "Acceleration in G's"), TAB, ACC, "g"),
    "arduino gyroscope": (
        ARDUINO.format("Gyroscope", "Gyroscope in degrees/second"),
        TAB,
        GYRO,
        "deg/s",
    ),
    "adafruit": (
        MPU6050,
        ADAFRUIT + ROTATION + "Temperature: 25.1 degC\r\n\r\n",
        ACC + GYRO,
        "m/s2",
    ),
    "adafruit, joined late": (
        "",
        ROTATION + "Temperature: 25.1 degC\r\n" + ADAFRUIT,
        ACC + GYRO,
        "m/s2",
    ),
    "adafruit unified": (
        "",
        "\t\tTemperature 25.1 deg C\r\n\t\tAccel X: {x} \tY: {y} \tZ: {z} m/s^2 \r\n"
        "\t\tGyro X: 0.1 \tY: 0.2 \tZ: 0.3 radians/s \r\n\r\n",
        ACC + GYRO,
        "m/s2",
    ),
    "adafruit plotter": (
        MPU6050,
        "AccelX:{x},AccelY:{y},AccelZ:{z}, GyroX:0.1,GyroY:0.2,GyroZ:0.3\r\n",
        ACC + GYRO,
        None,
    ),
    "distinguished by unit": (
        "",
        "X: 1 Y: 2 Z: 3 rad/s\nX: {x} Y: {y} Z: {z} g\n",
        ACC + GYRO,
        "g",
    ),
    "distinguished by prefix": ("", "G: 1, 2, 3\nA: {x}, {y}, {z}\n", ACC + GYRO, None),
    "plotter labels": ("", "x:{x} y:{y} z:{z}\n", ACC, None),
    "plotter label line": ("aX aY aZ\n", "{x} {y} {z}\n", ACC, None),
    "plotter label line, repeated": ("", "X:,Y:,Z:\n" + COMMA, ACC, None),
    "micro:bit": ("MicroPython v1.18 on 2022-01-21\r\n", "({x}, {y}, {z})\r\n", ACC, None),
    "edge impulse": ("Started\r\n", "{x}\t{y}\t{z}\t\r\n", ACC, None),
    "i2cdevlib": ("", "a/g:\t{x}\t{y}\t{z}\t1\t2\t3\r\n", ACC + GYRO, None),
    "wisdm": ("", "33,{label},{t}000000,{x},{y},{z};\n", ACC, "m/s2"),
    "json": ("", '{{"t": {t}, "ax": {x}, "ay": {y}, "az": {z}}}\n', ACC, None),
    "unnamed clock": ("", "{t}," + COMMA, ACC, None),
    "clock left out of the header": ("X\tY\tZ\n", "{t}\t" + TAB, ACC, None),
    "clock before labels": ("", "{t} x={x} y={y} z={z}\n", ACC, None),
    "header": (
        "\ufeffTime (ms);Acc X (mg);Acc Y (mg);Acc Z (mg);label\n",
        "{t};{x};{y};{z};{label}\n",
        ACC,
        "mg",
    ),
    "no gravity": ("lin_acc_x,lin_acc_y,lin_acc_z\n", COMMA, tuple(f"body_{n}" for n in ACC), None),
    "carriage returns": ("", "{x},{y},{z}\r", ACC, None),
    "progress first": ("".join(f"Calibrating {n} of 30\n" for n in range(150)), COMMA, ACC, None),
    "countdown first": ("5\n4\n3\n2\n1\n", COMMA, ACC, None),
    "python dict": ("", "{{'x': {x}, 'y': {y}, 'z': {z}}}\n", ACC, None),
    "unit after each": ("", "x = {x} G, y = {y} G, z = {z} G\n", ACC, "g"),
    "short names": ("", "AcX = {x} | AcY = {y} | AcZ = {z}\n", ACC, None),
    "axis first": ("", "xAccel:{x},yAccel:{y},zAccel:{z}\n", ACC, None),
    "angle brackets": ("", "<{x},{y},{z}>\n", ACC, None),
    "tagged": ("", "$IMU,{t},{x},{y},{z}\n", ACC, None),
    "an app's header": ("epoch (ms),x-axis (g),y-axis (g),z-axis (g)\n", "{t}," + COMMA, ACC, "g"),
    "banners": (
        "",
        "Acceleration in g's\n" + TAB + "Gyroscope in degrees/second\n" + TAB,
        ACC + GYRO,
        "g",
    ),
    "headings": (
        "",
        "Gyroscope:\nX: 0 Y: 0 Z: 0\nAccelerometer:\nX: {x} Y: {y} Z: {z}\n",
        ACC + GYRO,
        None,
    ),
    "axes in heading": (
        "",
        "Acceleration in g (x,y,z):\n{x} {y} {z}\nResultant g: 1.02\nGyroscope:\n1 2 3\n",
        ACC + GYRO,
        "g",
    ),
    "timestamp after label": ("", ">ax:{t}:{x}\n>ay:{t}:{y}\n>az:{t}:{z}\n", ACC, None),
    "own names": ("", "left:{x},right:{y},heel:{z}\n", ("left", "right", "heel"), None),
}


def format_lines(line, values=VALUES):
    return "".join(
        line.format(x=x, y=y, z=z, t=1000 + 20 * n, label="Walking" if n < 20 else "Jogging")
        for n, (x, y, z) in enumerate(values)
    )


def decode_text(text, size=None):
    data, decoder = text if isinstance(text, bytes) else text.encode(), Decoder()
    size = size or len(data)
    chunks = [
        chunk
        for offset in range(0, len(data), size)
        for chunk in decoder.feed(data[offset : offset + size])
    ]
    return chunks + decoder.finish(), decoder


def assert_values(chunks, expected=VALUES):
    values = np.concatenate([chunk.values for chunk in chunks])
    np.testing.assert_array_equal(values[:, : len(expected[0])], np.float32(expected))


@pytest.mark.parametrize("size", [1, 37, None])
@pytest.mark.parametrize("sketch", SKETCHES)
def test_sketch_output_decodes_at_any_read_size(sketch, size):
    banner, line, names, unit = SKETCHES[sketch]
    chunks, _ = decode_text(banner + format_lines(line), size)
    assert_values(chunks)
    assert (chunks[0].layout.names, chunks[0].layout.units[0]) == (names, unit)
    assert not any(chunk.gap for chunk in chunks)
    if "{t}" in line:
        ticks = np.concatenate([chunk.times for chunk in chunks]) / (
            1e6 if sketch == "wisdm" else 1
        )
        assert ticks.tolist() == list(range(1000, 1800, 20))


@pytest.mark.parametrize("sketch", SKETCHES)
def test_starting_at_any_byte_offset_yields_no_corrupt_sample(sketch):
    data = format_lines(SKETCHES[sketch][1].replace(";{label}", "")).encode()
    for start in range(len(data) // len(VALUES) + 1):
        decoder = Decoder()
        decoder.interrupt()
        chunks = decoder.feed(data[start:]) + decoder.finish()
        count = sum(len(chunk.values) for chunk in chunks)
        assert count >= len(VALUES) - 2
        # A sample that spans lines may start at any of them, so the last can be incomplete.
        is_cut = chunks[-1].values[-1, 0] != np.float32(VALUES[-1, 0]) and data.count(b"\n") > 79
        assert_values(chunks, VALUES[: len(VALUES) - is_cut][-count:])


@pytest.mark.parametrize(
    "line",
    [
        *(b"nan,1,2", b"1,inf,2", b"1,2,ovf", b"1,2", b"1,2,3,4", b"1,,3", b".5,1,2", b"1,2,-"),
        *(b"1,2,1e999", b"1,2,1e39", b"1.2.3,4,5", b"1,2\xff,3", b"1_0,2,3", b"1,\x002,3"),
        *(b"Gyro: 1,2,3", b"battery 3.7 V"),
    ],
)
def test_invalid_line_is_counted_and_skipped(line):
    first, second = (format_lines(COMMA, half).encode() for half in np.split(VALUES, 2))
    chunks, decoder = decode_text(first + line + b"\n" + second)
    assert_values(chunks)
    assert decoder.rejected == 1
    assert not any(chunk.gap for chunk in chunks)


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize("negative", [r"(\1)", "\N{MINUS SIGN}\\1"])
def test_spreadsheet_negative_formats_are_parsed(negative, size):
    assert_values(decode_text(re.sub(r"-([\d.]+)", negative, format_lines(COMMA)), size)[0])


@pytest.mark.parametrize("line", ["{x};{y};{z}\n", "X: {x}; Y: {y}; Z: {z}\n"])
def test_decimal_commas_are_not_separators(line):
    assert_values(decode_text(format_lines(line).replace(".", ","))[0])


def test_truncated_first_line_is_skipped():
    assert_values(decode_text("51,0.20,9.81\n" + format_lines(COMMA))[0])


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize(
    ("between", "reset_count"),
    [
        (SKETCHES["arduino"][0], 1),
        ("rst:0x1 (POWERON_RESET),boot:0x13\r\n", 1),
        ("nan\tnan\tnan\r\n" * 5, 0),
        ("nan\tnan\tnan\r\n" * 300, 0),
    ],
    ids=["banner", "boot loader", "a few bad lines", "many bad lines"],
)
def test_reset_or_consecutive_invalid_lines_are_a_gap(between, reset_count, size, caplog):
    chunks, _ = decode_text(
        SKETCHES["arduino"][0] + format_lines(TAB) + between + format_lines(TAB), size
    )
    assert_values(chunks, np.tile(VALUES, (2, 1)))
    starts = np.cumsum([0] + [len(chunk.values) for chunk in chunks])
    assert [start for start, chunk in zip(starts, chunks, strict=False) if chunk.gap] == [
        len(VALUES)
    ]
    assert {chunk.layout.units for chunk in chunks} == {("g",) * 3}
    assert caplog.text.count("was reset") == reset_count
    assert caplog.text.count("not samples, such as 'nan") == 1 - reset_count


def test_axes_after_unknown_sensor_name_are_not_parsed_as_acceleration():
    chunks, _ = decode_text(format_lines("Acc X: {x} Y: {y} Z: {z} Position X: 1 Y: 2 Z: 3\n"))
    assert chunks[0].layout.names == (*ACC, "Position X", "Position Y", "Position Z")


def test_unit_does_not_apply_to_name_with_same_prefix():
    chunks, _ = decode_text(format_lines("p: {x} mg pulse: {y} q: {z}\n"))
    assert chunks[0].layout.units == ("mg", None, None)


def test_header_width_mismatch_raises():
    with pytest.raises(EdgeHarError, match="header has 4 columns and its lines have 3"):
        decode_text("time,ax,ay,az\n" + format_lines("{t},{x},{y},\n"))


def test_announced_sensor_mismatch_raises_error():
    first, second = (SKETCHES[name][0] for name in ("arduino", "arduino gyroscope"))
    with pytest.raises(EdgeHarError, match="two sensors use the same line format"):
        decode_text(first + format_lines(TAB) + second + format_lines(TAB))


@pytest.mark.parametrize("width", [1, 2, 4, 17, 132, 1662])
def test_unlabelled_lines_of_any_width_are_parsed(width):
    values = np.random.default_rng(width).normal(size=(20, width)) * 1e-4
    chunks, _ = decode_text("\n".join(",".join(map(str, row)) for row in values), 4096)
    assert_values(chunks, values)
    assert (len(chunks[0].layout.names), chunks[0].layout.has_stated_names) == (width, False)


def test_malformed_wisdm_records_are_rejected(shared):
    chunks, decoder = decode_text((shared / "sensor" / "wisdm_v1.1" / "raw_lines.txt").read_bytes())
    values = np.concatenate([chunk.values for chunk in chunks])
    assert (len(values), decoder.rejected) == (16, 2)  # the zero record, and the one with no z
    np.testing.assert_allclose(values[-5:, 0], [0.65, 9.04, 9.08, 9, 8.88], rtol=1e-6)


def test_real_serial_capture_matches_numpy(shared):
    path = shared / "sensor" / "wild" / "arduino_nano33_serial.csv"
    chunks, _ = decode_text(path.read_bytes(), 4096)
    assert_values(chunks, np.loadtxt(path, delimiter=",", skiprows=1))
    assert chunks[0].layout.names == ACC + GYRO


@pytest.mark.parametrize("loss", ["", "ay:nan\n", "ay:1.\xff\n"])
def test_incomplete_line_group_is_not_spliced_with_next_sample(loss):
    lines = format_lines("ax:{x}\nay:{y}\naz:{z}\n").splitlines(keepends=True)
    lines[61] = loss
    chunks, decoder = decode_text("".join(lines), 50)
    assert_values(chunks, np.delete(VALUES, 20, axis=0))
    assert decoder.rejected > 0


def test_varying_status_line_does_not_invalidate_samples():
    line = "ax:{x}\nay:{y}\naz:{z}\nstate {label} 1\n"
    assert_values(decode_text(format_lines(line))[0])


def test_oversized_line_is_dropped():
    chunks, _ = decode_text(
        format_lines(COMMA) + "1" * (3 * MAX_LINE) + ",2,3\n" + format_lines(COMMA), 1 << 16
    )
    assert_values(chunks, np.tile(VALUES, (2, 1)))


@pytest.mark.parametrize("seed", range(30))
def test_corrupt_text_yields_only_finite_values(seed):
    random = np.random.default_rng(seed)
    banner, line, *_ = list(SKETCHES.values())[seed % len(SKETCHES)]
    data = np.frombuffer((banner + format_lines(line) * 5).encode(), np.uint8).copy()
    indices = random.integers(len(data), size=40)
    data[indices] = random.choice([*b"\n\0 ,;:.-e9\x0b\x0c\x1c\x85\xff*"], size=40)
    chunks, _ = decode_text(data.tobytes(), int(random.integers(1, 500)))
    assert chunks
    assert all(np.isfinite(chunk.values).all() for chunk in chunks)
