"""Plans a model: tries ever stronger techniques, and keeps the mildest one that gives the smallest head."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from memplan.runtimes.tflite.arena.boundary import Boundary, CannotTie, with_outputs
from memplan.runtimes.tflite.arena.builds import (
    Builds,
    Kernels,
    arm_compiler_arena,
    device_arenas,
    warnings_about,
)
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.capacity import check_capacity, require_fit
from memplan.runtimes.tflite.file.model import MAX_ARENA_BYTES, Model
from memplan.runtimes.tflite.file.offline_plan import (
    Needs,
    Offsets,
    has_plan,
    refuse_vendor_plan,
    write_model,
)
from memplan.runtimes.tflite.file.unknown_fields import refuse_unknown_fields
from memplan.runtimes.tflite.kernels.profile import is_built_in
from memplan.runtimes.tflite.labels import labelled
from memplan.runtimes.tflite.loading import Source, open_with_builds
from memplan.runtimes.tflite.placement import Solve, Variant, file_offsets, solve_variant
from memplan.runtimes.tflite.rewrites.operators import is_split
from memplan.runtimes.tflite.rewrites.packer import aimed_size
from memplan.runtimes.tflite.rewrites.reorder import reordered
from memplan.runtimes.tflite.rewrites.result import (
    Changes,
    best_rewrite,
    checked_slowdown,
    refuse_capacity,
    replanned,
)
from memplan.runtimes.tflite.rewrites.search import Search
from memplan.runtimes.variants import Choice, best_variant, may_beat
from memplan.solver.model.errors import Infeasible, InvalidInput, Undecided
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve as default_solve

_KEEP_VENDOR_PLAN = "Use the model as it is, or give the model from before it was planned."


@dataclass(frozen=True, slots=True)
class PlannedModel:
    """A model with its plan, and the memory that it needs. Sizes are in bytes."""

    data: bytes = field(repr=False)
    """The .tflite file, with the plan in its metadata. If no plan saves anything, it holds none."""
    plan: Plan
    """Valid for the operator order in `data`. Scratch buffers are where the runtime will put them."""
    head: int
    """The part of the arena that a plan lays out. Without a device, it has the profile's scratch sizes."""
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
    device: str | None
    arenas: Mapping[str, Arena]
    """The whole arena on the named device or, without one, on each built-in device."""
    stock_arenas: Mapping[str, Arena]
    arm_compiler_arena: int | None
    """On a named Cortex-M, the arena if Arm Compiler 6 builds the firmware. The other sizes are for GCC."""
    warnings: tuple[str, ...]
    """These say which operators the device's kernels may get wrong, and what `arena` leaves out."""
    float_input_bytes: int
    """The float inputs that the model itself quantises take this much."""
    kept: Mapping[str, int]
    """Each kept tensor is the model's output at this position."""
    ties: Mapping[str, str]
    """Each of these outputs lies on its input."""
    changes: Changes
    """This tells which operators were rewritten, at what cost. Without a `slowdown`, none are."""
    allowed_slowdown: float
    growth: int
    """The file is this many bytes larger than the given one."""
    search: Search = field(repr=False, compare=False)
    """This is internal. It knows what other slowdowns would save."""

    @property
    def arena(self) -> int:
        """This is `kTensorArenaSize`. Without a device, it is enough on every built-in one."""
        return self._largest.size

    @property
    def stock_arena(self) -> int:
        return max(arena.size for arena in self.stock_arenas.values())

    @property
    def tail(self) -> int:
        """The persistent part of `arena`."""
        return self._largest.tail

    @property
    def unknown_operators(self) -> tuple[str, ...]:
        """`arena` leaves out what these kinds of operator ask for. If there are any, it may be too small."""
        return self._largest.unknown

    def stock_plan(self) -> Plan:
        """Return the layout that TFLite Micro's own planner gives the model as it was."""
        baseline = self.search.baseline
        profile = baseline.builds[0].profile
        problem = Variant(baseline.model, profile, profile.without_aliasing(), None).problem
        return baseline.layout.as_plan(labelled(problem, baseline.model))

    @property
    def _largest(self) -> Arena:
        return max(self.arenas.values(), key=lambda arena: arena.size)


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


def read_problem(
    path: Source,
    *,
    kernels: Kernels = None,
    device: str | None = None,
    keep: Iterable[str] = (),
    tie: Mapping[str, str] | None = None,
) -> Problem:
    """The problem of the model as it stands, scratch buffers included."""
    with open_with_builds(path, kernels, device) as (model, builds):
        refuse_vendor_plan(model, _KEEP_VENDOR_PLAN)
        boundary, profile = Boundary.resolve(model, keep, tie), builds[0].profile
        variant = Variant(with_outputs(model, boundary.kept), profile, profile, None, boundary.ties)
        return labelled(variant.problem, model)


def stock_head(source: Source, *, kernels: Kernels = None, device: str | None = None) -> int:
    """The head that TFLite Micro's own planner gives the model."""
    with open_with_builds(source, kernels, device) as (model, builds):
        return builds[0].layout(model, {}).head


def plan_model(
    source: Source,
    *,
    device: str | None = None,
    kernels: Kernels = None,
    capacity: int | None = None,
    slowdown: float = 0,
    keep: Iterable[str] = (),
    tie: Mapping[str, str] | None = None,
    reorder: bool = True,
    reuse_io: bool = False,
    solve: Solve = default_solve,
) -> PlannedModel:
    """Plan a model, given as a path or as bytes, in place of any plan that it holds.

    `device` is a processor such as "cortex-m4". Without one, the plan holds on every kernel library.
    `kernels` is a built-in profile's name or the path of a profile, in place of the device's usual library.
    `capacity` limits the whole arena, on the device or else on every built-in one.
    `slowdown` allows rewrites that cost up to that share of the instructions, such as 0.1. The result has the
    least arena or, with a `capacity`, is the fastest that fits.
    `keep` names tensors that stay intact, as further outputs. `tie` gives the input that an output lies on.
    `reuse_io` lets the plan overwrite any input, and put any output on any input.
    `solve` gets the problem of each technique that may win.
    """
    slowdown = checked_slowdown(slowdown)
    with open_with_builds(source, kernels, device) as (model, builds):
        check_capacity(capacity)
        refuse_vendor_plan(model, _KEEP_VENDOR_PLAN)
        boundary, profile = Boundary.resolve(model, keep, tie), builds[0].profile
        baseline = Baseline(model, builds, boundary)
        # The order of stripes was chosen with their heights, and trying others takes long.
        reorder = reorder and not is_split(model)
        techniques = [(name, apply) for name, apply in TECHNIQUES if reorder or apply is not _reorder]
        io = None if reuse_io else baseline.io
        given = Variant(
            with_outputs(model, boundary.kept), profile, profile.without_aliasing(), io, boundary.ties
        )
        by_technique = _variants(given, techniques)
        variants = list(by_technique.values())
        winner, plans = _choose(variants, baseline, solve)
        variant, plan = variants[winner], plans[winner]
        if plan.peak > MAX_ARENA_BYTES:
            raise InvalidInput(
                f"the model needs a head of {plan.peak:,} bytes; TFLite Micro's limit is 2 GiB."
            )
        offsets = file_offsets(variant.model, plan) if boundary or plan.peak < baseline.layout.head else None
        arenas = device_arenas(variant.model, builds, offsets or {})
        needed = profile.name if any(_aliasing(variant)) else "any"
        savings, is_reordered = (
            _savings(by_technique, plans, baseline.layout.head),
            variant.model is not given.model,
        )
        plan = replace(plan, problem=labelled(plan.problem, variant.model))

        search, arena = Search(variant, baseline), aimed_size(arenas, baseline)
        rewrite = best_rewrite(search, model, slowdown, capacity, arenas)
        if better := rewrite or replanned(replace(given, allowed=profile), baseline, arena):
            (variant, offsets, size, _), plan = better.packed, better.plan
            if not rewrite:  # The plan of a model that was split before builds on none of the techniques.
                savings, is_reordered = {}, False
                arena = aimed_size(baseline.arenas, baseline)
            savings[better.technique] = arena - size
            arenas = device_arenas(variant.model, builds, offsets)
            needed = "any" if profile == profile.without_aliasing() else profile.name
        if capacity is not None and _largest_size(arenas) > capacity:
            if slowdown or better or is_split(model):
                refuse_capacity(search, variant.model, offsets or {}, plan, slowdown, capacity)
            require_fit(
                arenas,
                capacity,
                lambda name: _least_head(variants[-1], builds, name, solve),
                search.advice(arenas),
            )
        named_device = builds[0].devices[0].name if builds[0].devices else None
        needs = Needs(_recorded(needed), named_device, sized_for=_recorded(profile.name))
        data = _written(model, variant.model, offsets, needs)
        io_cost = 0
        if not reuse_io and not better:
            reusing = _variants(replace(given, io=None), techniques)
            io_cost = _saving(list(reusing.values()), baseline, solve, plan.peak)
        return PlannedModel(
            data=data,
            plan=plan,
            head=plan.peak,
            stock_head=baseline.layout.head,
            savings=savings,
            kernels=needed,
            reordered=is_reordered,
            unchanged=data == model.data,
            io_cost=io_cost,
            device=named_device,
            arenas=arenas,
            stock_arenas=baseline.arenas,
            arm_compiler_arena=arm_compiler_arena(variant.model, builds, offsets or {}),
            warnings=warnings_about(model, builds),
            kept=_output_positions(variant.model, boundary.kept),
            ties=boundary.ties,
            float_input_bytes=_float_input_bytes(model),
            changes=better.changes if better else Changes(),
            allowed_slowdown=slowdown,
            growth=len(data) - len(model.data),
            search=search,
        )


def _largest_size(arenas: Mapping[str, Arena]) -> int:
    return max(arena.size for arena in arenas.values())


def _recorded(kernels: str) -> str:
    """Name a profile for the model's metadata, where the folders of the user's machine do not belong."""
    return kernels if is_built_in(kernels) else f"file {Path(kernels).name}"


def _output_positions(model: Model, names: Iterable[str]) -> dict[str, int]:
    outputs = [tensor.name for tensor in model.subgraphs[0].outputs]
    return {name: outputs.index(name) for name in names}


def _float_input_bytes(model: Model) -> int:
    main = model.subgraphs[0]
    quantised = {
        t for operator in main.operators if operator.kind == "QUANTIZE" for t in operator.given_inputs
    }
    return sum(tensor.size for tensor in quantised.intersection(main.inputs) if tensor.type == "float32")


def _least_head(strongest: Variant, builds: Builds, device: str, solve: Solve) -> int:
    """Return a head that no plan gets below on the device of that name."""
    profile = next(build.profile for build in builds if device in (each.name for each in build.devices))
    return solve(replace(strongest, profile=profile, allowed=profile).untied).lower_bound


def _variants(given: Variant, techniques: Iterable[Technique]) -> dict[str, Variant]:
    """Apply the techniques in turn. Return the variant after each one that changes anything, by its name."""
    variants, variant = {"placement": given}, given
    for name, apply in techniques:
        previous, changed = variant, apply(variant)
        if changed != previous:  # This test comes first because it needs no lowering.
            variant = changed
            if variant.model is not previous.model or _aliasing(variant) != _aliasing(previous):
                variants[name] = variant
    return _able_to_tie(variants) if given.ties else variants


def _able_to_tie(variants: dict[str, Variant]) -> dict[str, Variant]:
    """Drop the variants in which a tied input outlives its output's start. Say why if that is all of them."""
    able, refusals = {}, []
    for name, variant in variants.items():
        try:
            _ = variant.problem
            able[name] = variant
        except CannotTie as refusal:
            refusals.append(refusal)
    if not able:
        raise refusals[0]
    return able


def _aliasing(variant: Variant) -> tuple[Sequence[object], ...]:
    return variant.untied.views, variant.untied.in_place, variant.untied.overlaps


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


def _written(given: Model, model: Model, offsets: Offsets | None, needs: Needs) -> bytes:
    """A plan that saves nothing can only do harm, for the runtime must fit its scratch buffers around it."""
    if offsets is None and not has_plan(model):
        return model.data
    refuse_unknown_fields(given.data, given.flat)
    return write_model(model, offsets, needs)


def _savings(techniques: Iterable[str], plans: list[Plan], head: int) -> dict[str, int]:
    """Return what each technique up to the winner takes off the stock `head`."""
    savings = {}
    for technique, plan in zip(techniques, plans, strict=False):
        if (saved := head - max(plan.peak, plans[-1].peak)) > 0:
            savings[technique] = saved
            head -= saved
    return savings
