"""Moves allocs out of loops. This saves work at run time and costs memory, so it is off by default."""

from memplan.ir.analysis.accesses import trace
from memplan.ir.analysis.extents import extent_lets
from memplan.ir.collector import gc_paused
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import move_allocs
from memplan.ir.statements import Loop


@gc_paused()
def lift_allocations(program: Program, *, index: str | None = None) -> Program:
    """Put each alloc around the outermost loop that holds it, or only around loops over `index`.

    A tensor with `lift=False` stays, and one with computed extents stays after their lets.
    """
    program = propagate_storage(program)
    spans = {}
    for each in trace(program).values():
        extents = extent_lets(program, each)
        for name, alloc in each.allocs.items():
            sized_at = max((let.step for let in extents.get(name, ())), default=0)
            loops = [
                loop
                for loop in alloc.scope.loops
                if isinstance(loop.statement, Loop) and index in (None, loop.statement.index)
                if loop.step > sized_at
            ]
            if loops and program.tensors[name].lift:
                spans[name] = loops[0], loops[0]
    return move_allocs(program, spans)
