"""Column schema inference for one signal in multiple layouts, from files and serial ports."""

import random

import numpy as np
import pytest

from edge_har.sensors.channels import parse_model_channels
from edge_har.sources.recording import RecordingSource
from firmware_bridge.decoder import Decoder
from firmware_bridge.schema import infer_schema
from firmware_bridge.wearer import Wearer

ACC, GYRO = (tuple(f"{sensor}_{axis}" for axis in "xyz") for sensor in ("acc", "gyro"))
COUNT = 100
UNIT_SCALES = {"g": 1 / 9.80665, "m/s^2": 1, "mg": 1000 / 9.80665}
SPELLINGS = [
    ("a{x}", "g{x}"),
    ("acc_{x}", "gyro_{x}"),
    ("Accel{X}", "Gyro{X}"),
    ("{x}Acc", "{x}Gyr"),
    ("RawAccel{X}", "rotationRate{X}"),
]
PREFIXES = [
    "{line}",
    "\x1b[0;32mI ({ms}) main: {line}\x1b[0m",
    "10:20:{seconds:06.3f} -> {line}",
    "[00:00:{seconds:06.3f},000] <inf> app: {line}",
    "2025-03-04 10:20:{seconds:06.3f} {line}",
]
STATUS_LINES = ["Temperature: 26.4 C", "=======", "", "Angle X: 2.1 Y: 9.3 Z: 1.2", "state walking"]


def make_signal(rng):
    """Return a rate, a unit, and rows of acceleration and angular rate in a random pose."""
    rate, unit = rng.choice([20, 25, 50, 100]), rng.choice(list(UNIT_SCALES))
    noise = np.random.default_rng(rng.randrange(1000))
    rotation = np.linalg.qr(noise.normal(size=(3, 3)))[0]
    acceleration = Wearer(rate).bout(rng.randrange(2))[:COUNT] @ rotation * UNIT_SCALES[unit]
    phases = 2 * np.pi * np.outer(np.arange(COUNT) / rate, [1.9, 2.3, 3.1])
    gyroscope = 60 * np.sin(phases) + noise.normal(size=(COUNT, 3))
    return rate, unit, np.c_[acceleration, gyroscope].round(3)


def make_table(rng, rate, unit, rows, has_header):
    names = [[n.format(x=a, X=a.upper()) for a in "xyz"] for n in rng.choice(SPELLINGS)]
    order = rng.sample(range(3), 3) if has_header else range(3)
    suffix = rng.choice(["", "", unit, f" {unit}"])
    groups = [[(names[0][i], [f"{v:.3f}{suffix}" for v in rows[:, i]]) for i in order]]
    extras = [
        [("accuracy", [2] * COUNT)],
        [("battery", [rng.choice([3.91, 3.92]) for _ in rows])],
        [("lux", [rng.randrange(90, 150) * 100 for _ in rows]), ("button", [0] * COUNT)],
    ]
    if rng.random() < 0.5:
        groups.append([(names[1][i], rows[:, 3 + i]) for i in order])
    groups += rng.sample(extras, rng.randrange(3)) if has_header or len(groups) == 1 else []
    rng.shuffle(groups)
    clock = rng.choice(
        [
            ("time_ms", [1500 + 1000 * n // rate for n in range(COUNT)]),
            ("timestamp", [f"{1.7e9 + n / rate:.2f}" for n in range(COUNT)]),
            ("time", [f"2025-03-04T10:20:{10 + n / rate:06.3f}" for n in range(COUNT)]),
        ]
    )
    groups.insert(rng.choice([0, 0, len(groups)]), [clock])
    titles, columns = zip(*(column for group in groups for column in group), strict=True)
    separator = rng.choice([",", ";", "\t", ", ", "|"])
    lines = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return [separator.join(titles)] * has_header + lines


def make_sketch_output(rng, rate, unit, rows):
    spelling, prefix = rng.choice(SPELLINGS), rng.choice(PREFIXES)
    assign, separator = rng.choice([":", "=", " = ", ": "]), rng.choice([" ", ", ", "\t", " | "])
    style, status = rng.randrange(6), rng.sample(STATUS_LINES, rng.randrange(3))
    sensors = rng.choice([[0], [0, 1], [1, 0]])
    for index, row in enumerate(rows):
        lines = []
        for sensor in sensors:
            values = [f"{value:.3f}" for value in row[3 * sensor : 3 * sensor + 3]]
            name, own_unit = [("Accelerometer", unit), ("Gyroscope", "deg/s")][sensor]
            labels = [spelling[sensor].format(x=axis, X=axis.upper()) for axis in "xyz"]
            named = [f"{label}{assign}{v}" for label, v in zip(labels, values, strict=True)]
            bare = [f"{axis}{assign}{v}" for axis, v in zip("XYZ", values, strict=True)]
            lines += [
                [separator.join(named)],
                [f">{each}" for each in named],
                [f"{name} {separator.join(bare)} {own_unit}"],
                [f"{name}:", *bare],
                [f"{name}: {separator.join(values)}"],
                [separator.join(each + own_unit for each in named)],
            ][style]
        time = {"ms": 1500 + 1000 * index // rate, "seconds": 10 + index / rate}
        # Only a sample of few lines gets a prefix on each, as from a logging library.
        yield from (
            prefix.format(line=line, **time) if style not in (1, 3) else line for line in lines
        )
        yield from status


def read_port(data, size):
    decoder = Decoder()
    chunks = [c for i in range(0, len(data), size) for c in decoder.feed(data[i : i + size])]
    chunks += decoder.finish()
    return dict(zip(chunks[0].layout.names, np.vstack([c.values for c in chunks]).T, strict=True))


def read_file(path):
    with RecordingSource(path) as source:
        values = np.vstack([chunk.values for chunk in source])
    return dict(zip((c.name for c in source.channels), values.T, strict=True)), source.health.rate


@pytest.mark.parametrize("seed", range(90))
def test_samples_round_trip_through_file_and_port_in_any_layout(tmp_path, seed):
    rng = random.Random(seed)
    rate, unit, rows = make_signal(rng)
    if is_table := seed % 3 < 2:
        lines = make_table(rng, rate, unit, rows, has_header=seed % 3)
    else:
        lines = make_sketch_output(rng, rate, unit, rows)
    newline = rng.choice(["\n", "\r\n"])
    data = "".join(line + newline for line in lines).encode()
    (path := tmp_path / "take.txt").write_bytes(data)
    (from_file, file_rate), from_port = read_file(path), read_port(data, rng.randrange(1, 900))
    motion = [name for name in ACC + GYRO if name in from_file]
    assert motion == [name for name in ACC + GYRO if name in from_port], data[:300]
    assert motion[:3] == list(ACC), data[:300]
    for name, expected in zip(motion, rows.T, strict=False):
        np.testing.assert_array_equal(from_file[name], np.float32(expected), str(data[:300]))
        np.testing.assert_array_equal(from_port[name], np.float32(expected), str(data[:300]))
    if is_table:
        assert file_rate == pytest.approx(rate, rel=1e-3)


def infer_names(*columns):
    table = np.column_stack(columns)
    schema = infer_schema(dict.fromkeys(range(table.shape[1]), ""), lambda i: table[:, i], "")
    return [name for name, _ in schema.channels.values()]


WALK = Wearer(25).bout(0)[:COUNT]
NOISE = np.random.default_rng(0).normal(size=(COUNT, 4))


@pytest.mark.parametrize(
    "columns",
    [
        [WALK, WALK[::-1], NOISE[:, 0] + 40],
        [np.array([0, 0, 9.8, 0]) + NOISE / 50],
        [NOISE],
    ],
    ids=["two accelerometers", "at rest beside a similar column", "no gravity"],
)
def test_unidentified_columns_default_to_generic_features(columns):
    assert all(name.startswith("feature_") for name in infer_names(*columns))


def test_positive_columns_after_acceleration_are_not_inferred_as_gyroscope():
    names = infer_names(WALK, NOISE[:, :3] + np.array([130, 45, 26]))
    assert names == [*ACC, "feature_3", "feature_4", "feature_5"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_channels_flag_accepts_column_names(spelling):
    names = [name.format(x=a, X=a.upper()) for name in spelling for a in "xyz"]
    assert tuple(c.name for c in parse_model_channels(names, "g,dps", 6)) == ACC + GYRO


def test_channels_flag_preserves_names_with_unrecognized_tokens():
    names = ["arm_acc_x", "leg_acc_x", "w", "body_temp"]
    assert [channel.name for channel in parse_model_channels(names, "raw", 4)] == names
