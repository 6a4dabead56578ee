"""Has each part of a concatenation, insertion or copy produced straight into its destination."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from memplan.ir.analysis.accesses import Access, Site, Trace, trace
from memplan.ir.analysis.aliasing import can_host, can_move, is_plain, keeps_placement
from memplan.ir.analysis.effects import has_effect_between, is_visible
from memplan.ir.analysis.liveness import live_ticks, write_tick
from memplan.ir.analysis.slices import is_contiguous_slice, slice_offsets
from memplan.ir.collector import gc_paused
from memplan.ir.opcodes import CONCAT, COPY, INSERT
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import turn_into_views
from memplan.ir.statements import Instruction, Mode, Operand, Statement
from memplan.ir.tensors import View


class _Part(NamedTuple):
    source: Access
    offsets: tuple[int, ...]  # In the destination, which is the instruction's first operand.


@gc_paused()
def concatenations_to_views(program: Program) -> Program:
    """A part must be born in the same block and die here, with its place untouched in between.

    It must keep its alignment and pools there. If the destination is visible from outside, no effect may
    come between the part's birth and its use, as the write would move ahead of that effect.
    The parts of a `concat` that cannot move are copied in by `inserttensor`.
    """
    program = propagate_storage(program)
    views: dict[str, View] = {}
    replacements: dict[Site, list[Statement]] = {}
    hoisted: dict[Site, list[Statement]] = defaultdict(list)
    for each in trace(program).values():
        merger = _Merger(program, each)
        merger.run()
        views |= merger.views
        replacements |= merger.replacements
        for fill, before in merger.hoisted_fills():
            replacements[fill] = []
            hoisted[before].append(fill.statement)

    def replaced(site: Site, statement: Statement) -> list[Statement]:
        return [*hoisted.get(site, ()), *replacements.get(site, [statement])]

    return turn_into_views(program, views, replaced)


def _parts(program: Program, site: Site) -> list[_Part]:
    instruction = site.statement
    if not isinstance(instruction, Instruction) or instruction.opcode not in (COPY, INSERT, CONCAT):
        return []
    if not is_plain(site) or any(access.writes for access in site.accesses[1:]):
        return []
    destination, *sources = site.accesses
    whole = program.values[destination.value].type
    if destination.reads or not destination.exact:
        return []
    if instruction.opcode == COPY:
        return [_Part(sources[0], (0,) * len(whole.shape))]
    if instruction.opcode == INSERT:
        offsets = (
            slice_offsets(program, instruction, sources[0].value, destination.value) if sources else None
        )
        is_insertion = instruction.operands[0].mode is Mode.INOUT
        return [_Part(sources[0], offsets)] if is_insertion and offsets is not None else []
    axis = instruction.attributes.get("axis", 0)
    if not isinstance(axis, int) or not 0 <= axis < len(whole.shape):
        return []
    parts, position, total = [], 0, 0
    for source in sources:
        type = program.values[source.value].type
        offsets = tuple(position if each == axis else 0 for each in range(len(whole.shape)))
        if not is_contiguous_slice(type, whole, offsets):
            return []
        parts.append(_Part(source, offsets))
        position, total = position + type.shape[axis], total + type.nbytes
    return parts if total == whole.nbytes else []


class _LastTouched:
    """By byte of a tensor: the latest step that touched it."""

    def __init__(self) -> None:
        self._starts, self._steps = [0], [0]

    def latest(self, low: int, high: int) -> int:
        return max(
            self._steps[bisect_right(self._starts, low) - 1 : bisect_left(self._starts, high)], default=0
        )

    def touch(self, low: int, high: int, step: int) -> None:
        if low < high:
            first, last = bisect_left(self._starts, low), bisect_right(self._starts, high)
            self._starts[first:last], self._steps[first:last] = [low, high], [step, self._steps[last - 1]]


class _Merger:
    """Goes through one function, in order."""

    def __init__(self, program: Program, each: Trace) -> None:
        self.program, self.trace = program, each
        self.views: dict[str, View] = {}
        self.replacements: dict[Site, list[Statement]] = {}
        self._parts = {site: found for site in each.sites if (found := _parts(program, site))}
        firsts = {s.accesses[0].origin: each.accesses[s.accesses[0].origin][0].site for s in self._parts}
        # The rest is by destination. A fill is a first write that needs no input, and so can move up.
        self._fills = {name: s for name, s in firsts.items() if is_plain(s) and len(s.accesses) == 1}
        self._touched = {name: _LastTouched() for name in firsts}
        self._starts: dict[str, Site] = {}  # Where its first merged part is born; in order of last merge.

    def run(self) -> None:
        for site in self.trace.sites:
            if site in self._parts:
                self._merge(site, self._parts[site])
            for access in site.accesses:
                if access.origin in self._touched and self._fills.get(access.origin) is not site:
                    self._touched[access.origin].touch(access.low, access.high, site.step)

    def hoisted_fills(self) -> Iterator[tuple[Site, Site]]:
        """Each fill that must move, and the site it goes before. A whole is filled before its parts."""
        for name, start in reversed(self._starts.items()):
            if (fill := self._fills.get(name)) and start.step <= fill.step:
                yield fill, fill.scope.ancestor_of(start)

    def _merge(self, site: Site, parts: list[_Part]) -> None:
        destination = site.accesses[0]
        copied: list[Statement] = []
        for part in parts:
            name = part.source.origin
            if start := self._start_in_place(site, part):
                self.views[name] = View(
                    name, self.program.tensors[name].type, destination.value, part.offsets
                )
                earliest = self._starts.pop(destination.origin, start)
                self._starts[destination.origin] = min(earliest, start, key=lambda first: first.step)
            else:
                operands = Operand(Mode.INOUT, destination.value), Operand(Mode.IN, part.source.value)
                tag = site.statement.tag if isinstance(site.statement, Instruction) else None
                copied.append(Instruction(INSERT, operands, attributes={"offsets": part.offsets}, tag=tag))
        if len(copied) < len(parts):
            self.replacements[site] = copied

    def _start_in_place(self, site: Site, part: _Part) -> Site | None:
        """The statement from which the part would hold its place in the destination, if it may."""
        program, each = self.program, self.trace
        destination, name = site.accesses[0], part.source.origin
        accesses = each.accesses[name]
        if not can_move(program, each, part.source) or not can_host(program, each, destination.origin):
            return None
        if accesses[-1] is not part.source or len(accesses) < 2 or accesses[-2].site is site:
            return None
        first = min(accesses[0].site, self._starts.get(name, site), key=lambda candidate: candidate.step)
        if name == destination.origin or not site.scope.holds(first):
            return None
        start = site.scope.ancestor_of(first)
        offset = program.values[destination.value].type.byte_offset(part.offsets)
        if not keeps_placement(program, name, destination.value, offset):
            return None
        if is_visible(program, destination.origin) and has_effect_between(
            program, each, start.step, site.step
        ):
            return None
        low = program.windows[destination.value].low + offset
        fill = self._fills.get(destination.origin)
        is_carried_in = live_ticks(program, each)[name][0][0] < write_tick(start.step)
        is_touched = self._touched[destination.origin].latest(low, low + part.source.high) >= start.step
        is_filled_over = fill is not None and fill.step >= start.step and fill.scope is not site.scope
        return None if is_carried_in or is_touched or is_filled_over else start
