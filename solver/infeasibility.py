"""Finds the reason why a problem has no plan, and the capacities with which it would have one.

A buffer is captive to a set of pools if it may use no pool outside it.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import compress

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import merged_ranges
from memplan.solver.budget import Budget
from memplan.solver.model.errors import BadPin, Fragmentation, InvalidPlan, NoReachablePool, Overload
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool, capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction
from memplan.solver.verifier.checks import verify


def _names(problem: Problem, rows: Ints) -> tuple[str, ...]:
    rows = np.unique(rows)
    return tuple(map(problem.columns.name, rows[np.argsort(-problem.size[rows], kind="stable")].tolist()))


def unreachable(problem: Problem) -> NoReachablePool | None:
    if problem.candidates.all():
        return None
    rows = np.flatnonzero(~problem.candidates.any(axis=1))
    return NoReachablePool(buffers=_names(problem, rows)) if len(rows) else None


def bad_pin(problem: Problem) -> BadPin | None:
    """Returns the rule that the pinned buffers break by themselves, if there is one."""
    rows = (problem.columns.offset != NONE).nonzero()[0]
    if not len(rows):
        return None
    pinned = problem.subset(rows)
    plan = Plan.from_offsets(pinned, pinned.columns.offset)
    try:
        verify(pinned, plan)
    except InvalidPlan as fault:
        pool = plan[fault.buffers[0]].pool
        return BadPin(buffers=fault.buffers, pools=(pool,), rule=fault.rule, detail=str(fault))
    return None


def overload(instance: Instance) -> Overload | None:
    """Returns the worst case of a set of pools whose captive buffers need more than it holds."""
    found = (_overload_of(*group) for group in _captive_groups(instance))
    return max(filter(None, found), key=lambda overload: overload.over, default=None) or _too_large(instance)


def _too_large(instance: Instance) -> Overload | None:
    """Finds a buffer that is larger than every pool that it may use."""
    problem = instance.problem
    capacities = problem.candidates * list(map(capacity_of, problem.pools))
    for row in np.flatnonzero(problem.size > capacities.max(axis=1)).tolist():
        pool = max(compress(problem.pools, problem.candidates[row]), key=capacity_of)
        steps = (problem.start.item(row), problem.stop.item(row)) if problem.timeline else None
        names, size = (problem.columns.name(row),), problem.size.item(row)
        return Overload(
            buffers=names, pools=(pool.name,), steps=steps, needed=size, capacity=capacity_of(pool)
        )
    return None


def _reserved(pool: Pool) -> int:
    """Counts the reserved bytes within the pool's capacity."""
    return sum(max(0, min(hi, capacity_of(pool)) - lo) for lo, hi in merged_ranges(pool.reserved))


def _captive_groups(instance: Instance) -> Iterator[tuple[Reduction, list[int]]]:
    problem = instance.problem
    limited = np.array([pool.capacity is not None for pool in problem.pools])
    captive = instance.occupied & ~problem.candidates[:, ~limited].any(axis=1)
    choices = (
        {row.tobytes() for row in problem.candidates[captive]} if len(limited) > 1 else {limited.tobytes()}
    )
    for choice in sorted(choices | {problem.candidates[captive].any(axis=0).tobytes()}):
        group = np.frombuffer(choice, bool)
        rows = np.flatnonzero(captive & ~problem.candidates[:, ~group].any(axis=1))
        pools = np.flatnonzero(group).tolist()
        if len(rows):
            yield instance.reduce(pools[0] if len(pools) == 1 else NONE, rows), pools


def _overload_of(reduction: Reduction, pools: list[int]) -> Overload | None:
    problem, bound = reduction.problem, lower_bound(reduction)
    needed = reduction.pool_size(bound.top)
    capacity = sum(capacity_of(problem.pools[index]) for index in pools)
    if len(pools) > 1:  # The bound on one pool counts these already.
        needed += sum(_reserved(problem.pools[index]) for index in pools)
    if needed <= capacity:
        return None
    rows, steps = reduction.rows[list(bound.buffers)], None
    if bound.section != NONE:
        shapes = reduction.packing.shapes
        live = reduction.boxes.take((shapes.first <= bound.section) & (bound.section < shapes.stop))
        rows, steps = live.owner, (int(live.start.max()), int(live.stop.min())) if problem.timeline else None
    names = tuple(problem.pools[index].name for index in pools)
    return Overload(buffers=_names(problem, rows), pools=names, steps=steps, needed=needed, capacity=capacity)


def infeasible_subset(problem: Problem, is_infeasible: Callable[[Problem], bool], budget: Budget) -> Problem:
    """Drops ever smaller runs of buffers while the rest is still proved infeasible.

    This is the deletion filter for infeasible subsystems (Chinneck and Dravnieks, 1991).
    """
    rows = np.flatnonzero(problem.size > 0)
    rows = rows[np.argsort(problem.start[rows], kind="stable")]
    chunk = len(rows)
    while chunk > 1 and not budget.is_spent:
        chunk, at = (chunk + 1) // 2, 0
        while at < len(rows) and not budget.is_spent:
            rest = np.delete(rows, slice(at, at + chunk))
            if is_infeasible(problem.subset(np.sort(rest))):
                rows = rest
            else:
                at += chunk
    return problem.subset(np.sort(rows))


def sufficient_capacities(
    problem: Problem, plan: Plan, fit: Callable[[Problem], Plan | None], budget: Budget
) -> dict[str, int]:
    """Returns larger capacities, by pool, with which a plan is known. `plan` keeps every other rule.

    A plan that is allowed to overflow may crowd one pool and leave another empty. So where buffers have a
    choice, the excess is lowered by bisection: first for all pools together, and then for each by itself.
    `fit` looks for a plan at each step.
    """
    limits = {pool.name: pool.capacity for pool in problem.pools if pool.capacity is not None}

    def needs(plan: Plan) -> dict[str, int]:
        return {name: plan.pool_sizes[name] for name in limits if plan.pool_sizes[name] > limits[name]}

    def lowered(needed: dict[str, int], names: Collection[str]) -> dict[str, int]:
        too_little = -1
        while not budget.is_spent:
            enough = max((needed[name] - limits[name] for name in names if name in needed), default=0)
            if enough <= too_little + 1:
                break
            excess = (too_little + enough) // 2
            if found := fit(problem.with_capacities(needed | {n: limits[n] + excess for n in names})):
                needed = needs(found)
            else:
                too_little = excess
        return needed

    first = needed = needs(plan)
    if problem.candidates.sum(axis=1).max() > 1:
        for names in limits, *([name] for name in limits):
            needed = lowered(needed, names)
    return min(first, needed, key=lambda sizes: sum(sizes[name] - limits[name] for name in sizes))


def fragmentation(problem: Problem) -> Fragmentation:
    pools = (problem.pools[index] for index in np.flatnonzero(problem.candidates.any(axis=0)))
    return Fragmentation(
        buffers=_names(problem, np.arange(len(problem))), pools=tuple(pool.name for pool in pools)
    )
