"""Writes the loads and stores of a plan with moves into its program, which then has an ordinary plan."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Site
from memplan.ir.analysis.uses import steps_of
from memplan.ir.collector import gc_paused
from memplan.ir.expressions import Expression, Load
from memplan.ir.lowering import lower
from memplan.ir.opcodes import COPY, TOUCH
from memplan.ir.program import Program
from memplan.ir.statements import (
    Alloc,
    Dealloc,
    Instruction,
    Mode,
    Operand,
    Statement,
    blocks_of,
    transform_expressions,
    with_blocks,
)
from memplan.ir.tensors import Kind, Tensor, View
from memplan.solver.model.moves import Move, MovePlan, Segment
from memplan.solver.model.plan import Plan
from memplan.solver.model.usage import Usage


@gc_paused()
def with_moves(program: Program, plan: MovePlan) -> tuple[Program, Plan]:
    """Return the program with a tensor for each segment and a `copy` for each load and store, and its plan.

    `plan` must be for `lower(program)`. A tensor that is ever in the backing pool keeps its name there, and
    its stays in the backed pool are called `NAME.1`, `NAME.2` and so on.
    """
    from memplan.solver.verifier.checks import verify

    writer = _Writer(program, plan)
    body = tuple(writer.statements())
    backings = {pool.backing for pool in program.pools}
    # The copies are the DMA engine's, so the function's own processor need not reach a backing pool.
    pools = tuple(
        replace(
            pool,
            backing=None,
            direct=False,
            prefetch=0,
            targets=None if pool.name in backings else pool.targets,
        )
        for pool in program.pools
    )
    functions = (replace(program.functions[0], body=body),)
    explicit = dataclasses.replace(program, values=writer.values, functions=functions, pools=pools)

    problem = lower(explicit)
    index = {pool.name: position for position, pool in enumerate(problem.pools)}
    places = [writer.places[name] for name in problem.names]
    placed = Plan.from_offsets(problem, [at.offset for at in places], [index[at.pool] for at in places])
    verify(problem, placed)
    return explicit, dataclasses.replace(placed, engine=plan.engine, seconds=plan.seconds)


class _Writer:
    def __init__(self, program: Program, plan: MovePlan) -> None:
        self.program, self.plan = program, plan
        self.values = dict(program.values)
        self.places: dict[str, Segment] = {}  # By the name of a tensor of the new program.
        self.stays: dict[int, list[tuple[Segment, str]]] = defaultdict(list)  # By their first step.
        self.current: dict[str, tuple[Segment, str]] = {}  # By tensor: its latest stay, and that stay's name.
        self.views: dict[tuple[str, str], str] = {}  # By view and stay: the name of the view of that stay.
        self.numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self.copied = {move.buffer for move in plan.moves if move.offset is not None}

        backed = {pool.name for pool in program.pools if pool.backing is not None}
        has_home = {segment.buffer for segment in plan.segments if segment.pool not in backed}
        for segment in plan.segments:
            tensor = replace(program.tensors[segment.buffer], pools=(segment.pool,))
            if segment.pool in backed and segment.buffer in has_home:
                tensor = replace(tensor, name=self._new_name(tensor.name), kind=Kind.ACTIVATION, extents=())
                self.stays[segment.start].append((segment, tensor.name))
            elif (
                tensor.kind is Kind.OUTPUT
                and tensor.name in self.copied
                and self._usage(tensor.name).starts_slow
            ):
                tensor = replace(tensor, kind=Kind.STATE)  # Its load reads what the caller left there.
            self.values[tensor.name], self.places[tensor.name] = tensor, segment

    def statements(self) -> Iterator[Statement]:
        sites, moves = steps_of(self.program), defaultdict[int, list[Move]](list)
        for move in self.plan.moves:
            moves[move.step].append(move)
        for step in sorted({*range(len(sites)), *moves, *self.stays}):
            yield from (self._copy(move) for move in moves[step] if move.kind == "store")
            self.current |= {segment.buffer: (segment, name) for segment, name in self.stays[step]}
            yield from (self._copy(move) for move in moves[step] if move.kind == "load")
            if 0 <= step < len(sites):
                yield from self._touches(sites[step], step)
                yield _renamed(sites[step].statement, partial(self._name_at, step=step))

    def _copy(self, move: Move) -> Instruction:
        home, stay = move.buffer, self.current[move.buffer][1]
        target, source = (stay, home) if move.kind == "load" else (home, stay)
        operands = Operand(Mode.OUT, target), Operand(Mode.IN, source)
        return Instruction(COPY, operands, attributes={"move": move.kind})

    def _touches(self, site: Site, step: int) -> Iterator[Instruction]:
        """Mark a tensor as written if it will be copied whole, but its first write is partial."""
        whole = {access.origin for access in site.accesses if access.replaces}
        for name in dict.fromkeys(access.origin for inner in site.walk() for access in inner.accesses):
            if name in self.copied and name not in whole:
                usage = self._usage(name)
                if usage.uses[0] == step and not usage.starts_slow:
                    yield Instruction(TOUCH, (Operand(Mode.OUT, self._name_at(name, step)),))

    def _usage(self, name: str) -> Usage:
        return self.plan.problem.columns.usage[self.plan.problem.rows[name]]

    def _name_at(self, name: str, step: int) -> str:
        """Name what stands for this tensor or view at the step. A view is declared when first needed."""
        segment, stay = self.current.get(self.program.windows[name].origin, (None, name))
        if segment is None or segment.stop <= step:
            return name
        value: Tensor | View = self.program.values[name]
        if isinstance(value, Tensor):
            return stay
        if (name, stay) not in self.views:
            view = replace(value, source=self._name_at(value.source, step), name=self._new_name(name))
            self.values[view.name], self.views[name, stay] = view, view.name
        return self.views[name, stay]

    def _new_name(self, name: str) -> str:
        return next(new for number in self.numbers[name] if (new := f"{name}.{number}") not in self.values)


def _renamed(statement: Statement, name_of: Callable[[str], str]) -> Statement:
    """Rename every tensor and view in the statement. Allocs go, so that lifetimes follow from the uses."""

    def renamed_load(expression: Expression) -> Expression:
        return (
            replace(expression, tensor=name_of(expression.tensor))
            if isinstance(expression, Load)
            else expression
        )

    if isinstance(statement, Instruction):
        operands = tuple(Operand(operand.mode, name_of(operand.value)) for operand in statement.operands)
        statement = replace(statement, operands=operands, handovers=())
    blocks = [
        tuple(_renamed(inner, name_of) for inner in block if not isinstance(inner, Alloc | Dealloc))
        for block in blocks_of(statement)
    ]
    return transform_expressions(with_blocks(statement, blocks) if blocks else statement, renamed_load)
