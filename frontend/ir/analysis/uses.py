"""Finds the uses of each tensor in a program with a backed pool, where tensors may move between statements.

Each statement of the function's body is one step. All that a loop or branch mentions is used at its step.
"""

from collections import defaultdict

from memplan.ir.analysis import ranges
from memplan.ir.analysis.accesses import Site, trace
from memplan.ir.analysis.coverage import surely_written
from memplan.ir.analysis.effects import is_effect
from memplan.ir.errors import InvalidProgram
from memplan.ir.opcodes import COPY, TOUCH
from memplan.ir.program import Program
from memplan.ir.statements import Alloc, Dealloc
from memplan.ir.tensors import Kind, Tensor
from memplan.solver.model.pools import Pool
from memplan.solver.model.usage import Usage

_STARTS_SLOW = Kind.CONSTANT, Kind.INPUT, Kind.STATE
_ENDS_SLOW = Kind.OUTPUT, Kind.STATE


def steps_of(program: Program) -> list[Site]:
    """Return the statements that count as steps, and refuse a program whose tensors could not safely move."""
    if len(program.functions) != 1:
        raise InvalidProgram("A program with a backed pool must have one function. Inline the others.")
    for opcode in COPY, TOUCH:
        if program.opcode(opcode).effects:
            raise InvalidProgram(f"Moves are written with the opcode {opcode!r}. Do not give it effects.")
    (only,) = trace(program).values()
    for site in only.sites:
        if is_effect(program, site):
            only.fail(
                site,
                "has effects, so it may use a tensor that has left its place. With a backed pool, "
                "name all that it uses as operands, and mark it `@keep` in place of `@effects`.",
            )
    for name, accesses in only.accesses.items():
        if program.tensors[name].extents:
            only.fail(
                accesses[0].site,
                f"uses {name!r}, which has `extents`. Moves copy whole tensors, so leave those out.",
            )
    return [site for site in only.body.sites if not isinstance(site.statement, Alloc | Dealloc)]


def usage_of(program: Program) -> dict[str, Usage]:
    """Return the uses of each tensor that needs memory and is mentioned, in declared order."""
    touched: dict[str, dict[int, bool]] = defaultdict(dict)  # By tensor and step: whether it is written.
    for step, site in enumerate(steps_of(program)):
        for access in (access for inner in site.walk() for access in inner.accesses):
            touched[access.origin][step] = access.writes or touched[access.origin].get(step, False)
    # A store writes the whole tensor, so the caller's bytes that a run may leave alone must be loaded first.
    (only,) = trace(program).values()
    written = surely_written(program, only.body)
    partly_written = {
        output.name
        for output in program.of_kind(Kind.OUTPUT)
        if not ranges.covers(written.get(output.name, []), 0, output.type.nbytes)
    }
    return {
        name: Usage(
            tuple(touched[name]),
            tuple(step for step, is_written in touched[name].items() if is_written),
            tensor.kind in _STARTS_SLOW or name in partly_written,
            tensor.kind in _ENDS_SLOW,
        )
        for name, tensor in program.tensors.items()
        if name in touched and tensor.kind not in (Kind.EXTERNAL, Kind.PARAMETER) and not tensor.is_register
    }


def backed_pools(program: Program, tensor: Tensor) -> list[Pool]:
    """Return the backed pools that the tensor may be used in."""
    return [
        p for p in program.pools if p.backing is not None and (not tensor.pools or p.name in tensor.pools)
    ]
