"""Checks a plan against every rule, with one function for each, in O(n log n) time.

It shares no logic with the engines or their reductions, so that one mistake cannot hide in both.
From the model it takes only the checked input, and each pool's cost and each buffer's candidate pools.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.solver.model.errors import InvalidInput, InvalidPlan, during
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.verifier.moves import verify_moves
from memplan.solver.verifier.statement import Extent, Pairs, Statement, statement_of
from memplan.solver.verifier.sweep import Rectangles, first_collision


def verify(problem: Problem, plan: Plan | MovePlan) -> None:
    """Raise `InvalidPlan`, naming the buffers and the rule, unless `plan` is valid for `problem`.

    The sizes and cost that the plan states are checked too. Its bounds are only checked for sense.
    """
    if not (isinstance(problem, Problem) and isinstance(plan, Plan | MovePlan)):
        raise InvalidInput(
            "verify takes a Problem, then a Plan. To check bare offsets, use Plan.from_offsets."
        )
    if isinstance(plan, MovePlan):
        verify_moves(problem, plan)
        return
    problem.refuse_moves()
    statement = statement_of(problem)
    _check_complete(problem, plan)
    _check_pools_and_targets(problem, plan)
    _check_pins(problem, plan)
    _check_conflicts(problem, plan, statement.conflicts)
    cost = 0
    for index, pool in enumerate(problem.pools):
        members = (plan.pool_index == index) & (problem.size > 0)  # An empty buffer is in nobody's way.
        _check_alignment(problem, plan, index, members)
        _check_reserved(problem, plan, pool, members)
        _check_capacity(problem, plan, pool, members)
        if np.count_nonzero(members) > 1:
            _check_read_only(problem, plan, members)
            _check_lifetimes(problem, plan, pool, members, statement)
        if problem.pool_costs[index]:
            cost += problem.pool_costs[index] * int(problem.columns.weight[members].sum())
    _check_cost_and_bounds(plan, cost)
    _check_views(problem, plan, statement)


def _reject(problem: Problem, rule: str, broken: Bools, describe: str | Callable[[int], str]) -> None:
    """Raise `InvalidPlan` for the first buffer that `broken` marks, if there is one."""
    if np.count_nonzero(broken):
        row = int(broken.argmax())
        name = problem.columns.name(row)
        raise InvalidPlan(
            f"Buffer {name!r} {describe if isinstance(describe, str) else describe(row)}.", rule, (name,)
        )


def _check_complete(problem: Problem, plan: Plan) -> None:
    """The plan must give each of this problem's buffers an offset and a pool."""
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


def _check_pools_and_targets(problem: Problem, plan: Plan) -> None:
    """Each buffer must be in a pool that its `pools`, `targets` and `read_only` allow."""
    pools = plan.pool_index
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
    """A pinned buffer must be at its stated offset."""
    pin = problem.columns.offset
    moved = (pin != NONE) & (pin != plan.offsets)
    _reject(problem, "pin", moved, lambda row: f"is pinned at {pin[row]}, but placed at {plan.offsets[row]}")


def _check_alignment(problem: Problem, plan: Plan, index: int, members: Bools) -> None:
    """Each address must be a multiple of the buffer's alignment, and of the pool's."""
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


def _check_reserved(problem: Problem, plan: Plan, pool: Pool, members: Bools) -> None:
    """No buffer may touch a reserved range of its pool."""
    for lo, hi in pool.reserved:
        touching = members & (np.maximum(plan.offsets, lo) < np.minimum(plan.offsets + problem.size, hi))
        _reject(
            problem, "reserved", touching, f"touches the reserved range [{lo}, {hi}) of pool {pool.name!r}"
        )


def _check_capacity(problem: Problem, plan: Plan, pool: Pool, members: Bools) -> None:
    """The pool's size must be within its capacity, and be what the plan states."""
    ends = plan.offsets + problem.size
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


def _check_conflicts(problem: Problem, plan: Plan, conflicts: Pairs) -> None:
    """The two sides of a conflict must share no byte, whatever their lifetimes."""
    if not problem.conflicts:
        return
    owner, lo, hi = conflicts
    lo, hi, pool = plan.offsets[owner] + lo, plan.offsets[owner] + hi, plan.pool_index[owner]
    share_bytes = (pool[0] == pool[1]) & (np.maximum(lo[0], lo[1]) < np.minimum(hi[0], hi[1]))
    for pair in np.flatnonzero(share_bytes & (owner[0] != owner[1])):
        a, b = map(problem.columns.name, owner[:, pair])
        raise InvalidPlan(
            f"Buffers {a!r} and {b!r} are declared to conflict, but share bytes "
            f"[{lo[:, pair].max()}, {hi[:, pair].min()}).",
            "conflict",
            (a, b),
        )


def _check_read_only(problem: Problem, plan: Plan, members: Bools) -> None:
    """A read-only buffer must share no byte with any other, at any step."""
    if not np.count_nonzero(problem.columns.read_only & members):
        return
    rows = members.nonzero()[0]
    rows = rows[np.argsort(plan.offsets[rows], kind="stable")]
    lo, constant = plan.offsets[rows], problem.columns.read_only[rows]
    hi = lo + problem.size[rows]
    # In order of offset, nothing may start inside a read-only buffer, nor such a buffer inside anything.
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


def _check_lifetimes(problem: Problem, plan: Plan, pool: Pool, members: Bools, statement: Statement) -> None:
    """No two buffers may hold one byte at one step, unless a hand-over between them allows it."""
    if not problem.timeline:
        return
    held = _held_rectangles(problem, plan, members, statement)
    excused = np.empty((2, 0), np.int64)
    if problem.in_place or problem.overlaps:
        excused = np.hstack([_excused_by_in_place(plan, statement), _excused_by_overlaps(plan, statement)])
    if collision := first_collision(held, excused, len(problem)):
        pair = list(collision)
        a, b = map(problem.columns.name, held.owner[pair])
        lo, hi = held.lo[pair].max(), held.hi[pair].min()
        raise InvalidPlan(
            f"Buffers {a!r} and {b!r} overlap: both hold bytes [{lo}, {hi}) "
            f"of pool {pool.name!r} {during((held.start[pair].max(), held.stop[pair].min()))}.",
            "overlap",
            (a, b),
        )


def _excused_by_in_place(plan: Plan, statement: Statement) -> Ints:
    """Return the pairs of rows whose `in_place` rule is used: output and input start at one offset."""
    owner, lo, _ = statement.in_place
    output, source = plan.offsets[owner] + lo
    return owner.compress(output == source, axis=1)


def _excused_by_overlaps(plan: Plan, statement: Statement) -> Ints:
    """Return the pairs of rows whose `overlaps` rule is kept: the input starts `lead` or more above."""
    owner, lo, _ = statement.overlaps
    output, source = plan.offsets[owner] + lo
    return owner.compress(source - output >= statement.leads, axis=1)


def _held_around_gaps(problem: Problem) -> Iterator[Extent]:
    """Yield what the buffers with gaps hold: every byte between the gaps, and `keep` during them."""
    columns = problem.columns
    for row, gaps in columns.gaps.items():
        size, step = columns.size.item(row), columns.start.item(row)
        for gap in gaps:
            yield row, 0, size, step, gap.start
            if gap.keep:
                yield row, *gap.keep, gap.start, gap.stop
            step = gap.stop
        yield row, 0, size, step, columns.stop.item(row)


def _held_rectangles(problem: Problem, plan: Plan, members: Bools, statement: Statement) -> Rectangles:
    """Return the bytes of one pool that buffers and their views hold, and when."""
    columns, whole = problem.columns, members
    if columns.gaps:
        whole = members.copy()
        whole[list(columns.gaps)] = False
    owner = whole.nonzero()[0]
    lo = plan.offsets[owner]
    table = [owner, lo, lo + columns.size[owner], columns.start[owner], columns.stop[owner]]
    if columns.gaps or statement.views:
        extra = chain(_held_around_gaps(problem), statement.views.values())
        owner, lo, hi, start, stop = np.fromiter(chain.from_iterable(extra), np.int64).reshape(-1, 5).T
        covered = whole[owner] & (start >= columns.start[owner]) & (stop <= columns.stop[owner])
        counts = members[owner] & (lo < hi) & (start < stop) & ~covered
        more = owner, plan.offsets[owner] + lo, plan.offsets[owner] + hi, start, stop
        table = [np.concatenate([a, b[counts]]) for a, b in zip(table, more, strict=True)]
    return Rectangles(*table)


def _check_cost_and_bounds(plan: Plan, cost: int) -> None:
    """The plan must state its true cost, and bounds and a status that it does not contradict itself."""
    if plan.cost != cost:
        raise InvalidPlan(f"The plan costs {cost:,}, not the stated {plan.cost:,}.", "cost")
    if plan.cost_bound > cost or (plan.cost_bound == cost and plan.lower_bound > plan.peak):
        raise InvalidPlan("The plan is better than the lower bound that it states.", "bound")
    if plan.status == "optimal" and (plan.cost_bound, plan.lower_bound) != (cost, plan.peak):
        raise InvalidPlan("The plan is stated to be optimal, but does not meet its bounds.", "bound")


def _check_views(problem: Problem, plan: Plan, statement: Statement) -> None:
    """A view that the plan places must be where its parent puts it."""
    for name, claimed in plan.view_claims.items():
        if name not in statement.views:
            raise InvalidPlan(f"The plan places {name!r}, which the problem does not have.", "view", (name,))
        owner, lo, *_ = statement.views[name]
        pool, offset = problem.pools[plan.pool_index[owner]].name, plan.offsets.item(owner) + lo
        if tuple(claimed) != (pool, offset):
            raise InvalidPlan(
                f"View {name!r} is stated to be at offset {claimed.offset} of pool {claimed.pool!r}, "
                f"but its parent puts it at offset {offset} of pool {pool!r}.",
                "view",
                (name,),
            )
