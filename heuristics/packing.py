"""One pool's placement problem, as the arrays that every engine works on."""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import group_starts, to_sections
from memplan.heuristics.jit import inline_kernel

NO_PAIRS = np.empty((0, 4), np.int64)


class Shapes(NamedTuple):
    """The boxes that each buffer holds. Boxes of different buffers never overlap in a plan."""

    begin: Ints  # by buffer, and one more: its first box
    first: Ints  # by box: first section
    stop: Ints  # by box: one past the last section
    lo: Ints  # by box: from the buffer's offset
    hi: Ints

    @classmethod
    def solid(cls, first: Ints, stop: Ints, size: Ints) -> "Shapes":
        return cls(np.arange(len(size) + 1), first, stop, np.zeros(len(size), np.int64), size)

    def owners(self) -> Ints:
        """By box: its buffer."""
        return np.repeat(np.arange(len(self.begin) - 1), np.diff(self.begin))


class Separations(NamedTuple):
    """Pairs whose difference of offsets, own minus partner's, is at most `below` or at least `above`.

    Each pair is listed under both of its buffers. Declared conflicts and hand-overs both become these.
    """

    begin: Ints  # by buffer, and one more: its first entry
    partner: Ints
    below: Ints
    above: Ints

    @classmethod
    def of_pairs(cls, pairs: Ints, buffers: int) -> "Separations":
        """`pairs` has the rows: buffer, partner, below, above."""
        if not len(pairs):
            nothing = np.empty(0, np.int64)
            return cls(np.zeros(buffers + 1, np.int64), nothing, nothing, nothing)
        both = np.vstack([pairs, pairs[:, [1, 0, 3, 2]] * [1, 1, -1, -1]])
        buffer, *entries = both[np.lexsort((both[:, 3], both[:, 0]))].T.copy()
        return cls(group_starts(buffer, buffers), *entries)

    def pairs(self) -> Ints:
        """The inverse of `of_pairs`."""
        buffer = np.repeat(np.arange(len(self.begin) - 1), np.diff(self.begin))
        return np.column_stack([buffer, self.partner, self.below, self.above])[buffer < self.partner]

    def partners_of(self, buffers: Ints) -> Ints:
        return self.partner[_entries(self.begin, buffers)[0]]

    def among(self, buffers: Ints) -> "Separations":
        """Those between `buffers`, which ascend, numbered by position there."""
        entries, counts = _entries(self.begin, buffers)
        kept = np.isin(self.partner[entries], buffers)
        begin = group_starts(np.repeat(np.arange(len(buffers)), counts)[kept], len(buffers))
        entries = entries[kept]
        return Separations(
            begin, buffers.searchsorted(self.partner[entries]), self.below[entries], self.above[entries]
        )


class Packing(NamedTuple):
    """Buffers in ascending order of `first`, none of them empty.

    `first`, `stop` and `padded_size` are the bounding box around a buffer's `shapes`. An engine that places
    bounding boxes gives valid plans, but can only prove things where every buffer fills its own.
    """

    first: Ints  # by buffer: first section
    stop: Ints  # by buffer: one past the last section
    padded_size: Ints  # by buffer: with the padding that nothing else could use
    size: Ints  # by buffer: without it; the pool must hold offset + size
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
        """The pool size that `offsets` need."""
        return int((offsets + self.size).max(initial=0, where=offsets != NONE))

    def room_below(self, top: int) -> int:
        """The units under `top` that are not reserved."""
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
        """Some of the buffers, in ascending order, with only the sections that they need."""
        if len(buffers) == len(self.padded_size):
            return self
        boxes, counts = _entries(self.shapes.begin, buffers)
        ends = [self.first[buffers], self.stop[buffers], self.shapes.first[boxes], self.shapes.stop[boxes]]
        if len(boxes) == len(buffers) and all(map(np.array_equal, ends[:2], ends[2:])):
            ends = 2 * list(to_sections(*ends[:2]))
        else:  # Bounding boxes and boxes must share one numbering.
            ends = [np.unique(np.concatenate(ends)).searchsorted(end) for end in ends]
        first, stop, box_first, box_stop = ends
        return self._replace(
            **{
                key: getattr(self, key)[buffers]
                for key in ("padded_size", "size", "alignment", "phase", "pin")
            },
            first=first,
            stop=stop,
            sections=int(stop.max()),
            shapes=Shapes(
                np.append(0, counts.cumsum()),
                box_first,
                box_stop,
                self.shapes.lo[boxes],
                self.shapes.hi[boxes],
            ),
            separations=self.separations.among(buffers),
        )


def _entries(begin: Ints, buffers: Ints) -> tuple[Ints, Ints]:
    """The positions of these buffers' entries in a table that `begin` divides, and how many each has."""
    counts = begin[buffers + 1] - begin[buffers]
    return np.repeat(begin[buffers + 1] - counts.cumsum(), counts) + np.arange(counts.sum()), counts


@inline_kernel
def aligned(packing: Packing, buffer: int, level: int) -> int:
    alignment = packing.alignment[buffer]
    return level if alignment == 1 else level + (packing.phase[buffer] - level) % alignment


@inline_kernel
def lowest_allowed(packing: Packing, offsets: Ints, buffer: int, level: int) -> int:
    """The first aligned offset from `level` up that clears reserved ranges and placed partners."""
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
