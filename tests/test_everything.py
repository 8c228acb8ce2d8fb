"""`benchmarks.everything` covers every command."""

import ast
import re

import click

from benchmarks.everything.cases import CASES
from edge_har.cli import cli


def test_every_command_has_a_benchmark_case_with_valid_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "OUT").mkdir()
    found = (re.search(r"argv\[1:\] = (\[.*\]);", case.edge_har.work) for case in CASES)
    lines = [ast.literal_eval(match[1]) for match in found if match and "--help" not in match[1]]
    context = click.Context(cli)
    assert {name for name, *_ in lines} == set(cli.list_commands(context))
    for name, *arguments in lines:
        cli.get_command(context, name).make_context(name, arguments)
