"""Numbers a function's statements, and resolves what each reads, writes and refers to.

Step 0 is the function's entry. Each statement takes a step, and so does the end of each block, so a
value that is still needed after a block's last statement is seen to outlive that statement.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any, NoReturn

from msgspec import Struct, field

from memplan.ir.analysis.slices import inserted_bytes
from memplan.ir.collector import gc_paused
from memplan.ir.errors import InvalidProgram
from memplan.ir.expressions import Binary, Expression, Load, Variable
from memplan.ir.limits import MAX_EXPRESSION_DEPTH, MAX_NESTING, MAX_STEPS
from memplan.ir.opcodes import INSERT
from memplan.ir.program import Function, Program, Window
from memplan.ir.statements import (
    Alloc,
    Block,
    Branch,
    Call,
    Dealloc,
    Instruction,
    Let,
    Loop,
    Mode,
    Operand,
    Statement,
    Store,
    blocks_of,
    expressions_of,
)
from memplan.ir.tensors import Kind, Tensor, View

_SHARED_AND_MUTABLE = (Kind.INPUT, Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL)

_READS_AND_WRITES = {mode: (mode in (Mode.IN, Mode.INOUT), mode is not Mode.IN) for mode in Mode}


class Access(Struct, eq=False, gc=False):
    """A statement touches `value`, somewhere in the bytes `[low, high)` of the tensor `origin`."""

    site: Site
    value: str
    origin: str
    low: int
    high: int
    reads: bool
    writes: bool
    exact: bool = False  # It touches every one of those bytes.
    replaces: bool = False  # It writes all of the origin: no earlier contents remain.
    indices: tuple[Expression, ...] | None = None  # For a load or store.

    @property
    def label(self) -> str:
        return repr(self.value) + (f" (a view of {self.origin!r})" if self.value != self.origin else "")

    def overlaps(self, other: Access) -> bool:
        return self.origin == other.origin and max(self.low, other.low) < min(self.high, other.high)


class Site(Struct, eq=False, gc=False):
    """A statement at `step`. Those nested in it take the steps up to `stop`."""

    statement: Statement
    scope: Scope
    step: int
    stop: int
    accesses: Sequence[Access] = ()  # An instruction's or call's start with its operands', in order.
    scopes: Sequence[Scope] = ()
    bindings: Sequence[Site] = ()  # The let or loop behind each mention of a variable.
    has_effects: bool = False  # Nested and called code included.
    is_kept: bool = False  # It, or code inside it, has effects, has no results, or is marked `keep`.

    def walk(self) -> list[Site]:
        """This site and all inside it, in step order."""
        sites = [self]
        for scope in self.scopes:
            for site in scope.sites:
                sites += site.walk() if site.scopes else (site,)
        return sites

    def holds(self, other: Site) -> bool:
        return self.step <= other.step < self.stop

    def __repr__(self) -> str:
        return f"<Site {self.step}: {type(self.statement).__name__}>"


class Scope(Struct, eq=False, gc=False):
    """A block, whose last step is `end`."""

    owner: Site | None
    sites: list[Site]
    loops: tuple[Site, ...]  # The loops and instructions with regions around it, outermost first.
    depth: int
    end: int = 0

    def holds(self, site: Site) -> bool:
        return bool(self.sites) and self.sites[0].step <= site.step < self.end

    def ancestor_of(self, site: Site) -> Site:
        """The statement of this block that holds `site`."""
        while site.scope is not self:
            assert site.scope.owner is not None
            site = site.scope.owner
        return site


class Trace(Struct, eq=False):
    """Owns its sites, scopes and accesses: they are of no use once it is gone."""

    function: Function
    body: Scope
    sites: list[Site] = field(default_factory=list)  # Nested ones too, in step order.
    accesses: dict[str, list[Access]] = field(default_factory=dict)  # By origin, in step order.
    allocs: dict[str, Site] = field(default_factory=dict)
    deallocs: dict[str, Site] = field(default_factory=dict)
    calls: list[tuple[Site, Trace]] = field(default_factory=list)
    is_entry: bool = True

    # What its callers need to know.
    length: int = 0  # Steps, with every call expanded.
    nesting: int = 0
    has_effects: bool = False
    is_kept: bool = False
    shared_accesses: Sequence[tuple[str, bool, bool]] = ()  # Caller-visible tensors: name, read, written.

    def __repr__(self) -> str:
        return f"<Trace of {self.function.name!r}>"

    def __del__(self) -> None:
        """Undo their cycles. Finding these would take the collector a quarter of the passes' time."""
        self.body.sites.clear()
        for site in self.sites:
            for scope in site.scopes:
                scope.sites.clear()
            site.accesses = site.scopes = site.bindings = ()

    def bind(self, call: Site) -> Iterator[tuple[Operand, Access]]:
        """Pair this function's parameters with a call's operands: those of each mode, in order."""
        assert isinstance(call.statement, Call)
        operands = list(zip(call.statement.operands, call.accesses, strict=False))
        for mode in Mode:
            parameters = [parameter for parameter in self.function.parameters if parameter.mode is mode]
            given = [access for operand, access in operands if operand.mode is mode]
            if len(given) != len(parameters):
                fault = f"passes {len(given)} {mode} operands, but the function takes {len(parameters)}."
                raise InvalidProgram(fault, call.statement)
            yield from zip(parameters, given, strict=True)

    def fail(self, site: Site, fault: str) -> NoReturn:
        raise InvalidProgram(fault, site.statement, self.function.name)


@gc_paused()
def trace(program: Program) -> dict[str, Trace]:
    """Each function's trace by name, callees first. Refuses unknown names, recursion and excess."""
    if "trace" not in program.analyses:
        traces: dict[str, Trace] = {}
        for function in _callees_first(program):
            traces[function.name] = _Tracer(program, function, traces).run()
        if sum(each.length for each in traces.values() if each.is_entry) > MAX_STEPS:
            raise InvalidProgram(
                f"With its calls expanded, the program passes the limit of {MAX_STEPS:,} steps. "
                f"Put repeated calls in a loop."
            )
        program.analyses["trace"] = traces
    found: dict[str, Trace] = program.analyses["trace"]
    return found


def common_scope(first: Site, last: Site) -> Scope:
    """The innermost block that holds both sites, and so everything between them."""
    scope = first.scope
    while not scope.holds(last):
        assert scope.owner is not None
        scope = scope.owner.scope
    return scope


def _callees_first(program: Program) -> list[Function]:
    functions = {function.name: function for function in program.functions}
    callees: dict[str, list[str]] = {name: [] for name in functions}
    for function in program.functions:
        if functions[function.name] is not function:
            raise InvalidProgram(f"Two functions are called {function.name!r}. Rename one.")
        blocks = [function.body]
        while blocks:
            for statement in blocks.pop():
                blocks += blocks_of(statement)
                if isinstance(statement, Call) and statement.function in functions:
                    callees[function.name].append(statement.function)
    try:
        return [functions[name] for name in TopologicalSorter(callees).static_order()]
    except CycleError as error:
        cycle = " calls ".join(map(repr, reversed(error.args[1])))
        raise InvalidProgram(f"{cycle}. Recursion has no fixed memory plan: use a loop.") from None


class _Tracer:
    def __init__(self, program: Program, function: Function, callees: dict[str, Trace]) -> None:
        self.program = program
        self.callees = callees
        self.trace = Trace(function, Scope(None, [], (), 0))
        self.variables: dict[str, Site] = {}
        self.next_step = 1
        self.inherited_accesses = 0

    def run(self) -> Trace:
        done = self.trace
        self._fill(done.body, done.function.body)
        done.length = self.next_step + sum(callee.length - 1 for _, callee in done.calls)
        done.has_effects = any(site.has_effects for site in done.body.sites)
        done.is_kept = any(site.is_kept for site in done.body.sites)
        done.shared_accesses = [
            (origin, any(access.reads for access in accesses), any(access.writes for access in accesses))
            for origin, accesses in done.accesses.items()
            if self.program.tensors[origin].kind in _SHARED_AND_MUTABLE
        ]
        return done

    def _fill(self, scope: Scope, block: Block) -> None:
        outer_variables, by_origin = len(self.variables), self.trace.accesses
        for statement in block:
            site = Site(statement, scope, self.next_step, 0)
            self.next_step += 1
            scope.sites.append(site)
            self.trace.sites.append(site)
            _RESOLVERS[type(statement)](self, site, statement)
            for access in site.accesses:
                by_origin.setdefault(access.origin, []).append(access)
            if blocks := blocks_of(statement):
                self._descend(site, blocks)
            site.stop = self.next_step
        while len(self.variables) > outer_variables:
            self.variables.popitem()  # The block's lets end with it.
        scope.end = self.next_step
        self.next_step += 1

    def _descend(self, site: Site, blocks: tuple[Block, ...]) -> None:
        statement, outer = site.statement, site.scope
        self._nest(site, 1)
        loops = (*outer.loops, site) if not isinstance(statement, Branch) else outer.loops
        site.scopes = [Scope(site, [], loops, outer.depth + 1) for _ in blocks]
        if isinstance(statement, Loop):
            self._bind(statement.index, site)
        for scope, block in zip(site.scopes, blocks, strict=True):
            self._fill(scope, block)
            for inner in scope.sites:
                site.has_effects |= inner.has_effects
                site.is_kept |= inner.is_kept
        if isinstance(statement, Loop):
            del self.variables[statement.index]

    def _nest(self, site: Site, levels: int) -> None:
        self.trace.nesting = max(self.trace.nesting, site.scope.depth + levels)
        if self.trace.nesting > MAX_NESTING:
            self.trace.fail(site, f"passes the limit of {MAX_NESTING} nested blocks and calls. Flatten some.")

    def resolve_instruction(self, site: Site, instruction: Instruction) -> None:
        site.accesses = self._operand_accesses(site, instruction.operands, instruction.predicated)
        site.has_effects = self.program.has_effects(instruction)
        site.is_kept = site.has_effects or instruction.keep or not instruction.has_results
        if instruction.opcode == INSERT and (span := inserted_bytes(self.program, instruction)):
            # Of its destination, an insertion reads nothing and writes only the slice.
            target = site.accesses[0]
            (target.low, target.high), target.reads, target.replaces = span, False, False

    def resolve_alloc(self, site: Site, statement: Alloc | Dealloc) -> None:
        self._window(site, statement.tensor)
        table = self.trace.allocs if isinstance(statement, Alloc) else self.trace.deallocs
        if table.setdefault(statement.tensor, site) is not site:
            self.trace.fail(site, "comes twice. A tensor has one alloc and one dealloc, or neither.")

    def _operand_accesses(self, site: Site, operands: tuple[Operand, ...], predicated: bool) -> list[Access]:
        accesses = []
        for operand in operands:
            origin, low, high, whole, exact = self._window(site, operand.value)
            reads, writes = _READS_AND_WRITES[operand.mode]
            replaces = whole and not reads and not predicated
            accesses.append(Access(site, operand.value, origin, low, high, reads, writes, exact, replaces))
        return accesses

    def resolve_call(self, site: Site, call: Call) -> None:
        if (callee := self.callees.get(call.function)) is None:
            self.trace.fail(site, "names a function that is not defined.")
        callee.is_entry = False
        self._nest(site, callee.nesting + 1)
        self.trace.calls.append((site, callee))
        self.inherited_accesses += len(callee.shared_accesses)
        if self.inherited_accesses > MAX_STEPS:
            self.trace.fail(
                site, f"passes the limit of {MAX_STEPS:,} uses of tensors through calls. Use a loop."
            )
        site.accesses = self._operand_accesses(site, call.operands, predicated=False) + [
            Access(site, name, name, 0, self.program.windows[name].high, reads, writes)
            for name, reads, writes in callee.shared_accesses
        ]
        site.has_effects = callee.has_effects
        site.is_kept = callee.is_kept or not any(access.writes for access in site.accesses)

    def resolve_expressions(self, site: Site, statement: Statement) -> None:
        accesses: list[Access] = []
        bindings: list[Site] = []
        self._find_uses(site, expressions_of(statement), 1, accesses, bindings)
        if isinstance(statement, Store):
            accesses.append(self._element_access(site, statement.target, writes=True))
        elif isinstance(statement, Let):
            self._bind(statement.name, site)
        site.accesses, site.bindings = accesses or (), bindings or ()

    def _find_uses(
        self,
        site: Site,
        nodes: Sequence[Expression],
        depth: int,
        accesses: list[Access],
        bindings: list[Site],
    ) -> None:
        if nodes and depth > MAX_EXPRESSION_DEPTH:
            self.trace.fail(site, f"nests an expression past {MAX_EXPRESSION_DEPTH} levels. Use lets.")
        for node in nodes:
            if isinstance(node, (int, float)):
                continue
            if isinstance(node, Variable):
                if node.name not in self.variables:
                    self.trace.fail(site, f"uses the variable {node.name!r} outside its let or loop.")
                bindings.append(self.variables[node.name])
            elif isinstance(node, Load):
                accesses.append(self._element_access(site, node, writes=False))
                self._find_uses(site, node.indices, depth + 1, accesses, bindings)
            elif isinstance(node, Binary):
                self._find_uses(site, (node.left, node.right), depth + 1, accesses, bindings)
            elif not isinstance(node, Real):
                given = f"the whole of {node.name!r}" if isinstance(node, Tensor | View) else repr(node)
                self.trace.fail(site, f"takes {given} for a number. Load one element: t[i], or t[()].")

    def _element_access(self, site: Site, element: Load, *, writes: bool) -> Access:
        origin, low, high, whole, _ = self._window(site, element.tensor)
        type = self.program.values[element.tensor].type
        if len(element.indices) != len(type.shape):
            given = f"gives {element.tensor!r} {len(element.indices)} subscripts"
            self.trace.fail(site, f"{given}, but it has {len(type.shape)} dimensions.")
        replaces = writes and whole and type.count == 1
        return Access(
            site, element.tensor, origin, low, high, not writes, writes, False, replaces, element.indices
        )

    def _window(self, site: Site, name: str) -> Window:
        if (window := self.program.windows.get(name)) is None:
            self.trace.fail(site, f"uses {name!r}, which is not declared.")
        return window

    def _bind(self, name: str, site: Site) -> None:
        if self.variables.setdefault(name, site) is not site:
            self.trace.fail(site, f"binds {name!r} again inside its own scope. Rename one of the two.")


_RESOLVERS: dict[type, Callable[[_Tracer, Site, Any], None]] = {
    Instruction: _Tracer.resolve_instruction,
    Call: _Tracer.resolve_call,
    **dict.fromkeys([Alloc, Dealloc], _Tracer.resolve_alloc),
    **dict.fromkeys([Let, Store, Loop, Branch], _Tracer.resolve_expressions),
}
