"""Tensors whose lengths are computed at run time, within the bounds of their shape."""

from memplan.ir.analysis.accesses import Site, Trace
from memplan.ir.program import Program
from memplan.ir.statements import Let


def extent_lets(program: Program, trace: Trace) -> dict[str, list[Site]]:
    """By tensor with computed extents: the lets that hold them."""
    sized = [name for name in trace.accesses | trace.allocs if program.tensors[name].extents]
    found: dict[str, list[Site]] = {name: [] for name in sized}
    if not sized:
        return found
    lets = {(s.scope, s.statement.name): s for s in trace.sites if isinstance(s.statement, Let)}
    for name in sized:
        first = trace.allocs.get(name) or trace.accesses[name][0].site
        last = trace.deallocs.get(name) or trace.accesses[name][-1].site
        for extent in filter(None, program.tensors[name].extents):
            scope = first.scope
            while scope.owner and not ((let := lets.get((scope, extent))) and let.step < first.step):
                scope = scope.owner.scope
            let = lets.get((scope, extent))
            if let is None or let.step > first.step:
                trace.fail(
                    first, f"uses {name!r} before its extent {extent!r} is computed. Move that let up."
                )
            if not scope.holds(last):
                trace.fail(
                    last, f"uses {name!r} outside the scope of its extent {extent!r}. Move that let out."
                )
            found[name].append(let)
    return found
