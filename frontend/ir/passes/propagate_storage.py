"""Carries out declared storage."""

from memplan.ir.analysis.accesses import trace
from memplan.ir.collector import gc_paused
from memplan.ir.program import Program
from memplan.ir.storage import REGISTER, forwarded, homes, relocate


@gc_paused()
def propagate_storage(program: Program) -> Program:
    """Spread declared storage along `forward`, and address every value in its buffer.

    Afterwards only scalar registers declare storage. Other passes and lowering start from this form,
    as they could otherwise stretch a value's life over a neighbour's in the same buffer.
    """
    declared = {name: tensor for name, tensor in program.tensors.items() if tensor.storage}
    if not declared:
        return program
    only_registers = all(tensor.storage == REGISTER and not tensor.type.shape for tensor in declared.values())
    ends = (end for each in trace(program).values() for site in each.sites for end in forwarded(site) or ())
    if only_registers and declared.keys().isdisjoint(ends):
        return program
    return relocate(program, homes(program))
