"""Drives the ejection search: first until every buffer that needs a place has one, then to lower prices."""

from collections.abc import Sequence

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Floats, Ints
from memplan.heuristics.first_fit import Fit, place_in_order
from memplan.heuristics.reweighting import largest_first
from memplan.solver.assignment.ejection import new_chains, run_chains
from memplan.solver.assignment.options import Options, Prices, list_options
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.reduction.pool import Reduction

PRICE_BITS = 30
"""Prices are scaled to fit in this many bits, so that their sums do not overflow."""

_HOMELESS = 1 << (PRICE_BITS + 8)
"""A buffer that must have a place costs at least this without one, which outweighs all else in a chain."""

_WORK_PER_SLICE, _WORK_PER_ROW, _WORK_TO_SET_UP, _WORK_TO_SET_UP_OPTION = 60_000, 15, 1_000_000, 500


class EjectionSearch:
    """Holds a valid plan for some pools, each within a top, which may leave buffers outside."""

    def __init__(
        self,
        reductions: Sequence[Reduction],
        tops: Sequence[int],
        start: tuple[Ints, Ints],
        context: SolveContext,
        budget: Budget,
    ) -> None:
        """Begins with as much of `start` as is valid. That gives, by row, a pool and an offset in bytes."""
        self.context, self.random = context, context.random
        self.size = reductions[0].problem.size
        self.options: Options = list_options(reductions, tops)
        self.pool_index = np.array([each.pool_index for each in reductions])[self.options.pool]
        self.unit = np.array([each.unit for each in reductions])[self.options.pool]
        offsets = [_valid_part(*pool, *start, budget) for pool in zip(reductions, tops, strict=True)]
        self.chains = new_chains(self.options, np.concatenate(offsets), int(self.random.integers(UNLIMITED)))
        self.best = self.chains.offset.copy()
        budget.spend(_WORK_TO_SET_UP + _WORK_TO_SET_UP_OPTION * len(self.best))

    def placement(self) -> tuple[Ints, Ints]:
        """Returns, by row, the best plan's pool and offset in bytes. Both are NONE for a buffer outside."""
        pool_index, offsets = np.full((2, len(self.size)), NONE)
        chosen = np.flatnonzero(self.best != NONE)
        pool_index[self.options.row[chosen]] = self.pool_index[chosen]
        offsets[self.options.row[chosen]] = self.best[chosen] * self.unit[chosen]
        return pool_index, offsets

    def prices(self, of_option: Ints, outside: Ints, home: Ints | None = None) -> Prices:
        """Completes the prices. `outside` is NONE for a buffer that must have a place."""
        row, pin = self.options.row, self.options.packing.pin
        of_moving = 0 if home is None else 1 << PRICE_BITS
        home = np.where(pin == NONE, NONE if home is None else home, pin)
        homeless = _HOMELESS + (256 * _HOMELESS * (self.size / self.size.max())).astype(np.int64)
        has_options = np.diff(self.options.row_begin) > 0
        outside = np.where(outside == NONE, homeless, outside) * has_options
        least, second = outside.copy(), outside.copy()
        np.minimum.at(least, row, of_option + of_moving * (home == NONE))
        np.minimum.at(second, row, np.where(of_option > least[row], of_option, UNLIMITED))
        regret = np.where(second[row] > of_option, second[row], outside[row]) - of_option
        return Prices(of_option, outside, least, regret, home, of_moving)

    def lower(
        self, prices: Prices, budget: Budget, patience: float = np.inf, enough: float = 0, heat: float = 0
    ) -> bool:
        """Returns whether it found a place for every buffer that needs one.

        It then goes on until the prices are `enough` above their least. It gives up once `patience` work
        brings no gain. At first, a chain may lose up to `heat` times what a typical buffer could gain. As in
        simulated annealing, that falls to nothing with the budget.
        """
        tuning, excess = self.context.tuning, self._excess(prices)
        lowest, idle, spent = excess.sum(), 0, 0
        work, seconds, all_placed = budget.work, budget.seconds, excess.max() < _HOMELESS / 2
        with self.context.interruptible():
            while (lowest > enough or not all_placed) and idle < patience and not budget.is_spent:
                is_homeless = excess >= _HOMELESS / 2
                rows = self.random.permutation(np.flatnonzero(is_homeless if is_homeless.any() else excess))
                left = budget.work / work if work < np.inf else budget.seconds / seconds
                tolerance = (1 if is_homeless.any() else heat * left) * float(np.median(excess[rows]))
                most = min(max(tuning.shortest_slice, 100 * len(excess), spent // 50), tuning.longest_slice)
                done = run_chains(self.options, prices, self.chains, rows, tolerance, most)
                done += _WORK_PER_SLICE + _WORK_PER_ROW * len(excess)
                budget.spend(done)
                excess, spent, idle = self._excess(prices), spent + done, idle + done
                if excess.sum() < lowest:
                    self.best, lowest, idle = self.chains.offset.copy(), excess.sum(), 0
                    all_placed = excess.max() < _HOMELESS / 2
                self.context.report("local search")
        return bool(all_placed)

    def _excess(self, prices: Prices) -> Floats:
        """Returns, by row, how much more it costs now than it would at best."""
        choice = self.chains.choice
        has_moved = self.chains.offset[choice] != prices.home[choice]
        inside = prices.of_option[choice] + prices.of_moving * has_moved
        return (np.where(choice == NONE, prices.outside, inside) - prices.least).astype(float)


def _valid_part(reduction: Reduction, top: int, pool_index: Ints, offsets: Ints, budget: Budget) -> Ints:
    """Places one pool's buffers: first all that can stay at their offsets, and then others where they fit."""
    packing, preferred = reduction.with_handovers.packing, reduction.hints(offsets)
    inside = np.flatnonzero(pool_index[reduction.rows] == reduction.pool_index)
    ends = preferred + packing.size
    staying = inside[(preferred[inside] != NONE) & (ends[inside] <= top)]
    # In this order, one that cannot stay lands above all those still to come, and so displaces none of them.
    tried = place_in_order(packing, staying[largest_first(ends[staying])], Fit.ON_TOP, preferred=preferred)
    budget.spend(tried.work)
    kept = np.where((tried.offsets == preferred) & (preferred != NONE), preferred, packing.pin)
    if not np.any(kept[inside] == NONE):
        return kept
    order = inside[np.lexsort((-packing.size[inside], kept[inside] == NONE))]
    placed = place_in_order(packing, order, capacity=top, preferred=kept)
    budget.spend(placed.work)
    return placed.offsets
