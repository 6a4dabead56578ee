"""Lets CP-SAT place again the buffers around the highest one, on problems too large for one model.

This is large neighbourhood search (Shaw, 1998).
"""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.cpsat.models import lower_top
from memplan.solver.reduction.pool import Reduction

_FEWEST_FREE, _MOST_FREE = 12, 200
_MOST_FIXED = 1_000
_WORK_PER_FREE_BUFFER = 2_000_000


def lower_peaks(
    reduction: Reduction, offsets: Ints, goal: int, context: SolveContext, budget: Budget
) -> Iterator[Ints]:
    """Yields plans with ever fewer buffers at the top. A neighbourhood that does not help is doubled."""
    packing, offsets, count = reduction.with_handovers.packing, offsets.copy(), _FEWEST_FREE
    while (top := packing.top(offsets)) > goal and count <= _MOST_FREE and not budget.is_spent:
        free = _around(packing, int(np.argmax(offsets + packing.size)), count)
        meets = (packing.first < packing.stop[free].max()) & (packing.stop > packing.first[free].min())
        members = np.union1d(meets.nonzero()[0], packing.separations.partners_of(free))
        if len(members) > len(free) + _MOST_FIXED:
            return
        # Fixed buffers get a size of 0, so that only the free ones count towards the top.
        part, is_free = packing.take(members), np.isin(members, free)
        part = part._replace(pin=np.where(is_free, part.pin, offsets[members]), size=part.size * is_free)
        window = reduction.restated(part, is_exact=False, rows=reduction.rows[members])
        portion = budget.portion(most=_WORK_PER_FREE_BUFFER * count)
        found = lower_top(window, offsets[members], goal, context, portion, hinted=True).offsets
        if found is None or part.top(found) >= top:
            count *= 2
            continue
        offsets[members], count = found, _FEWEST_FREE
        yield offsets


def _around(packing: Packing, highest: int, count: int) -> Ints:
    """Returns the highest buffer and the unpinned ones whose lifetimes lie closest to its own."""
    first, stop = packing.first[highest], packing.stop[highest]
    distance = np.maximum(np.abs(packing.first - first), np.abs(packing.stop - stop))
    near = np.argsort(distance + packing.sections * (packing.pin != NONE), kind="stable")[:count]
    return np.union1d(near, [highest])
