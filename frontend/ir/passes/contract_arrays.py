"""Shrinks each array to the part that its producers and consumers have in use at once."""

import math

from memplan.ir.analysis.accesses import Access, trace
from memplan.ir.analysis.footprints import footprints
from memplan.ir.collector import gc_paused
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.storage import Home, forwarded, relocate
from memplan.ir.tensors import Axis, Kind, Tensor


@gc_paused()
def contract_arrays(program: Program) -> Program:
    """Drop or fold the axes that shared loops walk. An array left with one element becomes a register."""
    program = propagate_storage(program)
    placed = {}
    for each in trace(program).values():
        for name, accesses in each.accesses.items():
            if name not in program.viewed and (home := _least_home(program.tensors[name], accesses)):
                placed[name] = home
    return relocate(program, placed) if placed else program


def _least_home(tensor: Tensor, accesses: list[Access]) -> Home | None:
    type = tensor.type
    if tensor.kind is not Kind.ACTIVATION or tensor.is_register:
        return None
    # An operand must be all there; only a scalar that a loop carries can do without memory.
    if any(a.indices is None and not (forwarded(a.site) and type.count == 1) for a in accesses):
        return None
    if not type.is_dense or not type.count:
        return None
    widths = min(footprints(type, accesses), key=math.prod, default=type.shape)
    if math.prod(widths) == 1:
        return Home(None, ())
    if widths == type.shape:
        return None
    return Home(tensor.name, tuple(Axis(axis, width) for axis, width in enumerate(widths) if width > 1))
