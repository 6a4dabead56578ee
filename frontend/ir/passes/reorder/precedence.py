"""Which statements of a block must keep their order."""

from collections import defaultdict
from collections.abc import Iterator

import networkx as nx

from memplan.ir.analysis.accesses import Scope, Site
from memplan.ir.analysis.effects import is_effect, is_visible
from memplan.ir.program import Function, Program
from memplan.ir.statements import Alloc, Dealloc, Let, Loop
from memplan.ir.tensors import Kind

Resource = tuple[str, str]  # What kind of thing it is, and its name.
WORLD: Resource = ("world", "")  # All that a statement with unknown effects may change.


def precedence(program: Program, function: Function, scope: Scope) -> "nx.DiGraph[int]":
    """Over the block's positions: two uses of one resource keep their order if either changes it."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(scope.sites)))
    writer: dict[Resource, int] = {}
    readers: dict[Resource, list[int]] = defaultdict(list)
    for position, site in enumerate(scope.sites):
        earlier = set()
        for resource, changes in _uses(program, function, site):
            earlier.add(writer.get(resource, position))
            if changes:
                earlier.update(readers.pop(resource, ()))
                writer[resource] = position
            else:
                readers[resource].append(position)
        graph.add_edges_from((other, position) for other in sorted(earlier - {position}))

    # Set-up and tear-down, such as copying a body's inputs in and its results out, stay at the ends.
    last = len(scope.sites) - 1
    if scope.sites and scope.sites[0].has_effects:
        graph.add_edges_from([(0, other) for other in range(1, last + 1) if not graph.pred[other]])
    if scope.sites and scope.sites[last].has_effects:
        graph.add_edges_from([(other, last) for other in range(last) if not graph.succ[other]])
    return graph


def _uses(program: Program, function: Function, site: Site) -> Iterator[tuple[Resource, bool]]:
    """Each resource that the statement or anything inside it uses, and whether it changes it."""

    def extents_of(tensor: str) -> list[tuple[Resource, bool]]:
        return [(("variable", name), False) for name in program.tensors[tensor].extents if name]

    for inner in site.walk():
        if is_effect(program, inner):
            yield WORLD, True
        match statement := inner.statement:
            case Alloc() | Dealloc():
                yield ("tensor", statement.tensor), True
                yield from extents_of(statement.tensor)
            case Let():
                # A let holds its name to the end of its block, so it may not pass a nested use of the name.
                yield ("variable", statement.name), inner is site
            case Loop():
                yield ("variable", statement.index), False
        for binding in inner.bindings:
            if isinstance(binding.statement, Let):
                yield ("variable", binding.statement.name), False
        for access in inner.accesses:
            yield ("tensor", access.origin), access.writes
            yield from extents_of(access.origin)
            kind = program.tensors[access.origin].kind
            if function.parameters and kind not in (Kind.ACTIVATION, Kind.CONSTANT):
                yield WORLD, access.writes  # A parameter may stand for any tensor that the caller can see.
            elif is_visible(program, access.origin):
                yield WORLD, False
