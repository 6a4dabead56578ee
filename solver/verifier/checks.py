"""Checks a plan against every rule, straight from the problem's statement.

It shares no logic with the engines or their reductions, so that one mistake cannot hide in both.
"""

from collections.abc import Callable

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput, InvalidPlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.verifier.sweep import Rectangles, first_collision


def verify(problem: Problem, plan: Plan) -> None:
    """Raise `InvalidPlan`, naming the buffers and the rule, unless `plan` is valid for `problem`.

    The sizes and cost that the plan states are checked too. Its bounds are only checked for sense.
    """
    if not (isinstance(problem, Problem) and isinstance(plan, Plan)):
        raise InvalidInput(
            "verify takes a Problem, then a Plan. To check bare offsets, use Plan.from_offsets."
        )
    _check_complete(problem, plan)
    _check_pins(problem, plan)
    _check_conflicts(problem, plan)
    cost = 0
    for index in range(len(problem.pools)):
        members = (plan.pool_index == index) & (problem.size > 0)
        _check_pool(problem, plan, index, members)
        _check_sharing(problem, plan, index, members)
        if problem.pool_costs[index]:
            cost += problem.pool_costs[index] * int(problem.columns.weight[members].sum())
    _check_claims(problem, plan, cost)


def _reject(problem: Problem, rule: str, broken: Bools, describe: str | Callable[[int], str]) -> None:
    if np.count_nonzero(broken):
        row = int(broken.argmax())
        name = problem.columns.name(row)
        raise InvalidPlan(
            f"Buffer {name!r} {describe if isinstance(describe, str) else describe(row)}.", rule, (name,)
        )


def _check_complete(problem: Problem, plan: Plan) -> None:
    offsets, pools = plan.offsets, plan.pool_index
    if offsets.shape != (len(problem),) or pools.shape != (len(problem),):
        raise InvalidPlan(
            f"The plan places {offsets.size} buffers, not the problem's {len(problem)}.", "complete"
        )
    if plan.problem is not problem and plan.problem.names != problem.names:
        raise InvalidPlan("The plan is for other buffers, or for another order of them.", "complete")
    if list(plan.pool_sizes) != [pool.name for pool in problem.pools]:
        raise InvalidPlan(f"The plan is for other pools: {list(plan.pool_sizes)}.", "complete")
    outside = (offsets < 0) | (offsets > UNLIMITED)
    _reject(problem, "offset", outside, lambda row: f"is at offset {offsets[row]}, outside any pool")
    _reject(problem, "pool", (pools < 0) | (pools >= len(problem.pools)), "is in no pool")
    _reject(
        problem,
        "pool",
        ~problem.candidates[np.arange(len(problem)), pools],
        lambda row: (
            f"is in pool {problem.pools[pools[row]].name!r}, "
            "which its pools, targets or read_only do not allow"
        ),
    )


def _check_pins(problem: Problem, plan: Plan) -> None:
    pin = problem.columns.offset
    moved = (pin != NONE) & (pin != plan.offsets)
    _reject(problem, "pin", moved, lambda row: f"is pinned at {pin[row]}, but placed at {plan.offsets[row]}")


def _check_pool(problem: Problem, plan: Plan, index: int, members: Bools) -> None:
    pool, offsets = problem.pools[index], plan.offsets
    for alignment in problem.columns.alignment, np.int64(pool.alignment):
        if alignment.max(initial=1) > 1:
            _reject(
                problem,
                "alignment",
                members & ((pool.base % alignment + offsets) % alignment != 0),
                lambda row: (
                    f"is at address {pool.base + int(offsets[row])}, "
                    f"which is not a multiple of its alignment {problem.alignment_in(index)[row]}"
                ),
            )
    ends = offsets + problem.size
    for lo, hi in pool.reserved:
        touching = members & (np.maximum(offsets, lo) < np.minimum(ends, hi))
        _reject(
            problem, "reserved", touching, f"touches the reserved range [{lo}, {hi}) of pool {pool.name!r}"
        )
    size = -(-int(ends.max(initial=0, where=members)) // pool.alignment) * pool.alignment
    if pool.capacity is not None and size > pool.capacity:
        _reject(
            problem,
            "capacity",
            members & (ends == ends[members].max()),
            f"takes pool {pool.name!r} to {size:,} bytes, past its capacity of {pool.capacity:,}",
        )
    if plan.pool_sizes[pool.name] != size:
        claimed = plan.pool_sizes[pool.name]
        raise InvalidPlan(f"Pool {pool.name!r} takes {size:,} bytes, not the stated {claimed:,}.", "size")


def _check_conflicts(problem: Problem, plan: Plan) -> None:
    if not len(problem.resolved_rules.conflicts):
        return
    owner, lo, hi = problem.resolved_rules.conflicts.T
    lo, hi, pool = plan.offsets[owner] + lo, plan.offsets[owner] + hi, plan.pool_index[owner]
    for pair in np.flatnonzero((pool[0] == pool[1]) & (lo[0] < hi[1]) & (lo[1] < hi[0])):
        a, b = map(problem.columns.name, owner[:, pair])
        raise InvalidPlan(
            f"Buffers {a!r} and {b!r} are declared to conflict, but share bytes "
            f"[{lo[:, pair].max()}, {hi[:, pair].min()}).",
            "conflict",
            (a, b),
        )


def _check_sharing(problem: Problem, plan: Plan, index: int, members: Bools) -> None:
    """No two buffers hold one byte at one step, hand-overs aside, and a read-only one never shares."""
    rows = members.nonzero()[0]
    if len(rows) < 2:
        return
    _check_read_only(problem, plan, rows)
    if not problem.timeline:
        return
    held = _held_rectangles(problem, plan, members)
    collision = first_collision(held, _excused_pairs(problem, plan), len(problem))
    if collision:
        pair = list(collision)
        a, b = map(problem.columns.name, held.owner[pair])
        start, stop = held.start[pair].max(), held.stop[pair].min()
        lo, hi = held.lo[pair].max(), held.hi[pair].min()
        when = "throughout" if (start, stop) == (MIN_STEP, MAX_STEP) else f"during steps [{start}, {stop})"
        raise InvalidPlan(
            f"Buffers {a!r} and {b!r} overlap: both hold bytes [{lo}, {hi}) "
            f"of pool {problem.pools[index].name!r} {when}.",
            "overlap",
            (a, b),
        )


def _check_read_only(problem: Problem, plan: Plan, rows: Ints) -> None:
    """In order of offset, nothing starts inside a read-only buffer, nor it inside anything."""
    if not np.count_nonzero(problem.columns.read_only[rows]):
        return
    rows = rows[np.argsort(plan.offsets[rows], kind="stable")]
    lo, constant = plan.offsets[rows], problem.columns.read_only[rows]
    hi = lo + problem.size[rows]
    for lower, upper in (constant, np.ones_like(constant)), (np.ones_like(constant), constant):
        ends = np.where(lower, hi, 0)
        for position in np.flatnonzero(upper[1:] & (lo[1:] < np.maximum.accumulate(ends)[:-1])) + 1:
            a, b = map(problem.columns.name, rows[[ends[:position].argmax(), position]])
            raise InvalidPlan(
                f"Buffers {a!r} and {b!r} overlap at offset {lo[position]}, "
                "but a read-only buffer shares no byte with anything.",
                "read_only",
                (a, b),
            )


def _held_rectangles(problem: Problem, plan: Plan, members: Bools) -> Rectangles:
    columns = problem.columns
    whole = members.copy()
    extra: list[tuple[int, int, int, int, int]] = []
    for row, gaps in columns.gaps.items():
        whole[row] = False
        starts = [int(columns.start[row]), *(gap.stop for gap in gaps)]
        stops = [*(gap.start for gap in gaps), int(columns.stop[row])]
        extra += [(row, 0, int(columns.size[row]), *span) for span in zip(starts, stops, strict=True)]
        extra += [(row, *gap.keep, gap.start, gap.stop) for gap in gaps if gap.keep]
    extra += problem.resolved_rules.views.values()
    owner = whole.nonzero()[0]
    lo = plan.offsets[owner]
    table = [owner, lo, lo + columns.size[owner], columns.start[owner], columns.stop[owner]]
    if extra:
        owner, lo, hi, start, stop = np.array(extra, np.int64).T
        covered = whole[owner] & (start >= columns.start[owner]) & (stop <= columns.stop[owner])
        counts = members[owner] & (lo < hi) & (start < stop) & ~covered
        more = owner, plan.offsets[owner] + lo, plan.offsets[owner] + hi, start, stop
        table = [np.concatenate([a, b[counts]]) for a, b in zip(table, more, strict=True)]
    order = table[1].argsort()
    return Rectangles(*(column[order] for column in table))


def _excused_pairs(problem: Problem, plan: Plan) -> Ints:
    keys = []
    for output, source, least, most in problem.resolved_rules.handovers:
        distance = plan.offsets.item(source) - plan.offsets.item(output)
        if least <= distance and (most is None or distance <= most):
            keys.append(min(output, source) * len(problem) + max(output, source))
    return np.array(sorted(keys), np.int64)


def _check_claims(problem: Problem, plan: Plan, cost: int) -> None:
    if plan.cost != cost:
        raise InvalidPlan(f"The plan costs {cost:,}, not the stated {plan.cost:,}.", "cost")
    if plan.cost_bound > cost or (plan.cost_bound == cost and plan.lower_bound > plan.peak):
        raise InvalidPlan("The plan is better than the lower bound that it states.", "bound")
    if plan.status == "optimal" and (plan.cost_bound, plan.lower_bound) != (cost, plan.peak):
        raise InvalidPlan("The plan is stated to be optimal, but does not meet its bounds.", "bound")
    for name, claimed in plan.view_claims.items():
        if name not in problem.resolved_rules.views:
            raise InvalidPlan(f"The plan places {name!r}, which the problem does not have.", "view", (name,))
        owner, lo, *_ = problem.resolved_rules.views[name]
        pool, offset = problem.pools[plan.pool_index[owner]].name, plan.offsets.item(owner) + lo
        if tuple(claimed) != (pool, offset):
            raise InvalidPlan(
                f"View {name!r} is stated to be at offset {claimed.offset} of pool {claimed.pool!r}, "
                f"but its parent puts it at offset {offset} of pool {pool!r}.",
                "view",
                (name,),
            )
