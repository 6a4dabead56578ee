"""Checks that a program means something, and that its declared sharing is safe."""

from memplan.ir.analysis.accesses import trace
from memplan.ir.collector import gc_paused
from memplan.ir.errors import InvalidProgram
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.verifier.declarations import check_declarations, check_names
from memplan.ir.verifier.initialisation import check_initialisation
from memplan.ir.verifier.loops import check_extents, check_parallel_loops, check_subscripts
from memplan.ir.verifier.operands import check_operands
from memplan.ir.verifier.scopes import check_allocs, check_ownership
from memplan.ir.verifier.sharing import check_storage


@gc_paused()
def verify(program: Program, *, allow_empty: bool = False) -> None:
    """Raise `InvalidProgram`, naming the statement and the value, at the first broken rule."""
    if "verified" not in program.analyses:
        _check(program)
        program.analyses["verified"] = True
    if not allow_empty and not any(function.body for function in program.functions):
        raise InvalidProgram("The program has no instructions.")


def _check(program: Program) -> None:
    check_declarations(program)
    traces = trace(program)
    check_names(program, traces)
    check_ownership(program, traces)
    for each in traces.values():
        check_allocs(program, each)
        check_operands(program, each)
        check_subscripts(program, each)
        check_parallel_loops(program, each)
        check_extents(program, each)
        check_initialisation(program, each)
    if any(tensor.storage for tensor in program.tensors.values()):
        check_storage(program, traces)
        # Values that share a buffer must also be allowed to meet in one instruction.
        resolved = propagate_storage(program)
        for each in trace(resolved).values():
            check_operands(resolved, each)
