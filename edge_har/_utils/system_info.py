"""Queries for hardware information, temperature and throttling. Does not import numpy."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

THROTTLE_FLAGS = ("undervoltage", "frequency capped", "throttled", "soft temperature limit")
"""A Pi's current flags, by bit. Bits 16 and above record the same events since boot."""

_CPUFREQ = "sys/devices/system/cpu/cpufreq/policy0"
_PI_CORES = {"0xd03": "A53", "0xd08": "A72", "0xd0b": "A76", "0xc07": "A7"}


@dataclass(frozen=True)
class Machine:
    """The hardware and operating system. A field is None if the system does not report it."""

    board: str | None
    cpu: str
    cores: int
    system: str
    governor: str | None


@dataclass(frozen=True)
class Condition:
    """A sample of the CPU's state. A field is None if the system does not report it."""

    celsius: float | None
    mhz: float | None
    throttling: list[str] | None
    """Those of `THROTTLE_FLAGS` that are currently set."""
    throttled_since_boot: list[str] | None


def read_machine(root: Path = Path("/")) -> Machine:
    cpuinfo = _read_text_file(root / "proc/cpuinfo") or ""
    fields = dict(re.findall(r"^(model name|CPU part)\s*: (.+)", cpuinfo, re.MULTILINE))
    core = _PI_CORES.get(fields.get("CPU part", ""))
    return Machine(
        board=_read_text_file(root / "proc/device-tree/model"),
        cpu=f"Cortex-{core}" if core else fields.get("model name", platform.machine()),
        cores=_count_cores(),
        system=platform.platform(),
        governor=_read_text_file(root / _CPUFREQ / "scaling_governor"),
    )


def _count_cores() -> int:
    """Return the number of cores that this process may use. Only Linux has an affinity mask."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    return len(get_affinity(0)) if get_affinity else os.cpu_count() or 1


def read_condition(root: Path = Path("/")) -> Condition:
    now, since_boot = _read_firmware_flags() or (_read_undervoltage_alarm(root), None)
    return Condition(
        celsius=_read_scaled_integer(root / "sys/class/thermal/thermal_zone0/temp"),
        mhz=_read_scaled_integer(root / _CPUFREQ / "scaling_cur_freq"),
        throttling=now,
        throttled_since_boot=since_boot,
    )


def _read_firmware_flags() -> tuple[list[str], list[str]] | None:
    try:
        reply = subprocess.run(["vcgencmd", "get_throttled"], capture_output=True, timeout=2)
        bits = int(reply.stdout.removeprefix(b"throttled="), 16)
    except (OSError, ValueError, subprocess.TimeoutExpired):  # not a Pi, or no `video` group
        return None
    return _decode_throttle_flags(bits), _decode_throttle_flags(bits >> 16)


def _decode_throttle_flags(bits: int) -> list[str]:
    return [name for bit, name in enumerate(THROTTLE_FLAGS) if bits >> bit & 1]


def _read_undervoltage_alarm(root: Path) -> list[str] | None:
    # Not the sysfs get_throttled, which is deprecated and logs a kernel warning.
    for monitor in root.glob("sys/class/hwmon/*"):
        if _read_text_file(monitor / "name") == "rpi_volt":
            return _decode_throttle_flags(_read_text_file(monitor / "in0_lcrit_alarm") == "1")
    return None


def _read_scaled_integer(path: Path) -> float | None:
    with suppress(ValueError):  # some cpufreq drivers write "<unknown>"
        return int(_read_text_file(path) or "") / 1000
    return None


def _read_text_file(path: Path) -> str | None:
    with suppress(OSError):
        return path.read_text("utf-8", "replace").strip("\0\n")
    return None
