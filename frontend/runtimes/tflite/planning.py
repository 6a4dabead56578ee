"""Plans a model: tries ever stronger techniques, and keeps the mildest one that gives the smallest head."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.arena.greedy import replay
from memplan.runtimes.tflite.file.model import MAX_ARENA_BYTES, Model
from memplan.runtimes.tflite.file.offline_plan import Offsets, has_plan, refuse_vendor_plan, write_model
from memplan.runtimes.tflite.file.unknown_fields import refuse_unknown_fields
from memplan.runtimes.tflite.loading import Source, open_with_profile
from memplan.runtimes.tflite.lowering import to_problem, to_program
from memplan.runtimes.tflite.placement import Solve, Variant, file_offsets, solve_variant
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


def _reuse_in_place(variant: Variant) -> Variant:
    return replace(variant, allowed=variant.profile.without_overlaps())


def _overlap_partly(variant: Variant) -> Variant:
    return replace(variant, allowed=variant.profile)


def _reorder(variant: Variant) -> Variant:
    return replace(variant, model=reordered(variant.model, variant.allowed, variant.io))


Technique: TypeAlias = tuple[str, Callable[[Variant], Variant]]  # The name is the one in the summary.
# Placement alone comes first. Each of these builds on all those before it.
TECHNIQUES: tuple[Technique, ...] = (
    ("in-place reuse", _reuse_in_place),
    ("partial overlap", _overlap_partly),
    ("reordering", _reorder),
)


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
        techniques = [(name, apply) for name, apply in TECHNIQUES if reorder or apply is not _reorder]
        given = Variant(model, profile, profile.without_aliasing(), None if reuse_io else baseline.io)
        by_technique = _variants(given, techniques)
        variants = list(by_technique.values())
        winner, plans = _choose(variants, baseline, solve)
        variant, plan = variants[winner], plans[winner]
        if plan.peak > MAX_ARENA_BYTES:
            raise InvalidInput(
                f"the model needs a head of {plan.peak:,} bytes; TFLite Micro's limit is 2 GiB."
            )
        saves = plan.peak < baseline.layout.head
        data = _written(variant.model, file_offsets(variant.model, plan) if saves else None)
        io_cost = 0
        if not reuse_io:
            reusing = _variants(replace(given, io=None), techniques)
            io_cost = _saving(list(reusing.values()), baseline, solve, plan.peak)
        return PlannedModel(
            data=data,
            plan=plan,
            head=plan.peak,
            stock_head=baseline.layout.head,
            savings=_savings(by_technique, plans, baseline.layout.head),
            kernels=str(kernels) if any(_aliasing(variant)) else "any",
            reordered=variant.model is not model,
            unchanged=data == model.data,
            io_cost=io_cost,
        )


def _variants(given: Variant, techniques: Iterable[Technique]) -> dict[str, Variant]:
    """Apply the techniques in turn. Return the variant after each one that changes anything, by its name."""
    variants, variant = {"placement": given}, given
    for name, apply in techniques:
        previous, changed = variant, apply(variant)
        if changed != previous:  # This test comes first because it needs no lowering.
            variant = changed
            if variant.model is not previous.model or _aliasing(variant) != _aliasing(previous):
                variants[name] = variant
    return variants


def _aliasing(variant: Variant) -> tuple[Sequence[object], ...]:
    return variant.problem.views, variant.problem.in_place, variant.problem.overlaps


def _choose(variants: list[Variant], baseline: Baseline, solve: Solve) -> Choice:
    """The stock layout is a candidate for the first variant, so the result is never larger than it."""
    return best_variant(
        [variant.problem for variant in variants],
        lambda at: solve_variant(variants[at], baseline, solve, or_stock=at == 0),
    )


def _saving(variants: list[Variant], baseline: Baseline, solve: Solve, head: int) -> int:
    """Return how many bytes the best of `variants` takes off `head`."""
    if any(may_beat(variant.problem, head) for variant in reversed(variants)):
        with suppress(Infeasible, Undecided):
            winner, plans = _choose(variants, baseline, solve)
            return max(0, head - plans[winner].peak)
    return 0


def _written(model: Model, offsets: Offsets | None) -> bytes:
    """A plan that saves nothing can only do harm, for the runtime must fit its scratch buffers around it."""
    if offsets is None and not has_plan(model):
        return model.data
    refuse_unknown_fields(model.data, model.flat)
    return write_model(model, offsets)


def _savings(techniques: Iterable[str], plans: list[Plan], head: int) -> dict[str, int]:
    """Return what each technique up to the winner takes off the stock `head`."""
    savings = {}
    for technique, plan in zip(techniques, plans, strict=False):
        if (saved := head - max(plan.peak, plans[-1].peak)) > 0:
            savings[technique] = saved
            head -= saved
    return savings
