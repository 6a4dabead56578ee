"""Searches only the buffers near the peak, for a bound or to pack the others around them.

Few sections come near the peak, and everywhere else there is slack to waste, if only a gap is left
for the bulkiest buffers. The buffers that are searched are called the core.
"""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.intervals import section_totals, span_totals
from memplan.heuristics.packing import Packing
from memplan.heuristics.reweighting import largest_first, weighted_length
from memplan.heuristics.skyline import place_on_skyline
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.search.driver import Descent

_WORK_PER_BUFFER = 500  # Packing the others around a core takes about this, and is not begun with less.


def plans_from_the_peak(
    packing: Packing, goal: int, context: SolveContext, budget: Budget
) -> Iterator[tuple[Ints, int]]:
    """Yields a few plans, each with a bound, until one meets `goal`. Overflowing sections join the core."""
    load = section_totals(packing.first, packing.stop, packing.padded_size, packing.sections)
    tuning = context.tuning
    length = weighted_length(packing, (load / load.max()) ** 16)
    is_tight = load >= tuning.tight_load * load.max()
    always = _is_bulky(packing, load, tuning.bulky_buffers) | (packing.pin != NONE)
    for _ in range(tuning.near_peak_attempts):
        in_core = (span_totals(packing.first, packing.stop, is_tight) > 0) | always
        members = in_core.nonzero()[0]
        if len(members) > min(tuning.search_buffers, len(in_core) - 1) or budget.is_spent:
            return
        if budget.work < _WORK_PER_BUFFER * len(in_core):
            return
        core = packing.take(members)
        descent = Descent(core, context, place_on_skyline(core, length[members]).offsets, length[members])
        most = max(tuning.first_search_work, _WORK_PER_BUFFER * len(in_core))
        descent.run_to(goal, budget.portion(most=most))
        goal = max(goal, descent.refuted + 1)
        pin = np.full(len(in_core), NONE)
        pin[members] = descent.best
        offsets, work = place_on_skyline(packing._replace(pin=pin), length, checkpoint=context.checkpoint)
        budget.spend(work)
        yield offsets, descent.refuted + 1
        overflowing = np.flatnonzero((offsets + packing.size > goal) & ~in_core)[:100]
        if not len(overflowing):
            return
        for first, stop in zip(packing.first[overflowing], packing.stop[overflowing], strict=True):
            is_tight[first + load[first:stop].argmax()] = True


def _is_bulky(packing: Packing, load: Ints, most: int) -> Bools:
    """Marks the buffers that are largest against the slack around them, since those need a gap."""
    slack = load.max() - np.maximum(load[packing.first], load[packing.stop - 1])
    bulk = packing.padded_size / (slack + packing.padded_size)
    count = min(len(bulk) // 50, most)
    is_bulky: Bools = bulk > np.partition(bulk, -count - 1)[-count - 1]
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
