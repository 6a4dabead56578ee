"""Tiny problems must agree with a search of every state, in their traffic and in having no plan."""

from random import Random

import pytest
from msgspec.structs import replace

import memplan as mp
from tests.solver.moves.oracle import least_traffic, tiny_problem


def scaled(problem, factor):
    """Multiplies every number of bytes, which multiplies the least traffic too."""
    buffers = [
        replace(
            b, size=b.size * factor, alignment=b.alignment * factor, offset=b.offset and b.offset * factor
        )
        for b in problem.buffers
    ]
    fast, slow = problem.pools
    fast = replace(
        fast,
        **{key: getattr(fast, key) * factor for key in ("capacity", "base", "alignment")},
        reserved=[(lo * factor, hi * factor) for lo, hi in fast.reserved],
    )
    return problem.replace(buffers=buffers, pools=[fast, slow])


def check(seed, count=3):
    problem = tiny_problem(Random(seed), count)
    least = least_traffic(problem)
    factor = 3 << 36 if seed % 4 == 0 else 1
    problem = scaled(problem, factor)
    if least is None:
        with pytest.raises(mp.Infeasible):
            mp.solve_moves(problem)
        return
    plan = mp.solve_moves(problem)
    assert (plan.status, plan.traffic) == ("optimal", least * factor), seed
    for method in "greedy", "furthest_next_use", "lru":
        other = mp.solve_moves(problem, method)
        assert other.traffic_bound <= plan.traffic <= other.traffic, seed


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_traffic_and_infeasibility_agree_with_brute_force(first):
    for seed in range(first, first + 50):
        check(seed)
