"""`compare` on folders, on the user's own methods, and over seeds."""

import csv
import sys
from pathlib import Path

import pytest

import memplan as mp
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("folder")

METHODS = """
import numpy as np
LIMIT = 3

def raised(problem, seed=0):
    return np.cumsum(problem.size) - problem.size + 10 * (seed % 2)

def broken(problem):
    return {}["offsets"]
"""


@pytest.fixture(autouse=True)
def own_methods(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab").mkdir()
    Path("lab/own_methods.py").write_text(METHODS)
    yield
    for module in "own_methods", "lab", "lab.own_methods":
        sys.modules.pop(module, None)


def table(*keys):
    return [tuple(map(row.get, keys)) for row in csv.DictReader(Path("table.csv").read_text().splitlines())]


def test_a_folder_gives_its_problems_and_names_what_is_left_out():
    for _ in range(2):  # The second run finds the table of the first in the folder.
        result = run("compare", ".", "--method", "first_fit", "-o", "table.csv")
    assert (result.status, table("problem")) == (0, [("a.csv",), ("rules.json",)])
    assert result.err.startswith("Left out: table.csv")
    assert "holds no problems" in run("compare", "lab").err


def test_own_methods_are_swept_over_seeds_and_one_that_raises_gets_a_row():
    methods = "--method", "lab.own_methods:raised", "--method", "lab/own_methods.py:broken"
    result = run(
        "compare", "a.csv", *methods, "--seed", 5, "--seeds", 2, "-o", "table.csv", "--profile", "p.pdf"
    )
    assert table("seed", "size", "status") == [
        ("5", "270", "feasible"),
        ("6", "260", "feasible"),
        ("5", "", "error"),
        ("6", "", "error"),
    ]
    assert result.out.count("KeyError: 'offsets' (own_methods.py, line 9)") == 1
    assert b"/FontFile2" in Path("p.pdf").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "absent:f"], "No module named 'absent'"),
        (["--method", "lab.own_methods:absent"], "has no attribute 'absent'"),
        (["--method", "lab.own_methods:LIMIT"], "not a function"),
        (["--seeds", "0"], "number of seeds"),
        (["--effort", "-1"], "effort is -1"),
        (["--profile", "p.txt"], "Use one of .png"),
    ],
)
def test_a_wrong_option_is_an_error_and_no_row(options, message):
    result = run("compare", "a.csv", *options)
    assert (result.status, message in result.err) == (2, True)


def test_a_profile_counts_the_runs_within_each_factor_of_the_best():
    def erratic(problem, seed):
        return [[0], [50], [100], None][seed]

    methods = {"steady": lambda problem: [0], "erratic": erratic}
    comparison = mp.compare(mp.Problem([mp.Buffer("a", 100)]), methods, seeds=range(4))
    assert comparison.plans["0", "erratic"].peak == 100
    steady, erratic = (dict(line.get_xydata().tolist()) for line in mp.plot_profile(comparison).axes[0].lines)
    assert (steady, erratic) == ({0: 1, 1.1: 1}, {0: 0.25, 0.5: 0.5, 1: 0.75, 1.1: 0.75})
