"""Reads a contiguous slice, or a copy, where it lies."""

from bisect import bisect_left

from memplan.ir.analysis.accesses import Site, trace
from memplan.ir.analysis.aliasing import can_host, can_move, is_plain, keeps_placement
from memplan.ir.analysis.effects import has_effect_between, is_visible
from memplan.ir.analysis.liveness import in_steps, live_ticks
from memplan.ir.analysis.slices import slice_offsets
from memplan.ir.collector import gc_paused
from memplan.ir.opcodes import COPY, EXTRACT
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import turn_into_views
from memplan.ir.statements import Instruction, Mode
from memplan.ir.tensors import View


@gc_paused()
def slices_to_views(program: Program) -> Program:
    """The slice must have no other writer, and its source must not change while the slice is live.

    The slice must keep its alignment and pools. An effect may change a source that is visible from outside.
    """
    program = propagate_storage(program)
    views: dict[str, View] = {}
    dropped: set[Site] = set()
    for each in trace(program).values():
        extractions = {
            site: offsets for site in each.sites if (offsets := _offsets(program, site)) is not None
        }
        write_steps = {
            name: [access.site.step for access in each.accesses[name] if access.writes]
            for name in {access.origin for site in extractions for access in site.accesses}
        }
        homes: dict[str, str] = {}  # The tensor whose bytes each new view reads; that tensor maps to itself.
        for site, offsets in extractions.items():
            part, source = site.accesses
            name, home = part.origin, homes.get(source.origin, source.origin)
            if name in homes or name == home or len(write_steps[name]) > 1:
                continue
            if not (can_move(program, each, part) and can_host(program, each, home)):
                continue
            offset = program.values[source.value].type.byte_offset(offsets)
            if not keeps_placement(program, name, source.value, offset):
                continue
            changes = write_steps[home]
            live = in_steps(live_ticks(program, each)[name])
            if is_visible(program, home) and any(
                has_effect_between(program, each, start, stop - 1) for start, stop in live
            ):
                continue
            if all(bisect_left(changes, start) == bisect_left(changes, stop) for start, stop in live):
                views[name] = View(name, program.tensors[name].type, source.value, offsets)
                homes[name] = homes[home] = home
                dropped.add(site)
    return turn_into_views(program, views, lambda site, statement: () if site in dropped else (statement,))


def _offsets(program: Program, site: Site) -> tuple[int, ...] | None:
    """Where in its source the instruction's result lies, if it only copies one run of bytes."""
    instruction = site.statement
    if (
        not isinstance(instruction, Instruction)
        or instruction.opcode not in (COPY, EXTRACT)
        or not is_plain(site)
    ):
        return None
    if [operand.mode for operand in instruction.operands] != [Mode.OUT, Mode.IN] or not site.accesses[
        1
    ].exact:
        return None
    part, source = (operand.value for operand in instruction.operands)
    if instruction.opcode == COPY:
        return (0,) * len(program.values[source].type.shape)
    return slice_offsets(program, instruction, part, source)
