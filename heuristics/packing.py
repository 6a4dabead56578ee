"""This module defines `Packing`: one pool's placement problem, as the arrays that every engine works on."""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import group_starts, index_ranges, section_totals, stable_order, to_sections
from memplan.heuristics.jit import inline_kernel

NO_PAIRS = np.empty((0, 4), np.int64)


class Shapes(NamedTuple):
    """Shapes are the boxes of sections × bytes that each buffer holds. No two may overlap in a plan."""

    begin: Ints  # by buffer: its first box; a last value ends the table
    first: Ints  # by box: first section
    stop: Ints  # by box: one past the last section
    lo: Ints  # by box: it holds the bytes [lo, hi), counted from the buffer's offset
    hi: Ints

    @classmethod
    def solid(cls, first: Ints, stop: Ints, size: Ints) -> "Shapes":
        return cls(np.arange(len(size) + 1), first, stop, np.zeros(len(size), np.int64), size)

    def owners(self) -> Ints:
        """Returns the buffer that owns each box."""
        return np.repeat(np.arange(len(self.begin) - 1), np.diff(self.begin))


class Separations(NamedTuple):
    """A separation keeps a buffer's offset minus its partner's at most `below` or at least `above`.

    Each is listed under both of its buffers. Declared conflicts and hand-overs both become separations.
    """

    begin: Ints  # by buffer: its first entry; a last value ends the table
    partner: Ints
    below: Ints
    above: Ints

    @classmethod
    def of_pairs(cls, pairs: Ints, buffers: int) -> "Separations":
        """Builds the table from rows of buffer, partner, below and above."""
        if not len(pairs):
            nothing = np.empty(0, np.int64)
            return cls(np.zeros(buffers + 1, np.int64), nothing, nothing, nothing)
        a, b, below, above = pairs.T
        buffer, *entries = map(np.concatenate, [(a, b), (b, a), (below, -above), (above, -below)])
        order = stable_order(np.unique(entries[2]).searchsorted(entries[2]))
        order = order[stable_order(buffer[order])]  # Each buffer's entries ascend by `above`.
        return cls(group_starts(buffer, buffers), *(column[order] for column in entries))

    def pairs(self) -> Ints:
        """Returns each separation once, as a row for `of_pairs`."""
        buffer = np.repeat(np.arange(len(self.begin) - 1), np.diff(self.begin))
        return np.column_stack([buffer, self.partner, self.below, self.above])[buffer < self.partner]

    def among(self, buffers: Ints) -> "Separations":
        """Returns the separations between `buffers`, which must ascend, renumbered by position there."""
        entries, counts = table_entries(self.begin, buffers)
        kept = np.isin(self.partner[entries], buffers)
        begin = group_starts(np.repeat(np.arange(len(buffers)), counts)[kept], len(buffers))
        entries = entries[kept]
        return Separations(
            begin, buffers.searchsorted(self.partner[entries]), self.below[entries], self.above[entries]
        )


class Packing(NamedTuple):
    """A packing is the non-empty buffers of one pool, in ascending order of `first`, with their rules.

    `first`, `stop` and `padded_size` give the bounding box around a buffer's `shapes`. An engine that places
    bounding boxes gives valid plans, but its proofs hold only if every buffer fills its bounding box.
    """

    first: Ints  # by buffer: first section
    stop: Ints  # by buffer: one past the last section
    padded_size: Ints  # by buffer: its size with the padding that no other buffer could use
    size: Ints  # by buffer: its size without that padding; the pool must hold offset + size
    alignment: Ints  # by buffer: offset % alignment == phase
    phase: Ints
    pin: Ints  # by buffer: its fixed offset, or NONE
    reserved: Ints  # by range, ascending: lo, hi
    sections: int
    shapes: Shapes
    separations: Separations

    @classmethod
    def of_rectangles(cls, first: Ints, stop: Ints, size: Ints, pin: Ints) -> "Packing":
        """Returns the packing of solid rectangles, some of them pinned, under no other rule."""
        ones, zeros, reserved = np.ones_like(size), np.zeros_like(size), np.empty((0, 2), np.int64)
        shapes, separations = Shapes.solid(first, stop, size), Separations.of_pairs(NO_PAIRS, len(size))
        return cls(first, stop, size, size, ones, zeros, pin, reserved, int(stop.max()), shapes, separations)

    def top(self, offsets: Ints) -> int:
        """Returns the highest end of any placed buffer, which is the pool size that `offsets` need."""
        return int((offsets + self.size).max(initial=0, where=offsets != NONE))

    def heaviest_load(self) -> int:
        """Returns the most units that the bounding boxes hold in any one section."""
        return int(section_totals(self.first, self.stop, self.padded_size, self.sections).max())

    def room_below(self, top: int) -> int:
        """Returns how many units below `top` are not reserved."""
        return top - int(np.diff(self.reserved.clip(max=top)).sum())

    def components(self) -> Ints:
        """Returns the first buffer of each component, and then the count of buffers.

        A component is a span of time that no lifetime or rule links to the time before it.
        """
        count = len(self.padded_size)
        if len(self.separations.partner):
            return np.array([0, count])
        is_cut = np.ones(count + 1, bool)
        is_cut[1:-1] = np.maximum.accumulate(self.stop)[:-1] <= self.first[1:]
        return is_cut.nonzero()[0]

    def bounding_boxes(self) -> "Packing":
        return self._replace(shapes=Shapes.solid(self.first, self.stop, self.padded_size))

    def take(self, buffers: Ints) -> "Packing":
        """Returns the packing of just `buffers`, which must ascend, with only the sections that they need."""
        if len(buffers) == len(self.padded_size):
            return self
        boxes, counts = table_entries(self.shapes.begin, buffers)
        ends = [self.first[buffers], self.stop[buffers], self.shapes.first[boxes], self.shapes.stop[boxes]]
        if len(boxes) == len(buffers) and all(map(np.array_equal, ends[:2], ends[2:])):
            ends = 2 * list(to_sections(*ends[:2]))
        else:  # Bounding boxes and boxes must share one numbering.
            ends = [np.unique(np.concatenate(ends)).searchsorted(end) for end in ends]
        first, stop, box_first, box_stop = ends
        lo, hi = self.shapes.lo[boxes], self.shapes.hi[boxes]
        by_buffer = "padded_size", "size", "alignment", "phase", "pin"
        return self._replace(
            **{key: getattr(self, key)[buffers] for key in by_buffer},
            first=first,
            stop=stop,
            sections=int(stop.max()),
            shapes=Shapes(np.append(0, counts.cumsum()), box_first, box_stop, lo, hi),
            separations=self.separations.among(buffers),
        )


def table_entries(begin: Ints, buffers: Ints) -> tuple[Ints, Ints]:
    """Returns the indices of these buffers' entries in a table that `begin` divides, and each one's count."""
    return index_ranges(begin[buffers], begin[buffers + 1])


@inline_kernel
def aligned(packing: Packing, buffer: int, level: int) -> int:
    alignment = packing.alignment[buffer]
    return level if alignment == 1 else level + (packing.phase[buffer] - level) % alignment


@inline_kernel
def aligned_down(packing: Packing, buffer: int, level: int) -> int:
    alignment = packing.alignment[buffer]
    return level if alignment == 1 else level - (level - packing.phase[buffer]) % alignment


@inline_kernel
def lowest_allowed(packing: Packing, offsets: Ints, buffer: int, level: int) -> int:
    """Returns the lowest aligned offset from `level` up that respects reserved ranges and separations."""
    reserved, separations = packing.reserved, packing.separations
    while True:
        level = tried = aligned(packing, buffer, level)
        for index in range(len(reserved)):
            if reserved[index, 0] - packing.size[buffer] < level < reserved[index, 1]:
                level = reserved[index, 1]
        for entry in range(separations.begin[buffer], separations.begin[buffer + 1]):
            other = offsets[separations.partner[entry]]
            if other != NONE and separations.below[entry] < level - other < separations.above[entry]:
                level = other + separations.above[entry]
        if level == tried:
            return level
