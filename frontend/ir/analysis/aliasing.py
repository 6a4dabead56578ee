"""Which operands and tensors may come to share bytes."""

import math

from memplan.ir.analysis.accesses import Access, Site, Trace, trace
from memplan.ir.opcodes import InPlace
from memplan.ir.program import Program
from memplan.ir.statements import Handover, Instruction, Mode
from memplan.ir.tensors import Kind


def in_place_inputs(program: Program, site: Site) -> list[Access]:
    """The inputs that its opcode allows to be the same bytes as the instruction's first operand."""
    instruction = site.statement
    if not isinstance(instruction, Instruction) or instruction.regions:
        return []
    rule = program.opcode(instruction.opcode).in_place
    if (
        rule is InPlace.NONE
        or not site.accesses
        or instruction.operands[0].mode not in (Mode.OUT, Mode.INOUT)
    ):
        return []
    inputs = [access for access in site.accesses if not access.writes]
    return inputs[:1] if rule is InPlace.FIRST else inputs


def offers(site: Site) -> tuple[Handover, ...]:
    """The hand-overs that count: an instruction that may be skipped must leave its output as it was."""
    instruction = site.statement
    return (
        instruction.handovers if isinstance(instruction, Instruction) and not instruction.predicated else ()
    )


def is_plain(site: Site) -> bool:
    """Whether the statement is an instruction that always does what its opcode says, and nothing more."""
    instruction = site.statement
    return isinstance(instruction, Instruction) and not (
        site.is_kept or site.scopes or instruction.predicated
    )


def can_move(program: Program, each: Trace, access: Access) -> bool:
    """Whether the operand is all of an activation that may become a view of another tensor."""
    tensor = program.tensors[access.origin]
    fills_it = (
        program.windows[access.value].whole and program.values[access.value].type.count == tensor.type.count
    )
    is_free = tensor.kind is Kind.ACTIVATION and tensor.type.nbytes > 0
    return fills_it and is_free and can_host(program, each, access.origin)


def can_host(program: Program, each: Trace, name: str) -> bool:
    """Whether activations may become views of this tensor."""
    tensor = program.tensors[name]
    if tensor.kind is Kind.EXTERNAL or tensor.storage or tensor.extents:
        return False
    # Two tensors that are passed to different processors may have no pool in common.
    return not any(pool.targets is not None for pool in program.pools) or name not in _passed(program, each)


def keeps_placement(program: Program, guest: str, host: str, offset: int = 0) -> bool:
    """Whether the tensor `guest` keeps its alignment and pools if it lies `offset` bytes into `host`.

    Every move is held to this, so it stays true when the host later moves into a third tensor.
    """
    tensor, owner = program.tensors[guest], program.tensors[program.windows[host].origin]
    if tensor.pools and (owner.kind is Kind.PARAMETER or not set() < set(owner.pools) <= set(tensor.pools)):
        return False
    alignment = tensor.alignment or program.alignment
    pools = [pool for pool in program.pools if not owner.pools or pool.name in owner.pools]
    stride = math.lcm(alignment, *(pool.alignment for pool in pools if not pool.read_only))
    base_alignment, distance = _address(program, host)
    return base_alignment % alignment == 0 and math.gcd(distance, offset) % stride == 0


def _address(program: Program, name: str) -> tuple[int, int]:
    """Two divisors: of the address of the buffer that holds the value, and of its distance into that."""
    window = program.windows[name]
    own = program.tensors[window.origin].alignment or program.alignment
    base_alignment, distance = _parameter_addresses(program).get(window.origin, (own, 0))
    return base_alignment, math.gcd(distance, window.low) if window.exact else 1


def _parameter_addresses(program: Program) -> dict[str, tuple[int, int]]:
    """By parameter: what `_address` can say of all the operands that it stands for."""
    is_new = "parameter addresses" not in program.analyses
    found: dict[str, tuple[int, int]] = program.analyses.setdefault("parameter addresses", {})
    # Callers come first, so a parameter that is passed on is already settled.
    for each in reversed(trace(program).values()) if is_new else ():
        for site, callee in each.calls:
            for parameter, access in callee.bind(site):
                old, new = found.get(parameter.value, (0, 0)), _address(program, access.value)
                found[parameter.value] = math.gcd(old[0], new[0]), math.gcd(old[1], new[1])
    return found


def _passed(program: Program, each: Trace) -> set[str]:
    key = f"passed {each.function.name}"
    if key not in program.analyses:
        program.analyses[key] = {access.origin for site, _ in each.calls for access in site.accesses}
    found: set[str] = program.analyses[key]
    return found
