"""Checks a plan with moves by replaying its segments, from the statement alone, and derives its moves."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product, zip_longest
from typing import NoReturn

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidPlan, during
from memplan.solver.model.moves import MOVE_KINDS, Move, MoveKind, MovePlan, Segment, check_movable
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.model.usage import Usage
from memplan.solver.verifier.sweep import Rectangles, first_collision


def verify_moves(problem: Problem, plan: MovePlan) -> None:
    """Raise `InvalidPlan` unless the segments are valid, and the rest of the plan follows from them."""
    replayed = plan_from_segments(problem, plan.segments)
    for stated, needed in zip_longest(plan.moves, replayed.moves):
        if stated != needed:
            raise InvalidPlan(
                f"The plan lists {_described(stated)} where its segments need {_described(needed)}.",
                "moves",
                ((stated or needed).buffer,),
            )
    if plan.traffic != replayed.traffic:
        raise InvalidPlan(
            f"The plan moves {replayed.traffic:,} bytes, not the stated {plan.traffic:,}.", "traffic"
        )
    if plan.pool_sizes != replayed.pool_sizes:
        raise InvalidPlan(f"The pools take {replayed.pool_sizes}, not the stated {plan.pool_sizes}.", "size")
    if plan.traffic_bound > plan.traffic:
        raise InvalidPlan("The plan is better than the lower bound that it states.", "bound")
    if plan.status == "optimal" and plan.traffic_bound != plan.traffic:
        raise InvalidPlan("The plan is stated to be optimal, but does not meet its bound.", "bound")


def plan_from_segments(problem: Problem, segments: Iterable[Segment]) -> MovePlan:
    """Check the segments against every rule, and return the plan that they make. It claims no bound."""
    check_movable(problem)
    listed, pools = tuple(segments), {pool.name: pool for pool in problem.pools}
    by_row: list[list[Segment]] = [[] for _ in range(len(problem))]
    by_pool: dict[str, list[Segment]] = {name: [] for name in pools}
    for segment in listed:
        if segment.buffer not in problem.rows:
            _reject(segment.buffer, "complete", "is in the plan, but not in the problem")
        if segment.pool not in pools:
            _reject(segment.buffer, "pool", f"is in the unknown pool {segment.pool!r}")
        if not (MIN_STEP <= segment.start < segment.stop <= MAX_STEP and 0 <= segment.offset <= UNLIMITED):
            _reject(segment.buffer, "offset", f"has an empty or impossible segment: {segment}")
        by_row[problem.rows[segment.buffer]].append(segment)
        by_pool[segment.pool].append(segment)
    sizes = {name: _check_pool(problem, pool, by_pool[name]) for name, pool in pools.items()}
    _check_conflicts(problem, by_row)

    moves: list[Move] = []
    first_choice = problem.candidates.argmax(axis=1).tolist()
    for row, (own, size) in enumerate(zip(by_row, problem.size.tolist(), strict=True)):
        pool = problem.pools[first_choice[row]]
        if size and row in problem.columns.usage and pool.backing and problem.candidates[row].any():
            moves += _moves_of(problem, row, own, pool, pools[pool.backing])
        else:
            _check_unmoved(problem, row, own)
    rank = {kind: position for position, kind in enumerate(MOVE_KINDS)}
    moves.sort(key=lambda move: (move.step, rank[move.kind]))
    return MovePlan(problem, listed, tuple(moves), sizes, sum(move.size for move in moves))


def _reject(name: str, rule: str, fault: str) -> NoReturn:
    raise InvalidPlan(f"Buffer {name!r} {fault}.", rule, (name,))


def _described(move: Move | None) -> str:
    if move is None:
        return "no more moves"
    return (
        f"a {move.kind} of {move.buffer!r} at step {move.step} "
        f"({move.size:,} bytes, offsets {move.offset} and {move.backing_offset})"
    )


def _check_pool(problem: Problem, pool: Pool, segments: list[Segment]) -> int:
    """The segments must be aligned, inside the pool and disjoint. Return the pool's size."""
    table = np.array([(problem.rows[s.buffer], s.start, s.stop, s.offset) for s in segments], np.int64)
    table = table.reshape(-1, 4)
    table = table[problem.size[table[:, 0]] > 0]  # An empty buffer is in nobody's way.
    row, start, stop, lo = table[table[:, 3].argsort()].T.copy()
    hi, alignment = lo + problem.size[row], np.lcm(problem.columns.alignment[row], pool.alignment)
    top = hi + -hi % pool.alignment
    faults = [("alignment", (pool.base % alignment + lo) % alignment != 0, "is not aligned")]
    faults += [
        ("reserved", np.maximum(lo, a) < np.minimum(hi, b), "touches a reserved range")
        for a, b in pool.reserved
    ]
    if pool.capacity is not None:
        faults.append(("capacity", top > pool.capacity, f"passes the capacity of {pool.capacity:,}"))
    for rule, broken, fault in faults:
        for index in np.flatnonzero(broken):
            _reject(problem.names[row[index]], rule, f"{fault} at offset {lo[index]} of pool {pool.name!r}")
    held = Rectangles(np.arange(len(row)), lo, hi, start, stop)
    if len(row) > 1 and (collision := first_collision(held, np.empty((2, 0), np.int64), len(row))):
        pair = list(collision)
        a, b = (problem.names[each] for each in row[pair])
        raise InvalidPlan(
            f"Buffers {a!r} and {b!r} overlap: both hold bytes [{lo[pair].max()}, {hi[pair].min()}) "
            f"of pool {pool.name!r} {during((start[pair].max(), stop[pair].min()))}.",
            "overlap",
            (a, b),
        )
    return int(top.max(initial=0))


def _check_conflicts(problem: Problem, by_row: list[list[Segment]]) -> None:
    """The two sides of a conflict must share no byte, in any of their segments."""
    for a, b in problem.conflicts:
        rows = problem.rows[a], problem.rows[b]
        size_a, size_b = map(problem.size.item, rows)
        places = ({(segment.pool, segment.offset) for segment in by_row[row]} for row in rows)
        for (pool, at_a), (other_pool, at_b) in product(*places) if a != b else ():
            if pool == other_pool and max(at_a, at_b) < min(at_a + size_a, at_b + size_b):
                fault = f"Buffers {a!r} and {b!r} are declared to conflict, but share bytes of pool {pool!r}."
                raise InvalidPlan(fault, "conflict", (a, b))


def _check_pin(problem: Problem, row: int, segments: Sequence[Segment]) -> None:
    pin = problem.columns.offset.item(row)
    for segment in segments if pin != NONE else ():
        if segment.offset != pin:
            _reject(segment.buffer, "pin", f"is pinned at {pin}, but placed at {segment.offset}")


def _check_unmoved(problem: Problem, row: int, segments: list[Segment]) -> None:
    """A buffer that cannot move must have one segment, for its whole life, in a pool that it may use."""
    name = problem.names[row]
    if len(segments) != 1:
        _reject(name, "complete", f"cannot move, so it needs one segment, not {len(segments)}")
    segment = segments[0]
    if not problem.candidates[row, [pool.name for pool in problem.pools].index(segment.pool)]:
        _reject(name, "pool", f"is in pool {segment.pool!r}, which it may not use")
    life = (MIN_STEP, MAX_STEP) if problem.columns.read_only[row] else (problem.start[row], problem.stop[row])
    if segment.start > life[0] or segment.stop < life[1]:
        _reject(name, "absent", f"must be in its pool {during(life)}")
    _check_pin(problem, row, segments)


def _moves_of(problem: Problem, row: int, segments: list[Segment], pool: Pool, backing: Pool) -> list[Move]:
    """Return the moves of one buffer, which must have a place in the backing pool for all of them."""
    name, usage = problem.names[row], problem.columns.usage[row]
    stays = sorted(segment for segment in segments if segment.pool == pool.name)
    homes = [segment for segment in segments if segment.pool == backing.name]
    if len(homes) > 1 or len(stays) + len(homes) < len(segments):
        _reject(name, "pool", f"may have segments in {pool.name!r}, one in {backing.name!r}, and no others")
    for earlier, later in pairwise(stays):
        if later.start < earlier.stop:
            _reject(name, "twice", f"is in two places in pool {pool.name!r} at step {later.start}")
    _check_pin(problem, row, stays)
    users = problem.columns.targets.get(row, ())
    is_direct = pool.direct and (backing.targets is None or all(user in backing.targets for user in users))

    moves, size = [], problem.size.item(row)
    start, stop = (MIN_STEP, MAX_STEP) if usage.starts_slow or usage.ends_slow else (MAX_STEP, MIN_STEP)
    for step, kind, offset in _replay(name, usage, stays, pool.prefetch, is_direct):
        start, stop = min(start, step), max(stop, step + (max(1, pool.prefetch) if kind == "load" else 1))
        if kind is not None and homes:
            moves.append(Move(step, kind, name, size, pool.name, offset, backing.name, homes[0].offset))
    if start < stop and not (homes and homes[0].start <= start and stop <= homes[0].stop):
        _reject(name, "backing", f"needs a place in pool {backing.name!r} {during((start, stop))}")
    return moves


def _replay(
    name: str, usage: Usage, stays: list[Segment], prefetch: int, is_direct: bool
) -> Iterator[tuple[int, MoveKind | None, int | None]]:
    """Follow the contents through the uses, and yield the step, kind and offset of each transfer.

    A direct write that nothing reads needs its place but counts as no transfer, so it has no kind.
    """
    uses, writes, exists, done = usage.uses, set(usage.writes), usage.starts_slow, 0
    for stay in [*stays, None]:
        while done < len(uses) and (stay is None or uses[done] < stay.start):
            step, done = uses[done], done + 1
            if not is_direct:
                _reject(name, "absent", f"is used at step {step}, but is not in its pool then")
            if exists:
                yield step, "read", None
            if step in writes or not exists:
                yield step, "write" if done < len(uses) or usage.ends_slow else None, None
            exists = True
        if stay is None:
            return
        inside = uses[done : bisect_right(uses, stay.stop - 1)]
        if exists:
            if inside and inside[0] - stay.start < prefetch:
                _reject(
                    name, "prefetch", f"is used at step {inside[0]}, but loaded only at step {stay.start}"
                )
            if stay.start == MIN_STEP or stay.stop - stay.start < prefetch:
                _reject(name, "prefetch", f"is loaded for a segment that leaves the load no time: {stay}")
            yield stay.start, "load", stay.offset
        is_changed = bool(inside) and (not exists or not writes.isdisjoint(inside))
        exists, done = exists or bool(inside), done + len(inside)
        if is_changed and (done < len(uses) or usage.ends_slow):
            if stay.stop == MAX_STEP:
                _reject(name, "backing", "must reach the backing pool, but never leaves its own")
            yield stay.stop, "store", stay.offset
