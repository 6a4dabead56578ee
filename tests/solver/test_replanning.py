from random import Random

import numpy as np
import pytest

import memplan as mp
from experiments.generators import GENERATORS
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, mixed, placed


def share_kept(before, after):
    return np.mean((before.offsets == after.offsets) & (before.pool_index == after.pool_index))


@pytest.mark.parametrize("factor", [0.5, 1.5])
@pytest.mark.parametrize("generator", ["cnn", "transformer"])
def test_resizing_the_largest_buffer_moves_few(generator, factor):
    problem = GENERATORS[generator](1000, 0).problem()
    before, size = mp.solve(problem, effort=0.1), problem.size.copy()
    size[size.argmax()] *= factor
    changed = problem.replace(size=size)
    after = mp.solve(changed, previous=before, effort=0.1)
    assert share_kept(before, after) >= 0.98
    assert after.peak <= 1.01 * mp.solve(changed, effort=0.1).peak


def test_few_buffers_move_in_a_crowded_plan_whose_peak_must_fall(shared):
    """Thousands of buffers are live at once, so the few above the new top have hundreds in their way."""
    before = mp.solve(mp.read(shared / "corpus/large/bert_base.csv"))
    problem, (peak,) = before.problem, before.explain().values()
    size = problem.size.copy()
    size[np.argmax(size * (problem.start <= peak.steps[0]) * (peak.steps[0] < problem.stop))] //= 2
    after = mp.solve(problem.replace(size=size), previous=before)
    assert after.peak < before.peak
    assert share_kept(before, after) >= 0.98


def test_hints_are_kept_beside_one_that_would_raise_the_peak():
    buffers = [mp.Buffer("wide", 100, 0, 1, hint=50)]
    buffers += [mp.Buffer(f"b{step}", 10, step, step + 2, hint=20 * (step % 4)) for step in range(1, 30)]
    plan = mp.solve(mp.Problem(buffers))
    assert plan.status == "optimal"
    assert plan.offsets.tolist() == [0, *(buffer.hint for buffer in buffers[1:])]


@pytest.mark.parametrize(("growth", "capacity", "peak"), [(0.1, None, 110), (0.09, None, 100), (1, 109, 100)])
def test_growth_and_capacity_are_limits(growth, capacity, peak):
    problem = mp.Problem([mp.Buffer("a", 100, 0, 1)], [mp.Pool("sram", capacity)])
    plan = mp.solve(problem, previous={"a": ("sram", 10), "gone": ("flash", 0)}, max_growth=growth)
    assert (plan.peak, plan.lower_bound, plan.status) == (peak, 100, "optimal" if peak == 100 else "feasible")


def test_a_buffer_stays_in_a_dearer_pool_only_within_the_growth():
    buffers = [mp.Buffer("a", 100, 0, 1, pools=["dram"]), mp.Buffer("b", 10, 0, 1)]
    problem = mp.Problem(buffers, [mp.Pool("sram", 64), mp.Pool("dram")])
    previous = {"a": ("dram", 0), "b": ("dram", 100)}
    pools = [mp.solve(problem, previous=previous, max_growth=growth)["b"].pool for growth in (0.05, 0.1)]
    assert pools == ["sram", "dram"]


def test_any_previous_plan_gives_a_valid_plan_within_the_growth_under_every_rule():
    grown = 0
    for seed in range(60):
        random = Random(seed)
        spec = mixed(random)
        if (optimum := (oracle := Oracle(spec)).optimum()) is None:
            continue
        problem, growth = build(spec), random.choice([0, 0.5, 3])
        previous = {name: (random.choice(problem.pools).name, random.randrange(8)) for name in problem.names}
        plan = mp.solve(problem, previous=previous, max_growth=growth, effort=0.05)
        assert oracle.is_valid(placed(plan)), spec
        assert plan.cost_bound <= optimum[0] <= plan.cost <= optimum[0] * (1 + growth), spec
        assert plan.lower_bound <= optimum[1], spec
        assert plan.peak <= optimum[1] * (1 + growth), spec
        assert plan.status == "feasible" or (plan.cost, plan.peak) == optimum, spec
        grown += plan.peak > optimum[1]
        again = mp.solve(problem, previous=plan, max_growth=growth, effort=0.05)
        assert share_kept(plan, again) == 1, spec
    assert grown > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"previous": "plan.json"}, "read_placements"),
        ({"previous": {"other": ("workspace", 0)}}, "matched by name"),
        ({"previous": {"a": 4}}, "a pool's name and an offset"),
        ({"previous": {"a": ("workspace", -4)}}, "0 or more"),
        ({"max_growth": -1}, "max_growth"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(mp.InvalidInput, match=message):
        mp.solve(mp.Problem([mp.Buffer("a", 8, 0, 1)]), **options)
