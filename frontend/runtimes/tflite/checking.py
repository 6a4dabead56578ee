"""Checks the plan that a model holds: by the rules, or by running it."""

from collections.abc import Mapping
from dataclasses import dataclass

from memplan.runtimes.tflite.arena.boundary import with_outputs
from memplan.runtimes.tflite.arena.builds import Kernels, device_arenas
from memplan.runtimes.tflite.arena.greedy import as_older_runtimes_read, must_be_left_to_runtime, replay
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import MAX_ARENA_BYTES, Model, aligned
from memplan.runtimes.tflite.file.offline_plan import (
    Offsets,
    read_needs,
    read_offsets,
    refuse_vendor_plan,
    write_model,
)
from memplan.runtimes.tflite.host.execution import Run, require_same_outputs, run_models
from memplan.runtimes.tflite.host.probes import tensors_to_probe, with_probes
from memplan.runtimes.tflite.kernels.profile import Profile, is_built_in, load_profile
from memplan.runtimes.tflite.loading import Source, open_model, open_with_builds
from memplan.runtimes.tflite.self_copies import layout_as_plan
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from memplan.solver.model.plan import Plan
from memplan.solver.verifier.checks import verify

_SPARE_ARENA_BYTES = 2**26  # For the kernels' own data, and for scratch that no profile foresaw.


def check_model(source: Source, *, kernels: Kernels = None, device: str | None = None) -> Plan:
    """Return the plan in the file, completed as the runtime will complete it, or raise `InvalidPlan`.

    It is judged for the `kernels` and the `device`, and by default for those that it was made for.
    A file without a plan gives the runtime's own layout.
    """
    with open_with_builds(source, *target_of(source, kernels, device)) as (model, builds):
        offsets = read_offsets(model)
        try:
            _check_entries(model, offsets)
            return _verified(model, builds[0].profile, offsets)
        except InvalidPlan as violation:
            needs = read_needs(model)
            if needs and needs.kernels not in ("any", builds[0].profile.name):
                remark = (
                    f"The plan was made for other kernels ({needs.kernels}). Plan the model again for these."
                )
                raise _with_remark(violation, remark) from violation
            if builds[0].profile.name == "any" and _holds_under_reference(model, offsets):
                raise _with_remark(
                    violation,
                    "The plan is valid on the reference kernels only: if you build with those, "
                    "check it with --kernels reference.",
                ) from violation
            refuse_vendor_plan(model, f"So it cannot be judged. By the usual rules alone: {violation}")
            raise


def predict_arenas(
    source: Source, *, kernels: Kernels = None, device: str | None = None
) -> Mapping[str, Arena]:
    """Return the arena that the file needs as it is, by device. The defaults are as for `check_model`."""
    with open_with_builds(source, *target_of(source, kernels, device)) as (model, builds):
        offsets = read_offsets(model)
        _check_entries(model, offsets)
        return device_arenas(model, builds, offsets)


def target_of(source: Source, kernels: Kernels, device: str | None) -> tuple[Kernels, str | None]:
    """Return the kernels and the device as given or, if neither is, those that the file's plan records."""
    if kernels is not None or device is not None:
        return kernels, device
    with open_model(source) as model:
        needs = read_needs(model)
        if needs is None:
            return None, None
        # A name in a model must never make us open a file.
        if not is_built_in(needs.kernels):
            raise InvalidInput(
                f"its plan is for the kernels in {needs.kernels!r}. Give that profile with --kernels."
            )
        return needs.sized_for if is_built_in(needs.sized_for) else needs.kernels, needs.device


def _with_remark(violation: InvalidPlan, remark: str) -> InvalidPlan:
    return InvalidPlan(f"{violation} {remark}", violation.rule, violation.buffers)


def _check_entries(model: Model, offsets: Offsets) -> None:
    left = must_be_left_to_runtime(model)
    for tensor, offset in offsets.items():
        if tensor.is_variable:
            fault = "it is a variable, and others may overwrite its state there. Its entry must be -1"
        elif tensor in left:
            fault = (
                "a later subgraph has a variable with the same index, and TFLite Micro crashes "
                "unless this entry is -1 too"
            )
        elif tensor.in_head and not 0 <= offset <= MAX_ARENA_BYTES - tensor.size:
            fault = "that is outside any arena"
        else:
            continue
        raise InvalidPlan(
            f"Tensor {tensor.name!r} is at offset {offset}, but {fault}.", "offset", (tensor.name,)
        )


def _verified(model: Model, profile: Profile, offsets: Offsets) -> Plan:
    """Verify the plan under both readings that runtimes have of it, and return today's."""
    plan = _verified_reading(model, profile, offsets)
    if len(model.subgraphs) > 1:
        try:
            _verified_reading(model, profile, as_older_runtimes_read(model, offsets))
        except InvalidPlan as violation:
            raise _with_remark(
                violation,
                "That is how runtimes from before April 2023 read the plan: they give tensor i of every "
                "subgraph entry i. Plan the model again.",
            ) from violation
    return plan


def _verified_reading(model: Model, profile: Profile, offsets: Offsets) -> Plan:
    layout = replay(model, profile, offsets)
    plan = layout_as_plan(model, profile, layout)
    verify(plan.problem, plan)
    return plan


def _holds_under_reference(model: Model, offsets: Offsets) -> bool:
    try:
        _check_entries(model, offsets)
        _verified(model, load_profile("reference"), offsets)
    except InvalidPlan:
        return False
    return True


@dataclass(frozen=True, slots=True)
class Verification:
    """Two runs that gave the same outputs and inner tensors, bit for bit."""

    stock: Run
    planned: Run
    tensors: int
    """How many of the tensors that operators write were compared."""
    tensors_vary: bool
    """Whether the inputs changed any of them. If not, that they are equal says little about a plan."""


def verify_model(original: Source, planned: Source) -> Verification:
    """Run both models in `tflite-micro`, and raise `InvalidPlan` unless they compute the same tensors.

    Any plan in `original` is dropped first, so that it runs under the stock planner.
    """
    with open_model(planned) as rewritten:
        offsets = read_offsets(rewritten)
    with open_model(original) as model:
        refuse_vendor_plan(model, "So it cannot be run without that plan.")
        kept = rewritten.subgraphs[0].outputs[len(model.subgraphs[0].outputs) :]
        model = with_outputs(model, [tensor.name for tensor in kept])
        ends = [offset + tensor.size for tensor, offset in offsets.items() if tensor.in_head]
        head = max([replay(model, load_profile("any"), {}).head, *ends])
        state = sum(tensor.size for tensor in model.tensors if tensor.is_variable)
        arena = min(aligned(2 * head + state + _SPARE_ARENA_BYTES), MAX_ARENA_BYTES)
        stock, run = run_models([write_model(model, None), rewritten.data], arena, find_arena=True)
        require_same_outputs(stock, run)

        probed, base = (
            tensors_to_probe(model, rewritten, MAX_ARENA_BYTES - arena),
            aligned(max(stock.head, run.head)),
        )
        files = [with_probes(model, {}, probed, base), with_probes(rewritten, offsets, probed, base)]
        inner = run_models(files, arena + sum(aligned(tensor.size) for tensor in probed))
        labels = [f"tensor {tensor.name!r}" for tensor in (*model.subgraphs[0].outputs, *probed)]
        require_same_outputs(inner[0], inner[1], labels)
    return Verification(stock, run, len(probed), inner[0].outputs_vary)
