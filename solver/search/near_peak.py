"""Searches only the buffers near the peak, for a bound or to pack the others around them.

Few sections come near the peak, and everywhere else there is slack to waste, if only a gap is left
for the bulkiest buffers. The buffers that are searched are called the core.
"""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.clock import Checkpoint
from memplan.heuristics.first_fit import Placed
from memplan.heuristics.intervals import section_totals, span_totals
from memplan.heuristics.packing import Packing
from memplan.heuristics.reweighting import largest_first, weighted_length
from memplan.heuristics.skyline import place_on_skyline
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.search.driver import Descent
from memplan.solver.tuning import Tuning

_WORK_PER_BUFFER = 500  # Packing the others around a core takes about this, and is not begun with less.


class _Core:
    """The core is the buffers of the tight sections, the bulkiest of the others, and those with pins."""

    def __init__(self, packing: Packing, tuning: Tuning, least_bulk: float = 0) -> None:
        self.packing = packing
        self.load = load = section_totals(packing.first, packing.stop, packing.padded_size, packing.sections)
        self.length = weighted_length(packing, (load / load.max()) ** 16)
        self.is_tight = load >= tuning.tight_load * load.max()
        self.always = _is_bulky(packing, load, tuning.bulky_buffers, least_bulk) | (packing.pin != NONE)
        self.members = self._find_members()

    def is_within(self, most: int) -> bool:
        """Tells whether the core has at most `most` buffers, and leaves any out."""
        return len(self.members) <= min(most, len(self.always) - 1)

    def place_alone(self) -> tuple[Packing, Ints]:
        """Returns the packing of just the core, and a greedy plan for it."""
        alone = self.packing.take(self.members)
        return alone, place_on_skyline(alone, self.length[self.members]).offsets

    def place_the_rest(self, offsets: Ints, checkpoint: Checkpoint) -> Placed:
        """Packs the other buffers around the core, which has the `offsets`."""
        pin = np.full(len(self.always), NONE)
        pin[self.members] = offsets
        return place_on_skyline(self.packing._replace(pin=pin), self.length, checkpoint=checkpoint)

    def grow(self, buffers: Ints) -> None:
        """Adds the heaviest section of each of the `buffers`."""
        for first, stop in zip(self.packing.first[buffers], self.packing.stop[buffers], strict=True):
            self.is_tight[first + self.load[first:stop].argmax()] = True
        self.members = self._find_members()

    def _find_members(self) -> Ints:
        in_tight = span_totals(self.packing.first, self.packing.stop, self.is_tight) > 0
        return np.flatnonzero(in_tight | self.always)


def greedy_plans_from_the_peak(packing: Packing, tuning: Tuning, checkpoint: Checkpoint) -> Iterator[Placed]:
    """Yields the skyline's plan with the core placed first, if the core is small."""
    core = _Core(packing, tuning, tuning.least_bulk)
    if core.is_within(tuning.greedy_core_buffers):
        yield core.place_the_rest(core.place_alone()[1], checkpoint)


def plans_from_the_peak(
    packing: Packing, goal: int, context: SolveContext, budget: Budget
) -> Iterator[tuple[Ints, int]]:
    """Yields a few plans, each with a bound, until one meets `goal`. Overflowing sections join the core."""
    tuning, work_to_pack = context.tuning, _WORK_PER_BUFFER * len(packing.size)
    core = _Core(packing, tuning)
    for _ in range(tuning.near_peak_attempts):
        if not core.is_within(tuning.search_buffers) or budget.is_spent or budget.work < work_to_pack:
            return
        alone, start = core.place_alone()
        descent = Descent(alone, context, start, core.length[core.members])
        descent.run_to(goal, budget.portion(most=max(tuning.first_search_work, work_to_pack)))
        goal = max(goal, descent.refuted + 1)
        offsets, work = core.place_the_rest(descent.best, context.checkpoint)
        budget.spend(work)
        yield offsets, descent.refuted + 1
        overflowing = np.setdiff1d(np.flatnonzero(offsets + packing.size > goal), core.members)[:100]
        if not len(overflowing):
            return
        core.grow(overflowing)


def _is_bulky(packing: Packing, load: Ints, most: int, least_bulk: float) -> Bools:
    """Marks the buffers that are largest against the slack around them, since those need a gap."""
    slack = load.max() - np.maximum(load[packing.first], load[packing.stop - 1])
    bulk = packing.padded_size / (slack + packing.padded_size)
    count = min(len(bulk) // 50, most)
    is_bulky: Bools = bulk > max(least_bulk, np.partition(bulk, -count - 1)[-count - 1])
    return is_bulky


def section_bound(packing: Packing, offsets: Ints, bound: int, context: SolveContext, budget: Budget) -> int:
    """Raises `bound` by packing each of the heaviest sections alone, starting from the plan `offsets`."""
    load = section_totals(packing.first, packing.stop, packing.padded_size, packing.sections)
    for section in largest_first(load)[: context.tuning.sections_alone].tolist():
        members = np.flatnonzero((packing.first <= section) & (section < packing.stop))
        if len(members) <= context.tuning.buffers_alone:
            descent = Descent(packing.take(members), context, offsets[members])
            descent.run_to(bound, budget.portion(context.tuning.section_share))
            bound = max(bound, descent.refuted + 1)
    return bound
