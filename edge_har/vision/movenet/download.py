"""Locating the MoveNet model file, and downloading it on first use."""

import hashlib
import logging
import os
from pathlib import Path

from edge_har._utils.files import PathLike, get_cache_directory, write_atomically
from edge_har.errors import EdgeHarError

MOVENET_FILE_NAME = "movenet_single_pose_lightning_ptq.tflite"
_REPOSITORY = "https://raw.githubusercontent.com/google-coral/test_data"
MOVENET_URL = f"{_REPOSITORY}/104342d2d3480b3e66203073dac24f4e2dbb4c41/{MOVENET_FILE_NAME}"
MOVENET_SHA256 = "cd7cc22fa946e5d146a7b98d496853e1923e22828d3972d579973f27f91bb105"
MOVENET_BYTES = 2_894_840
POSE_MODEL_VARIABLE = "EDGE_HAR_POSE_MODEL"


log = logging.getLogger(__name__)


def find_movenet(model: PathLike | None = None) -> Path:
    """Return `model`, else the path in `POSE_MODEL_VARIABLE`, else a cached download."""
    if configured := model or os.environ.get(POSE_MODEL_VARIABLE):
        if not Path(configured).is_file():
            remedy = f"set {POSE_MODEL_VARIABLE} to {MOVENET_FILE_NAME}"
            raise EdgeHarError(f"no pose model at {configured}; {remedy}")
        return Path(configured)
    path = get_cache_directory() / MOVENET_FILE_NAME
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != MOVENET_SHA256:
        _download_movenet(path)
    return path


def _download_movenet(path: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    log.info("downloading MoveNet (3 MB) to %s", path)
    remedy = f"fetch {MOVENET_URL} yourself, and set {POSE_MODEL_VARIABLE} to its path"
    try:
        with urlopen(MOVENET_URL, timeout=20) as response:
            content = response.read(MOVENET_BYTES + 1)
    except (OSError, HTTPException) as error:
        raise EdgeHarError(f"cannot download MoveNet ({error}); {remedy}") from error
    if hashlib.sha256(content).hexdigest() != MOVENET_SHA256:
        raise EdgeHarError(f"the MoveNet download has the wrong checksum; {remedy}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
