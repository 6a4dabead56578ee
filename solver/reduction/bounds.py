"""This module computes lower bounds on one pool's size, each with the buffers that prove it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import section_totals
from memplan.heuristics.packing import Packing
from memplan.solver.reduction.handovers import shared_bytes
from memplan.solver.reduction.pool import Reduction

_SECTIONS_REFINED = 16  # Padding can make a section other than the fullest give the best bound.
_CLIQUE_SEEDS = 200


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
        top = int(load[section])
        for lo, hi in packing.reserved.tolist():
            top += hi - lo if lo < top else 0
        if padded:
            top -= int(padding.max(initial=0, where=(packing.first <= section) & (section < packing.stop)))
        yield Bound(top, section)


def _heavy_clique(reduction: Reduction) -> Bound:
    """Returns the bound from a set of buffers that all conflict with each other, so must be stacked.

    This is the greedy clique heuristic (Johnson, "Approximation Algorithms for Combinatorial Problems",
    1974), here by weight: from each promising seed, add the largest buffer that conflicts with all those so
    far.
    """
    packing = reduction.packing
    pairs = packing.separations.pairs()
    buffer_size, partner_size = packing.padded_size[pairs[:, :2]].T
    whole = (pairs[:, 2] <= -buffer_size) & (pairs[:, 3] >= partner_size)  # Others may share some bytes.
    constant = reduction.problem.columns.read_only[reduction.rows]
    partners: dict[int, set[int]] = defaultdict(set)
    for a, b in pairs[whole & ~constant[pairs[:, :2]].any(axis=1), :2].tolist():
        partners[a].add(b)
        partners[b].add(a)
    size = packing.padded_size.tolist()

    def grow(seed: int) -> list[int]:
        clique, common = [seed], partners[seed]
        for buffer in sorted(common, key=lambda b: (-size[b], b)):
            if buffer in common:
                clique.append(buffer)
                common = common & partners[buffer]
        return clique

    seeds = sorted(partners, key=lambda b: -size[b] - sum(size[other] for other in partners[b]))
    heaviest = max(
        map(grow, seeds[:_CLIQUE_SEEDS]), key=lambda clique: sum(size[b] for b in clique), default=[]
    )
    clique = [*heaviest, *constant.nonzero()[0].tolist()]  # A constant conflicts with every buffer.
    padding = (packing.padded_size - packing.size)[clique].max(initial=0)
    return Bound(int(packing.padded_size[clique].sum() - padding), buffers=tuple(clique))
