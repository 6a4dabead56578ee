"""The ejection chains must keep every rule, and do what the greedy choice of pools cannot."""

from random import Random

import numpy as np
import pytest

import memplan as mp
from experiments.generators import GENERATORS
from memplan.solver.assignment import portfolio
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, mixed, placed


def test_chains_alone_reach_the_optimum_of_nearly_all_small_problems(monkeypatch):
    monkeypatch.setattr(portfolio, "_ask_cpsat", lambda *_, **__: None)
    outcomes, by_chains = [], 0
    for seed in range(200):
        spec = mixed(Random(seed))
        problem = build(spec)
        if len(problem.pools) > 1 and (optimum := (oracle := Oracle(spec)).optimum()):
            plan = mp.solve(problem, effort=0.003)
            assert oracle.is_valid(placed(plan)), spec
            outcomes.append((plan.cost, plan.peak) == optimum)
            by_chains += plan.engine == "local search"
    assert by_chains > 2
    assert np.mean(outcomes) > 0.9


@pytest.mark.parametrize("dram", [[], [mp.Pool("dram", cost=1)]], ids=["alone", "with_dram"])
def test_banks_that_must_all_be_full_are_filled(dram):
    """At each of 100 steps, each of three banks is cut into three pieces that live for that step alone."""
    random, buffers = Random(0), []
    for step in range(100):
        for _ in range(3):
            cuts = [0, random.randint(17, 25), random.randint(39, 47), 64]
            buffers += [(size, step, step + 1) for size in np.diff(cuts).tolist()]
    random.shuffle(buffers)
    pools = [mp.Pool(f"bank{index}", 64, cost=0) for index in range(3)] + dram
    problem = mp.Problem([mp.Buffer(f"b{row}", *rest) for row, rest in enumerate(buffers)], pools)
    plan = mp.solve(problem)
    assert (plan.cost, plan.peak, plan.status, plan.engine) == (0, 192, "optimal", "local search")


def test_a_problem_too_large_for_cpsat_improves_on_the_greedy_repeatably():
    trace = GENERATORS["random"](8000, 0)
    problem = trace.problem().replace(pools=[mp.Pool("sram", trace.load() // 2), mp.Pool("dram")])
    one, two = (mp.solve(problem, effort=0.1, workers=workers) for workers in (1, 2))
    assert one.cost < mp.solve(problem, "greedy", effort=0.1).cost
    assert np.array_equal(one.offsets, two.offsets)
