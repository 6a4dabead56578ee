from itertools import combinations, pairwise
from random import Random

import pytest

import memplan as mp
from memplan.solver import solve
from memplan.solver.assignment import portfolio
from memplan.solver.cpsat.models import Question, improve_plan
from memplan.solver.reduction.instance import Instance
from memplan.solver.solve import new_context
from memplan.solver.tuning import Tuning


@pytest.mark.parametrize("longest", range(3))
def test_a_choice_to_pack_spills_the_longest_lifetime_and_claims_no_bound(longest):
    """One of three equal buffers must spill. Two small ones give the longest lifetime a further section."""
    buffers = [mp.Buffer(f"b{row}", 8, 0, 3 if row == longest else 1) for row in range(3)]
    buffers += [mp.Buffer(f"small{step}", 1, step, step + 1) for step in (1, 2)]
    problem = mp.Problem(buffers, [mp.Pool("sram", 16), mp.Pool("dram")])
    context = new_context(True, 1, None, 1, 0, None)
    instance = Instance(problem, context.tuning)
    question = Question(instance, mp.solve(problem, "first_fit"), "cost", with_offsets=False, margin=0)
    answer = improve_plan(question, instance.reductions(instance.candidates.T), 0, context, context.budget)
    context.close()
    assert (answer.bound, answer.pool_index.nonzero()[0].tolist()) == (0, [longest])


@pytest.mark.parametrize("seed", range(3))
def test_unlike_banks_are_filled_to_the_brim_as_one_pool(monkeypatch, seed):
    """At each step, the free ranges of the banks are cut into pieces, each aligned as its address allows."""
    monkeypatch.setattr(portfolio, "_lower_cost", lambda *_: None)
    monkeypatch.setattr(portfolio, "_ask_cpsat", lambda *_, **__: None)
    pools = [
        mp.Pool("a", 64, base=4, cost=0),
        mp.Pool("flash", read_only=True),
        mp.Pool("b", 50, base=1027, cost=0, reserved=[(20, 24), (45, 90)]),
        mp.Pool("dram", cost=1),
        mp.Pool("c", 33, base=6, cost=0),
    ]
    random, buffers = Random(seed), [mp.Buffer("weights", 100, read_only=True)]
    for step in range(30):
        for base, lo, hi in (4, 0, 64), (1027, 0, 20), (1027, 24, 45), (6, 0, 33):
            for begin, end in pairwise([lo, random.randrange(lo + 1, hi), hi]):
                alignment = next(each for each in (8, 4, 2, 1) if (base + begin) % each == 0)
                buffers.append(mp.Buffer(f"b{len(buffers)}", end - begin, step, step + 1, alignment))
    problem = mp.Problem(buffers, pools)
    assert mp.solve(problem, "greedy", effort=0.01).cost > 0
    assert mp.solve(problem, effort=0.05).cost == 0


def test_windows_of_time_find_the_best_choice_and_claim_no_bound(monkeypatch):
    """Each step is a knapsack of its own. The other searches are off, so only the windows can solve them."""
    monkeypatch.setattr(solve, "TUNING", Tuning(window_buffers=12))
    monkeypatch.setattr(portfolio, "_lower_cost", lambda *_: None)
    monkeypatch.setattr(portfolio, "_ask_cpsat", lambda *_, **__: None)
    monkeypatch.setattr(portfolio, "_swap_in", lambda _, __, *pool: portfolio.keep_densest(*pool))
    random = Random(0)
    steps = [[random.randint(200, 450) for _ in range(6)] for _ in range(5)]
    buffers = [
        mp.Buffer(f"b{step}_{index}", size, step, step + 1)
        for step, sizes in enumerate(steps)
        for index, size in enumerate(sizes)
    ]
    least = sum(
        min(sum(out) for n in range(7) for out in combinations(sizes, n) if sum(sizes) - sum(out) <= 1000)
        for sizes in steps
    )
    problem = mp.Problem(buffers, [mp.Pool("sram", 1000), mp.Pool("dram")])
    plan, greedy = mp.solve(problem, effort=0.03), mp.solve(problem, "greedy", effort=0.03)
    assert plan.cost_bound == greedy.cost_bound < plan.cost == least < greedy.cost
