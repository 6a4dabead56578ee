"""Stacks the buffers of one section in an order that wastes little on their alignments.

A full section has a plan only if each widely aligned buffer lands on a sum of sizes that happens to suit it.
A depth-first search seldom meets such sums. This beam search (Lowerre, 1976) tries many orders side by side,
and keeps those that have placed the most awkward buffers.
"""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import NONE, Floats, Ints
from memplan.heuristics.intervals import section_totals
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget

_WORK_PER_LEVEL, _WORK_PER_CHILD = 100_000, 35
_FIRST_WIDTH, _MOST_WIDTH = 200, 3_200
_MOST_BUFFERS = 100  # The work grows with the square of their count.


def stacks_of_the_peak(packing: Packing, top: int, seed: int, budget: Budget) -> Iterator[Ints]:
    """Yields pins that put the heaviest section's buffers under `top`, from ever wider beams."""
    peak = section_totals(packing.first, packing.stop, packing.padded_size, packing.sections).argmax()
    members = np.flatnonzero((packing.first <= peak) & (peak < packing.stop))
    section, length = packing.take(members), (packing.stop - packing.first)[members]
    random, width = np.random.default_rng(seed), _FIRST_WIDTH
    while len(members) <= _MOST_BUFFERS and not budget.is_spent:
        # A buffer that fits almost anywhere is worth keeping, to make up a later sum. One that lives long
        # should go low, where it splits no gap at other times.
        merit = np.log2(section.alignment / section.alignment.min()) + random.random(len(members)) / 5
        merit += 2 * random.random() * np.log1p(length) / np.log1p(length.max())
        if (offsets := _stack(section, top, merit, width, budget)) is None:
            width = min(2 * width, _MOST_WIDTH)
        else:
            pin = np.full(len(packing.size), NONE)
            pin[members] = offsets
            yield pin


def _stack(section: Packing, top: int, merit: Floats, width: int, budget: Budget) -> Ints | None:
    """Returns offsets under `top` for buffers that are all live together, or None if it finds none."""
    size, count = section.padded_size, len(section.size)
    spare = top + int((size - section.size).max()) - int(size.sum())
    offsets = np.full((1, count), NONE)
    height, waste, score = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1)
    for _ in range(count):
        budget.spend(_WORK_PER_LEVEL + _WORK_PER_CHILD * offsets.size)
        gap = (section.phase - height[:, None]) % section.alignment
        fits = (
            (offsets == NONE)
            & (gap <= spare - waste[:, None])
            & (height[:, None] + gap <= top - section.size)
        )
        parent, buffer = fits.nonzero()
        if not len(parent) or budget.is_spent:
            return None
        gap = gap[parent, buffer]
        score = score[parent] + merit[buffer] - merit.max() * gap / (spare + 1)
        # Orders that have placed the same buffers with the same waste have the same score, and one will do.
        kept = np.unique(score.round(9), return_index=True)[1][-width:]
        parent, buffer, gap, score = parent[kept], buffer[kept], gap[kept], score[kept]
        offsets, level = offsets[parent], height[parent] + gap
        offsets[np.arange(len(kept)), buffer] = level
        height, waste = level + size[buffer], waste[parent] + gap
    stacked: Ints = offsets[-1]
    return stacked
