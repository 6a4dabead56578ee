"""What one statement may do to its operands. Views are followed down to bytes."""

from memplan.ir.analysis.accesses import Access, Site, Trace
from memplan.ir.analysis.aliasing import in_place_inputs
from memplan.ir.opcodes import COPY, FORWARD
from memplan.ir.program import Program
from memplan.ir.statements import Call, Handover, Instruction, Mode
from memplan.ir.tensors import Kind


def check_operands(program: Program, trace: Trace) -> None:
    read_only = {parameter.value for parameter in trace.function.parameters if parameter.mode is Mode.IN}
    for name, accesses in trace.accesses.items():
        kind = program.tensors[name].kind
        if kind is Kind.CONSTANT or kind is Kind.INPUT or name in read_only:
            for access in accesses:
                if access.writes:
                    trace.fail(access.site, f"writes {access.label}, but that {kind} is read-only.")
    for site in trace.sites:
        if isinstance(site.statement, Instruction):
            _check_instruction(program, trace, site, site.statement)
        if isinstance(site.statement, Instruction | Call):
            _check_overlaps(program, trace, site)
    for site, callee in trace.calls:
        for parameter, access in callee.bind(site):
            if program.values[access.value].type != program.values[parameter.value].type:
                trace.fail(site, f"passes {access.label} as {parameter.value!r}, which has another type.")


def _check_instruction(program: Program, trace: Trace, site: Site, instruction: Instruction) -> None:
    operands = instruction.operands
    if instruction.opcode in (COPY, FORWARD):
        modes = [operand.mode for operand in operands]
        is_copy = instruction.opcode == COPY
        if modes != [Mode.OUT, Mode.IN, *([Mode.IN] if instruction.predicated and is_copy else [])]:
            trace.fail(site, "needs one out operand and then one in operand.")
        if program.values[operands[0].value].type != program.values[operands[1].value].type:
            trace.fail(site, f"needs {operands[0].value!r} and {operands[1].value!r} to have equal types.")
        if not is_copy and (instruction.predicated or instruction.regions or site.is_kept):
            trace.fail(site, "may vanish, so it takes no flags or regions. Use `copy`.")
    if instruction.handovers:
        modes_given = {(operand.mode, operand.value) for operand in operands}
        for offer in instruction.handovers:
            if not {(Mode.OUT, offer.output), (Mode.IN, offer.input)} <= modes_given or (offer.lead or 0) < 0:
                fault = f"hands {offer.input!r} over to {offer.output!r}"
                trace.fail(site, f"{fault}. That takes an in operand, an out operand, and no negative lead.")


def _check_overlaps(program: Program, trace: Trace, site: Site) -> None:
    if len({access.origin for access in site.accesses}) == len(site.accesses):
        return
    # A sweep up each tensor's bytes. Reads may pile up; writes that overlap fail at once.
    reads: list[Access] = []
    last_write = None
    allowed = set(in_place_inputs(program, site))
    for access in sorted(site.accesses, key=lambda each: (each.origin, each.low)):
        if access.low == access.high:
            continue
        pairs = [(last_write, access)] if last_write else []
        if access.writes:
            reads = [read for read in reads if read.overlaps(access)]
            pairs += [(access, read) for read in reads]
            last_write = access
        else:
            reads.append(access)
        for written, other in pairs:
            if written.overlaps(other) and not _is_in_place(written, other, allowed):
                fault = f"writes {written.label} while it also uses {other.label}, in the same bytes"
                trace.fail(site, f"{fault}. Use another tensor, or declare that the opcode runs in place.")


def _is_in_place(written: Access, other: Access, allowed: set[Access]) -> bool:
    site = written.site
    if other.writes or not isinstance(site.statement, Instruction):
        return False
    same_place = written.exact and other.exact and (written.low, written.high) == (other.low, other.high)
    if not same_place and written.value != other.value:
        return False
    if Handover(written.value, other.value) in site.statement.handovers:
        return True
    return written is site.accesses[0] and other in allowed
