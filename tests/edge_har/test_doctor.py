import json
import os
import sys

import pytest

from edge_har import doctor
from edge_har._utils.system_info import Condition


def get_findings(root, check):
    return [finding for finding in doctor.diagnose(root) if finding.check == check]


@pytest.fixture
def pi_root(tmp_path):
    """Return a mock file system root with serial, USB camera, metadata and codec device nodes."""
    (tmp_path / "dev/serial/by-id").mkdir(parents=True)
    (tmp_path / "dev/ttyACM0").touch()
    (tmp_path / "dev/serial/by-id/usb-Arduino").symlink_to("../../ttyACM0")
    for number, index, driver in [(0, 0, "uvcvideo"), (1, 1, "uvcvideo"), (10, 0, "codec")]:
        node = tmp_path / f"sys/class/video4linux/video{number}"
        (node / "device").mkdir(parents=True)
        (node / "device/driver").symlink_to(tmp_path / driver)
        (node / "index").write_text(f"{index}\n")
        (node / "name").write_text("C270\n")
        (tmp_path / "dev" / node.name).touch()
    return tmp_path


def test_devices_are_listed_by_source_name(pi_root):
    assert [f.detail for f in get_findings(pi_root, "USB camera")] == ["usb:0 (C270)"]
    [port] = get_findings(pi_root, "serial port")
    assert port.status == "ok" and port.detail.endswith("by-id/usb-Arduino")


def test_permission_error_remedy_includes_group_name(pi_root, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
    remedies = [f.remedy for f in doctor.diagnose(pi_root) if f.status == "problem"]
    assert [remedy.split()[4] for remedy in remedies] == ["video", "dialout"]


def test_pi_camera_is_detected_without_opening(pi_root, picamera):
    assert get_findings(pi_root, "Pi camera")[0].detail == "picamera:0 (imx219)"
    assert not picamera.cameras
    picamera.present = False
    assert "ribbon" in get_findings(pi_root, "Pi camera")[0].remedy


def test_missing_picamera2_is_reported_only_on_a_pi(pi_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    assert not get_findings(pi_root, "Pi camera")
    (pi_root / "proc/device-tree").mkdir(parents=True)
    (pi_root / "proc/device-tree/model").write_text("Raspberry Pi 5\0")
    [camera] = get_findings(pi_root, "Pi camera")
    assert camera.status == "note" and "--system-site-packages" in camera.remedy


@pytest.mark.parametrize(
    ("now", "since_boot", "status", "remedy"),
    [
        (["undervoltage", "throttled"], ["undervoltage"], "problem", "power supply"),
        ([], ["frequency capped"], "note", "fan"),
        ([], [], "ok", "None"),
    ],
)
def test_throttling_is_attributed_to_power_or_temperature(
    pi_root, monkeypatch, now, since_boot, status, remedy
):
    monkeypatch.setattr(doctor, "read_condition", lambda _: Condition(82, 600, now, since_boot))
    [throttling] = get_findings(pi_root, "throttling")
    assert throttling.status == status and remedy in str(throttling.remedy)
    assert "fan" in get_findings(pi_root, "temperature")[0].remedy


@pytest.mark.parametrize(
    ("module", "error", "check", "remedy"),
    [
        ("picamera2", "ValueError('numpy.dtype size changed')", "Pi camera", '"numpy<2"'),
        ("numpy", "ImportError('libopenblas.so.0')", "numpy", "--force-reinstall numpy"),
        ("cv2", "ImportError('libGL.so.1')", "opencv", "opencv-python-headless"),
        ("ai_edge_litert", "ImportError('GLIBC')", "interpreter", "--upgrade ai-edge-litert"),
        ("ai_edge_litert", "ModuleNotFoundError()", "interpreter", "install ai-edge-litert"),
    ],
)
def test_import_failure_is_reported_with_remedy(cli, tmp_path, module, error, check, remedy):
    (tmp_path / f"{module}.py").write_text(f"raise {error}")
    result = cli("doctor", "--json", check=False, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    [finding] = (f for f in json.loads(result.stdout)["findings"] if f["check"] == check)
    assert (result.returncode, finding["status"]) == (1, "problem")
    assert remedy in finding["remedy"]


def test_table_lists_working_interpreter(cli):
    rows = [line.split() for line in cli("doctor", check=False).stdout.splitlines()]
    assert ["ok", "interpreter", "ai_edge_litert"] in [row[:3] for row in rows]
