"""Packs a problem whose copies may lie on their sources.

Buffers that are best placed on one another are first fused into rigid blocks: a tensor with its slices, parts
with the tensor that joins them, and an output with the input that it replaces. Each pair of blocks then has
ranges of distances at which it may not sit, and `offsets.py` looks for a layout outside all of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.packing import Separations
from memplan.runtimes.splitting.copies import Copy, Lifetimes
from memplan.solver.model.problem import Problem


@dataclass(frozen=True, slots=True)
class _Value:
    """A value is the bytes `[lo, hi)` of the buffer in `row`."""

    row: int
    lo: int
    hi: int
    source: "_Value | None" = None
    """If set, the bytes are a copy of some of that value's."""
    distance: int = 0
    """The copy is idle if this buffer starts so far above that one."""


class Blocks:
    """This holds the blocks of one problem."""

    def __init__(self, problem: Problem, copies: Sequence[Copy], loose: Set[str]) -> None:
        """`copies` are in the order in which they run. The buffers in `loose` are fused with no other."""
        self._problem, self._lives = problem, Lifetimes.of(problem)
        self._sizes: list[int] = problem.size.tolist()
        self._unit = problem.pools[0].alignment
        rows = self._lives.rows
        self._leads = {(rows[rule.output], rows[rule.input]): rule.lead for rule in problem.overlaps}
        self._in_place = {(rows[rule.output], rows[rule.input]) for rule in problem.in_place}
        self._conflicts = {frozenset((rows[one], rows[other])) for one, other in problem.conflicts}
        self._neighbours = self._find_neighbours()
        self._values = self._trace_values(copies)
        self._block, self._inset = list(range(len(problem))), [0] * len(problem)
        self._members = {row: [row] for row in self._block}
        for one, other, distance in self._links(
            [c for c in copies if loose.isdisjoint((c.source, c.target))]
        ):
            self._fuse(one, other, distance)
        self._number_blocks()

    def _find_neighbours(self) -> list[list[int]]:
        """List for each buffer those that it must stay clear of, unless a rule or a copy excuses it."""
        start, stop = np.array(self._lives.start), np.array(self._lives.stop)
        meets = (start[:, None] < stop) & (start < stop[:, None])
        for pair in self._conflicts:
            meets[min(pair), max(pair)] = meets[max(pair), min(pair)] = True
        np.fill_diagonal(meets, False)
        return [row.nonzero()[0].tolist() for row in meets]

    def _trace_values(self, copies: Sequence[Copy]) -> list[list[_Value]]:
        rows, targets = self._lives.rows, {self._lives.rows[copy.target] for copy in copies}
        values = [[] if row in targets else [_Value(row, 0, size)] for row, size in enumerate(self._sizes)]
        for copy in copies:
            target, distance = rows[copy.target], copy.source_start - copy.target_start
            for value in values[rows[copy.source]]:
                lo, hi = max(value.lo, copy.source_start), min(value.hi, copy.source_start + copy.size)
                if lo < hi:
                    values[target].append(_Value(target, lo - distance, hi - distance, value, distance))
        return values

    def _links(self, copies: Sequence[Copy]) -> Iterator[tuple[int, int, int]]:
        """Yield two buffers and how far the first should start above the second, the most useful first."""
        rows = self._lives.rows
        for copy in sorted(copies, key=lambda copy: -self._sizes[rows[copy.target]]):
            if (copy.source_start - copy.target_start) % self._unit == 0:
                yield rows[copy.target], rows[copy.source], copy.source_start - copy.target_start
        # The input that was written last is the least likely to be part of a large block.
        for output, source in sorted(self._in_place, key=lambda rule: (rule[0], -self._lives.start[rule[1]])):
            yield output, source, 0

    def _fuse(self, one: int, other: int, distance: int) -> None:
        """Fuse the blocks of two buffers, unless that puts any two of their members in each other's way."""
        block, inset = self._block, self._inset
        if len(self._members[block[one]]) > len(self._members[block[other]]):
            one, other, distance = other, one, -distance
        moved, fixed, shift = block[one], block[other], inset[other] + distance - inset[one]
        if moved == fixed:
            return
        places = {row: inset[row] for row in self._members[fixed]}
        places |= {row: inset[row] + shift for row in self._members[moved]}
        pairs = ((row, n) for row in self._members[moved] for n in self._neighbours[row] if block[n] == fixed)
        if all(self._may_sit(*pair, places) for pair in pairs):
            for row in self._members.pop(moved):
                block[row], inset[row] = fixed, places[row]
                self._members[fixed].append(row)

    def _may_sit(self, one: int, other: int, places: Mapping[int, int]) -> bool:
        """Two buffers may also share bytes that idle copies have handed to both."""
        distance = places[one] - places[other]
        if not any(below < distance < above for below, above in self._forbidden(one, other)):
            return True
        return frozenset((one, other)) not in self._conflicts and all(
            _writer(mine, places) == _writer(theirs, places)
            for mine in self._values[one]
            for theirs in self._values[other]
            if mine.lo + distance < theirs.hi and theirs.lo < mine.hi + distance
        )

    def _forbidden(self, one: int, other: int) -> list[tuple[int, int]]:
        """Return the open ranges of distances above `other` at which `one` may not start."""
        below = max(-self._sizes[one], -self._leads.get((one, other), self._sizes[one]))
        above = min(self._sizes[other], self._leads.get((other, one), self._sizes[other]))
        if (one, other) in self._in_place or (other, one) in self._in_place:
            return [(below, 0), (0, above)]
        return [(below, above)]

    def _number_blocks(self) -> None:
        """Number the blocks from the one that starts last, and measure each from its lowest member."""
        blocks = sorted(self._members.values(), key=lambda rows: -max(self._lives.start[row] for row in rows))
        sizes = []
        for number, rows in enumerate(blocks):
            lowest = min(self._inset[row] for row in rows)
            for row in rows:
                self._block[row], self._inset[row] = number, self._inset[row] - lowest
            sizes.append(max(self._inset[row] + self._sizes[row] for row in rows))
        self.sizes: Ints = -(-np.array(sizes, np.int64) // self._unit)
        """This is each block's height, in units of the alignment."""

    def separations(self) -> Separations:
        """Return the distances at which blocks may not sit, in units of the alignment."""
        ranges: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for row, neighbours in enumerate(self._neighbours):
            for other in neighbours:
                if self._block[row] < self._block[other]:
                    shift = self._inset[other] - self._inset[row]
                    ranges[self._block[row], self._block[other]] += [
                        ((below + shift) // self._unit, -(-(above + shift) // self._unit))
                        for below, above in self._forbidden(row, other)
                    ]
        pairs = [(*pair, *span) for pair, spans in ranges.items() for span in _merged(spans)]
        return Separations.of_pairs(np.array(pairs, np.int64).reshape(-1, 4), len(self.sizes))

    def offsets(self, places: Ints) -> dict[str, int]:
        """Return the offset of every buffer and view, given those of the blocks in units."""
        return {
            name: int(places[self._block[row]]) * self._unit + self._inset[row]
            for name, row in self._lives.rows.items()
        }


def _writer(value: _Value, places: Mapping[int, int]) -> int:
    """Return the buffer into which a value was really written, if the buffers lie at these places."""
    while value.source and places.get(value.source.row) == places[value.row] - value.distance:
        value = value.source
    return value.row


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge open ranges. Two that only touch stay apart, since the point between them is allowed."""
    merged: list[tuple[int, int]] = []
    for below, above in sorted(spans):
        if merged and below < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], above)
        elif below < above:
            merged.append((below, above))
    return merged
