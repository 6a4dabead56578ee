"""Trades the best plan for one that is nearly as good, and that keeps more buffers where they were wanted.

Hints and an earlier plan are the same wish. They differ only in how much growth the trade may cost.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.first_fit import place_in_order
from memplan.heuristics.reweighting import largest_first
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.budget import Budget
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction

_FAR_ABOVE = 1 << 59

_ROUNDS, _PROMOTION = 8, 4
"""A buffer that finds no place counts as this many times bulkier in the next of these rounds."""

Previous = Plan | Mapping[str, tuple[str, int]]
"""An earlier plan, or just the pool and offset that it gave each name."""


class Homes(NamedTuple):
    """These say, by row, where each buffer is wanted."""

    pool_index: Ints  # NONE if any pool will do
    offsets: Ints  # NONE if it has no home

    def kept_by(self, plan: Plan) -> int:
        """Counts the buffers that the plan has at their homes."""
        in_its_pool = (self.pool_index == NONE) | (self.pool_index == plan.pool_index)
        return int(np.count_nonzero(in_its_pool & (self.offsets == plan.offsets)))


def homes_of(problem: Problem, previous: Previous | None) -> Homes:
    """Matches buffers and pools to those of `previous` by name. The other buffers keep their hints."""
    homes = Homes(np.full(len(problem), NONE), problem.columns.hint.copy())
    if previous is None:
        return homes
    if isinstance(previous, Plan):
        pools = [previous.problem.pools[index].name for index in previous.pool_index.tolist()]
        previous = dict(
            zip(previous.problem.names, zip(pools, previous.offsets.tolist(), strict=True), strict=True)
        )
    if not isinstance(previous, Mapping):
        raise InvalidInput(f"previous is a {type(previous).__name__}. Give a Plan, or use read_placements.")
    position = {pool.name: index for index, pool in enumerate(problem.pools)}
    known = [(row, name) for row, name in enumerate(problem.names) if name in previous]
    if len(previous) and len(problem) and not known:
        raise InvalidInput("The previous plan has none of this problem's buffers. They are matched by name.")
    for row, name in known:
        match previous[name]:
            case (str() as pool, int() | np.integer() as offset) if 0 <= offset <= UNLIMITED:
                homes.pool_index[row], homes.offsets[row] = position.get(pool, NONE), offset
            case other:
                raise InvalidInput(
                    f"The previous plan has {other!r} for {name!r}. "
                    "Give a pool's name and an offset, 0 or more."
                )
    return homes


def keep_homes(best: Incumbent, homes: Homes, growth: float, budget: Budget) -> None:
    """Replaces the best plan by one that keeps more homes, if its cost and peak are within `growth`."""
    reference = best.plan
    assert reference is not None
    homes = homes._replace(offsets=np.where(best.instance.occupied, homes.offsets, NONE))
    wanted = np.count_nonzero(homes.offsets != NONE)
    most_cost, most_peak = (
        int(amount * (1 + Fraction(str(growth)))) for amount in (reference.cost, reference.peak)
    )
    kept = homes.kept_by(reference)
    if kept == wanted or reference.peak > _FAR_ABOVE:
        return
    for pool_index, offsets in _plans_near(best, homes, most_peak - reference.peak, budget):
        plan = best.plan_of(offsets, pool_index)
        if plan.cost <= most_cost and plan.peak <= most_peak and homes.kept_by(plan) > kept:
            best.replace_plan(plan, "hints")
            kept = homes.kept_by(plan)
            if wanted - kept <= best.context.tuning.few_moves or budget.is_spent:
                return


def _in_finest_units(problem: Problem) -> Problem:
    """Returns the problem with one byte reserved far above every plan, so that its unit is the finest.

    Otherwise the unit would be the factor common to the sizes, which a home need not be a multiple of.
    """
    pools = [replace(pool, reserved=(*pool.reserved, (_FAR_ABOVE, _FAR_ABOVE + 1))) for pool in problem.pools]
    return problem.replace(pools=pools)


def _bulkiest_first(
    reductions: Sequence[Reduction], tops: Sequence[int], pool_index: Ints, homes: Ints, budget: Budget
) -> Ints:
    """Returns offsets, by row, for which a buffer keeps its home unless a bulkier one has taken it.

    A bulky buffer that has lost its home must displace too many others for an ejection chain to place it.
    """
    offsets = np.full(len(homes), NONE)
    for reduction, top in zip(reductions, tops, strict=True):
        packing = reduction.with_handovers.packing
        inside = np.flatnonzero(pool_index[reduction.rows] == reduction.pool_index)
        bulk = (packing.stop - packing.first) * packing.size.astype(float)
        for _ in range(_ROUNDS):
            order = inside[largest_first(bulk[inside])]
            placed = place_in_order(packing, order, capacity=top, preferred=reduction.hints(homes))
            budget.spend(placed.work)
            left_out = inside[placed.offsets[inside] == NONE]
            if not len(left_out) or budget.is_spent:
                break
            bulk[left_out] *= _PROMOTION
        inside = inside[placed.offsets[inside] != NONE]
        offsets[reduction.rows[inside]] = placed.offsets[inside] * reduction.unit
    return offsets


def _plans_near(best: Incumbent, homes: Homes, slack: int, budget: Budget) -> Iterator[tuple[Ints, Ints]]:
    """Yields pools and offsets, each time from a start or within limits that probably keep fewer homes."""
    from memplan.solver.assignment.ejection_driver import EjectionSearch

    problem, tuning, reference = best.problem, best.context.tuning, best.plan
    instance = Instance(_in_finest_units(problem), tuning)
    assert reference is not None
    is_free = (problem.columns.offset == NONE) & (homes.pool_index != NONE)
    may_go_home = is_free & instance.candidates[np.arange(len(problem)), homes.pool_index]
    home_pool = np.where(may_go_home, homes.pool_index, reference.pool_index)
    has_home = (homes.offsets != NONE) & (may_go_home | ~is_free)
    at_home = home_pool, np.where(has_home, homes.offsets, NONE)
    capacities = [capacity_of(pool) for pool in problem.pools]
    sizes = [size + slack * size // max(1, reference.peak) for size in reference.pool_sizes.values()]
    sizes = list(map(min, sizes, capacities))
    attempts = [
        (sizes, home_pool, at_home, False),
        (sizes, home_pool, at_home, True),
        (sizes, reference.pool_index, (reference.pool_index, reference.offsets), False),
    ]
    if len(problem.pools) > 1:  # The earlier plan may share the bytes among the pools in another way.
        attempts.insert(0, (capacities, home_pool, at_home, False))
    for position, (limits, pools, start, by_bulk) in enumerate(attempts):
        reductions = instance.reductions(
            (pools == index) | (reference.pool_index == index) for index in range(len(limits))
        )
        if not reductions:
            return
        tops = [each.top_within(min(limits[each.pool_index], _FAR_ABOVE)) for each in reductions]
        portion = budget.portion(1 if position == len(attempts) - 1 else tuning.replanning_attempt_share)
        if by_bulk:
            start = pools, _bulkiest_first(reductions, tops, *start, portion)
        search = EjectionSearch(reductions, tops, start, best.context, portion)
        row = search.options.row
        is_home = (
            has_home[row] & (home_pool[row] == search.pool_index) & (homes.offsets[row] % search.unit == 0)
        )
        home = np.where(is_home, homes.offsets[row] // search.unit, NONE)
        prices = search.prices(np.zeros_like(row), np.full(len(problem), NONE), home)
        if search.fit(prices, portion, tuning.replanning_patience):
            search.lower(prices, portion, tuning.replanning_patience)
            yield search.placement()
