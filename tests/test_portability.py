"""Commands supported on Windows and macOS run without POSIX-only or Linux-only APIs."""

import subprocess
import sys

from tests import samples

# Libraries have code of their own for Windows, so the names are hidden from edge-har alone.
PROGRAM = """
import builtins, os, select, shlex, signal, socket, sys, types

MISSING_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
MISSING_ATTRIBUTES = {
    os: "fchmod fdatasync fork geteuid getloadavg getuid O_DIRECTORY O_NONBLOCK openpty pread "
    "pwrite sched_getaffinity sysconf ttyname uname",
    select: "epoll poll",
    signal: "alarm pthread_kill setitimer SIGALRM SIGHUP SIGKILL SIGPIPE",
    socket: "AF_UNIX MSG_DONTWAIT",
}
reduced_modules = {}
for module, names in MISSING_ATTRIBUTES.items():
    reduced = reduced_modules[module.__name__] = types.ModuleType(module.__name__)
    vars(reduced).update({k: v for k, v in vars(module).items() if k not in names.split()})
reduced_sys = reduced_modules["sys"] = types.ModuleType("sys")
reduced_sys.platform, reduced_sys.__getattr__ = "win32", lambda name: getattr(sys, name)
original_import = builtins.__import__

def import_without_posix(name, scope=None, *arguments, **keywords):
    if (scope or {}).get("__name__", "").startswith(("edge_har", "firmware_bridge")):
        if name in MISSING_MODULES:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if name in reduced_modules:
            return reduced_modules[name]
    return original_import(name, scope, *arguments, **keywords)

builtins.__import__ = import_without_posix

import cv2
original_capture = cv2.VideoCapture

def open_capture(source, *arguments):
    assert not str(source).startswith(("/dev/fd", "/proc")), source
    return original_capture(source, *arguments)

cv2.VideoCapture = open_capture

from edge_har.cli import main

for line in sys.stdin:
    sys.argv[1:] = shlex.split(line)
    try:
        main()
    except SystemExit as exit:
        assert not exit.code, line
    print("finished", sys.argv[1], flush=True)
"""
COMMANDS = [
    "inspect data/walking/0.csv",
    "inspect clip.mp4",
    "run pocket data/walking/0.csv",
    "run workout clip.mp4 --video drawn.mp4",
    "record simulated -o recorded --label walking --seconds 0.5",
    "record clip.mp4 -o recorded --label squats --seconds 0.5",
    "train pocket-tiny data -o trained --epochs 1 --precision float32",
    "convert trained.keras -o converted.tflite",
    "eval converted.tflite data",
]


def test_commands_run_without_posix_only_names(shared, tmp_path, monkeypatch):
    samples.write_dataset(tmp_path / "data", range(3))
    clip = shared / "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g05_c01.mp4"
    (tmp_path / "clip.mp4").write_bytes(clip.read_bytes())
    movenet = shared / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(movenet))
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input="\n".join(COMMANDS),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("finished ") == len(COMMANDS)
    assert '"label": "Walking"' in result.stdout
    assert len((tmp_path / "recorded/manifest.csv").read_text().splitlines()) == 3
