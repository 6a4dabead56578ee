"""This module repeats a greedy placement, each time giving priority to what overflowed the time before.

That is squeaky-wheel optimisation (Joslin and Clements, "'Squeaky Wheel' Optimization", 1999).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Floats, Ints
from memplan.heuristics.clock import Checkpoint, no_checkpoint
from memplan.heuristics.first_fit import Placed, place_in_order
from memplan.heuristics.intervals import section_totals, span_totals
from memplan.heuristics.packing import Packing
from memplan.heuristics.skyline import place_on_skyline

_OVERHEAD, _PER_BUFFER = 60_000, 60
"""The Python and NumPy calls around one run count as this much work: a fixed part, and a part per buffer."""

_RUNS_PER_SETTLING = 4


def skyline_runs(
    packing: Packing, goal: int, seed: int, stream: int = 0, checkpoint: Checkpoint = no_checkpoint
) -> Iterator[Placed]:
    """Yields skyline plans without end. Sections that overflow `goal` gain weight for the next run."""
    first, stop = packing.first, packing.stop
    length, size = (stop - first).astype(float), packing.padded_size.astype(float)

    def run(priority: Floats) -> Placed:
        offsets, work = place_on_skyline(packing, priority, checkpoint=checkpoint)
        return Placed(offsets, work + _OVERHEAD + _PER_BUFFER * len(offsets))

    # The first runs use fixed priorities, which differ between odd and even streams.
    yield run(length + size / (size.max() + 1) if stream % 2 else length * size)
    load = section_totals(first, stop, packing.padded_size, packing.sections)
    tightness = load / load.max()
    for power in (16,) if stream % 2 else (2, 128):
        yield run(weighted_length(packing, tightness**power))
    random = np.random.default_rng([seed, stream])
    weight = tightness**8
    while True:
        priority = weighted_length(packing, weight) * size ** (0, 0.25, 0.5, 1)[random.integers(4)]
        if noise := (0, 0.05, 0.3)[random.integers(3)]:
            priority *= np.exp(noise * random.standard_normal(len(size)))
        placed = run(priority)
        yield placed
        excess = np.clip(placed.offsets + packing.size - max(goal, load.max()), 0, packing.padded_size)
        overflow = section_totals(first, stop, excess, packing.sections)
        weight *= 1 + overflow / max(1, overflow.max())
        weight = np.maximum(weight / weight.max(), 1e-12)


def first_fit_runs(
    packing: Packing, goal: int, seed: int, stream: int = 0, checkpoint: Checkpoint = no_checkpoint
) -> Iterator[Placed]:
    """Yields first-fit plans without end. Buffers that end above `goal` move forward in the next order."""
    size, length = packing.padded_size.astype(float), packing.stop - packing.first
    earliest, latest = np.linspace(2, 1, len(size)), np.linspace(1, 2, len(size))
    openings = (size * length**0.1, earliest, size * length) if stream % 2 else (size, latest)
    random = np.random.default_rng([seed, stream])
    best_top, best_priority = UNLIMITED, size
    for run in range(UNLIMITED):
        priority = openings[run] if run < len(openings) else best_priority
        for _ in range(1 if run < len(openings) else 8):
            offsets, work = place_in_order(packing, largest_first(priority), checkpoint=checkpoint)
            yield Placed(offsets, work + _OVERHEAD + 2 * _PER_BUFFER * len(offsets))
            if packing.top(offsets) <= best_top:
                best_top, best_priority = packing.top(offsets), priority
            over = offsets + packing.size > goal
            priority = priority * np.exp(random.random(len(size)) * (over + 0.1) * random.random())
            priority /= priority.max()


def settled_runs(packing: Packing, runs: Iterator[Placed], checkpoint: Checkpoint) -> Iterator[Placed]:
    """Yields `runs` and, after every few, the plans that come from compacting the best of those few."""
    while True:
        batch = []
        for placed in islice(runs, _RUNS_PER_SETTLING):
            batch.append(placed.offsets)
            yield placed
        yield from _settling(packing, min(batch, key=packing.top), checkpoint)


def _settling(packing: Packing, offsets: Ints, checkpoint: Checkpoint) -> Iterator[Placed]:
    """Turns a plan upside down and drops each buffer into the lowest gap, for as long as the top falls.

    With plain rectangles the top cannot rise, and the gaps that a skyline leaves get filled.
    """
    top = UNLIMITED
    while packing.top(offsets) < top:
        top = packing.top(offsets)
        offsets, work = place_in_order(
            packing, largest_first(offsets + packing.padded_size), checkpoint=checkpoint
        )
        yield Placed(offsets, work + _OVERHEAD + 3 * _PER_BUFFER * len(offsets))


def weighted_length(packing: Packing, weight: Floats) -> Floats:
    """Returns the total weight of each buffer's sections, plus a little so that the longer wins a tie."""
    return span_totals(packing.first, packing.stop, weight) + 1e-12 * (packing.stop - packing.first)


def largest_first(key: Ints | Floats) -> Ints:
    return np.argsort(-key, kind="stable")


def from_hints(packing: Packing, hints: Ints) -> Placed:
    """Places each buffer at its hint if that is free, lowest first, and fits the others around them."""
    order = np.lexsort((-packing.padded_size, hints, hints == NONE))
    return place_in_order(packing, order, preferred=hints)
