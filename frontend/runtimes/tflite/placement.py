"""Finds offsets for one variant of a model, and tests them as the runtime would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.runtimes.tflite.arena.boundary import tied
from memplan.runtimes.tflite.arena.compatibility import Baseline, IoRules, kept_apart, owners
from memplan.runtimes.tflite.arena.greedy import Layout, decoded_weights, left_to_runtime
from memplan.runtimes.tflite.file.model import Model, aligned
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.lowering import to_problem, to_program
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.errors import Infeasible, Undecided
from memplan.solver.model.plan import Plan, Status
from memplan.solver.model.problem import Problem
from memplan.solver.verifier.checks import verify

Solve: TypeAlias = Callable[[Problem], Plan]


@dataclass(frozen=True)
class Variant:
    """One version of the model, with the aliasing that its plan may use."""

    model: Model
    profile: Profile
    """All that the kernels tolerate."""
    allowed: Profile
    """The part of `profile` that this variant uses."""
    io: IoRules | None
    """What must stay true of the inputs and outputs. None gives that up."""
    ties: Mapping[str, str] = field(default_factory=dict)
    """Each of these outputs lies on its input. If that cannot be, `problem` raises `CannotTie`."""

    @cached_property
    def untied(self) -> Problem:
        """This shows all the aliasing that the variant relies on, for a tie may stand in for some of it."""
        return self._lower(room_for=())

    @cached_property
    def problem(self) -> Problem:
        return tied(self.untied, self.model, self.ties)

    def with_room_for(self, profiles: Sequence[Profile]) -> Problem:
        """Return the problem with one scratch buffer for each operator, large enough for every profile."""
        return tied(self._lower(room_for=profiles), self.model, self.ties)

    def _lower(self, room_for: Sequence[Profile]) -> Problem:
        problem = to_problem(to_program(self.model, self.allowed, io=self.io, room_for=room_for))
        return kept_apart(problem, self.io.apart) if self.io else problem


def solve_variant(variant: Variant, baseline: Baseline, solve: Solve, *, or_stock: bool) -> Plan:
    """Return the best layout that improves on stock. Failing that, return stock's or raise `Undecided`."""
    solved = solve(variant.problem)
    best: Layout | None = None
    for proposal in _proposals(variant, baseline, solve, solved):
        offsets = with_intact_inputs_on_top(variant, proposal)
        layout = baseline.improved_layout(variant.model, offsets, reuse_io=variant.io is None)
        if layout and (best is None or layout.head < best.head):
            best = layout
        if best and best.head <= solved.peak:
            break
    engine = solved.engine
    if best is None and or_stock and not baseline.boundary:
        best, engine = baseline.layout, "TFLite Micro's greedy"
        if variant.io and variant.io != baseline.own_io:
            solved = solve(replace(variant, io=baseline.own_io).problem)
    capacity = solved.problem.pools[0].capacity
    if best is None or (capacity is not None and best.head > capacity):
        raise Undecided(
            f"A plan of {solved.peak:,} bytes was found, but it does not hold once TFLite Micro has placed "
            "the buffers that a file cannot. Try another seed, or a larger capacity."
        )
    plan = best.as_plan(solved.problem)
    verify(solved.problem, plan)
    status: Status = "optimal" if plan.peak == solved.lower_bound else "feasible"
    return replace(plan, status=status, lower_bound=solved.lower_bound, engine=engine, seconds=solved.seconds)


def file_offsets(model: Model, plan: Plan) -> Offsets:
    """Return the part of a plan that the file can hold."""
    left = left_to_runtime(model)
    return {t: plan[t.name].offset for t in model.tensors if t.in_head and t not in left}


def _proposals(variant: Variant, baseline: Baseline, solve: Solve, solved: Plan) -> Iterator[Plan]:
    """Yield the solved plan, and then plans of other problems that the runtime is less likely to spoil."""
    yield solved
    if solved.peak >= baseline.layout.head and not baseline.boundary:
        return
    for problem in _fallback_problems(variant, baseline, solved.peak):
        with suppress(Infeasible, Undecided):
            yield solve(problem)


def _fallback_problems(variant: Variant, baseline: Baseline, head: int) -> Iterator[Problem]:
    """Yield problems that rule out one way or another in which the runtime spoils a plan."""
    # A problem cannot say "share bytes as stock does, or not at all", so each half is tried by itself.
    shared = list(variant.io.shared) if variant.io else []
    if shared:
        yield kept_apart(variant.problem, shared)
    # First fit may miss the holes left for scratch. It cannot miss one hole for all of an operator's.
    merged = variant.with_room_for([variant.profile])
    if len(merged) < len(variant.problem):
        yield kept_apart(merged, shared)
    if shared and not variant.ties:
        owner, pins = owners(merged), np.full(len(merged), NONE)
        for name in {name for pair in shared for name in pair}:
            pins[merged.rows[owner[name]]] = baseline.layout.offsets[name]
        yield merged.replace(offset=pins)
    # Holes for decoded weights are wasted where those have a memory of their own.
    if decoded := [merged.rows[tensor.name] for tensor in decoded_weights(variant.model)]:
        sizes = merged.size.copy()
        sizes[decoded] = 0
        yield kept_apart(merged.replace(size=sizes), shared)
    # Other builds ask for other scratch buffers. Large ones may go above the plan, if it is low enough there.
    if ceilings := _ceilings(variant, baseline, head):
        yield kept_apart(merged.replace(buffers=[*merged.buffers, *ceilings]), shared)
    # Otherwise they need holes. Those for one build may be enough, or else those for all.
    others = [build.profile for build in baseline.builds[1:] if not build.decodes_elsewhere]
    tried = [merged.size.tolist()]
    for profiles in (*([other] for other in others), others):
        roomy = variant.with_room_for([variant.profile, *profiles])
        if roomy.size.tolist() not in tried:
            tried.append(roomy.size.tolist())
            yield kept_apart(roomy, shared)


def _ceilings(variant: Variant, baseline: Baseline, head: int) -> list[Buffer]:
    """Return pinned buffers that fill the top of `head` wherever another build's scratch needs that room.

    That scratch then fits between the tensors and the build's stock head.
    """
    tensors, lowest = {tensor.name for tensor in variant.model.tensors}, dict[tuple[int, int], int]()
    for build, stock_head in zip(baseline.builds[1:], baseline.heads[1:], strict=True):
        problem = variant.with_room_for([build.profile])
        columns = problem.columns.start.tolist(), problem.columns.stop.tolist(), problem.size.tolist()
        for name, start, stop, size in zip(problem.names, *columns, strict=True):
            if name not in tensors and 0 <= stock_head - size < lowest.get((start, stop), head):
                lowest[start, stop] = stock_head - size
    return [Buffer(f"ceiling#{steps}", head - top, *steps, offset=top) for steps, top in lowest.items()]


def with_intact_inputs_on_top(variant: Variant, plan: Plan) -> Offsets:
    """Return the file's offsets, with each input that must stay intact moved to the top of the head.

    The runtime takes an input to be free after its last use, and puts scratch in the lowest gap.
    The input has its bytes to itself, so what lies above it can move down by its size.
    """
    offsets, owner = dict(file_offsets(variant.model, plan)), owners(plan.problem)
    for kept in variant.model.subgraphs[0].inputs:
        if variant.io and kept.name in variant.io.intact and kept in offsets:
            size, start = aligned(kept.size), offsets[kept]
            for tensor, offset in offsets.items():
                if owner[tensor.name] == kept.name:
                    offsets[tensor] = plan.peak - size
                elif offset >= start + size:
                    offsets[tensor] = offset - size
    return offsets
