"""Exports a model file to a directory that is also an Arduino library."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import firmware_bridge
from edge_har._utils.files import PathLike, check_replacement, write_atomically
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import Model, find_model
from edge_har.model.interpreter import Interpreter
from edge_har.spec import Channel
from edge_har_convert.export import c99, micro
from edge_har_convert.export.codegen import format_initializer, render_template
from edge_har_convert.export.floats import convert_to_float32
from edge_har_convert.export.head import append_head
from edge_har_convert.export.micro import MicroModelInfo
from edge_har_convert.tflite import flatbuffer

NOTICE = "Written by edge-har export. The next export replaces it unless it is edited."
BRIDGE_SOURCE_DIRECTORY = Path(firmware_bridge.__file__).parent / "arduino" / "EdgeHar" / "src"

TEMPLATES = {
    "library.properties": "library.properties",
    "model.h": "src/{}.h",
    "model.c": "src/{}.c",
    "tflite.h": "extras/tflite_micro/{}_tflite.h",
    "tflite.cc": "extras/tflite_micro/{}_tflite.cc",
}


@dataclass(frozen=True)
class Export:
    name: str
    labels: tuple[str, ...]
    channels: tuple[Channel, ...]
    rate: float
    window: int
    hop: int
    c99: c99.MemoryFootprint
    micro: MicroModelInfo


def export(
    model: PathLike, folder: PathLike, *, name: str | None = None, force: bool = False
) -> Export:
    """Write a `.tflite`, or a bundled model, as C. Every file and symbol begins with `name`."""
    path = find_model(model)
    loaded = Model.load(path)
    spec, name = loaded.spec, _make_c_identifier(name, path)
    if not spec.input.is_sensor:
        raise EdgeHarError(f"{model} needs a camera; only sensor models can be exported")
    templates = {Path(folder, target.format(name)): x for x, target in TEMPLATES.items()}
    for file in templates:
        check_replacement(file, path, command="export", force=force)
    spec.require_classifier("export")
    signal = c99.generate_self_test_signal(spec.input, spec.window + spec.hop)
    try:
        graph = flatbuffer.read_graph(path.read_bytes())
        append_head(graph, loaded.head, loaded.regions)
        footprint, fields = c99.build_template_fields(graph, spec)
        as_stored = flatbuffer.write_graph(graph, inner_names=False)
        convert_to_float32(graph)
        as_float32 = flatbuffer.write_graph(graph, inner_names=False)
        test_scores = Model(Interpreter(as_float32), spec).feed(signal)[-1][1]
        fields["test_scores"] = format_initializer(test_scores)
    except (ValueError, TypeError, LookupError, AttributeError, struct.error) as error:
        raise EdgeHarError(f"{model} is damaged ({error}); convert it again") from error
    micro_info, content = micro.choose_micro_model(as_stored, as_float32, spec, signal)
    fields |= micro.build_template_fields(micro_info, content, name)
    fields |= {"notice": NOTICE, "name": name, "NAME": name.upper()}
    _write_files(Path(folder), templates, fields)
    timing = spec.rate, spec.window, spec.hop
    return Export(name, spec.labels, spec.input.channels, *timing, footprint, micro_info)


def _make_c_identifier(name: str | None, path: Path) -> str:
    if name is None:
        name = "_".join(re.findall(r"[a-z0-9]+", path.stem.lower()))
        return name if name[:1].isalpha() else f"model_{name}".strip("_")
    if not re.fullmatch(r"[a-zA-Z]\w*", name, re.ASCII):
        raise BadValueError(f"--name {name!r} is not a C identifier; it must match [a-zA-Z]\\w*")
    return name


def _write_files(directory: Path, templates: dict[Path, str], fields: dict[str, Any]) -> None:
    """Write each template to its path. Users edit the example, so it is written only once."""
    files = {file: render_template(template, fields) for file, template in templates.items()}
    example = directory / "examples" / f"{fields['name']}_report"
    if not example.exists():
        files |= {example / x.name: x.read_text("utf-8") for x in BRIDGE_SOURCE_DIRECTORY.iterdir()}
        files[example / f"{example.name}.ino"] = render_template("example.ino", fields)
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(file, "export" if file in templates else None) as temporary_path:
            temporary_path.write_text(text, "utf-8", newline="\n")
