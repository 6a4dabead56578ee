import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import memplan as mp

HEAVY = {"matplotlib", "networkx", "numba", "numpy", "ortools", "pandas", "lark"}


def heavy_modules_after(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return HEAVY & set(output.splitlines()[-1].split())


def test_no_public_name_disappears():
    promised = """
        Buffer Gap InPlace Overlap Pool View Problem Plan Placement Progress Comparison
        Infeasible Interrupted InvalidInput InvalidPlan MissingExtra Refused Undecided
        Explanation Overload Fragmentation BadPin NoReachablePool Peak
        solve_moves MovePlan Segment Move plot_moves plot_trade_off
        solve method_names verify compare read read_placements read_plan write c_header ir
        plot plot_comparison plot_side_by_side plot_timeline plot_profile report Report
    """
    assert sorted(mp.__all__) == sorted(promised.split()) == dir(mp)


def test_type_checkers_see_the_objects_that_load_lazily():
    tree = ast.parse(Path(mp.__file__).read_text())
    guarded = next(node for node in tree.body if isinstance(node, ast.If))
    typed = {
        alias.name: getattr(importlib.import_module(node.module), alias.name)
        for node in guarded.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert typed == {name: getattr(mp, name) for name in mp.__all__}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="solver_of_all"):
        mp.solver_of_all  # noqa: B018


@pytest.mark.parametrize("code", ["import memplan", "from memplan.cli import main; main(['plan', '--help'])"])
def test_import_and_help_load_nothing_heavy(code):
    assert heavy_modules_after(code) == set()


def test_planning_a_plain_csv_file_loads_only_numpy_and_numba(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,lower,upper,size\na,0,2,8\nb,1,3,8\n")
    arguments = ["plan", str(path), "-o", str(tmp_path / "b.csv")]
    code = f"from memplan.cli import main; assert main({arguments}) == 0"
    assert heavy_modules_after(code) <= {"numpy", "numba"}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda plan: mp.plot(plan.problem), "use solve"),
        (lambda plan: mp.plot(plan, "plan.png"), "savefig"),
        (lambda plan: mp.read_plan("plan.json", "problem.json"), "use read"),
    ],
)
def test_a_likely_misuse_names_the_right_call(misuse, message):
    with pytest.raises(mp.InvalidInput, match=message):
        misuse(mp.Plan.from_offsets(mp.Problem([]), []))
