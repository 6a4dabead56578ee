"""When, within one function, each tensor holds something that may still be read.

Time is in ticks, two to a step: a statement reads at the first and writes at the second. A tensor that
is dead in one arm of a branch, or between a last read and the next full write, has a gap there.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memplan.heuristics.intervals import merged_ranges
from memplan.ir.analysis.accesses import Access, Scope, Site, Trace
from memplan.ir.analysis.effects import effect_steps
from memplan.ir.analysis.footprints import renewal
from memplan.ir.analysis.ranges import Ranges, add, from_point
from memplan.ir.analysis.subscripts import is_parallel, trip_count
from memplan.ir.program import Program
from memplan.ir.statements import Branch, Instruction, Mode
from memplan.ir.tensors import Kind


def read_tick(step: int) -> int:
    return 2 * step


def write_tick(step: int) -> int:
    return 2 * step + 1


def in_steps(ticks: Ranges) -> Ranges:
    steps = [(start // 2, (stop + 1) // 2) for start, stop in ticks]
    return steps if len(steps) == 1 else merged_ranges(steps)


def first_step(accesses: list[Access]) -> int:
    """No access can run before this step: the first one's, or that of the outermost loop around it."""
    site = accesses[0].site
    return (site.scope.loops[0] if site.scope.loops else site).step


def results(program: Program, trace: Trace) -> list[str]:
    """The tensors that a function mentions and whose contents its caller, or an effect, may read."""
    written_parameters = {each.value for each in trace.function.parameters if each.mode is not Mode.IN}
    kinds = (Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL)
    return [
        name for name in trace.accesses if program.tensors[name].kind in kinds or name in written_parameters
    ]


def live_ticks(program: Program, trace: Trace) -> dict[str, Ranges]:
    """By tensor. An alloc ends the life of earlier contents, but does not itself make a tensor live."""
    key = f"liveness {trace.function.name}"
    if key not in program.analyses:
        visible = results(program, trace)
        program.analyses[key] = ticks = Liveness(program, trace, visible, visible).run()
        _hold_through_parallel_loops(trace, ticks)
    found: dict[str, Ranges] = program.analyses[key]
    return found


def _hold_through_parallel_loops(trace: Trace, ticks: dict[str, Ranges]) -> None:
    """Workers are at different statements at once, so all that the loop mentions is live together."""
    for loop in (site for site in trace.sites if site.scopes and is_parallel(site)):
        for name in {access.origin for inner in loop.walk() for access in inner.accesses}:
            add(ticks.setdefault(name, []), read_tick(loop.step + 1), read_tick(loop.stop))


class _Summary(NamedTuple):
    """What a block does to tensors."""

    mentioned: set[str]
    exposed: set[str]  # It may read what they held before it.
    replaced: set[str]  # On every path.


class Liveness:
    """One backward walk. A loop or branch costs only the tensors mentioned inside it."""

    def __init__(
        self, program: Program, trace: Trace, read_at_exit: Iterable[str], read_by_effects: Sequence[str] = ()
    ) -> None:
        self.trace = trace
        # By step: the tensors that an effect may read there without naming them.
        self.watched = dict.fromkeys(effect_steps(program, trace) if read_by_effects else (), read_by_effects)
        self.live = dict.fromkeys(read_at_exit, read_tick(trace.body.end + 1))  # Each with its range's stop.
        self._ticks: dict[str, Ranges] = defaultdict(list)
        self._summaries: dict[Scope, _Summary] = {}
        self._renewed: dict[Site, list[str]] = defaultdict(list)  # Undefined on reaching that site.
        self._born: dict[str, int] = {}
        for name, site in trace.allocs.items():
            self._renewed[site].append(name)
        for name, accesses in trace.accesses.items():
            if accesses[0].replaces and not accesses[0].site.scope.depth:
                continue
            if (tensor := program.tensors[name]).kind is Kind.ACTIVATION:
                self._born[name] = write_tick(first_step(accesses))
                if start := renewal(tensor.type, accesses):
                    self._renewed[start].append(name)

    def run(self) -> dict[str, Ranges]:
        self._visit_scope(self.trace.body)
        for name in list(self.live):
            self._close(name, self._born.get(name, 0))
        ticks = {
            name: found if len(found) == 1 else merged_ranges(found) for name, found in self._ticks.items()
        }
        for name in self._born.keys() & ticks.keys():
            ticks[name] = from_point(ticks[name], self._born[name])
        return ticks

    def visit(self, site: Site) -> None:
        if site.scopes:
            self._visit_blocks(site)
        live, writing = self.live, write_tick(site.step)
        for access in site.accesses:
            if access.writes:
                if access.origin not in live:
                    self._ticks[access.origin].append((writing, writing + 1))
                elif access.replaces:
                    self._close(access.origin, writing)
        for access in site.accesses:
            if access.reads:
                live.setdefault(access.origin, writing)
        for name in self.watched.get(site.step, ()):
            live.setdefault(name, writing)

    def _visit_scope(self, scope: Scope) -> None:
        for site in reversed(scope.sites):
            self.visit(site)
            for name in self._renewed.get(site, ()):
                if name in self.live:
                    self._close(name, write_tick(site.step))

    def _visit_blocks(self, site: Site) -> None:
        mentioned, exposed = {access.origin for access in site.accesses}, set[str]()
        for summary in map(self._summary, site.scopes):
            mentioned |= summary.mentioned
            exposed |= summary.exposed
        after = self.live.keys() & mentioned
        at_ends = set(after) if isinstance(site.statement, Branch) else after | exposed
        if isinstance(site.statement, Instruction):
            for access in site.accesses:
                at_ends.add(access.origin)
                self._ticks[access.origin].append((write_tick(site.step), read_tick(site.stop)))
        before = set() if _runs_a_block(site) else after
        for scope in reversed(site.scopes):
            self._jump(mentioned, at_ends, read_tick(scope.end + 1))
            self._visit_scope(scope)
            before |= self.live.keys() & mentioned
        self._jump(mentioned, before, read_tick(site.step + 1))

    def _jump(self, names: set[str], live_before: set[str], tick: int) -> None:
        """Control does not flow straight across `tick`: of `names`, just `live_before` are live before it."""
        for name in names:
            if name in live_before:
                self.live.setdefault(name, tick)
            elif name in self.live:
                self._close(name, tick)

    def _close(self, name: str, start: int) -> None:
        self._ticks[name].append((start, self.live.pop(name)))

    def _summary(self, scope: Scope) -> _Summary:
        if scope not in self._summaries:
            mentioned, exposed, replaced = self._summaries[scope] = _Summary(set(), set(), set())
            for site in scope.sites:
                if site in self._renewed:
                    replaced.update(self._renewed[site])
                if watched := self.watched.get(site.step):
                    mentioned.update(watched)
                    exposed.update(name for name in watched if name not in replaced)
                for access in site.accesses:
                    mentioned.add(access.origin)
                    if access.reads and access.origin not in replaced:
                        exposed.add(access.origin)
                for access in site.accesses:
                    if access.replaces:
                        replaced.add(access.origin)
                if site.scopes:
                    inner = [self._summary(block) for block in site.scopes]
                    for block in inner:
                        mentioned |= block.mentioned
                        exposed |= block.exposed - replaced
                    if _runs_a_block(site):
                        replaced |= inner[0].replaced & inner[-1].replaced
        return self._summaries[scope]


def _runs_a_block(site: Site) -> bool:
    return isinstance(site.statement, Branch) or (trip_count(site) or 0) > 0
