"""Checks a device's set-up. Imports are deferred, because any package may be broken."""

import importlib
import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edge_har._utils.system_info import THROTTLE_FLAGS, read_condition, read_machine
from edge_har.errors import EdgeHarError

HOT_CELSIUS = 75
PORT_PATTERNS = ("ttyACM*", "ttyUSB*", "rfcomm*", "serial[0-9]")
IS_32_BIT = sys.maxsize < 2**32


@dataclass(frozen=True)
class Finding:
    """The result of one check: `problem` marks a failure, `note` a missing optional feature."""

    check: str
    status: Literal["ok", "note", "problem"]
    detail: str
    remedy: str | None = None


def diagnose(root: Path = Path("/")) -> list[Finding]:
    """Check the packages, cameras, ports, temperature and power, without opening any device."""
    machine = read_machine(root)
    python = f"Python {platform.python_version()}, {32 if IS_32_BIT else 64}-bit"
    findings = [Finding("system", "ok", f"{machine.board or machine.cpu}, {python}")]
    findings.append(numpy := _check_package("numpy", "numpy"))
    if numpy.status == "ok":  # otherwise these would fail for the same reason
        findings += [_check_interpreter(), _check_package("cv2", "opencv-python-headless")]
    findings += _check_pi_cameras(expected="Raspberry Pi" in (machine.board or ""))
    no_camera = Finding("USB camera", "note", "none found", "to use one, plug it in")
    no_port = Finding("serial port", "note", "none found", "to use a board, connect a data cable")
    findings += list(_check_usb_cameras(root)) or [no_camera]
    findings += list(_check_serial_ports(root)) or [no_port]
    return [*findings, *_check_throttling(root)]


def _check_package(module: str, package: str) -> Finding:
    check = package.partition("-")[0]
    try:
        return Finding(check, "ok", importlib.import_module(module).__version__)
    except Exception as error:
        # Bookworm's apt packages are built against numpy 1, and 32-bit ARM has no wheels.
        cap = ' "numpy<2"' if sys.version_info < (3, 12) else ""
        pip = f"pip install --force-reinstall {package}{cap}"
        remedy = f"sudo apt install python3-{check}" if IS_32_BIT else pip
        return _report_exception(check, "does not import", error, f"run: {remedy}")


def _check_interpreter() -> Finding:
    try:
        from edge_har.model import find_model
        from edge_har.model.interpreter import RUNTIMES, Interpreter

        Interpreter(find_model("pocket")).invoke()
    except EdgeHarError as error:
        remedy = error.remedy
        if IS_32_BIT and sys.version_info >= (3, 12):
            remedy = "none is built for this 32-bit Python; install the 64-bit system"
        return Finding("interpreter", "problem", error.cause, remedy)
    except Exception as error:
        package = 'tflite-runtime "numpy<2"' if IS_32_BIT else "ai-edge-litert"
        remedy = f"run: pip install --upgrade {package}"
        return _report_exception("interpreter", "does not start", error, remedy)
    loaded = next(name for name in RUNTIMES if f"{name}.interpreter" in sys.modules)
    return Finding("interpreter", "ok", f"{loaded} {sys.modules[loaded].__version__} runs a model")


def _check_pi_cameras(expected: bool) -> list[Finding]:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    check = "Pi camera"
    try:
        cameras = importlib.import_module("picamera2").Picamera2.global_camera_info()
    except ValueError:
        detail = "picamera2 was built for an older numpy"
        return [Finding(check, "problem", detail, 'run: pip install "numpy<2"')]
    except Exception as error:
        remedy = "run `sudo apt install python3-picamera2`; make venvs with --system-site-packages"
        if isinstance(error, ModuleNotFoundError) and error.name == "picamera2":
            return [Finding(check, "note", "picamera2 is missing", remedy)] if expected else []
        return [_report_exception(check, "picamera2 does not start", error, remedy)]
    remedy = "to use one, reseat its ribbon with the power off, and be in the group `video`"
    return [
        Finding(check, "ok", f"picamera:{number} ({camera['Model']})")
        for number, camera in enumerate(cameras)
        if "/usb" not in camera.get("Id", "")
    ] or [Finding(check, "note", "picamera2 imports, and finds none", remedy)]


def _check_usb_cameras(root: Path) -> Iterator[Finding]:
    # A Pi lists its codecs here too, and a camera lists its metadata as a second device.
    for node in sorted(root.glob("sys/class/video4linux/video*")):
        is_usb = (node / "device/driver").resolve().name == "uvcvideo"
        if is_usb and int((node / "index").read_text()) == 0:
            model = (node / "name").read_text("utf-8", "replace").strip()
            name = f"usb:{node.name.removeprefix('video')} ({model})"
            yield _check_device_access("USB camera", root / "dev" / node.name, name, "video")


def _check_serial_ports(root: Path) -> Iterator[Finding]:
    if platform.system() != "Linux":
        from serial.tools.list_ports import comports

        for info in comports():
            yield Finding("serial port", "ok", f"{info.device} ({info.description})")
        return
    persistent_paths = {link.resolve(): link for link in root.glob("dev/serial/by-id/*")}
    for port in sorted(port for pattern in PORT_PATTERNS for port in root.glob(f"dev/{pattern}")):
        name = f"{port}, or {persistent_paths[port]}" if port in persistent_paths else str(port)
        yield _check_device_access("serial port", port, name, "dialout")


def _check_device_access(check: str, path: Path, name: str, group: str) -> Finding:
    if os.access(path, os.R_OK | os.W_OK):
        return Finding(check, "ok", name)
    remedy = f"run `sudo usermod -aG {group} $USER` and log in again"
    return Finding(check, "problem", f"no permission for {name}", remedy)


def _check_throttling(root: Path) -> Iterator[Finding]:
    condition = read_condition(root)
    cooling_remedy = "add a heat sink or a fan"
    if condition.celsius is not None:
        remedy = cooling_remedy if condition.celsius >= HOT_CELSIUS else None
        detail = f"{condition.celsius:.0f} °C"
        yield Finding("temperature", "note" if remedy else "ok", detail, remedy)
    if flags := condition.throttling or condition.throttled_since_boot:
        remedy = "use the official power supply" if THROTTLE_FLAGS[0] in flags else cooling_remedy
        detail = f"{', '.join(flags)} {'now' if condition.throttling else 'since boot'}"
        yield Finding("throttling", "problem" if condition.throttling else "note", detail, remedy)
    else:
        is_reported = condition.throttling is not None
        yield Finding("throttling", "ok", "none" if is_reported else "not reported by this system")


def _report_exception(check: str, detail: str, error: Exception, remedy: str) -> Finding:
    summary = str(error).strip().partition("\n")[0] or type(error).__name__
    return Finding(check, "problem", f"{detail} ({summary})", remedy)
