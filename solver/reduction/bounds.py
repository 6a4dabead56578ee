"""This module computes lower bounds on one pool's size, each with the buffers that prove it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import section_totals
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget
from memplan.solver.reduction.cliques import ConflictGraph, greedy_cliques, heavier_cliques
from memplan.solver.reduction.handovers import shared_bytes
from memplan.solver.reduction.pool import Reduction

_SECTIONS_REFINED = 16  # Padding can make a section other than the fullest give the best bound.
_CLIQUE_WORK, _CLIQUE_WORK_PER_SEPARATION = 2_000_000, 100  # A later stage searches on, within the budget.
_MOST_CLIQUE_WORK = 30_000_000  # These first cliques are sought whatever the budget.


class Bound(NamedTuple):
    top: int
    """No plan has a lower top than this, in the reduction's units."""
    section: int = NONE
    """The buffers live in this section need that much. If it is NONE, `buffers` do."""
    buffers: tuple[int, ...] = ()


def lower_bound(reduction: Reduction) -> Bound:
    """Returns the strongest bound, raised to the highest top that rounds to the same pool size."""
    best = max(_bounds(reduction), key=lambda bound: bound.top)
    return best._replace(top=reduction.highest_equal(best.top))


def section_loads(reduction: Reduction) -> Ints:
    """Returns, for each section, a lower bound on the units that its live buffers occupy."""
    packing, shapes = reduction.packing, reduction.packing.shapes
    load = section_totals(shapes.first, shapes.stop, shapes.hi - shapes.lo, packing.sections)
    if len(reduction.handovers):
        np.subtract.at(load, packing.first, shared_bytes(packing, reduction.handovers))
    return load


def _bounds(reduction: Reduction) -> Iterator[Bound]:
    packing = reduction.packing
    yield from _heaviest_sections(packing, section_loads(reduction))
    alone = np.maximum(packing.pin, packing.phase) + packing.size
    yield Bound(int(alone.max()), buffers=(int(alone.argmax()),))
    if len(packing.separations.partner):
        yield _heavy_clique(reduction)


def _heaviest_sections(packing: Packing, load: Ints) -> Iterator[Bound]:
    """Yields a bound per full section: its load plus reserved ranges, less the top buffer's padding."""
    padding = packing.padded_size - packing.size
    sections = [int(load.argmax())]
    if padded := np.count_nonzero(padding):
        sections = np.argsort(-load, kind="stable")[:_SECTIONS_REFINED].tolist()
    for section in sections:
        top = _past_reserved(packing, int(load[section]))
        if padded:
            top -= int(padding.max(initial=0, where=(packing.first <= section) & (section < packing.stop)))
        yield Bound(top, section)


def _past_reserved(packing: Packing, height: int) -> int:
    """Returns the least top under which `height` units are not reserved."""
    for lo, hi in packing.reserved.tolist():
        height += hi - lo if lo < height else 0
    return height


def clique_bounds(reduction: Reduction, bound: int, top: int, budget: Budget) -> Iterator[int]:
    """Yields the bounds from ever heavier cliques that may beat `bound`. A plan with `top` is known."""
    graph, room_below = ConflictGraph(reduction, budget), reduction.packing.room_below
    for clique in heavier_cliques(graph, room_below(bound), room_below(top)):
        yield _past_reserved(reduction.packing, clique.weight) - clique.padding


def _heavy_clique(reduction: Reduction) -> Bound:
    """Returns the bound from the best of a few cliques that are quick to find."""
    budget = Budget()
    graph = ConflictGraph(reduction, budget)
    separations = len(reduction.packing.separations.partner)
    budget.work = min(_CLIQUE_WORK + _CLIQUE_WORK_PER_SEPARATION * separations, _MOST_CLIQUE_WORK)
    heaviest = max(greedy_cliques(graph), key=lambda clique: clique.top)
    top = _past_reserved(reduction.packing, heaviest.weight) - heaviest.padding
    return Bound(top, buffers=graph.buffers(heaviest))
