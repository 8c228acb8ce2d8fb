"""The end-to-end conversion pipeline."""

import logging
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from edge_har._utils.files import PathLike, check_output, write_atomically
from edge_har.datasets import Windows
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import Model, attach_arrays, attach_spec, read_spec
from edge_har.progress import track_progress
from edge_har.spec import Spec
from edge_har.teaching import fit_regions
from edge_har_convert import check, network, savings, task
from edge_har_convert.check import gate as gating
from edge_har_convert.check.equivalence import EquivalenceCheck
from edge_har_convert.check.sensitivity import Encoder
from edge_har_convert.importers import SourceModel, open_model
from edge_har_convert.importers.tflite.model import TFLiteModel, Unlowerable
from edge_har_convert.layout import track_time_axis
from edge_har_convert.lower.io_adapters import build_input_adapter, build_output_adapter
from edge_har_convert.reference import Reference
from edge_har_convert.settings import Settings, build_spec, check_keywords, choose_default_hop
from edge_har_convert.simplify import simplify_network
from edge_har_convert.stream import StreamingPlan, find_best_stride
from edge_har_convert.wrapping import write_wrapped_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """The settings and metrics of a conversion. A copy is stored in the model file."""

    precision: str
    """`unchanged` if the source was a `.tflite` whose graph is wrapped as it is."""
    window: int
    hop: int
    task: str
    framework: str
    blocker: savings.Blocker | None
    costs: dict[str, savings.Cost] = field(default_factory=dict)
    """For `whole window`, then for `streaming` if any layer streams."""
    layers: dict[str, str] = field(default_factory=dict)
    """For each compute-heavy layer: `streams`, `lanes` or `whole window`."""
    faster_hops: list[int] = field(default_factory=list)
    float32_error: float = 0
    """The largest relative difference from the source model, before a final softmax or sigmoid."""
    windows: int = 0
    """Windows of real data that the gate tested. With none, agreement is on noise."""
    keras_accuracy: float | None = None
    candidates: list[check.Candidate] = field(default_factory=list)


def convert(
    model: PathLike | SourceModel | Any,
    output: PathLike,
    *,
    spec: Spec | None = None,
    data: gating.Data | None = None,
    rotate: int | None = None,
    data_scaled: bool = False,
    precision: str = "auto",
    max_drop: float = gating.MAX_DROP,
    keep_candidates: bool = False,
    whole_window: bool = False,
    trust_code: bool = False,
    custom_objects: Mapping[str, Any] | None = None,
    weights: PathLike | None = None,
    force: bool = False,
    **settings: Unpack[Settings],
) -> Report:
    """Write a model file, a framework's model or a `SourceModel` as one streaming `.tflite`.

    The keyword arguments are `edge-har convert`'s flags. A `spec` replaces the flags that describe
    the input. Nothing is written unless every check passes.
    """
    precisions = check.select_precisions(precision, data is not None, keep_candidates)
    if rotate and not isinstance(data, str | os.PathLike):
        raise BadValueError("--rotate applies to video files in --data; give --data, or omit it")
    if not 0 <= max_drop <= gating.GATE_DISABLED:
        raise BadValueError(f"--max-drop is in points, from 0 to 100, not {max_drop:g}")
    check_keywords(settings, convert)
    model_path = model if isinstance(model, str | os.PathLike) else None
    stem = os.path.splitext(output)[0]  # noqa: PTH122, as `with_suffix` raises for an empty name
    candidate_paths = {name: f"{stem}.{name}.tflite" for name in precisions if keep_candidates}
    for target in (output, *candidate_paths.values()):
        check_output(target, [".tflite"], model_path, command="convert", force=force)
    is_training_data = spec is not None and isinstance(data, Windows)
    with write_atomically(output, "convert") as temporary, warnings.catch_warnings(action="ignore"):
        source = open_model(model, trust_code, custom_objects, settings, weights)
        spec = spec or (read_spec(model_path) if model_path else None)
        keeps_precision = data is None and precision == "auto" and not keep_candidates
        try:
            reference, root = _prepare_network(source, settings, spec)
        except Unlowerable as problem:
            if not keeps_precision:
                remedy = "omit --data, --precision and --keep-candidates to wrap it as it is"
                raise EdgeHarError(f"cannot quantize {model}, as {problem}; {remedy}") from problem
            return _wrap_source(source, temporary, settings, problem.blocker)
        spec, gate = reference.spec, None
        hop = None if whole_window else spec.hop
        plan, blocker = StreamingPlan.from_network(root, hop), savings.find_blocker(root, hop)
        is_quantized = isinstance(source, TFLiteModel) and source.is_quantized
        if is_quantized and keeps_precision and not plan.list_grids():  # float would be slower
            return _wrap_source(source, temporary, settings, blocker)
        if data is not None:
            windows = gating.load_gate_windows(reference, data, data_scaled, rotate)
            gate = gating.AccuracyGate(reference, windows, max_drop, "int8" in precisions)
            precisions = check.select_checkable_precisions(precisions, gate, is_training_data)
        elif precisions != ["float32"]:
            log.warning("with no --data, the accuracy loss of quantization is not checked")

        equivalence = EquivalenceCheck(reference, root.stateful, gate.x if gate else None)
        encoder, contents = Encoder(root, hop, spec, gate), {}
        for x in track_progress(dict.fromkeys(["float32", *precisions]), "writing each precision"):
            contents[x] = encoder.encode_network(x)
        try:
            error = equivalence.require_equivalence(contents["float32"])
        except EdgeHarError:
            if not (isinstance(source, TFLiteModel) and keeps_precision):
                raise
            blocker = savings.Blocker("the graph", "gives other outputs when it is lowered")
            return _wrap_source(source, temporary, settings, blocker)
        float_layers: list[str] = []
        if gate and len(precisions) > 1 and "int8" in precisions:
            float_layers, contents["int8"] = encoder.find_float_layers("int8", contents["int8"])
        files = {name: temporary.with_name(f"{name}.tmp") for name in precisions}
        for name, path in files.items():
            _write_model_file(path, contents[name], spec)
        candidates = check.measure_candidates(files, equivalence, gate, float_layers)
        report = Report(
            precision=check.choose_candidate(candidates, encoder).precision,
            window=spec.window,
            hop=spec.hop,
            layers=plan.get_layer_modes(),
            faster_hops=_find_nearest_multiples(hop, find_best_stride(root)) if hop else [],
            float32_error=error,
            windows=len(gate.x) if gate else 0,
            keras_accuracy=gate.keras_accuracy if gate else None,
            candidates=candidates,
            task=spec.task,
            framework=source.framework,
            blocker=blocker,
            costs=savings.measure_costs(root, hop),
        )

        def write_final_file(path: Path, name: str) -> None:
            stored = spec.report | asdict(replace(report, precision=name))
            _write_model_file(path, contents[name], replace(spec, report=stored))
            written = Model.load(path)
            equivalence.measure_agreement(written)  # already checked; this shows that the file runs
            if gate and (regions := fit_regions(written, windows)):
                attach_arrays(path, regions.get_stored_arrays())

        write_final_file(temporary, report.precision)
        for name in precisions if keep_candidates else ():
            with write_atomically(candidate_paths[name], "convert") as candidate_path:
                write_final_file(candidate_path, name)
    return report


def _prepare_network(
    source: SourceModel, settings: Settings, known: Spec | None
) -> tuple[Reference, network.Node]:
    """Lower `source`, and complete the spec with the network's task, labels and default hop."""
    # The streaming rewrite recurses once for each layer.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))
    needs_task = task.requires_task_flag(source.final_activation, source.loss_name)
    spec = build_spec(settings, source.input_shape, known, needs_task)
    reference = Reference(source, spec)
    output = track_time_axis(source.lower(build_input_adapter(spec, reference.input_shape)))
    ops = (node.op for node in output.walk_first_inputs())
    names = (x.name if isinstance(x, network.Activation) else type(x).__name__ for x in ops)
    activation = task.find_final_activation(names)
    activation = activation or task.find_final_activation([source.final_activation])
    if known and not settings.get("task"):
        settings = settings | {"task": known.task}
    outputs, hop = reference.probe_outputs, settings.get("hop")
    spec, layout = task.infer_output(outputs, activation, source.loss_name, spec, settings)
    root = simplify_network(build_output_adapter(output, layout))
    if root.stateful:
        if hop not in (None, spec.window):
            raise BadValueError(f"a stateful RNN reads each step once; use --hop {spec.window}")
        spec = replace(spec, hop=spec.window)
    elif hop is None and not known:
        spec = replace(spec, hop=choose_default_hop(spec, find_best_stride(root)))
    reference.spec, reference.layout = spec, layout
    return reference, root


def _wrap_source(
    source: SourceModel, path: Path, settings: Settings, blocker: savings.Blocker | None
) -> Report:
    assert isinstance(source, TFLiteModel)
    spec = write_wrapped_file(source.file, path, settings)
    return Report("unchanged", spec.window, spec.hop, spec.task, source.framework, blocker)


def _write_model_file(path: Path, content: bytes, spec: Spec) -> None:
    path.write_bytes(content)
    attach_spec(path, spec)


def _find_nearest_multiples(hop: int, stride: int) -> list[int]:
    below = hop // stride * stride
    return [] if below == hop else [multiple for multiple in (below, below + stride) if multiple]
