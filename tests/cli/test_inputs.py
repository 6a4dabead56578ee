"""The table of inputs is all that the library and the command know about a kind of input."""

import inspect
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import memplan as mp
from memplan import inputs
from memplan.cli.options import Outputs, Reading, Rewriting, flag_of
from memplan.cli.problems import adapter_of
from tests.cli.running import run


@pytest.mark.parametrize("kind", inputs.INPUTS, ids=lambda kind: kind.name)
def test_a_row_agrees_with_its_modules_and_the_help(kind):
    shown = run("plan", "--help").out
    assert all(text in shown for text in [*kind.extensions, *map(flag_of, kind.options)])
    assert set(kind.options) <= inspect.signature(mp.read).parameters.keys()
    assert set(kind.options) <= {*vars(Reading()), "alignment"}
    assert set(kind.adapter_options) <= {*vars(Outputs()), *vars(Rewriting())}
    try:
        reader, adapter = import_module(kind.reader), adapter_of(kind)
    except mp.MissingExtra as missing:
        pytest.skip(str(missing))
    assert set(kind.options) <= inspect.signature(reader.read_problem).parameters.keys()
    assert hasattr(adapter, "check") == (kind.may_hold_plan and not kind.is_problem_file)


@pytest.mark.usefixtures("folder")
def test_a_new_input_is_one_module_and_one_row(monkeypatch):
    reader = SimpleNamespace(read_problem=lambda path: mp.Problem([mp.Buffer("traced", 1234)]))
    row = inputs.Input("trace", (".json",), "traces", recognises=lambda start: b"traceEvents" in start)
    monkeypatch.setitem(sys.modules, "traces", reader)
    monkeypatch.setattr(inputs, "INPUTS", (row, *inputs.INPUTS))
    Path("trace.json").write_text('{"traceEvents": []}')

    assert len(mp.read("trace.json")) == 1
    assert len(mp.read("rules.json")) > 1
    assert "1,234" in run("plan", "trace.json", "-o", "plan.json").out
    assert run("check", "trace.json", "plan.json").status == 0
    assert "--emit does not apply" in run("plan", "trace.json", "--emit", "out.json").err
    assert "No such file" in run("plan", "absent.json").err
