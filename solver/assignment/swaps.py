"""Brings more weight into a full pool by local search: it swaps buffers in and out, and packs again."""

from functools import partial

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Floats, Ints
from memplan.heuristics.intervals import section_totals, span_totals
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.search.driver import FROM_BEST
from memplan.solver.search.kernel import FOUND, advance
from memplan.solver.search.state import lay_out, new_search

_WORK_PER_BUFFER = 40_000
_WORK_PER_PROPOSAL = 60_000
_PROPOSALS = 300
_SHORTLIST = 6


class Swaps:
    """Chooses which buffers are in the pool. One that must be has more `gain` than all others together."""

    def __init__(self, packing: Packing, gain: Floats, capacity: int, context: SolveContext) -> None:
        self.packing = packing
        self.gain = gain
        self.capacity = capacity
        self.context = context
        self.random = np.random.default_rng(context.seed)

    def improve(self, offsets: Ints, budget: Budget) -> Ints:
        """Returns a plan that gains more than `offsets`, which fits and has NONE for the buffers outside."""
        failures = 0
        while failures <= 2 * np.count_nonzero(offsets == NONE) and not budget.is_spent:
            proposals = self._proposals(offsets != NONE, budget)
            if not proposals:
                failures += 1
                continue
            seeds = self.random.integers(1 << 62, size=len(proposals)).tolist()
            jobs = [partial(self._pack, offsets, *trial) for trial in zip(proposals, seeds, strict=True)]
            results = self.context.side_by_side(jobs)
            budget.spend(max(work for _, work in results))
            packed = [plan for plan, _ in results if plan is not None]
            offsets, failures = (packed[0], 0) if packed else (offsets, failures + 1)
        return offsets

    def _proposals(self, inside: Bools, budget: Budget) -> list[Bools]:
        """Returns one choice of buffers for each stream, the best of a few random swaps that gain."""
        packing = self.packing
        excess = (
            section_totals(packing.first, packing.stop, packing.padded_size * inside, packing.sections)
            - self.capacity
        )
        outside = np.flatnonzero(~inside & (self.gain > 0))
        found = []
        for buffer in self.random.permutation(outside)[:_PROPOSALS].tolist():
            budget.spend(_WORK_PER_PROPOSAL)
            gained, choice = self._make_room(buffer, inside.copy(), excess.copy())
            if gained > 0:
                found.append((gained, choice))
            if len(found) == max(_SHORTLIST, self.context.streams):
                break
        return [choice for _, choice in sorted(found, key=lambda swap: -swap[0])[: self.context.streams]]

    def _make_room(self, buffer: int, inside: Bools, excess: Ints) -> tuple[float, Bools]:
        """Brings `buffer` in, and moves out what relieves the overload most cheaply, with some noise."""
        first, stop, size = self.packing.first, self.packing.stop, self.packing.padded_size
        excess[first[buffer] : stop[buffer]] += size[buffer]
        gained = self.gain[buffer]
        while gained > 0 and (worst := excess.max()) > 0:
            section = excess.argmax()
            live = np.flatnonzero(inside & (first <= section) & (section < stop))
            if not len(live):
                return 0, inside
            relief = np.minimum(size[live], worst) * span_totals(first[live], stop[live], excess > 0)
            leaving = live[np.argmin(self.gain[live] / relief * (1 + self.random.random(len(live))))]
            inside[leaving] = False
            excess[first[leaving] : stop[leaving]] -= size[leaving]
            gained -= self.gain[leaving]
        inside[buffer] = True
        return gained, inside

    def _pack(self, offsets: Ints, inside: Bools, seed: int) -> tuple[Ints | None, int]:
        members = inside.nonzero()[0]
        part = self.packing.take(members)
        layout = lay_out(part, (part.stop - part.first).astype(float))
        search = new_search(part, np.where(offsets == NONE, self.capacity // 2, offsets)[members], seed)
        verdict, work = advance(
            part, layout, search, self.capacity, FROM_BEST, _WORK_PER_BUFFER * len(members)
        )
        packed = np.full(len(offsets), NONE)
        packed[members] = search.offset
        return (packed if verdict == FOUND else None), work + 5 * _WORK_PER_PROPOSAL
