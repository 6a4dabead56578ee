"""Adapts `memplan plan` and `memplan check` to a TensorFlow Lite model."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from memplan.cli.options import Memory, Reading
from memplan.cli.plan.firmware import check_firmware_header, header_file, model_files
from memplan.cli.plan.request import Outcome, Request
from memplan.cli.plan.slowdown import chart_file, check_slowdown
from memplan.common.text import format_seconds
from memplan.reports.models import of_model
from memplan.runtimes import tflite
from memplan.runtimes.tflite import summary
from memplan.runtimes.tflite.arena.builds import device_arenas, warnings_about
from memplan.runtimes.tflite.capacity import require_fit, why_too_large
from memplan.runtimes.tflite.checking import target_of
from memplan.runtimes.tflite.file.model import ALIGNMENT
from memplan.runtimes.tflite.file.offline_plan import has_plan, read_needs, read_offsets
from memplan.runtimes.tflite.host.execution import require_runtime
from memplan.runtimes.tflite.loading import open_with_builds
from memplan.solver.model.errors import Infeasible, InvalidInput, InvalidPlan, Undecided
from memplan.solver.model.units import format_bytes


def plan(request: Request) -> Outcome:
    output, rewriting, alignment = request.outputs.output, request.rewriting, request.memory.pool_alignment
    if alignment is not None and ALIGNMENT % alignment:
        raise InvalidInput(
            f"TFLite Micro aligns its arena, and the buffers that it places itself, to {ALIGNMENT} bytes "
            "and no more. Drop --alignment."
        )
    writes_model = request.output_suffix in request.kind.outputs
    if rewriting.no_reorder and not writes_model:
        raise InvalidInput(
            "--no-reorder needs -o FILE.tflite: without it the order is kept anyway. Leave it out."
        )
    # The capacity limits the whole arena, so it must not reach the problem's pool, which is only the head.
    capacity, request.memory = _capacity(request.memory), replace(request.memory, capacity=())
    check_slowdown(request, writes_model=writes_model)
    check_firmware_header(request)
    # Only someone who receives the reordered model can use a plan for it.
    plan_within = partial(_plan_model, request, reorder=writes_model and not rewriting.no_reorder)
    try:
        if output and not writes_model:
            return _plan_as_given(request, capacity)
        if rewriting.verify:
            require_runtime()
        if request.outputs.trade_off:
            request.failure_files = chart_file(request, plan_within(None, 0), capacity)
        began = time.perf_counter()
        planned = plan_within(capacity, rewriting.allowed_slowdown)
    except (Infeasible, Undecided):
        if capacity is not None:
            request.failure_subject = lambda error: of_model(
                plan_within(None, rewriting.allowed_slowdown), capacity, error
            )
        raise
    rows = {"Size": f"{format_bytes(planned.head)} of head"} | summary.planned_rows(planned)
    if planned.allowed_slowdown:
        rows["Time"] = format_seconds(time.perf_counter() - began)
    if not writes_model:
        rows["Reordering"] = "not tried: it needs -o FILE.tflite"
        if request.outputs.header and not planned.unchanged:
            rows["Header"] = "its arena is too small for the model as it is: add -o FILE.tflite, and use that"
    if rewriting.verify:
        rows |= summary.verification_rows(tflite.verify_model(request.input, planned.data))
    files = model_files(request, planned) | dict(request.failure_files)
    return Outcome(
        planned.plan,
        headline=summary.headline_rows(planned, capacity),
        rows=rows,
        files=files,
        subject=partial(of_model, planned, capacity),
    )


def _capacity(memory: Memory) -> int | None:
    capacities = memory.capacities
    if len(capacities) > 1 or capacities.keys() - {"", "workspace"}:
        raise InvalidInput("A model has one arena. Give --capacity once, as a bare size such as 256KiB.")
    return next(iter(capacities.values()), None)


def _plan_model(
    request: Request, capacity: int | None, slowdown: float, *, reorder: bool
) -> tflite.PlannedModel:
    plan_model = partial(
        tflite.plan_model,
        request.input,
        **request.reading.keywords,
        capacity=capacity,
        slowdown=slowdown,
        reorder=reorder,
        reuse_io=request.rewriting.reuse_io,
        solve=request.solve,
    )
    try:
        return plan_model()
    except Undecided:
        if not request.search.fit:
            raise
    request.search = replace(request.search, fit=False)  # The first plan did not fit, so look for the best.
    return plan_model()


def _plan_as_given(request: Request, capacity: int | None) -> Outcome:
    """Solve the very problem that `mp.read` gives, scratch buffers and all, for a plan file stands alone."""
    if request.rewriting.verify:
        raise InvalidInput("--verify runs a planned model. Give -o FILE.tflite, or drop --verify.")
    if request.rewriting.reuse_io:
        raise InvalidInput("--reuse-io needs -o FILE.tflite: a plan file reuses them anyway. Leave it out.")
    if capacity is not None:
        request.search = replace(request.search, fit=False)
    reading = request.reading
    solved = request.solve(tflite.read_problem(request.input, **reading.keywords))
    with open_with_builds(request.input, reading.kernels, reading.device) as (model, builds):
        stock, stock_head = device_arenas(model, builds, {}), builds[0].layout(model, {}).head
    # The plan places the scratch buffers too, so its head is the same on every device.
    arenas = {device: replace(arena, head=solved.peak) for device, arena in stock.items()}
    if capacity is not None:
        require_fit(arenas, capacity, lambda _: solved.lower_bound)
    rows = summary.head_rows(solved.peak, stock_head, reading.device) | summary.tail_rows(arenas)
    rows |= summary.profile_rows(builds[0].profile.name)
    files = header_file(request, request.input, solved, head=solved.peak)
    return Outcome(solved, headline=summary.arena_rows(arenas, stock, capacity), rows=rows, files=files)


def check(path: Path, reading: Reading, memory: Memory) -> dict[str, str]:
    """Check the plan that the model holds, and return the rows of the summary."""
    if reading.keep or reading.tie:
        raise InvalidInput("--keep and --tie are for planning, or for a plan file. Leave them out.")
    kernels, device = target_of(path, reading.kernels, reading.device)
    head = format_bytes(tflite.check_model(path, kernels=kernels, device=device).peak)
    with open_with_builds(path, kernels, device) as (model, builds):
        arenas = device_arenas(model, builds, read_offsets(model))
        if (capacity := _capacity(memory)) is not None and (excess := why_too_large(arenas, capacity)):
            raise InvalidPlan(excess, "capacity")
        rows = summary.arena_rows(arenas, device_arenas(model, builds, {}), capacity) | {"Head": head}
        if warnings := warnings_about(model, builds):
            rows["Warning"] = "\n".join(warnings)
        if not has_plan(model):
            return {"Plan": "none: TFLite Micro lays the model out itself", **rows}
        rows["Arena"] += summary.stock_remark(model)
        rows["Without the plan"] = format_bytes(builds[0].layout(model, {}).head)
        if reading.kernels or reading.device:
            return rows | {"Checked for": builds[0].profile.name}
        needs = read_needs(model)
        return rows | summary.profile_rows(needs.kernels if needs else builds[0].profile.name)
