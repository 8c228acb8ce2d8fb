import pytest

from edge_har.errors import BadValueError
from edge_har.sensors.channels import choose_columns, parse_model_channels


def make_channels(group, unit):
    return [(f"{group}_{axis}", unit) for axis in "xyz"]


UCI_6 = make_channels("body_acc", "g") + make_channels("gyro", "rad/s")


@pytest.mark.parametrize(
    ("names", "units", "expected"),
    [
        (None, "m/s^2", make_channels("acc", "m/s2")),
        (None, " M/S² ", make_channels("acc", "m/s2")),
        ("X,Y,Z", "milli-g", make_channels("acc", "mg")),
        ("ax,accelY,acc_z", "G", make_channels("acc", "g")),
        (
            "acceleration,gyroscope",
            "g,dps",
            make_channels("acc", "g") + make_channels("gyro", "deg/s"),
        ),
        ("gyro,acc", "g,rad/s", make_channels("gyro", "rad/s") + make_channels("acc", "g")),
        (
            "linear acceleration,gravity",
            "m/s2,g",
            make_channels("body_acc", "m/s2") + make_channels("gravity", "g"),
        ),
        ("acc,magnitude", "g", [*make_channels("acc", "g"), ("acc_magnitude", "g")]),
        (
            "acc,gyro_z",
            "g,g,mg,°/s",
            [*make_channels("acc", "g")[:2], ("acc_z", "mg"), ("gyro_z", "deg/s")],
        ),
        (
            "Pulse,acc,temp",
            "g,raw",
            [("Pulse", "raw"), *make_channels("acc", "g"), ("temp", "raw")],
        ),
        ("acc,gyro", "g,raw", make_channels("acc", "g") + make_channels("gyro", "raw")),
        ("uci-har", None, UCI_6),
        ("UCI_HAR", "g", UCI_6 + make_channels("acc", "g")),
        ("body_acc,body_gyro,total_acc", "g,rad/s,g", UCI_6 + make_channels("acc", "g")),
        (None, "raw", [("feature_0", "raw"), ("feature_1", "raw")]),
    ],
)
def test_flags_are_parsed_into_channels(names, units, expected):
    channels = parse_model_channels(names and names.split(","), units, len(expected))
    assert [(channel.name, channel.unit) for channel in channels] == expected


@pytest.mark.parametrize(
    ("names", "units", "count", "message"),
    [
        (None, None, 3, "acc_x needs a unit.*g or mg or m/s2"),
        (None, "g", 6, "takes 6 channels.*--channels"),
        (None, "furlongs", 3, "unknown unit 'furlongs'"),
        (None, "g,mg", 3, "one unit for each"),
        (None, "g,g,rad/s", 3, "acc_z cannot be in rad/s"),
        ("acc,gyro", "g", 6, "gyro_x needs a unit.*deg/s or rad/s"),
        ("acc,gyor", "g", 4, "gyor needs a unit.*unknown channel"),
        ("acc,x", "g", 4, "twice"),
        ("acc,", "g", 3, "empty name"),
        ("uci-har", None, 3, "9 or 6"),
    ],
)
def test_invalid_flags_raise_with_cause(names, units, count, message):
    with pytest.raises(BadValueError, match=message):
        parse_model_channels(names and names.split(","), units, count)


def test_columns_are_selected_by_name_or_index():
    chosen = choose_columns(["a", "B", "c", "d"], ["#3", " b", "a", "pulse=c"])
    assert list(chosen.items()) == [(3, "acc_x"), (1, "acc_y"), (0, "acc_z"), (2, "pulse")]
    with pytest.raises(BadValueError, match="no column '#4'"):
        choose_columns(["a", "b"], ["#4"])
    with pytest.raises(BadValueError, match="twice"):
        choose_columns(["a", "b"], ["a", "#0"])
