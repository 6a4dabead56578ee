"""Turns a problem's buffers in one pool into the `Packing` that engines work on.

Steps become sections, empty buffers leave, sizes are padded where nothing could use the padding,
and bytes are divided by the factor common to every byte quantity. None of this changes the optimum,
for these buffers or for any subset of them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.intervals import group_starts, merged_ranges, round_up, stable_order, to_sections
from memplan.heuristics.packing import NO_PAIRS, Packing, Separations, Shapes
from memplan.solver.model.boxes import Boxes
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.reduction.handovers import fuse_in_place, split_handovers
from memplan.solver.tuning import TUNING


class Formulation(NamedTuple):
    """One way to state a pool's buffers for an engine."""

    packing: Packing
    position: Ints  # by buffer of the pool: its place in `packing`
    is_exact: bool  # If not, it rules out some valid plans, so it gives plans but no proofs.


@dataclass(frozen=True)
class Reduction:
    """The buffers of one pool in three formulations, with the means to translate back into bytes."""

    problem: Problem
    pool: Pool
    pool_index: int  # NONE for an imaginary pool
    rows: Ints  # by buffer of the pool: its row in the problem
    unit: int  # bytes per unit of the packing
    without_handovers: Formulation  # It has every rule but the hand-overs, which only ever allow more.
    handovers: Ints  # rows of: output, input, and the least and most that input - output offset may be
    boxes: Boxes  # by box of `packing.shapes`, in the problem's rows, bytes and steps
    max_pairs: int  # how many pairs of hand-overs `with_handovers` may compare

    @property
    def packing(self) -> Packing:
        """Gives the buffers' own sizes and lifetimes, for code that places nothing."""
        return self.without_handovers.packing

    @cached_property
    def with_handovers(self) -> Formulation:
        """States every rule. It is exact unless there are too many hand-overs to keep them all."""
        if not len(self.handovers):
            return self.without_handovers
        packing, has_all = split_handovers(self.packing, self.handovers, self.max_pairs)
        return Formulation(packing, self.without_handovers.position, has_all)

    @cached_property
    def bounding_boxes(self) -> Formulation:
        """Makes a rectangle of each buffer or in-place chain. It is exact if the buffers are just that."""
        packing, shapes = self.packing, self.packing.shapes
        is_exact = (
            not (len(self.handovers) or len(packing.separations.partner))
            and np.array_equal(self.boxes.owner, self.rows)
            and np.array_equal(shapes.hi - shapes.lo, packing.padded_size)
        )
        return Formulation(*fuse_in_place(packing, self.handovers), is_exact)

    def restated(self, packing: Packing, *, is_exact: bool, **changes: Any) -> Reduction:
        """Returns this pool with another packing, whose separations already stand for the hand-overs."""
        formulation = Formulation(packing, np.arange(len(packing.size)), is_exact)
        return replace(self, without_handovers=formulation, handovers=NO_PAIRS, **changes)

    @property
    def capacity(self) -> int:
        """Gives the highest top that fits, in units."""
        if self.pool.capacity is None:
            return UNLIMITED
        return self.top_within(min(self.pool.capacity, UNLIMITED))

    def pool_size(self, top: int) -> int:
        """Returns the pool's size in bytes, given its top in units."""
        return round_up(top * self.unit, self.pool.alignment)

    def top_within(self, size: int) -> int:
        """Returns the highest top, in units, whose pool size is at most `size`."""
        return (size - size % self.pool.alignment) // self.unit

    def highest_equal(self, top: int) -> int:
        """Returns the highest top that gives the same pool size as `top`."""
        return self.top_within(self.pool_size(top))

    def hints(self, offsets: Ints) -> Ints:
        """Translates `offsets`, which are in bytes and by row of the problem, into hints for the packing."""
        chosen = offsets[self.rows]
        return np.where((chosen == NONE) | (chosen > UNLIMITED // 4), NONE, chosen // self.unit)


def reduce(
    problem: Problem, boxes: Boxes, pool_index: int, rows: Ints, max_pairs: int = TUNING.handover_pairs
) -> Reduction:
    """Reduces the non-empty buffers `rows`, which ascend, and whose `boxes` are among those given.

    With NONE for `pool_index` they go to an imaginary pool with no alignment, pins or reserved ranges.
    """
    pool = Pool("") if pool_index == NONE else problem.pools[pool_index]
    rows, boxes, lifetimes, spans = _in_section_order(problem, boxes, rows)
    position = np.full(len(problem), NONE)
    position[rows] = np.arange(len(rows))
    size, pin = problem.size[rows], problem.columns.offset[rows]
    if pool_index == NONE:
        alignment, pin = np.ones(len(rows), np.int64), np.full(len(rows), NONE)
    else:
        alignment = problem.alignment_in(pool_index)[rows]
    phase = -pool.base % alignment
    reserved = np.array(merged_ranges(pool.reserved), np.int64).reshape(-1, 2)

    # Everything starts on a multiple of `grain`, so nothing can use the bytes up to the next one.
    grain = int(alignment.min())
    grain = grain if grain == 1 else _common_factor(alignment, phase, boxes.lo, reserved[:, 0])
    padded_size, hi, reserved = round_up(size, grain), round_up(boxes.hi, grain), round_up(reserved, grain)
    size = round_up(size, math.gcd(grain, pool.alignment))
    conflicts = _conflicts(problem, boxes, rows, position, grain)
    handovers = _handovers(problem, position, lifetimes, padded_size, grain)

    amounts = size, padded_size, hi, boxes.lo, phase, pin[pin != NONE], reserved
    unit = _unit(_common_factor(*amounts, conflicts[:, 2:], handovers[:, 2:]), alignment)
    padded_size = padded_size // unit
    shapes = Shapes(group_starts(position[boxes.owner], len(rows)), *spans, boxes.lo // unit, hi // unit)
    scale = np.array([1, 1, unit, unit])
    packing = Packing(
        *lifetimes,
        padded_size=padded_size,
        size=size // unit,
        alignment=np.maximum(alignment // unit, 1),
        phase=phase // unit,
        pin=pin // unit,  # NONE stays NONE.
        reserved=reserved // unit,
        sections=int(lifetimes[1].max()),
        shapes=shapes,
        separations=Separations.of_pairs(conflicts // scale, len(rows)),
    )
    stated = Formulation(packing, np.arange(len(rows)), is_exact=not len(handovers))
    return Reduction(problem, pool, pool_index, rows, unit, stated, handovers // scale, boxes, max_pairs)


def _in_section_order(
    problem: Problem, boxes: Boxes, rows: Ints
) -> tuple[Ints, Boxes, tuple[Ints, Ints], tuple[Ints, Ints]]:
    """Sorts the rows and their boxes by first section, and returns the sections of each too."""
    if len(rows) < len(problem):
        chosen = np.zeros(len(problem), bool)
        chosen[rows] = True
        boxes = boxes.take(chosen[boxes.owner])
    first, stop = to_sections(boxes.start, boxes.stop)
    if not (problem.columns.gaps or len(boxes.owner) > len(rows)):
        order = stable_order(first)
        boxes, spans = boxes.take(order), (first[order], stop[order])
        return boxes.owner, boxes, spans, spans
    # A buffer that gaps leave with no box gets a bounding box in the first section.
    outer_first, outer_stop = np.zeros(len(problem), np.int64), np.ones(len(problem), np.int64)
    outer_first[boxes.owner] = UNLIMITED
    np.minimum.at(outer_first, boxes.owner, first)
    np.maximum.at(outer_stop, boxes.owner, stop)
    rows = rows[outer_first[rows].argsort(kind="stable")]
    order = outer_first[boxes.owner].argsort(kind="stable")
    return rows, boxes.take(order), (outer_first[rows], outer_stop[rows]), (first[order], stop[order])


def _conflicts(problem: Problem, boxes: Boxes, rows: Ints, position: Ints, grain: int) -> Ints:
    """Returns the separations for declared conflicts, as rows of buffer, partner, below and above."""
    sides = problem.resolved_rules.conflicts
    if problem.columns.gaps:
        sides = np.concatenate([sides, _never_whole_against_read_only(problem, boxes, rows)])
    if not len(sides):
        return NO_PAIRS
    owner, lo, hi = sides.T
    below, above = (lo[1] - hi[0]) // grain * grain, round_up(hi[1] - lo[0], grain)
    pairs = np.column_stack([position[owner[0]], position[owner[1]], below, above])
    return np.compress((pairs[:, :2] != NONE).all(axis=1), pairs, axis=0)


def _never_whole_against_read_only(problem: Problem, boxes: Boxes, rows: Ints) -> Ints:
    """Returns conflicts that keep read-only buffers out of the bytes that gaps leave unused for good."""
    whole = boxes.owner[boxes.hi - boxes.lo == problem.size[boxes.owner]]
    partial, constants = np.setdiff1d(rows, whole), rows[problem.columns.read_only[rows]]
    owner = np.column_stack([np.repeat(partial, len(constants)), np.tile(constants, len(partial))])
    return np.stack([owner, np.zeros_like(owner), problem.size[owner]], axis=-1)


def _handovers(
    problem: Problem, position: Ints, lifetimes: tuple[Ints, Ints], size: Ints, grain: int
) -> Ints:
    """Returns the hand-overs that can take effect here, with their ranges cut to where the two overlap."""
    if not problem.resolved_rules.handovers or not problem.timeline:
        return NO_PAIRS
    listed = [(*h[:3], UNLIMITED if h.most is None else h.most) for h in problem.resolved_rules.handovers]
    table = np.array(listed, np.int64)
    usable = (position[table[:, :2]] != NONE) & ~problem.columns.read_only[table[:, :2]]
    table = table[usable.all(axis=1)]
    output, source = position[table[:, 0]], position[table[:, 1]]
    least = np.maximum(round_up(table[:, 2], grain), -size[source])
    most = np.minimum(table[:, 3] // grain * grain, size[output])
    first, stop = lifetimes
    meet = (first[output] == stop[source] - 1) & (least <= most) & (least < size[output])
    return np.column_stack([output, source, least, most]).compress(meet, axis=0)


def _common_factor(*quantities: Ints) -> int:
    factor = 0
    for values in quantities:
        if values.size and factor != 1 and (not factor or np.count_nonzero(values % factor)):
            factor = int(np.gcd.reduce(values, axis=None, initial=factor))
    return factor


def _unit(factor: int, alignment: Ints) -> int:
    """Returns the greatest divisor of `factor` that each alignment either divides or is a multiple of."""
    while factor > 1 and np.count_nonzero(awkward := (factor % alignment != 0) & (alignment % factor != 0)):
        factor = math.gcd(factor, int(alignment[awkward.argmax()]))
    return factor
