"""Describing a recording, a video, a model file or a data set."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, Unpack

from edge_har._utils.files import PathLike, check_output
from edge_har.datasets import load_dataset
from edge_har.datasets.manifest import Manifest
from edge_har.datasets.npz import SUFFIXES
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model.file import BUNDLED, find_model, read_spec
from edge_har.model.interpreter import is_tflite
from edge_har.model.structure import describe_structure, is_keras_json
from edge_har.sensors.channels import RAW
from edge_har.sources import Chunk, is_video_source, open_source
from edge_har.sources.board import is_board
from edge_har.sources.options import SourceOptions
from edge_har.sources.recording import RecordingSource
from edge_har.sources.recording.containers import is_export_directory
from edge_har.sources.sensors import SensorSource

log = logging.getLogger(__name__)

MODEL_SUFFIXES = (".tflite", ".keras", ".h5", ".hdf5", ".onnx")
MAX_PLOTTED_VALUES = 20_000_000

Description = dict[str, Any]


def inspect(
    file: PathLike,
    *,
    report: PathLike | None = None,
    force: bool = False,
    **options: Unpack[SourceOptions],
) -> Description:
    """Describe `file` for JSON. `kind` is `recording`, `video`, `model` or `dataset`.

    `report` names an HTML file in which to plot a recording. `options` are those of `open_source`.
    """
    path = Path(file)
    if not path.exists():
        if not (BUNDLED / f"{path.name}.tflite").is_file():
            raise EdgeHarError(f"no file at {file}; for a port or a camera, `record` it first")
        path = find_model(file)
    if (path.is_dir() and not is_export_directory(path)) or path.suffix.lower() in SUFFIXES:
        describe = _inspect_dataset
    elif is_video_source(path):
        describe = _inspect_video
    elif path.suffix.lower() in MODEL_SUFFIXES or is_tflite(path) or is_keras_json(path):
        describe = _inspect_model
    elif Manifest(path):
        describe = _inspect_dataset
    else:
        return _inspect_recording(path, report, force, **options)
    if report:
        raise BadValueError("--report plots only a sensor recording; give one, or omit the flag")
    return describe(path, **options)


def _inspect_recording(
    path: Path, report: PathLike | None, force: bool, **options: Unpack[SourceOptions]
) -> Description:
    if report:
        from edge_har.reports.signals import write_signal_report

        check_output(report, (".html", ".htm"), path, command="inspect", force=force)
    chunks: list[Chunk] = []
    remaining_count = MAX_PLOTTED_VALUES if report else 0
    if is_board(str(path)):  # checked first, because opening a port resets many boards
        raise EdgeHarError(f"{path} is a port, not a file; `record` it first")
    with open_source(path, **options) as source:
        assert isinstance(source, SensorSource) and isinstance(source.raw, RecordingSource)
        for chunk in source:
            if remaining_count > 0:
                chunks.append(chunk)
                remaining_count -= chunk.values.size
    health, layout = source.health, source.raw.describe_columns()
    units = {channel.name: channel.unit for channel in source.channels}
    unit = units.get("acc_x") or units.get("body_acc_x")
    if unit is None and source.gravity:
        unit = RAW
        log.info("gravity matches no unit, so the values are raw counts; give --counts-per-g")
    is_linear = "acc_x" not in units and "body_acc_x" in units and "gravity_x" not in units
    description = {
        "kind": "recording",
        "samples": health.received,
        "rate": health.rate,
        "seconds": health.received / health.rate if health.rate else None,
        "units": unit,
        "gravity": False if is_linear else source.gravity,
        "gaps": health.gaps,
        "rejected": health.rejected,
        "time_column": layout["time_column"],
        "time_unit": layout["time_unit"],
        "channels": [
            {"name": name, "unit": unit, "column": layout["columns"][name]}
            for name, unit in units.items()
        ],
    }
    if report:
        write_signal_report(report, path.name, description, source.channels, chunks, force=force)
    return description


def _inspect_video(path: Path, **options: Unpack[SourceOptions]) -> Description:
    from edge_har.sources.video.file import VideoFile

    with open_source(path, **options) as video:
        if not isinstance(video, VideoFile):
            raise EdgeHarError(f"{path} is a camera, not a file; `record` it first")
        video.frame_filter = lambda time: time == 0
        ((_, height, width, _),) = (chunk.values.shape for chunk in video)
    frames, seconds = video.health.received, video.duration
    size = {"frames": frames, "width": width, "height": height}
    return {"kind": "video"} | size | {"rate": frames / seconds, "seconds": seconds}


def _inspect_model(path: Path, **_: Any) -> Description:
    spec, size = read_spec(path), {"kind": "model", "bytes": path.stat().st_size}
    if spec is None:
        log.info("%s has no edge-har spec; `edge-har convert` writes a file with one", path)
    return size | (spec.to_dict() if spec else {}) | describe_structure(path)


def _inspect_dataset(path: Path, **options: Unpack[SourceOptions]) -> Description:
    clips = load_dataset(path, **options)

    def count_by_field(field: str) -> dict[str, int]:
        return dict(sorted(Counter(filter(None, (getattr(c, field) for c in clips))).items()))

    return {
        "kind": "dataset",
        "files": len({clip.path for clip in clips}),
        "clips": len(clips),
        "people": list(count_by_field("person")),
        "classes": count_by_field("label"),
        "splits": count_by_field("split"),
    }
