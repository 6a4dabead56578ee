"""Turns segments into the buffers of an ordinary problem, which `solve` can then give offsets."""

from collections import Counter, defaultdict
from itertools import compress, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.solver.model.buffers import make_columns
from memplan.solver.model.errors import MAX_STEP, MIN_STEP
from memplan.solver.model.moves import MovePlan, Segment
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.moves.uses import Layout, Scratchpad, resident, runs


class Places(NamedTuple):
    """This table has one row for each segment."""

    row: Ints  # the buffer's row in the problem
    start: Ints
    stop: Ints
    pool: Ints  # NONE if it may be any that the buffer can use
    offset: Ints  # NONE if it is still to be chosen


def joined(*tables: Places) -> Places:
    return Places(*map(np.concatenate, zip(*tables, strict=True)))


def stays(pad: Scratchpad, keep: Bools, offset: Ints | None = None) -> Places:
    """List the segments in the backed pool. Without offsets by use, only pins are fixed."""
    uses = pad.uses
    head, tail = runs(keep, resident(uses, keep) if offset is None else offset != NONE)
    start, stop = pad.steps[uses.begin[head]], pad.steps[uses.end[tail]]
    at = (uses.pin if offset is None else offset)[head]
    return Places(uses.row[head], start, stop, np.full(len(head), pad.pool), at)


def homes(pad: Scratchpad, layout: Layout | None) -> Places:
    """List the places needed in the backing pool. Without a layout, list those that every plan needs."""
    problem, uses = pad.problem, pad.uses
    start, stop = np.full(len(problem), MAX_STEP), np.full(len(problem), MIN_STEP)
    if layout is not None:
        direct, evicted = layout.offset == NONE, (uses.reload > 0) & ~layout.keep
        after = pad.steps[uses.end]  # This is the step after each use.
        leaves, returns = evicted | direct, np.roll(evicted, 1) | direct
        np.minimum.at(start, uses.row[leaves], (after - direct)[leaves])
        np.maximum.at(stop, uses.row[returns], after[returns])
    lasting = [row for row, each in problem.columns.usage.items() if each.starts_slow or each.ends_slow]
    lasting_here = uses.row[np.isin(uses.row, lasting)]
    start[lasting_here], stop[lasting_here] = MIN_STEP, MAX_STEP
    rows = np.flatnonzero(start < stop)
    backing = [pool.name for pool in problem.pools].index(str(problem.pools[pad.pool].backing))
    return Places(rows, start[rows], stop[rows], np.full(len(rows), backing), np.full(len(rows), NONE))


def unmoved(problem: Problem, rows: Ints) -> Places:
    """List the one place of each of these buffers, which are left to the ordinary choice of pools."""
    return Places(
        rows, problem.start[rows], problem.stop[rows], np.full(len(rows), NONE), problem.columns.offset[rows]
    )


def as_problem(problem: Problem, places: Places, *, named: bool = False) -> Problem:
    """State the problem with one buffer for each place, in the pools that they may use.

    With `named`, it is for people to read, and has every pool.
    """
    columns, rows, is_free = problem.columns, places.row, places.pool == NONE
    needed = problem.candidates[rows[is_free]].any(axis=0) | named
    needed[places.pool[~is_free]] = True
    pools = [
        replace(pool, backing=None, direct=False, prefetch=0, cost=cost)
        for pool, cost in compress(zip(problem.pools, problem.pool_costs, strict=True), needed)
    ]
    allowed = {}
    if len(pools) > 1:
        pool_names = [pool.name for pool in problem.pools]
        alone = [(name,) for name in pool_names]
        for index, (row, pool) in enumerate(zip(rows.tolist(), places.pool.tolist(), strict=True)):
            allowed[index] = (
                tuple(compress(pool_names, problem.candidates[row])) if pool == NONE else alone[pool]
            )
    in_flash = np.array([pool.read_only for pool in problem.pools])[places.pool]
    restated = make_columns(
        start=places.start,
        stop=places.stop,
        size=columns.size[rows],
        alignment=columns.alignment[rows],
        offset=places.offset,
        hint=np.where(is_free, columns.hint[rows], NONE),
        weight=columns.weight[rows] * is_free,
        read_only=columns.read_only[rows] & (is_free | in_flash),
        names=_names(problem, places) if named else None,
        groups=[columns.group(row) for row in rows.tolist()] if named else None,
        pools=allowed,
    )
    conflicts: list[tuple[str, str]] = []
    if problem.conflicts:
        names_of = defaultdict(list)
        for row, name in zip(rows.tolist(), restated.names, strict=True):
            names_of[row].append(name)
        for a, b in problem.resolved_rules.conflicts[:, :, 0].tolist():
            conflicts += product(names_of[a], names_of[b]) if a != b else ()
    return Problem(restated, pools, conflicts=conflicts, step_names=problem.step_names)


def as_segments(problem: Problem, places: Places) -> list[Segment]:
    """List the places by buffer, and then by time."""
    order, pools = np.lexsort((places.start, places.row)), [pool.name for pool in problem.pools]
    table, names = zip(*(column[order].tolist() for column in places), strict=True), problem.names
    return [Segment(names[row], start, stop, pools[pool], offset) for row, start, stop, pool, offset in table]


def as_plan(plan: MovePlan) -> Plan:
    """Restate a plan with moves as one that has a buffer for each segment, for reports and pictures."""
    problem = plan.problem
    pools = {pool.name: index for index, pool in enumerate(problem.pools)}
    table = [(problem.rows[s.buffer], s.start, s.stop, pools[s.pool], s.offset) for s in plan.segments]
    places = Places(*np.array(table, np.int64).reshape(-1, 5).T)
    restated = as_problem(problem, places._replace(offset=np.full(len(table), NONE)), named=True)
    return Plan.from_offsets(restated, places.offset, places.pool)


def _names(problem: Problem, places: Places) -> list[str]:
    """Name each place after its buffer. Where a buffer has several, add the pool and the step."""
    counts, taken, names = Counter(places.row.tolist()), set(problem.names), []
    for row, start, pool in zip(
        places.row.tolist(), places.start.tolist(), places.pool.tolist(), strict=True
    ):
        name = problem.names[row]
        if counts[row] > 1:
            is_backed = problem.pools[pool].backing is not None
            name += f" at step {start}" if is_backed else f" in {problem.pools[pool].name}"
            while name in taken:
                name += "'"
            taken.add(name)
        names.append(name)
    return names
