"""The ejection chains must keep every rule, and do what the greedy choice of pools cannot."""

from random import Random

import numpy as np
import pytest

import memplan as mp
from experiments.generators import GENERATORS
from memplan.solver.assignment import local_search, portfolio
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, mixed, placed


@pytest.fixture(autouse=True)
def banks_are_left_to_the_chains(monkeypatch):
    monkeypatch.setattr(portfolio, "fill_banks", lambda *_: None)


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


def full_banks(*other_pools, others=()):
    """At each of 100 steps, each of three banks is cut into three pieces that live for that step alone."""
    random, pieces = Random(0), []
    for step in range(100):
        for _ in range(3):
            cuts = [0, random.randint(17, 25), random.randint(39, 47), 64]
            pieces += [(size, step, step + 1) for size in np.diff(cuts).tolist()]
    random.shuffle(pieces)
    banks = [mp.Pool(f"bank{index}", 64, cost=0) for index in range(3)]
    names = [bank.name for bank in banks] if others else None
    buffers = [mp.Buffer(f"b{row}", *rest, pools=names) for row, rest in enumerate(pieces)]
    return mp.Problem([*buffers, *others], [*banks, *other_pools])


@pytest.mark.parametrize("dram", [[], [mp.Pool("dram", cost=1)]], ids=["alone", "with_dram"])
def test_banks_that_must_all_be_full_are_filled(dram):
    plan = mp.solve(full_banks(*dram))
    assert (plan.cost, plan.peak, plan.status, plan.engine) == (0, 192, "optimal", "local search")


def test_the_first_fit_ends_the_search_if_any_plan_will_do(monkeypatch):
    """The last two buffers are too large to share a bank, so the cost can never meet its bound."""
    pair = [mp.Buffer(f"wide{row}", 40, 100, 101, pools=["bank0", "dram"]) for row in range(2)]
    budgets, lower_cost = [], local_search.lower_cost

    def watched(best, budget, _):
        budgets.append(budget)
        lower_cost(best, budget, np.inf)

    monkeypatch.setattr(local_search, "lower_cost", watched)
    assert mp.solve(full_banks(mp.Pool("dram", cost=1), others=pair), minimize=False).cost >= 40
    assert [budget.is_spent for budget in budgets] == [False]


def test_a_previous_plan_that_fits_needs_no_search():
    problem = full_banks()
    with pytest.raises(mp.Undecided):
        mp.solve(problem, effort=0)
    before = mp.solve(problem)
    after = mp.solve(problem, effort=0, previous=before)
    assert [after[name] for name in problem.names] == [before[name] for name in problem.names]


def test_a_problem_too_large_for_cpsat_improves_on_the_greedy_repeatably():
    trace = GENERATORS["random"](8000, 0)
    problem = trace.problem().replace(pools=[mp.Pool("sram", trace.load() // 2), mp.Pool("dram")])
    one, two = (mp.solve(problem, effort=0.1, workers=workers) for workers in (1, 2))
    assert one.cost < mp.solve(problem, "greedy", effort=0.1).cost
    assert np.array_equal(one.offsets, two.offsets)
