"""Tiny problems must agree with a search of every state, in their traffic and in having no plan."""

from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

import memplan as mp
from memplan.solver.model.errors import MAX_STEP, MIN_STEP
from memplan.solver.moves.covering import bound_from_prices, covering
from memplan.solver.moves.uses import scratchpad
from memplan.solver.verifier.moves import plan_from_segments
from tests.solver.moves.machine import execute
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
    pad = scratchpad(problem, 0, np.arange(len(problem)))
    cover = covering(pad)
    for prices in np.random.default_rng(seed).integers(0, 5, (20, len(cover.excess))) / 2:
        assert pad.compulsory + bound_from_prices(pad, cover, prices) <= plan.traffic, seed


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_traffic_and_infeasibility_agree_with_brute_force(first):
    for seed in range(first, first + 50):
        check(seed)


def changed(segments, random):
    """Drops, repeats, cuts or shifts one segment."""
    rest = random.sample(segments, len(segments))
    one, step, shift = rest.pop(), random.randrange(6), random.choice([-1, 1])
    return rest + random.choice(
        [
            [],
            [one, one._replace(offset=one.offset + 3)],
            [one._replace(stop=step), one._replace(start=step + (shift > 0))],
            [one._replace(start=one.start + shift)],
            [one._replace(stop=one.stop + shift)],
            [one._replace(offset=one.offset + shift)],
        ]
    )


def test_whatever_the_verifier_accepts_runs_correctly_on_a_machine():
    verdicts = Counter()
    for seed in range(150):
        random = Random(seed)
        problem = tiny_problem(random, count=4)
        try:
            plan = mp.solve_moves(problem, "greedy")
        except mp.Infeasible:
            continue
        execute(plan)
        for _ in range(40):
            try:
                plan = plan_from_segments(problem, changed(plan.segments, random))
            except mp.InvalidPlan as fault:
                verdicts[fault.rule] += 1
            else:
                execute(plan)
                verdicts["valid"] += 1
    assert min(verdicts[key] for key in ("valid", "absent", "overlap", "backing", "prefetch", "twice")) > 20


def planted(random, lanes, steps):
    """Returns a plan in which each lane of a full pool serves three buffers in turn. Sizes are wide."""
    buffers, segments, top = [], [], 0
    for lane in range(lanes):
        width, uses = random.randrange(1, 1 << random.choice([8, 40, 40])), defaultdict(list)
        for start, stop in pairwise(sorted(random.sample(range(steps), steps // 3))):
            name = f"b{lane}_{random.randrange(3)}"
            uses[name] += start, stop - 1
            segments.append(mp.Segment(name, start, stop, "fast", top))
        for name, own in uses.items():
            writes = random.sample(own, random.randrange(2))
            buffers.append(mp.Buffer(name, width, uses=own, writes=writes, starts_slow=True))
            segments.append(mp.Segment(name, MIN_STEP, MAX_STEP, "slow", len(buffers) << 40))
        top += width
    problem = mp.Problem(buffers, [mp.Pool("fast", top, backing="slow"), mp.Pool("slow")])
    return plan_from_segments(problem, segments)


@pytest.mark.parametrize("seed", range(12))
def test_no_claim_contradicts_a_planted_plan_with_wide_sizes(seed):
    known = planted(Random(seed), lanes=2 + seed % 5, steps=15 + 15 * (seed % 3))
    plan = mp.solve_moves(known.problem, effort=0.05)
    assert plan.traffic_bound <= min(known.traffic, plan.traffic)
