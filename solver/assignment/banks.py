"""Packs equally cheap pools as one, laid end to end, so that the engines of one pool also choose the bank."""

import math
from functools import partial

import numpy as np
from msgspec.structs import replace

from memplan.heuristics.arrays import NONE, Ints
from memplan.solver.assignment.greedy import fill_pools, keep_placed
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.packing import pack_pools
from memplan.solver.budget import Budget
from memplan.solver.model.pools import Pool, capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.placement import portfolio as placement
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.instance import Instance

_LONGEST = 1 << 48
"""The joined pool must stay well within the limits on a problem's numbers."""


def fill_banks(best: Incumbent, budget: Budget) -> None:
    """Looks for a plan in which nothing spills from the banks. Buffers of other pools stay where they are."""
    assert best.plan is not None
    instance, problem, context = best.instance, best.problem, best.context
    cheapest = instance.cheapest_pools() & instance.occupied[:, None]
    banks = np.flatnonzero(cheapest[cheapest.sum(axis=1) > 1].any(axis=0))
    rows = np.flatnonzero(cheapest[:, banks].any(axis=1))
    if not len(banks) or not problem.candidates[rows][:, banks].all():
        return
    starts = _starts(problem, banks, rows)
    if starts[-1] > _LONGEST:
        return
    pools = list(problem.pools)
    pools[banks[0]] = _joined([pools[index] for index in banks], starts)
    reduction = Instance(problem.replace(pools=pools), context.tuning).reduce(int(banks[0]), rows)
    state = PoolState(reduction, context, np.full(len(problem), NONE))
    pack_pools([state], placement.auto, context, budget, minimize=False)
    address = state.offsets * reduction.unit
    bank = np.searchsorted(starts[:-1], address, side="right") - 1
    pool_index, offsets = best.plan.pool_index.copy(), best.plan.offsets.copy()
    pool_index[reduction.rows] = banks[bank]
    offsets[reduction.rows] = np.where(address < starts[-1], address - np.array(starts)[bank], NONE)
    fill_pools(best, partial(keep_placed, pool_index, offsets), state.engine)


def _starts(problem: Problem, banks: Ints, rows: Ints) -> list[int]:
    """Returns each bank's offset in the joined pool, and a last one past them all.

    A wall of at least a byte parts two banks. Its width keeps alignments, and the factor common to the sizes.
    """
    alignments = {each for index in banks for each in np.unique(problem.alignment_in(index)[rows]).tolist()}
    period = math.lcm(int(np.gcd.reduce(problem.size[rows])), *alignments)
    pools, starts = [problem.pools[index] for index in banks], [0]
    for pool, following in zip(pools, [*pools[1:], pools[0]], strict=True):
        earliest = starts[-1] + capacity_of(pool) + 1
        starts.append(earliest + (following.base - pools[0].base - earliest) % period)
    return starts


def _joined(banks: list[Pool], starts: list[int]) -> Pool:
    reserved, end = [], 0
    for bank, start in zip(banks, starts, strict=False):
        room = capacity_of(bank) - capacity_of(bank) % bank.alignment
        reserved += [
            (end, start),
            *((start + lo, start + min(hi, room)) for lo, hi in bank.reserved if lo < room),
        ]
        end = start + room
    return replace(banks[0], capacity=end, reserved=[(lo, hi) for lo, hi in reserved if lo < hi])
