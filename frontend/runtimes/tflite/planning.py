"""Plans a model: tries ever stronger techniques, and keeps the mildest one that gives the smallest head."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from memplan.runtimes.tflite.arena.compatibility import Baseline, IoRules
from memplan.runtimes.tflite.arena.greedy import replay
from memplan.runtimes.tflite.file.model import MAX_ARENA_BYTES, Model
from memplan.runtimes.tflite.file.offline_plan import Offsets, has_plan, refuse_vendor_plan, write_model
from memplan.runtimes.tflite.file.unknown_fields import refuse_unknown_fields
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.loading import Source, open_with_profile
from memplan.runtimes.tflite.lowering import to_problem, to_program
from memplan.runtimes.tflite.placement import Solve, Stage, file_offsets, solve_stage
from memplan.runtimes.tflite.rewrites.reorder import reordered
from memplan.runtimes.variants import Choice, best_variant, may_beat
from memplan.solver.model.errors import Infeasible, InvalidInput, Undecided
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve as default_solve

_KEEP_VENDOR_PLAN = "Use the model as it is, or give the model from before it was planned."


@dataclass(frozen=True, slots=True)
class PlannedModel:
    """Sizes are of the head, the non-persistent part of the arena, under the profile's scratch sizes."""

    data: bytes = field(repr=False)
    """The .tflite file, with the plan in its metadata. If no plan saves anything, it holds none."""
    plan: Plan
    """Valid for the operator order in `data`. Scratch buffers are where the runtime will put them."""
    head: int
    stock_head: int
    savings: dict[str, int]
    """The bytes that each technique saved, on top of those before it."""
    kernels: str
    """The profile that the plan needs: "any" unless tensors share bytes within an operator."""
    reordered: bool
    unchanged: bool
    """Whether `data` is the given file, byte for byte."""
    io_cost: int
    """The bytes that `reuse_io=True` would save on top."""


def read_problem(path: Source, *, kernels: str | Path = "any") -> Problem:
    """The problem of the model as it stands, scratch buffers included."""
    with open_with_profile(path, kernels) as (model, profile):
        refuse_vendor_plan(model, _KEEP_VENDOR_PLAN)
        return to_problem(to_program(model, profile))


def stock_head(source: Source, *, kernels: str | Path = "any") -> int:
    """The head that TFLite Micro's own planner gives the model."""
    with open_with_profile(source, kernels) as (model, profile):
        return replay(model, profile, {}).head


def plan_model(
    source: Source,
    *,
    kernels: str | Path = "any",
    reorder: bool = True,
    reuse_io: bool = False,
    solve: Solve = default_solve,
) -> PlannedModel:
    """Plan a model, given as a path or as bytes, in place of any plan that it holds.

    `kernels` is "any", "reference" or the path of a profile. `solve` gets each technique that may win.
    `reuse_io` lets the plan overwrite any input, and put any output on any input.
    """
    with open_with_profile(source, kernels) as (model, profile):
        refuse_vendor_plan(model, _KEEP_VENDOR_PLAN)
        baseline = Baseline(model, profile)
        stages = list(_stages(model, profile, reorder, None if reuse_io else baseline.io))
        winner, plans = _choose(stages, baseline, solve)
        stage, plan = stages[winner], plans[winner]
        if plan.peak > MAX_ARENA_BYTES:
            raise InvalidInput(
                f"the model needs a head of {plan.peak:,} bytes; TFLite Micro's limit is 2 GiB."
            )
        saves = plan.peak < baseline.layout.head
        data = _written(stage.model, file_offsets(stage.model, plan) if saves else None)
        io_cost = 0
        if not reuse_io:
            io_cost = _saving(list(_stages(model, profile, reorder, None)), baseline, solve, plan.peak)
        return PlannedModel(
            data=data,
            plan=plan,
            head=plan.peak,
            stock_head=baseline.layout.head,
            savings=_savings(stages, plans, baseline.layout.head),
            kernels=str(kernels) if _has_aliasing(stage.problem) else "any",
            reordered=stage.model is not model,
            unchanged=data == model.data,
            io_cost=io_cost,
        )


def _stages(model: Model, profile: Profile, reorder: bool, io: IoRules | None) -> Iterator[Stage]:
    """Each stage adds one technique. One that changes nothing for this model is left out."""
    ladder = [
        ("placement", model, profile.without_aliasing()),
        ("in-place reuse", model, profile.without_overlaps()),
        ("partial overlap", model, profile),
        ("reordering", reordered(model, profile, io) if reorder else model, profile),
    ]
    previous = None
    for position, (technique, ordered, allowed) in enumerate(ladder):
        if position and ladder[position - 1][1] is ordered and ladder[position - 1][2] == allowed:
            continue
        stage = Stage(technique, ordered, allowed, io)
        rules = ordered is model, stage.problem.views, stage.problem.in_place, stage.problem.overlaps
        if rules != previous:
            yield stage
        previous = rules


def _choose(stages: list[Stage], baseline: Baseline, solve: Solve) -> Choice:
    """The stock layout is a candidate in the first stage, so the result is never larger than it."""
    return best_variant(
        [stage.problem for stage in stages],
        lambda at: solve_stage(stages[at], baseline, solve, or_stock=at == 0),
    )


def _saving(stages: list[Stage], baseline: Baseline, solve: Solve, head: int) -> int:
    """Return how many bytes the best of `stages` takes off `head`."""
    if any(may_beat(stage.problem, head) for stage in reversed(stages)):
        with suppress(Infeasible, Undecided):
            winner, plans = _choose(stages, baseline, solve)
            return max(0, head - plans[winner].peak)
    return 0


def _written(model: Model, offsets: Offsets | None) -> bytes:
    """A plan that saves nothing can only do harm, for the runtime must fit its scratch buffers around it."""
    if offsets is None and not has_plan(model):
        return model.data
    refuse_unknown_fields(model.data, model.flat)
    return write_model(model, offsets)


def _has_aliasing(problem: Problem) -> bool:
    return bool(problem.views or problem.in_place or problem.overlaps)


def _savings(stages: list[Stage], plans: list[Plan], head: int) -> dict[str, int]:
    """What each stage up to the winner takes off the stock `head`."""
    savings = {}
    for stage, plan in zip(stages, plans, strict=False):
        if (saved := head - max(plan.peak, plans[-1].peak)) > 0:
            savings[stage.technique] = saved
            head -= saved
    return savings
