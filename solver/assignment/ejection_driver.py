"""Drives the ejection search: first until every buffer that needs a place has one, then to lower prices."""

from collections.abc import Callable, Sequence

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

_GAIN, _FORGETTING, _CHAINS_TO_GAIN = 2, 0.05, 30
"""After this many chains in vain, a buffer gains this weight, and all lose this share of what they gained."""

_SLICE_PER_OPTION = 100
"""A slice has at least this much work for each option, so that the bookkeeping between slices stays small."""

_WORK_PER_SLICE, _WORK_PER_ROW, _WORK_TO_SET_UP, _WORK_TO_SET_UP_OPTION = 100_000, 25, 1_000_000, 500
_WORK_TO_SETTLE_POOL, _WORK_TO_SETTLE_OPTION, _WORK_TO_WEIGH_OPTION = 100_000, 100, 10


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
        self.reductions, self.tops = reductions, tops
        self.size = reductions[0].problem.size
        self.options: Options = list_options(reductions, tops)
        self.pool_index = np.array([each.pool_index for each in reductions])[self.options.pool]
        self.unit = np.array([each.unit for each in reductions])[self.options.pool]
        offsets = [_valid_part(*pool, *start, budget) for pool in zip(reductions, tops, strict=True)]
        self.chains = new_chains(self.options, np.concatenate(offsets), int(self.random.integers(UNLIMITED)))
        self.best = self.chains.offset.copy()
        self.work_to_set_up = _WORK_TO_SET_UP + _WORK_TO_SET_UP_OPTION * len(self.best)
        budget.spend(self.work_to_set_up)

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

    def fit(self, prices: Prices, budget: Budget, patience: float, everything: bool = False) -> bool:
        """Looks for a place for each buffer that needs one, or with `everything` for each one's least price.

        Returns whether it succeeded. It gives up once `patience` work brings no gain. A buffer gains weight
        while it is left out, until others give way to it. That is the breakout method (Morris, 1993).
        """
        least_trouble, weight = 1 if everything else _HOMELESS / 2, np.ones(len(self.size))

        def run_slice(excess: Floats, work: int) -> int:
            rows, first_chain = self._draw_rows(excess * (excess >= least_trouble)), self._chain_count()
            weighted = prices._replace(
                outside=(prices.outside * weight).astype(np.int64),
                regret=(prices.regret * weight[self.options.row]).astype(np.int64),
            )
            tolerance = float(np.median(excess[rows] * weight[rows]))
            work = run_chains(self.options, weighted, self.chains, rows, tolerance, work)
            attention = min(1, (self._chain_count() - first_chain) / len(rows) / _CHAINS_TO_GAIN)
            is_left_out = self._excess(prices) >= least_trouble
            weight[:] += attention * (_GAIN * is_left_out - _FORGETTING * (weight - 1))
            return work + _WORK_TO_WEIGH_OPTION * len(self.best)

        return self._search(prices, budget, patience, run_slice, lambda excess: excess.max() < least_trouble)

    def lower(
        self, prices: Prices, budget: Budget, patience: float, enough: float = 0, heat: float = 0
    ) -> None:
        """Searches until the prices are `enough` above their least, or `patience` work brings no gain.

        At first, a chain may lose up to `heat` times what a typical buffer could gain. As in simulated
        annealing, that falls to nothing with the budget.
        """
        whole_work, seconds, until_settling = budget.work, budget.seconds, float(self.work_to_set_up)

        def run_slice(excess: Floats, work: int) -> int:
            nonlocal until_settling
            rows = self._draw_rows(excess)
            left = budget.work / whole_work if whole_work < np.inf else budget.seconds / seconds
            tolerance = heat * left * float(np.median(excess[rows]))
            work = run_chains(self.options, prices, self.chains, rows, tolerance, work)
            until_settling -= work
            if until_settling > 0 or prices.of_moving:
                return work
            settling = self._settle()
            until_settling = settling / self.context.tuning.chain_settling_share
            return work + settling

        self._search(prices, budget, patience, run_slice, lambda excess: excess.sum() <= enough)

    def _search(
        self,
        prices: Prices,
        budget: Budget,
        patience: float,
        run_slice: Callable[[Floats, int], int],
        is_goal: Callable[[Floats], np.bool_],
    ) -> bool:
        """Runs slices of work from the best plan, and keeps better ones. Returns whether it met the goal."""
        if not np.array_equal(self.chains.offset, self.best):
            self.chains = new_chains(self.options, self.best, int(self.random.integers(UNLIMITED)))
        tuning, excess = self.context.tuning, self._excess(prices)
        work = min(max(tuning.shortest_slice, _SLICE_PER_OPTION * len(self.best)), tuning.longest_slice)
        lowest, idle, is_done = excess.sum(), 0, bool(is_goal(excess))
        with self.context.interruptible():
            while not is_done and idle < patience and not budget.is_spent:
                done = run_slice(excess, work) + _WORK_PER_SLICE + _WORK_PER_ROW * len(excess)
                budget.spend(done)
                excess, idle = self._excess(prices), idle + done
                if excess.sum() < lowest or is_goal(excess):
                    self.best, lowest, idle = self.chains.offset.copy(), excess.sum(), 0
                    is_done = bool(is_goal(excess))
                self.context.report("local search")
        return is_done

    def _chain_count(self) -> int:
        return int(self.chains.registers["chain"].item())

    def _draw_rows(self, excess: Floats) -> Ints:
        """Draws the rows that start chains. Those with more to gain come up more, but starve no other."""
        rows = np.flatnonzero(excess)
        chances = np.sqrt(excess[rows])
        return self.random.choice(rows, len(rows), p=chances / chances.sum())

    def _settle(self) -> int:
        """Turns each pool upside down and drops its buffers, if they then still fit. Returns the work.

        Chains never slide a stack of buffers, so free bytes end up in slivers. This gathers them at the top.
        """
        work, offsets_by_pool = (
            0,
            np.split(self.chains.offset, np.flatnonzero(np.diff(self.options.pool)) + 1),
        )
        for reduction, top, offsets in zip(self.reductions, self.tops, offsets_by_pool, strict=True):
            packing, inside = reduction.with_handovers.packing, np.flatnonzero(offsets != NONE)
            order = inside[largest_first((offsets + packing.size)[inside])]
            placed = place_in_order(packing, order, capacity=top, checkpoint=self.context.checkpoint)
            if np.array_equal(placed.offsets == NONE, offsets == NONE):
                offsets[:] = placed.offsets
            work += placed.work + _WORK_TO_SETTLE_POOL + _WORK_TO_SETTLE_OPTION * len(offsets)
        return work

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
