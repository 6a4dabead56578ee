"""Lower bounds on one pool's size, each with the buffers that prove it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import section_totals
from memplan.heuristics.packing import Packing
from memplan.solver.reduction.handovers import shared_bytes
from memplan.solver.reduction.pool import Reduction

_SECTIONS_REFINED = 16
_CLIQUE_SEEDS = 200


class Bound(NamedTuple):
    top: int
    """In the reduction's units."""
    section: int = NONE
    """The section whose live buffers need that much, or NONE if `buffers` do."""
    buffers: tuple[int, ...] = ()


def lower_bound(reduction: Reduction) -> Bound:
    """The strongest bound, lifted to the highest top that rounds to the same pool size."""
    best = max(_bounds(reduction), key=lambda bound: bound.top)
    return best._replace(top=reduction.highest_equal(best.top))


def section_loads(reduction: Reduction) -> Ints:
    """By section: the fewest units that its live buffers can occupy."""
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
    """The load, less the padding that the topmost buffer may leave out, plus what is reserved below."""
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
    """Grow sets of buffers that all conflict with each other, largest first, from promising seeds."""
    packing = reduction.packing
    pairs = packing.separations.pairs()
    whole = (pairs[:, 2] <= -packing.padded_size[pairs[:, 0]]) & (
        pairs[:, 3] >= packing.padded_size[pairs[:, 1]]
    )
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
    clique = [*heaviest, *constant.nonzero()[0].tolist()]
    padding = (packing.padded_size - packing.size)[clique].max(initial=0)
    return Bound(int(packing.padded_size[clique].sum() - padding), buffers=tuple(clique))
