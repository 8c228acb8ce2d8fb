"""Every name documented in 0.2.0 is importable and has a backward-compatible signature."""

import ast
import re
from inspect import Parameter, signature
from pathlib import Path
from pkgutil import resolve_name

import pytest

SIGNATURES = (Path(__file__).parent / "0.2.0" / "signatures.txt").read_text().splitlines()
ATTRIBUTES = {
    "edge_har": "EdgeHarError Event Prediction",
    "edge_har.Event": "kind id label start time duration count cadence form",
    "edge_har.Prediction": "time label confidence scores delay",
    "edge_har.outputs": "Update",
    "edge_har.progress": "display",
    "edge_har.sources.Health": "received lost rejected gaps reconnects rate connected",
    "edge_har.datasets.Clip": "path label person start end reps split",
    "edge_har.datasets.Windows": "x y classes people split folds for_labels",
    "edge_har.evaluation.Evaluation": "accuracy macro_f1 protocol labels confusion per_class "
    "per_person whole_clips",
    "edge_har.timing.Run": "models date seconds machine versions before after sustained "
    "disturbances",
    "edge_har_train.recipes": "ACCELEROMETER",
}


def import_name(name):
    parent, _, attribute = name.rpartition(".")
    return getattr(resolve_name(parent), attribute) if parent else resolve_name(name)


@pytest.mark.parametrize("line", SIGNATURES, ids=lambda line: line.partition("(")[0])
def test_documented_callable_keeps_its_signature(line):
    name, parameter_list = re.fullmatch(r"([\w.]+)(\(.*\))", line).groups()
    released = ast.parse(f"def function{parameter_list}: ...").body[0].args
    current = dict(signature(import_name(name)).parameters)
    current.pop("self", None)
    positional = [argument.arg for argument in released.args]
    keywords = [argument.arg for argument in released.kwonlyargs]

    assert [x.name for x in current.values() if x.kind == Parameter.POSITIONAL_OR_KEYWORD][
        : len(positional)
    ] == positional
    defaults = dict(zip(reversed(positional), reversed(released.defaults), strict=False))
    defaults |= dict(zip(keywords, released.kw_defaults, strict=True))
    assert {key: current[key].default for key in defaults} == {
        key: ast.literal_eval(default) for key, default in defaults.items()
    }
    variadic = {x.kind for x in current.values()} & {Parameter.VAR_KEYWORD}
    assert variadic or not released.kwarg
    required = [
        x.name
        for x in current.values()
        if x.default is x.empty and x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)
    ]
    assert set(required) <= set(positional)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_documented_attributes_exist(name):
    owner = import_name(name)
    fields = getattr(owner, "__dataclass_fields__", {})
    assert [x for x in ATTRIBUTES[name].split() if not (x in fields or hasattr(owner, x))] == []
