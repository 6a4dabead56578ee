"""Lets an in-place opcode write over its input, by making one of the two a view of the other."""

from collections.abc import Iterator

from memplan.heuristics.intervals import merged_ranges
from memplan.ir.analysis import ranges
from memplan.ir.analysis.accesses import Access, Site, Trace, trace
from memplan.ir.analysis.aliasing import can_host, can_move, in_place_inputs, is_plain, keeps_placement
from memplan.ir.analysis.effects import effect_steps, is_visible
from memplan.ir.analysis.liveness import live_ticks, read_tick
from memplan.ir.analysis.ranges import Ranges
from memplan.ir.collector import gc_paused
from memplan.ir.opcodes import COPY, FORWARD
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import turn_into_views
from memplan.ir.statements import Instruction, Mode
from memplan.ir.tensors import Kind, View


@gc_paused()
def share_in_place(program: Program) -> Program:
    """Two tensors merge if they are never live together, but for the instruction that hands over.

    An activation may move into an output or state, unless an effect could see it there. Those never move,
    and inputs and constants are never written. The tensor that moves keeps its alignment and pools.
    A copy or `forward` whose ends merge is dropped.
    """
    program = propagate_storage(program)
    views: dict[str, View] = {}
    dropped: set[Site] = set()
    for each in trace(program).values():
        pairs = {site: found for site in each.sites if (found := list(_pairs(program, each, site)))}
        groups = _Groups(program, each, pairs)
        for site in reversed(pairs):
            shared = any(groups.merge(output, input) for output, input in pairs[site])
            if shared and _only_copies(site):
                dropped.add(site)
        for name in list(groups.hosts):
            host = program.tensors[groups.host(name)]
            views[name] = View(name, program.tensors[name].type, host.name, (0,) * len(host.type.shape))
    return turn_into_views(program, views, lambda site, statement: () if site in dropped else (statement,))


def _only_copies(site: Site) -> bool:
    return (
        is_plain(site)
        and isinstance(site.statement, Instruction)
        and site.statement.opcode in (COPY, FORWARD)
    )


def _pairs(program: Program, each: Trace, site: Site) -> Iterator[tuple[Access, Access]]:
    for input in in_place_inputs(program, site):
        output = site.accesses[0]
        types = [program.values[access.value].type for access in (output, input)]
        if (
            output.replaces
            and types[0] == types[1]
            and all(_is_candidate(program, each, a) for a in (output, input))
        ):
            yield output, input


def _is_candidate(program: Program, each: Trace, access: Access) -> bool:
    tensor = program.tensors[access.origin]
    if tensor.kind in (Kind.CONSTANT, Kind.INPUT) or not program.windows[access.value].whole:
        return False
    if tensor.kind is Kind.PARAMETER and any(
        parameter.value == tensor.name and parameter.mode is Mode.IN for parameter in each.function.parameters
    ):
        return False
    return program.values[access.value].type.count == tensor.type.count and can_host(
        program, each, tensor.name
    )


class _Groups:
    """A union-find over tensors. The root of each group is its host, and knows when the group is busy."""

    def __init__(self, program: Program, each: Trace, pairs: dict[Site, list[tuple[Access, Access]]]) -> None:
        self.hosts: dict[str, str] = {}
        self._program = program
        handing = {access for found in pairs.values() for pair in found for access in pair}
        self._movable = {access.origin for access in handing if can_move(program, each, access)}
        self._busy: dict[str, Ranges] = {}
        for name in {access.origin for access in handing}:
            # Any other operand holds its bytes for the whole step, reading and writing.
            steps = [access.site.step for access in each.accesses[name] if access not in handing]
            steps += effect_steps(program, each) if is_visible(program, name) else []
            held = [(read_tick(step), read_tick(step + 1)) for step in steps]
            self._busy[name] = merged_ranges(live_ticks(program, each)[name] + held)

    def host(self, name: str) -> str:
        path = []
        while name in self.hosts:
            path.append(name)
            name = self.hosts[name]
        self.hosts.update(dict.fromkeys(path, name))
        return name

    def merge(self, output: Access, input: Access) -> bool:
        """Whether the two are, or can be made, one tensor."""
        guest, host = self.host(output.origin), self.host(input.origin)
        if guest == host:
            return True
        if not self._may_move(guest, host):
            guest, host = host, guest
        fewer, more = sorted((self._busy[guest], self._busy[host]), key=len)
        if not self._may_move(guest, host) or any(ranges.intersects(more, *span) for span in fewer):
            return False
        for span in fewer:
            ranges.add(more, *span)
        self.hosts[guest], self._busy[host] = host, more
        return True

    def _may_move(self, guest: str, host: str) -> bool:
        return guest in self._movable and keeps_placement(self._program, guest, host)
