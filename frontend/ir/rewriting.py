"""The tools that passes rebuild programs with."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Scope, Site, trace
from memplan.ir.program import Program
from memplan.ir.statements import Alloc, Block, Dealloc, Statement, with_blocks
from memplan.ir.tensors import Value, View


def rewrite(
    program: Program,
    change: Callable[[Site, Statement], Iterable[Statement]],
    *,
    drop_allocs: Collection[str] = (),
) -> Program:
    """Replace each statement by `change(site, statement)`, its own blocks having been rewritten first.

    The tensors in `drop_allocs` lose their alloc and dealloc, so that their lifetimes follow their uses.
    """

    def rebuilt(scope: Scope) -> Block:
        block: list[Statement] = []
        for site in scope.sites:
            statement = site.statement
            if drop_allocs and isinstance(statement, (Alloc, Dealloc)) and statement.tensor in drop_allocs:
                continue
            if site.scopes:
                statement = with_blocks(statement, [rebuilt(inner) for inner in site.scopes])
            block += change(site, statement)
        return tuple(block)

    traces = trace(program)
    functions = tuple(replace(f, body=rebuilt(traces[f.name].body)) for f in program.functions)
    return dataclasses.replace(program, functions=functions)


def with_values(program: Program, values: Mapping[str, Value]) -> Program:
    """Declare `values` in their order, except that a view waits for its source."""
    ordered: dict[str, Value] = {}
    waiting: dict[str, list[Value]] = {}
    for value in values.values():
        if isinstance(value, View) and value.source not in ordered:
            waiting.setdefault(value.source, []).append(value)
            continue
        ready = [value]
        for released in ready:
            ordered[released.name] = released
            ready += waiting.pop(released.name, ())
    return dataclasses.replace(program, values=ordered)


def turn_into_views(
    program: Program,
    views: Mapping[str, View],
    change: Callable[[Site, Statement], Iterable[Statement]],
) -> Program:
    """Rewrite, and let the activations named in `views` live in other tensors from now on."""
    if not views:
        return program
    hosts = {program.windows[view.source].origin for view in views.values()}
    rewritten = rewrite(program, change, drop_allocs=views.keys() | hosts)
    return with_values(rewritten, {**program.values, **views})


def move_allocs(program: Program, spans: Mapping[str, tuple[Site, Site]]) -> Program:
    """Put each named tensor's alloc just before its first site, and its dealloc just after its second."""
    if not spans:
        return program
    allocs: dict[Site, list[Statement]] = {}
    deallocs: dict[Site, list[Statement]] = {}
    for name, (first, last) in spans.items():
        allocs.setdefault(first, []).append(Alloc(name))
        deallocs.setdefault(last, []).append(Dealloc(name))

    def surrounded(site: Site, statement: Statement) -> list[Statement]:
        return [*allocs.get(site, ()), statement, *reversed(deallocs.get(site, ()))]

    return rewrite(program, surrounded, drop_allocs=spans)
