"""Moves each alloc down to its tensor's first use, and each dealloc up to the last."""

from memplan.ir.analysis.accesses import common_scope, trace
from memplan.ir.collector import gc_paused
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import move_allocs


@gc_paused()
def tighten_lifetimes(program: Program) -> Program:
    """An alloc may sink into the arm of a branch, but never into a loop, which may carry its contents."""
    program = propagate_storage(program)
    spans = {}
    for each in trace(program).values():
        for name, alloc in each.allocs.items():
            if accesses := each.accesses.get(name):
                first, last = accesses[0].site, accesses[-1].site
                scope = common_scope(first, last)
                if len(scope.loops) > len(alloc.scope.loops):
                    scope = scope.loops[len(alloc.scope.loops)].scope
                spans[name] = scope.ancestor_of(first), scope.ancestor_of(last)
    return move_allocs(program, spans)
