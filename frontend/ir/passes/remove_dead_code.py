"""Removes what nothing observes: statements, lets, buffers, views, constants and functions."""

import dataclasses
from collections import defaultdict

from memplan.ir.analysis.accesses import Site, Trace, trace
from memplan.ir.analysis.extents import extent_lets
from memplan.ir.analysis.liveness import Liveness, results
from memplan.ir.collector import gc_paused
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import rewrite
from memplan.ir.statements import Alloc, Branch, Dealloc, Let
from memplan.ir.tensors import Kind, View

_INTERFACE = (Kind.INPUT, Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL)


@gc_paused()
def remove_dead_code(program: Program) -> Program:
    """Repeats until nothing changes.

    An instruction stays if it has effects, has no results or is marked `keep`, and all its operands stay
    with it. So do inputs, outputs, state and external tensors, which the caller knows of, and any write
    to them that an effect could see.
    """
    program = propagate_storage(program)
    entries = {name for name, each in trace(program).items() if each.is_entry}
    while (smaller := _without_dead_statements(_without_uncalled(program, entries))) is not program:
        program = smaller
    return program


def _without_uncalled(program: Program, entries: set[str]) -> Program:
    reached = set(entries)
    for name, each in reversed(trace(program).items()):
        if name in reached:
            reached.update(callee.function.name for _, callee in each.calls)
    if len(reached) == len(program.functions):
        return program
    return dataclasses.replace(program, functions=tuple(f for f in program.functions if f.name in reached))


def _without_dead_statements(program: Program) -> Program:
    dead: set[Site] = set()
    unused: set[str] = set()
    for each in trace(program).values():
        walk = _DeadStatements(program, each)
        walk.run()
        dead |= walk.dead
        dead.update(*(site.walk() for site in walk.dead if site.scopes))
        unused.update(
            name
            for name in each.allocs
            if dead.issuperset(access.site for access in each.accesses.get(name, ()))
        )
    used = _used_values(program, dead)
    if not dead and not unused and len(used) == len(program.values):
        return program
    smaller = rewrite(
        program, lambda site, statement: () if site in dead else (statement,), drop_allocs=unused
    )
    return dataclasses.replace(smaller, values={n: value for n, value in program.values.items() if n in used})


class _DeadStatements(Liveness):
    """Skips a statement whose results are all dead, so that its reads keep nothing alive in turn."""

    def __init__(self, program: Program, each: Trace) -> None:
        visible = results(program, each)
        super().__init__(program, each, visible, visible)
        self.dead: set[Site] = set()
        self._used_lets = {let for lets in extent_lets(program, each).values() for let in lets}

    def visit(self, site: Site) -> None:
        if isinstance(site.statement, (Alloc, Dealloc)) or site in self.dead:
            return
        if not self._is_observed(site):
            self.dead.add(site)
            return
        if site.scopes and not isinstance(site.statement, Branch):
            self.dead |= self._idle_in(site)
        self._used_lets.update(site.bindings)
        super().visit(site)

    def _is_observed(self, site: Site) -> bool:
        if isinstance(site.statement, Let):
            return site in self._used_lets
        writes = [access.origin for inner in site.walk() for access in inner.accesses if access.writes]
        return site.is_kept or not self.live.keys().isdisjoint(writes)

    def _idle_in(self, loop: Site) -> set[Site]:
        """The statements that feed no effect and nothing live after the loop, however often it runs.

        Liveness alone would keep a buffer that a loop only ever loads in order to store it back.
        """
        idle = {site for site in loop.walk() if not isinstance(site.statement, (Alloc, Dealloc))}
        writers: dict[str, list[Site]] = defaultdict(list)
        for access in (access for site in idle for access in site.accesses if access.writes):
            writers[access.origin].append(access.site)
        useful = [site for site in idle if site.is_kept or site in self._used_lets]
        for name in [name for name in writers if name in self.live]:
            useful += writers.pop(name)
        while useful:
            if (site := useful.pop()) in idle:
                idle.remove(site)
                useful += [*site.bindings, site.scope.owner or loop]
                for name in self.watched.get(site.step, ()):
                    useful += writers.pop(name, ())
                for access in site.accesses:
                    # An instruction may read any of its operands between its regions.
                    if access.reads or site.scopes:
                        useful += writers.pop(access.origin, ())
        return idle


def _used_values(program: Program, dead: set[Site]) -> set[str]:
    used = {name for name, tensor in program.tensors.items() if tensor.kind in _INTERFACE}
    for each in trace(program).values():
        used.update(parameter.value for parameter in each.function.parameters)
        used.update(access.value for site in each.sites if site not in dead for access in site.accesses)
    for value in reversed(list(program.values.values())):
        if isinstance(value, View) and value.name in used:
            used.add(value.source)
    return used
