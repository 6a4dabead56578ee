"""States a backed pool for CP-SAT: the choice of gaps alone, or together with the offsets."""

from functools import partial
from itertools import combinations

import numpy as np
from ortools.sat.python.cp_model import FEASIBLE, OPTIMAL, CpModel, CpSolver, IntVar, LinearExpr, LiteralT

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.solver.budget import WORK_PER_SECOND, Budget, SolveContext
from memplan.solver.cpsat.objectives import Objective, Term
from memplan.solver.cpsat.scaling import NARROW, divisor_to_narrow
from memplan.solver.moves.covering import Covering
from memplan.solver.moves.stopping import run_stoppable
from memplan.solver.moves.uses import CLEAN, Layout, Scratchpad, Uses

_WORK_PER_TICK = 2 * WORK_PER_SECOND  # This is what a unit of CP-SAT's deterministic time amounts to.
_WORK_PER_CONFLICT = 50_000


def covering_entries(cover: Covering) -> int:
    return int((cover.until - cover.end)[cover.gaps].sum() + (cover.end - cover.begin)[cover.direct].sum())


def choose_gaps(
    pad: Scratchpad, cover: Covering, keep: Bools, least: int, context: SolveContext, budget: Budget
) -> tuple[Bools | None, int]:
    """Improve on the choice `keep`, whose load fits. Return a choice, and a bound of `least` or more.

    Wide numbers are rounded so that the model is a relaxation. Its choice may then be slightly too full.
    """
    uses, model = pad.uses, CpModel()
    evicted, objective = _evictions(model, uses, cover.gaps, keep)
    freed = [model.new_bool_var("") for _ in cover.direct]
    for use, variable in zip(cover.direct.tolist(), freed, strict=True):
        model.add_hint(variable, not (keep[use - 1] or keep[use]))
        for gap in evicted.keys() & (use - 1, use):
            model.add_implication(variable, evicted[gap])
    for gap in np.flatnonzero(uses.tied & uses.optional).tolist():
        if gap + 1 in evicted:
            model.add_implication(evicted[gap], evicted[gap + 1])

    variables = np.array([*evicted.values(), *freed], object)
    sizes = uses.padded[np.r_[cover.gaps, cover.direct]]
    first = np.r_[cover.end[cover.gaps], cover.begin[cover.direct]]
    stop = np.r_[cover.until[cover.gaps], cover.end[cover.direct]]
    unit = int(np.gcd.reduce(sizes))
    unit *= divisor_to_narrow(2 * int(sizes.sum()) // unit)
    for row, excess in enumerate(cover.excess.tolist()):
        inside = np.flatnonzero((first <= row) & (row < stop))
        covered = LinearExpr.weighted_sum(variables[inside].tolist(), (-(-sizes[inside] // unit)).tolist())
        model.add(covered >= -(-excess // unit))
    solver, bound = _minimize(model, objective, least, context, budget)
    if solver is None:
        return None, bound
    chosen = uses.reload > 0
    chosen[cover.gaps] = [not solver.value(variable) for variable in evicted.values()]
    return chosen, bound


def choose_layout(
    pad: Scratchpad, layout: Layout, least: int, context: SolveContext, budget: Budget
) -> tuple[Layout | None, int]:
    """Improve on `layout` with a model of every rule. Return a layout, and a bound of `least` or more."""
    uses, model = pad.uses, CpModel()
    aligned = uses.alignment > 1
    amounts = uses.size, uses.alignment[aligned], uses.phase, uses.pin.clip(0), uses.reserved.ravel()
    unit = int(np.gcd.reduce(np.concatenate(amounts)))
    if max(uses.capacity, int(uses.alignment.max()), int(uses.size.max())) // unit > NARROW // 4:
        return None, least
    evicted, objective = _evictions(model, uses, np.flatnonzero(uses.reload), layout.keep)
    present = [model.new_bool_var("") for _ in uses.size]
    offsets = [_new_offset(model, uses, use, present[use], unit, layout) for use in range(len(present))]
    for gap, variable in evicted.items():
        model.add(offsets[gap] == offsets[gap + 1]).only_enforce_if(~variable)
        model.add_bool_and(present[gap], present[gap + 1]).only_enforce_if(~variable)
        if uses.tied[gap]:
            model.add_implication(present[gap + 1], ~variable)

    sizes = (uses.size // unit).tolist()
    for a, b in combinations(range(len(present)), 2):
        if uses.row[a] == uses.row[b]:
            continue
        # If only one of the two reaches the other's time, it does so with its gap, which must be kept.
        early, late = (a, b) if uses.begin[a] <= uses.begin[b] else (b, a)
        rivals = uses.rivals[uses.first_rival[uses.row[a]] : uses.first_rival[uses.row[a] + 1]]
        if uses.begin[late] < uses.end[early] or uses.row[b] in rivals:
            both: list[LiteralT] = [present[a], present[b]]
        elif uses.begin[late] < uses.until[early]:
            both = [~evicted[early], present[late]]
        else:
            continue
        below = model.new_bool_var("")
        model.add(offsets[a] + sizes[a] <= offsets[b]).only_enforce_if([below, *both])
        model.add(offsets[b] + sizes[b] <= offsets[a]).only_enforce_if([~below, *both])

    solver, bound = _minimize(model, objective, least, context, budget)
    if solver is None:
        return None, bound
    keep = uses.reload > 0
    keep[list(evicted)] = [not solver.value(variable) for variable in evicted.values()]
    placed = [
        solver.value(at) * unit if solver.value(it) else NONE for at, it in zip(offsets, present, strict=True)
    ]
    return Layout(keep, np.array(placed, np.int64)), bound


def _new_offset(model: CpModel, uses: Uses, use: int, present: IntVar, unit: int, hint: Layout) -> LinearExpr:
    """Make the offset of one use, in units. If the use is present, the offset keeps the pool's rules."""
    step, phase = -(-uses.alignment.item(use) // unit), uses.phase.item(use) // unit
    size, capacity = uses.size.item(use) // unit, uses.capacity // unit
    slot = model.new_int_var(0, capacity // step, "")
    offset = slot * step + phase
    model.add_hint(slot, max(0, hint.offset.item(use) // unit - phase) // step)
    model.add_hint(present, bool(hint.offset[use] != NONE))
    if not uses.optional[use]:
        model.add_bool_and(present)
    model.add(offset + size <= capacity).only_enforce_if(present)
    if uses.pin[use] != NONE:
        model.add(offset == min(uses.pin.item(use) // unit, capacity)).only_enforce_if(present)
    for low, high in (uses.reserved // unit).clip(max=capacity).tolist():
        below = model.new_bool_var("")
        model.add(offset + size <= low).only_enforce_if([present, below])
        model.add(offset >= high).only_enforce_if([present, ~below])
    return offset


def _evictions(model: CpModel, uses: Uses, gaps: Ints, keep: Bools) -> tuple[dict[int, IntVar], Objective]:
    """Make a variable for the eviction of each of these gaps, and the traffic that they cause."""
    evicted = {gap: model.new_bool_var("") for gap in gaps.tolist()}
    stores = {version: model.new_bool_var("") for version in sorted({*uses.version[gaps].tolist()} - {CLEAN})}
    stored = set(uses.version[gaps[~keep[gaps]]].tolist())
    for gap, variable in evicted.items():
        model.add_hint(variable, not keep[gap])
        if uses.version[gap] != CLEAN:
            model.add_implication(variable, stores[uses.version.item(gap)])
    for version, variable in stores.items():
        model.add_hint(variable, version in stored)
    terms = [Term(uses.reload.item(gap), variable, 1) for gap, variable in evicted.items()]
    terms += [Term(uses.store.item(version), variable, 1) for version, variable in stores.items()]
    return evicted, Objective(terms)


def _minimize(
    model: CpModel, objective: Objective, least: int, context: SolveContext, budget: Budget
) -> tuple[CpSolver | None, int]:
    """Return the solver, if it has a solution, and a bound. The model's constraints must be narrow.

    A plan in hand satisfies the model, so the verdict "infeasible" counts as no answer.
    """
    objective = objective.narrowed()
    if objective.is_exact:
        model.add(objective.expression >= -(-least // objective.factor))
    model.minimize(objective.expression)
    solver = CpSolver()
    parameters = solver.parameters
    parameters.catch_sigint_signal = False  # Else a later Ctrl-C kills the process.
    parameters.num_workers, parameters.random_seed = 1, context.seed % (1 << 31)
    parameters.absolute_gap_limit = 0
    parameters.max_time_in_seconds = budget.seconds
    parameters.max_deterministic_time = max(0, budget.work) / _WORK_PER_TICK
    parameters.max_number_of_conflicts = int(min(max(1, budget.work / _WORK_PER_CONFLICT), 1 << 60))
    # The LP does nearly all the work on these models, and a thorough presolve would use up the budget.
    parameters.linearization_level, parameters.max_presolve_iterations = 2, 1
    parameters.cp_model_probing_level = parameters.symmetry_level = 0
    status = run_stoppable(partial(solver.solve, model), solver.stop_search, "CP-SAT", context)
    budget.spend(max(_WORK_PER_TICK * solver.deterministic_time, _WORK_PER_CONFLICT * solver.num_conflicts))
    if status not in (OPTIMAL, FEASIBLE):
        return None, least
    return solver, max(least, objective.factor * solver.response_proto.inner_objective_lower_bound)
