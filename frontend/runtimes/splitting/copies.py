"""Restates a problem for a layout in which some copies move bytes onto themselves.

Such a copy changes nothing, so its source and its target hold one value there. That value becomes a buffer
of its own, live from when it is first written until it is last read. The verifier then judges the layout
by its ordinary rules.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from memplan.solver.model.buffers import Buffer
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import Overlap


class Copy(NamedTuple):
    """An operator copies `size` bytes between two buffers or views, from and to these positions in them."""

    source: str
    source_start: int
    target: str
    target_start: int
    size: int

    def is_idle(self, offsets: Mapping[str, int]) -> bool:
        """Tell whether it copies each byte onto itself."""
        return offsets[self.source] + self.source_start == offsets[self.target] + self.target_start


class Lifetimes(NamedTuple):
    """These are a problem's buffers with their views folded in. Each view must cover its whole buffer."""

    rows: Mapping[str, int]
    start: list[int]
    stop: list[int]

    @classmethod
    def of(cls, problem: Problem) -> "Lifetimes":
        rows, start, stop = dict(problem.rows), problem.columns.start.tolist(), problem.columns.stop.tolist()
        for view in problem.views:
            rows[view.name] = row = rows[view.of]
            if view.start is not None and view.stop is not None:
                start[row], stop[row] = min(start[row], view.start), max(stop[row], view.stop)
        return cls(rows, start, stop)


class Sets:
    """These are disjoint sets of numbers, each known by its lowest member."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def find(self, member: int) -> int:
        while member in self._parents:
            member = self._parents[member]
        return member

    def unite(self, one: int, other: int) -> None:
        low, high = sorted((self.find(one), self.find(other)))
        if low != high:
            self._parents[high] = low


class _Piece(NamedTuple):
    """A piece is the addresses `[lo, hi)`, which hold one value for the buffers in the rows `holders`."""

    lo: int
    hi: int
    holders: list[int]


def plan_with_copies(
    problem: Problem, offsets: Mapping[str, int], sizes: Mapping[str, int], copies: Iterable[Copy]
) -> Plan:
    """Return the unverified plan that `offsets` stand for. It may be a plan of a finer problem.

    `sizes` leave out any padding, for that may lie on the next rows of a slice's source.
    """
    lives, places = Lifetimes.of(problem), [offsets[name] for name in problem.names]
    idle = [copy for copy in copies if copy.is_idle(offsets)]
    if not idle:
        return Plan.from_offsets(problem, places)
    ends = [offsets[name] + sizes[name] for name in problem.names]
    # A piece may start anywhere, so the pool cannot keep its alignment. The top is rounded up here.
    ends[ends.index(max(ends))] += -max(ends) % problem.pools[0].alignment
    pieces = _pieces(lives, places, ends, idle)
    buffers = [_as_buffer(piece, problem, lives, places, ends) for piece in pieces]
    pieces_of: dict[int, list[int]] = defaultdict(list)
    for number, piece in enumerate(pieces):
        for row in piece.holders:
            pieces_of[row].append(number)

    overlaps = []
    for output, source, lead in _usable_handovers(problem, lives, places):
        step = lives.start[output]
        # Bytes that another tensor still holds must not be overwritten.
        dying = [
            n
            for n in pieces_of[source]
            if all(lives.stop[r] <= step for r in {*pieces[n].holders} - {source})
        ]
        for new in pieces_of[output]:
            for old in dying:
                shift = (pieces[old].lo - places[source]) - (pieces[new].lo - places[output])
                overlaps.append(Overlap(buffers[new].name, buffers[old].name, lead + shift))
    conflicts = [
        (buffers[one].name, buffers[other].name)
        for first, second in problem.conflicts
        for one in pieces_of[lives.rows[first]]
        for other in pieces_of[lives.rows[second]]
    ]
    pools = [replace(problem.pools[0], alignment=1)]
    finer = Problem(buffers, pools, conflicts=conflicts, overlaps=overlaps, step_names=problem.step_names)
    return Plan.from_offsets(finer, [piece.lo for piece in pieces])


def _usable_handovers(
    problem: Problem, lives: Lifetimes, places: Sequence[int]
) -> list[tuple[int, int, int]]:
    """Return output, input and lead. An `in_place` rule that the layout uses is an overlap with no lead."""
    overlaps = [(lives.rows[rule.output], lives.rows[rule.input], rule.lead) for rule in problem.overlaps]
    in_place = [(lives.rows[rule.output], lives.rows[rule.input], 0) for rule in problem.in_place]
    return overlaps + [rule for rule in in_place if places[rule[0]] == places[rule[1]]]


def _pieces(
    lives: Lifetimes, places: Sequence[int], ends: Sequence[int], idle: Sequence[Copy]
) -> list[_Piece]:
    """Cut each family of buffers that copies connect, wherever a buffer or a copy begins or ends."""
    families, links = Sets(), []
    for copy in idle:
        source, target = lives.rows[copy.source], lives.rows[copy.target]
        lo = places[source] + copy.source_start
        links.append((source, target, lo, lo + copy.size))
        families.unite(source, target)
    members: dict[int, list[int]] = defaultdict(list)
    for row in range(len(places)):
        members[families.find(row)].append(row)
    pieces = []
    for family, rows in members.items():
        own = [link for link in links if families.find(link[0]) == family] if len(rows) > 1 else []
        edges = {edge for row in rows for edge in (places[row], ends[row])} | {
            edge for link in own for edge in link[2:]
        }
        for lo, hi in pairwise(sorted(edges)):
            values, holders = Sets(), defaultdict(list)
            for source, target, first, stop in own:
                if first <= lo < stop:
                    values.unite(source, target)
            for row in rows:
                if places[row] <= lo < ends[row]:
                    holders[values.find(row)].append(row)
            pieces += [_Piece(lo, hi, each) for each in holders.values()]
    return pieces


def _as_buffer(
    piece: _Piece, problem: Problem, lives: Lifetimes, places: Sequence[int], ends: Sequence[int]
) -> Buffer:
    """Name a piece after the buffer that holds it first, and the bytes of that buffer that it is."""
    row = min(piece.holders, key=lives.start.__getitem__)
    starting = [holder for holder in piece.holders if places[holder] == piece.lo]
    name, size, lo = problem.names[row], piece.hi - piece.lo, piece.lo - places[row]
    return Buffer(
        name if size == ends[row] - places[row] else f"{name}#{lo}:{lo + size}",
        size,
        lives.start[row],
        max(lives.stop[holder] for holder in piece.holders),
        alignment=int(problem.columns.alignment[starting].max(initial=1)),
        group=problem.columns.group(row),
    )
