"""Keeps the numbers of a model within the range in which CP-SAT's proofs can be trusted.

On numbers of about 2^33 and more, OR-Tools 9.15 loses solutions and proves false bounds, with its presolve
or without. So a wide model only ever gives plans, which the verifier checks. Bounds come from a narrow
relaxation of it, in which bytes are counted in coarser units and every amount is rounded the safe way.
"""

import math
from collections.abc import Sequence

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import group_starts
from memplan.heuristics.packing import Shapes
from memplan.solver.reduction.pool import Reduction

NARROW = 1 << 30
"""A model is narrow if no sum in it passes this, so that the product of any two still fits in 64 bits."""


def divisor_to_narrow(largest: int) -> int:
    """Returns the least power of two that divides `largest` down into the narrow range."""
    return 1 << (max(0, largest - 1) // NARROW).bit_length()


def extent(reduction: Reduction, horizon: int) -> int:
    """Returns the largest sum, in units, that a model of this pool holds if its top is at most `horizon`."""
    return max(horizon, int(reduction.packing.padded_size.sum()))


def narrowed(reductions: Sequence[Reduction], horizons: Sequence[int], *, one_unit: bool) -> list[Reduction]:
    """Returns the reductions, with each that is too wide replaced by a coarse relaxation of it.

    With `one_unit` the model adds up the pools' sizes, so that they must be narrow in a unit that they share.
    """
    sizes = [extent(r, horizon) * r.unit for r, horizon in zip(reductions, horizons, strict=True)]
    if one_unit:
        is_narrow = sum(sizes) // math.gcd(*(r.unit for r in reductions)) <= NARROW
        return [r if is_narrow else coarsened(r, divisor_to_narrow(sum(sizes))) for r in reductions]
    # The overflow is a sum over the pools, so each pool takes only its share of the narrow range.
    shares = (len(sizes) * size for size in sizes)
    return [
        r if share // r.unit <= NARROW else coarsened(r, divisor_to_narrow(share))
        for r, share in zip(reductions, shares, strict=True)
    ]


def coarsened(reduction: Reduction, unit: int) -> Reduction:
    """Returns a relaxation in units of `unit` bytes: any plan stays valid if its offsets are rounded down.

    Boxes shrink to the whole units inside them, and so do the distances that separations forbid.
    """

    def down(amounts: Ints) -> Ints:
        return amounts * reduction.unit // unit

    def up(amounts: Ints) -> Ints:
        return -down(-amounts)

    packing = reduction.with_handovers.packing
    shapes, separations = packing.shapes, packing.separations
    lo, hi = up(shapes.lo), down(shapes.hi)
    kept = lo < hi
    begin = group_starts(shapes.owners()[kept], len(packing.padded_size))
    stays_aligned = packing.alignment * reduction.unit % unit == 0
    coarse = packing._replace(
        padded_size=down(packing.padded_size),
        size=down(packing.size),
        alignment=np.where(stays_aligned, down(packing.alignment), 1),
        phase=np.where(stays_aligned, down(packing.phase), 0),
        pin=np.where(packing.pin == NONE, NONE, down(packing.pin)),
        reserved=down(packing.reserved),
        shapes=Shapes(begin, shapes.first[kept], shapes.stop[kept], lo[kept], hi[kept]),
        separations=separations._replace(below=up(separations.below), above=down(separations.above)),
    )
    return reduction.restated(coarse, is_exact=reduction.with_handovers.is_exact, unit=unit)
