"""Claims stay true where sizes run to terabytes and share no factor."""

from itertools import combinations, permutations, product
from random import Random

import pytest

import memplan as mp
from tests.solver.planted_problems import planted


def check_against_planted_plan(seed):
    """Returns the status. `Infeasible` is left to fail the test."""
    random = Random(seed)
    problem, known = planted(random)
    mp.verify(problem, known)
    try:
        plan = mp.solve(problem, random.choice(["auto", "auto", "auto", "cpsat"]), effort=0.03)
    except mp.Undecided:
        return "undecided"
    assert plan.cost_bound <= known.cost, seed
    assert plan.cost_bound < known.cost or plan.lower_bound <= known.peak, seed
    return plan.status


def test_no_claim_contradicts_a_planted_plan():
    statuses = [check_against_planted_plan(seed) for seed in range(200)]
    assert statuses.count("optimal") > 50


def least_top(buffers, conflicts):
    """Some order of stacking gives the optimum, so this tries them all, in Python's exact integers."""

    def top(order):
        ends = {}
        for b in order:
            under = (
                end
                for a, end in ends.items()
                if (a.start < b.stop and b.start < a.stop) or {a.name, b.name} in conflicts
            )
            lowest = max(under, default=0)
            ends[b] = lowest + -lowest % b.alignment + b.size
        return max(ends.values(), default=0)

    return min(map(top, permutations(buffers)))


def optimum(buffers, pools, conflicts):
    """The least cost and peak over every choice of pools, or None if nothing fits."""
    results = []
    for choice in product(range(len(pools)), repeat=len(buffers)):
        members = [
            [b for b, pool in zip(buffers, choice, strict=True) if pool == i] for i in range(len(pools))
        ]
        tops = [least_top(inside, conflicts) for inside in members]
        if all(top <= pool.capacity for top, pool in zip(tops, pools, strict=True)):
            results.append((sum(b.size * pool for b, pool in zip(buffers, choice, strict=True)), sum(tops)))
    return min(results, default=None)


def check_against_every_order(seed):
    """Returns whether the problem has a plan."""
    random = Random(seed)
    most = 2 ** random.choice([31, 33, 36, 40])
    buffers = [
        mp.Buffer(
            f"b{index}",
            random.randint(most // 8, most),
            start := random.randint(0, 3),
            start + random.randint(1, 3),
            alignment=random.choice([1, 1, 64, most // 2]),
        )
        for index in range(5)
    ]
    pools = [mp.Pool(f"p{index}", random.randint(most, 2 * most)) for index in range(random.randint(1, 2))]
    pairs = [(a.name, b.name) for a, b in combinations(buffers, 2) if random.random() < 0.2]
    problem, best = (
        mp.Problem(buffers, pools, conflicts=pairs),
        optimum(buffers, pools, list(map(set, pairs))),
    )
    for method in "auto", "cpsat":
        if best is None:
            with pytest.raises(mp.Infeasible):
                mp.solve(problem, method)
            continue
        plan = mp.solve(problem, method, effort=0.1)
        # Scaling rounds the bounds down, but by less than a millionth.
        assert best[0] * (1 - 1e-6) <= plan.cost_bound <= best[0] <= plan.cost, seed
        assert plan.lower_bound <= best[1], seed
        assert plan.cost > best[0] or plan.lower_bound >= best[1] * (1 - 1e-6), seed
    return best is not None


def test_small_problems_with_wide_sizes_get_bounds_just_under_their_optimum():
    assert 5 < sum(map(check_against_every_order, range(20))) < 15


@pytest.mark.parametrize("method", ["auto", "cpsat"])
def test_two_full_pools_of_many_gib_are_not_called_infeasible(shared, method):
    problem = mp.read(shared / "cases/faults/fits_in_gib_pools.json")
    mp.verify(problem, mp.solve(problem, method))


def test_a_buffer_and_its_pool_may_both_have_a_large_alignment():
    buffers = [mp.Buffer(name, 5, 0, 1, alignment=2**31) for name in "ab"]
    plan = mp.solve(mp.Problem(buffers, [mp.Pool("huge_pages", alignment=2**31)]))
    assert (sorted(plan.offsets), plan.peak, plan.status) == ([0, 2**31], 2**32, "optimal")


def test_alignments_whose_least_common_multiple_overflows_are_refused():
    with pytest.raises(mp.InvalidInput, match="2\\^61"):
        mp.Problem([mp.Buffer("a", 5, alignment=2**40 + 1)], [mp.Pool("p", alignment=2**40)])
