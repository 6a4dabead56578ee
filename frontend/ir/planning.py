"""One call from a program to its optimised form, plan, symbol table and header."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memplan.formats.header import c_header
from memplan.ir.analysis.accesses import trace
from memplan.ir.analysis.lifetimes import lifetimes
from memplan.ir.collector import gc_paused
from memplan.ir.lowering import lower
from memplan.ir.moves import with_moves
from memplan.ir.passes import DEFAULT_PASSES, MOVE_PASSES, Pass, propagate_storage
from memplan.ir.passes import reorder as reorder_pass
from memplan.ir.program import Program
from memplan.ir.symbols import Symbol, symbol_table
from memplan.ir.tensors import Kind
from memplan.ir.verifier import verify
from memplan.solver.model.errors import Infeasible, Undecided
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem


class Saving(NamedTuple):
    """The bytes that a pass saved; negative if it cost some."""

    name: str
    workspace: int  # Of the most bytes live at once, before alignment and placement.
    constants: int


@dataclass(frozen=True)
class Bundle:
    """`plan` is valid for `program`, and not for the program that it was optimised from."""

    program: Program
    plan: Plan
    savings: tuple[Saving, ...]
    moves: MovePlan | None = None
    """With a backed pool, this is the plan whose loads and stores have been written into `program`."""
    is_reordered: bool = False

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        return symbol_table(self.program, self.plan)

    def header(self, prefix: str = "memplan") -> str:
        return c_header(self.plan, prefix=prefix)


def plan(
    program: Program,
    passes: Iterable[Pass] | None = None,
    *,
    io_in_workspace: bool = False,
    solve: Callable[[Problem], Plan | MovePlan] | None = None,
    reorder: bool | Pass = False,
) -> Bundle:
    """Optimise, lower and solve. `passes=()` plans the program as given.

    `solve` defaults to `memplan.solve`, or `memplan.solve_moves` with a backed pool; give it options with
    `functools.partial`. With `reorder`, another order is planned too, and is kept if its plan is better.
    It may be the pass that finds that order, with options of your own.
    """
    listed = None if passes is None else tuple(passes)
    orders = [program]
    if reorder:
        verify(program, allow_empty=True)
        other = (
            reorder(program) if callable(reorder) else reorder_pass(program, io_in_workspace=io_in_workspace)
        )
        if other is not program:
            orders.insert(0, other)  # It is likely to win, so it comes first to a shared time limit.
    solved, failures = [], []
    for order in orders:
        optimised, savings = optimise(order, listed, io_in_workspace=io_in_workspace)
        try:
            found = (solve or _solve)(lower(optimised, io_in_workspace=io_in_workspace))
        except (Infeasible, Undecided) as failure:
            failures.append(failure)
        else:
            solved.append((found, optimised, savings, order is not program))
    if not solved:
        raise failures[-1]  # The given order's steps are those that the user knows.
    best, optimised, savings, is_reordered = min(reversed(solved), key=lambda each: _rank(each[0]))
    if isinstance(best, MovePlan):
        return Bundle(*with_moves(optimised, best), savings, best, is_reordered)
    return Bundle(optimised, best, savings, None, is_reordered)


def _solve(problem: Problem) -> Plan | MovePlan:
    from memplan.solver.moves.solve import solve_moves
    from memplan.solver.solve import solve

    return solve_moves(problem) if problem.has_moves else solve(problem)


def _rank(plan: Plan | MovePlan) -> tuple[int, int]:
    return plan.traffic if isinstance(plan, MovePlan) else plan.cost, plan.peak


@gc_paused()
def optimise(
    program: Program, passes: Iterable[Pass] | None = None, *, io_in_workspace: bool = False
) -> tuple[Program, tuple[Saving, ...]]:
    """Run `passes` in order. By default: `DEFAULT_PASSES`, leaving out any that would cost memory."""
    verify(program, allow_empty=True)
    program = propagate_storage(program)
    savings = []
    needs = None
    default = MOVE_PASSES if program.has_moves else DEFAULT_PASSES
    for each in default if passes is None else passes:
        needs = needs or _needs(program, io_in_workspace)
        result = each(program)
        new_needs = needs if result is program else _needs(result, io_in_workspace)
        if passes is None and new_needs.exceed(needs):
            result, new_needs = program, needs
        name = getattr(getattr(each, "func", each), "__name__", "pass")
        savings.append(
            Saving(name, needs.workspace - new_needs.workspace, needs.constants - new_needs.constants)
        )
        program, needs = result, new_needs
    return program, tuple(savings)


class _Needs(NamedTuple):
    """The memory that a program needs, before alignment and placement."""

    workspace: int
    constants: int
    overflows: dict[frozenset[str], int]  # By choice of limited pools: the live bytes that they cannot hold.

    def exceed(self, other: "_Needs") -> bool:
        return self.workspace > other.workspace or any(
            overflow > other.overflows.get(pools, 0) for pools, overflow in self.overflows.items()
        )


def _needs(program: Program, io_in_workspace: bool) -> _Needs:
    constants = sum(program.windows[tensor.name].high for tensor in program.of_kind(Kind.CONSTANT))
    live = lifetimes(program, trace(program), io_in_workspace=io_in_workspace)
    # A tensor that hosts others lives longer, which a small pool may not afford even if the total falls.
    capacities = {pool.name: pool.capacity for pool in program.pools if pool.capacity is not None}
    named = {name: frozenset(pools) for name in live.steps if (pools := program.tensors[name].pools)}
    overflows = {
        choice: live.peak_of(name for name, pools in named.items() if pools <= choice)
        - sum(capacities[pool] for pool in choice)
        for choice in set(named.values())
        if choice <= capacities.keys()
    }
    return _Needs(live.peak_bytes, constants, {choice: max(over, 0) for choice, over in overflows.items()})
