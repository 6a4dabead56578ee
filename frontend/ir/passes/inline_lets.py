"""Replaces each let that is used once by its expression."""

from bisect import bisect_right
from collections import Counter

from memplan.ir.analysis.accesses import Site, Trace, trace
from memplan.ir.analysis.effects import effect_steps, is_visible
from memplan.ir.analysis.extents import extent_lets
from memplan.ir.collector import gc_paused
from memplan.ir.expressions import Expression, Variable, subexpressions
from memplan.ir.limits import MAX_EXPRESSION_DEPTH
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import rewrite
from memplan.ir.statements import Let, Statement, expressions_of, transform_expressions


@gc_paused()
def inline_lets(program: Program) -> Program:
    """A let stays if its use is in a deeper loop, or if what it loads may change before the use."""
    program = propagate_storage(program)
    inlined = {let for each in trace(program).values() for let in _inlinable(program, each)}
    if not inlined:
        return program
    values: dict[Site, Expression] = {}

    def substituted(site: Site, statement: Statement) -> list[Statement]:
        known = {
            let.statement.name: values[let]
            for let in site.bindings
            if let in inlined and isinstance(let.statement, Let)
        }
        if known:
            statement = transform_expressions(
                statement, lambda node: known.get(node.name, node) if isinstance(node, Variable) else node
            )
        if site in inlined:
            (values[site],) = expressions_of(statement)
            return []
        return [statement]

    return rewrite(program, substituted)


def _inlinable(program: Program, each: Trace) -> list[Site]:
    uses = Counter(let for site in each.sites for let in site.bindings)
    if not uses:
        return []
    extents = {let for lets in extent_lets(program, each).values() for let in lets}
    changes = {
        name: [access.site.step for access in accesses if access.writes]
        + [each.deallocs[name].step if name in each.deallocs else each.body.end]
        for name, accesses in each.accesses.items()
    }
    for name in changes:
        if is_visible(program, name):
            changes[name] = sorted(changes[name] + effect_steps(program, each))
    # By let that is used once, counting those inlined into it: the last step it holds at, and its depth.
    deadlines: dict[Site, int] = {}
    depths: dict[Site, int] = {}
    chosen = []
    for site in each.sites:
        if not site.bindings and not isinstance(site.statement, Let):
            continue
        depth = max((level for _, level in subexpressions(*expressions_of(site.statement))), default=0)
        absorbed = [
            let
            for let in site.bindings
            if site.step <= deadlines.get(let, 0)
            and let.scope.loops == site.scope.loops
            and depths[let] + depth <= MAX_EXPRESSION_DEPTH
        ]
        chosen += absorbed
        if isinstance(site.statement, Let) and depth and uses[site] == 1 and site not in extents:
            loaded = (changes[access.origin] for access in site.accesses)
            next_changes = [steps[bisect_right(steps, site.step)] for steps in loaded]
            deadlines[site] = min([each.body.end, *next_changes, *(deadlines[let] for let in absorbed)])
            depths[site] = depth + max((depths[let] for let in absorbed), default=0)
    return chosen
