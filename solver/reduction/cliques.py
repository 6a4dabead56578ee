"""This module finds a heavy clique: boxes that must all be kept apart, by their lifetimes or by conflicts.

A clique must be stacked, so its weight bounds the top. Sets of boxes are Python integers with a bit for each
box, and heavier boxes have higher bits.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Bools, Floats, Ints
from memplan.heuristics.intervals import group_starts
from memplan.heuristics.packing import table_entries
from memplan.solver.budget import Budget
from memplan.solver.reduction.pool import Reduction

_WORK_PER_STEP, _BOXES_PER_WORK = 250, 16  # One operation on a set costs the first, and more if it is long.
_WORK_PER_ROW, _WORK_PER_BOX = 20_000, 1  # These are for finding the neighbours of one box.
_WORK_TO_INDEX = 40  # This is for each box and each separation.


class Clique(NamedTuple):
    weight: int  # the height of its boxes together
    padding: int  # the most of that which may stick out above the top
    boxes: int

    @property
    def top(self) -> int:
        """Gives the least top that holds the clique, if nothing is reserved."""
        return self.weight - self.padding


class ConflictGraph:
    """The graph has an edge between two boxes that can never share a byte. It is worked out on demand."""

    def __init__(self, reduction: Reduction, budget: Budget) -> None:
        packing, shapes = reduction.packing, reduction.packing.shapes
        order = (shapes.hi - shapes.lo).argsort(kind="stable")
        self.packing, self.budget = packing, budget
        self.owner = shapes.owners()[order]
        self.first, self.stop, self.lo, self.hi = (column[order] for column in shapes[1:])
        self.bit_of = order.argsort()  # by box of `shapes`
        self.weight = self.hi - self.lo
        self.padding = np.clip(self.hi - packing.size[self.owner], 0, self.weight)
        sharing = np.vstack([reduction.handovers[:, :2], reduction.handovers[:, 1::-1]])
        sharing = sharing[sharing[:, 0].argsort()]
        self.sharing_begin, self.sharer = group_starts(sharing[:, 0], len(packing.size)), sharing[:, 1]
        self.step_work = _WORK_PER_STEP + len(order) // _BOXES_PER_WORK
        self._neighbours: dict[int, int] = {}
        # Boxes that are live throughout, such as constants, belong to every maximal clique.
        is_universal = (self.first == 0) & (self.stop == packing.sections) & ~np.isin(self.owner, sharing)
        padding = int(self.padding.max(initial=0, where=is_universal))
        self.universal = Clique(int(self.weight[is_universal].sum()), padding, _as_set(is_universal))
        self.others = _as_set(~is_universal)
        self.seeds, self.promise = self._seeds(~is_universal)
        budget.spend(_WORK_TO_INDEX * (len(order) + len(packing.separations.partner)))

    def _seeds(self, among: Bools) -> tuple[Ints, Floats]:
        """Returns the boxes that have conflicts, and the weight of each with all its partners."""
        separations, size = self.packing.separations, self.packing.padded_size
        partners = np.diff(np.append(0.0, size[separations.partner].cumsum(dtype=float))[separations.begin])
        seeds = np.flatnonzero(among & (np.diff(separations.begin) > 0)[self.owner])
        return seeds, self.universal.weight + self.weight[seeds] + partners[self.owner[seeds]]

    def neighbours(self, box: int) -> int:
        if box not in self._neighbours:
            is_apart = (self.first < self.stop[box]) & (self.first[box] < self.stop)
            buffer, separations = self.owner[box], self.packing.separations
            if len(self.sharer):
                sharers = self.sharer[self.sharing_begin[buffer] : self.sharing_begin[buffer + 1]]
                is_apart[self._boxes_of(sharers)[0]] = False
            entries = np.arange(separations.begin[buffer], separations.begin[buffer + 1])
            boxes, counts = self._boxes_of(separations.partner[entries])
            entries = entries.repeat(counts)
            covers = separations.below[entries] <= self.lo[boxes] - self.hi[box]
            covers &= separations.above[entries] >= self.hi[boxes] - self.lo[box]
            is_apart[boxes[covers]], is_apart[box] = True, False
            self._neighbours[box] = _as_set(is_apart)
            self.budget.spend(_WORK_PER_ROW + _WORK_PER_BOX * len(is_apart))
        return self._neighbours[box]

    def _boxes_of(self, buffers: Ints) -> tuple[Ints, Ints]:
        boxes, counts = table_entries(self.packing.shapes.begin, buffers)
        return self.bit_of[boxes], counts

    def grown(self, clique: Clique, box: int) -> Clique:
        weight, padding = clique.weight + self.weight.item(box), max(clique.padding, self.padding.item(box))
        self.budget.spend(4 * self.step_work)
        return Clique(weight, padding, clique.boxes | 1 << box)

    def buffers(self, clique: Clique) -> tuple[int, ...]:
        packed = np.frombuffer(clique.boxes.to_bytes(len(self.owner) // 8 + 1, "little"), np.uint8)
        return tuple(np.unique(self.owner[np.unpackbits(packed, bitorder="little").nonzero()[0]]).tolist())


def _as_set(is_member: Bools) -> int:
    return int.from_bytes(np.packbits(is_member, bitorder="little").tobytes(), "little")


def greedy_cliques(graph: ConflictGraph) -> Iterator[Clique]:
    """Yields a clique for each seed, made by adding the heaviest box that fits (Johnson, 1974)."""
    yield graph.universal
    for seed in graph.seeds[np.argsort(-graph.promise, kind="stable")].tolist():
        clique, common = graph.grown(graph.universal, seed), graph.neighbours(seed) & graph.others
        while common and graph.budget.work > 0:
            box = common.bit_length() - 1
            clique, common = graph.grown(clique, box), common & graph.neighbours(box)
        yield clique
        if graph.budget.is_spent:
            return


def heavier_cliques(graph: ConflictGraph, top: int, hoped: int) -> Iterator[Clique]:
    """Yields cliques that need ever more than `top`. If the budget lasts, no clique of a seed needs more.

    This is branch and bound with a greedy colouring as the bound (Tomita and Seki, 2003). It begins with the
    seeds that have just enough partners for a clique of the `hoped` weight, since those are quick to decide.
    """
    untried = graph.others
    for seed in graph.seeds[np.lexsort((graph.promise, graph.promise < hoped))].tolist():
        untried ^= 1 << seed
        stack = [(graph.grown(graph.universal, seed), graph.neighbours(seed) & untried)]
        while stack:
            if graph.budget.is_spent:
                return
            clique, common = stack.pop()
            if clique.top > top:
                top = clique.top
                yield clique
            for box in _worth_trying(graph, common, top - clique.top):
                common ^= 1 << box
                stack.append((graph.grown(clique, box), common & graph.neighbours(box)))


def _worth_trying(graph: ConflictGraph, boxes: int, allowance: int) -> list[int]:
    """Returns some of `boxes`, lightest first, without which no clique among them weighs over `allowance`.

    The others are coloured. Boxes of one colour are not neighbours, so a clique gains each colour's weight at
    most once. A box may spread its weight over several colours, and a colour is split to fit a light box.
    """
    colours: list[tuple[int, int]] = []  # Each is a weight and a set of boxes.
    uncoloured = []
    while boxes and graph.budget.work > 0:
        box = boxes.bit_length() - 1
        boxes ^= 1 << box
        neighbours, left, coloured = graph.neighbours(box), graph.weight.item(box), []
        for weight, members in colours:
            taken = 0 if members & neighbours else min(weight, left)
            if taken:
                coloured.append((taken, members | 1 << box))
                left -= taken
            if taken < weight:
                coloured.append((weight - taken, members))
        graph.budget.spend((4 + len(colours) // 2) * graph.step_work)
        if left > allowance:
            uncoloured.append(box)
        else:
            colours, allowance = coloured + [(left, 1 << box)] * (left > 0), allowance - left
    return uncoloured[::-1]
