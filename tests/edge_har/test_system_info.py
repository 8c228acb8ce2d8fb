import pytest

from edge_har._utils.system_info import Condition, read_condition, read_machine

PI_FILES = {
    "proc/device-tree/model": "Raspberry Pi 4 Model B Rev 1.4\0",
    "proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd08\n\n" * 4,
    "sys/class/thermal/thermal_zone0/temp": "81234\n",
    "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "ondemand\n",
    "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1500000\n",
    "sys/class/hwmon/hwmon0/name": "cpu_thermal\n",
    "sys/class/hwmon/hwmon1/name": "rpi_volt\n",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "1\n",
}


@pytest.fixture
def pi_root(tmp_path, monkeypatch):
    for name, text in PI_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def install_vcgencmd(directory, reply):
    (directory / "vcgencmd").write_text(f"#!/bin/sh\necho {reply}\n")
    (directory / "vcgencmd").chmod(0o755)


def test_system_info_identifies_raspberry_pi(pi_root):
    machine = read_machine(pi_root)
    assert machine.board == "Raspberry Pi 4 Model B Rev 1.4"
    assert (machine.cpu, machine.governor) == ("Cortex-A72", "ondemand")


@pytest.mark.parametrize(
    ("reply", "now", "since_boot"),
    [
        ("throttled=0x0", [], []),
        ("throttled=0x50000", [], ["undervoltage", "throttled"]),
        ("throttled=0x20008", ["soft temperature limit"], ["frequency capped"]),
        ("VCHI initialization failed", ["undervoltage"], None),
        (None, ["undervoltage"], None),
    ],
)
def test_throttling_is_read_from_firmware_with_voltage_alarm_fallback(
    pi_root, reply, now, since_boot
):
    if reply:
        install_vcgencmd(pi_root, reply)
    assert read_condition(pi_root) == Condition(81.234, 1500, now, since_boot)


def test_unreported_system_fields_are_none(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_condition(tmp_path) == Condition(None, None, None, None)
    machine = read_machine(tmp_path)
    assert (machine.board, machine.governor) == (None, None)
    assert machine.cpu and machine.cores >= 1


def test_unknown_cpu_frequency_is_none(pi_root):
    (pi_root / "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq").write_text("<unknown>\n")
    assert read_condition(pi_root).mhz is None
