"""Subscripts, parallel loops, and tensors whose extents are computed."""

from memplan.ir.analysis.accesses import Access, Site, Trace
from memplan.ir.analysis.extents import extent_lets
from memplan.ir.analysis.subscripts import is_parallel, linear, trip_count
from memplan.ir.expressions import Variable, subexpressions
from memplan.ir.program import Program
from memplan.ir.statements import Alloc, Call, Loop
from memplan.ir.tensors import Tensor


def check_subscripts(program: Program, trace: Trace) -> None:
    """Refuse an access that is certain to leave its tensor. One under a branch may be guarded."""
    for site in trace.sites:
        loops = site.scope.loops
        for access in site.accesses:
            if not access.indices or site.scope.depth > len(loops) or any(trip_count(n) == 0 for n in loops):
                continue
            for axis, extent in enumerate(program.values[access.value].type.shape):
                form = linear(access.indices[axis], site)
                if form and (span := form.span()) and not (span[0] >= 0 and span[1] <= extent):
                    trace.fail(
                        site, f"leaves {access.label} along axis {axis}, which runs from 0 to {extent - 1}."
                    )


def check_parallel_loops(program: Program, trace: Trace) -> None:
    """Workers may share no memory that they write, as the plan has one copy of each tensor."""
    remedy = "Give the tensor an axis for that loop, use a register, or make the loop serial."
    for site in trace.sites:
        for loop in site.scope.loops:
            if not is_parallel(loop) or trip_count(loop) == 1:
                continue
            if isinstance(site.statement, Alloc | Call):
                trace.fail(site, f"is inside a parallel loop, so it needs memory for each worker. {remedy}")
            for access in site.accesses:
                if (
                    access.writes
                    and not program.tensors[access.origin].is_register
                    and not _follows(access, loop)
                ):
                    trace.fail(site, f"writes {access.label} from every worker of a parallel loop. {remedy}")


def check_extents(program: Program, trace: Trace) -> None:
    """Each extent is known before the tensor's first use, and outside every loop that indexes it."""
    for name, lets in extent_lets(program, trace).items():
        accesses = trace.accesses.get(name, [])
        for let in lets:
            for access in accesses:
                if any(_follows(access, loop, program.tensors[name]) for loop in let.scope.loops):
                    fault = f"sizes {name!r} inside a loop that indexes it"
                    trace.fail(let, f"{fault}. Compute a bound before that loop.")


def _follows(access: Access, loop: Site, stored: Tensor | None = None) -> bool:
    """Whether a subscript mentions the loop's index; with `stored`, one that its layout keeps."""
    if not isinstance(loop.statement, Loop) or not access.indices:
        return False
    indices = access.indices
    if stored and stored.storage and stored.storage.layout is not None and access.value == stored.name:
        indices = tuple(indices[entry.axis] for entry in stored.storage.layout if entry)
    index = Variable(loop.statement.index)
    return any(isinstance(node, Variable) and node == index for node, _ in subexpressions(*indices))
