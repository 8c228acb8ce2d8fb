"""Tests that slow imports are deferred at start-up. benchmarks/startup.py measures import time."""

import os
import re
from urllib.request import ProxyHandler, build_opener

from tests.runs import Run, wait_until


def parse_imported_modules(log):
    return set(re.findall(r"^import time:.*\| +(\S+)$", log, re.MULTILINE))


def test_help_does_not_import_optional_or_slow_modules(cli):
    modules = parse_imported_modules(
        cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    )
    assert "click" in modules
    assert not modules & {"numpy", "rich", "cv2", "ai_edge_litert", "tensorflow"}


def test_sensor_run_with_web_page_does_not_import_slow_modules():
    with Run("--web-address", 0, PYTHONPROFILEIMPORTTIME="1") as run:
        run.feed(2)
        url = wait_until(lambda: re.search(r"live page: (\S+)", run.log))[1]
        with build_opener(ProxyHandler({})).open(f"{url}state") as response:
            assert b"acc_x" in response.read()
    assert "serial" in parse_imported_modules(run.log)
    assert not parse_imported_modules(run.log) & {
        "cv2",
        "tensorflow",
        "rich",
        "numpy.random",
        "numpy.ma",
    }
