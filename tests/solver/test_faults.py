"""The same answer whatever the threads, and a valid one whatever an engine does."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ortools.sat.python import cp_model

import memplan as mp
from experiments.generators import heavy_tailed, perfect_packing
from memplan.heuristics import reweighting
from memplan.solver.assignment import bounds
from memplan.solver.cpsat import models
from memplan.solver.placement import state
from memplan.solver.reduction.bounds import Bound
from tests.solver.random_problems import build
from tests.solver.test_cases import RULES

ROOT = Path(__file__).resolve().parents[2]


def unprovable():
    """By name: problems that exhaust a small budget, each in another engine."""
    holed = perfect_packing(400, seed=1, removed=0.1).problem()
    names = holed.names
    return {
        "search": holed,
        "skyline": heavy_tailed(20_000, seed=0).problem(alignment=5_000 * [1, 16, 64, 256]),
        "pools": holed.replace(pools=[mp.Pool("sram", 700_000), mp.Pool("dram")]),
        "rules": holed.replace(conflicts=zip(names[:40], names[40:], strict=False)),
    }


def fingerprint(problem, **options):
    plan = mp.solve(problem, effort=0.1, **options)
    return plan.status, plan.lower_bound, plan.offsets.tolist(), plan.pool_index.tolist()


@pytest.mark.parametrize("name", ["search", "skyline", "pools", "rules"])
def test_plans_do_not_depend_on_workers_or_on_other_threads(name):
    problem = unprovable()[name]
    alone = fingerprint(problem, workers=1)
    assert alone[0] == "feasible"
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda workers: fingerprint(problem, workers=workers), [2, 2, 5])) == 3 * [
            alone
        ]


def test_plans_do_not_depend_on_the_hash_seed():
    code = "from tests.solver.test_faults import *; print([fingerprint(p) for p in unprovable().values()])"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_the_seed_changes_the_search():
    assert fingerprint(unprovable()["search"], seed=0) != fingerprint(unprovable()["search"], seed=1)


@pytest.mark.parametrize("name", ["search", "skyline", "pools"])
def test_ctrl_c_raises_keyboard_interrupt_with_the_best_plan(name):
    problem, calls = unprovable()[name], []

    def press_ctrl_c(progress):
        calls.append(progress)
        if len(calls) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        mp.solve(problem, effort=1000, progress=press_ctrl_c)
    mp.verify(problem, raised.value.plan)


def test_no_budget_still_gives_a_plan():
    for problem in unprovable().values():
        for budget in {"effort": 0}, {"time_limit": 0}:
            mp.verify(problem, mp.solve(problem, **budget))


@pytest.mark.parametrize("name", ["fragmentation", "fragmentation_no_fit", "base_address", "conflicts_only"])
def test_a_cpsat_that_always_says_infeasible_proves_nothing(monkeypatch, name):
    solve = cp_model.CpSolver.solve
    monkeypatch.setattr(cp_model.CpSolver, "solve", lambda *args: (solve(*args), cp_model.INFEASIBLE)[1])
    problem = build(RULES[name]["problem"])
    if RULES[name]["expect"] == "infeasible":
        with pytest.raises(mp.Undecided):
            mp.solve(problem, "cpsat")
    else:
        assert mp.solve(problem, "cpsat").status == "feasible"


def test_a_heuristic_that_drops_a_buffer_changes_no_answer(monkeypatch):
    def dropping(*args):
        for placed in reweighting.skyline_runs(*args):
            placed.offsets[placed.offsets.argmax()] = -1
            yield placed

    monkeypatch.setattr(state, "skyline_runs", dropping)
    with pytest.warns(RuntimeWarning, match="discarded an invalid plan"):
        plan = mp.solve(build(RULES["fragmentation"]["problem"]))
    assert (plan.status, plan.peak) == ("optimal", 5)


@pytest.mark.parametrize("engine", ["load bound", "cpsat", "overload"])
def test_a_proof_that_a_verified_plan_contradicts_is_dropped_with_a_warning(monkeypatch, engine):
    problem = build(RULES["fragmentation"]["problem"])
    if engine == "load bound":
        monkeypatch.setattr(state, "lower_bound", lambda reduction: Bound(1000))
    elif engine == "cpsat":
        monkeypatch.setattr(models, "pack_pool", lambda *_: models.Answer(1000))
    else:
        monkeypatch.setattr(bounds, "overload", lambda best: True)
    with pytest.warns(RuntimeWarning, match="Please report this: memplan discarded a (false bound|proof)"):
        plan = mp.solve(problem, "first_fit" if engine == "overload" else "cpsat")
    assert plan.lower_bound <= 5 <= plan.peak


def test_a_users_heuristic_is_verified():
    problem = build(RULES["fragmentation"]["problem"])
    with pytest.raises(mp.InvalidPlan, match="overlap"):
        mp.solve(problem, lambda problem: 0 * problem.size)
    with pytest.raises(mp.InvalidPlan, match="one per buffer"):
        mp.solve(problem, lambda problem: problem.size.cumsum()[1:])


def plan_in_processes(count, environment):
    code = """
import memplan as mp
from memplan.heuristics.jit import stop_interpreting
stop_interpreting()
print(mp.solve(mp.Problem([mp.Buffer("a", 4), mp.Buffer("b", 4)])).peak, mp.__file__)
"""
    command = [sys.executable, "-c", code]
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(count)
    ]
    return [process.communicate()[0].split() for process in processes]


def test_eight_cold_processes_share_one_cache(tmp_path):
    outputs = plan_in_processes(8, os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert [peak for peak, _ in outputs] == 8 * ["8"]
    assert list(tmp_path.rglob("*.nbi"))


def test_nowhere_need_be_writable(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    package = tmp_path / "memplan"
    for source, target in ("frontend", ""), ("solver", "solver"), ("heuristics", "heuristics"):
        shutil.copytree(ROOT / source, package / target, ignore=shutil.ignore_patterns("__pycache__"))
    for init in package.rglob("__init__.py"):
        init.with_name("__pycache__").touch()
    [[peak, origin]] = plan_in_processes(
        1, {"PYTHONPATH": str(tmp_path), "HOME": str(package / "__pycache__")}
    )
    assert (peak, Path(origin).parent) == ("8", package)
    assert not list(tmp_path.rglob("*.nbi"))
