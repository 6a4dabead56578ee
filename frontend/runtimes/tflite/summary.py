"""Puts a planned model's arena, kernels and verification into rows of text, by label."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from memplan.common.text import counted
from memplan.runtimes.tflite.arena.boundary import CannotTie
from memplan.runtimes.tflite.arena.builds import builds_for
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.arena.greedy import left_to_runtime
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.checking import Verification
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.kernels.profile import load_profile
from memplan.runtimes.tflite.placement import solve_variant
from memplan.runtimes.tflite.planning import PlannedModel
from memplan.runtimes.tflite.rewrites.operators import is_split
from memplan.runtimes.tflite.rewrites.packer import ENGINE
from memplan.runtimes.tflite.rewrites.search import USUAL_SLOWDOWN
from memplan.solver.model.errors import Undecided
from memplan.solver.model.labels import shortened
from memplan.solver.model.units import format_bytes
from memplan.solver.solve import solve

_TYPICAL_DEVICES = ("cortex-m4", "cortex-m55")


def headline_rows(planned: PlannedModel, capacity: int | None = None) -> dict[str, str]:
    """Give the whole arena, what made it smaller, and what would make it smaller still."""
    rows = arena_rows(planned.arenas, planned.stock_arenas, capacity)
    if (by_arm := planned.arm_compiler_arena) and by_arm > planned.arena:
        too_large = ", which is more than the capacity" if capacity is not None and by_arm > capacity else ""
        rows["Arena"] += f"\nthat is with GCC; with Arm Compiler 6, {by_arm:,}{too_large}"
    rows["Arena"] += stock_remark(planned.search.baseline.model)
    if planned.savings:
        rows["Saved by"] = "\n".join(f"{by}: {format_bytes(size)}" for by, size in planned.savings.items())
    rows |= _change_rows(planned, capacity)
    if advice := _advice(planned):
        rows["To save more"] = "\n".join(advice)
    if planned.warnings:
        rows["Warning"] = "\n".join(planned.warnings)
    return rows


def stock_remark(given: Model) -> str:
    """Return a further line for the arena, if the model that was given runs in stripes already."""
    remark = "\nthe first figure is for these stripes without their plan, not for the original model"
    return remark if is_split(given) else ""


def _change_rows(planned: PlannedModel, capacity: int | None) -> dict[str, str]:
    changes = planned.changes
    lines = [f"{_operators(run.operators)} in {run.stripes} stripes" for run in changes.runs]
    if changes.dilated:
        lines.append(f"{_operators(changes.dilated)} with a dilation, so that input and output overlap")
    if not lines:
        return {"Rewritten": f"nothing: {_why_not(planned, capacity)}"} if planned.allowed_slowdown else {}
    rows = {
        "Rewritten": "\n".join(lines),
        "Slowdown": f"about {changes.slowdown:+.1%} instructions (estimated)",
        "File": f"{planned.growth:+,} bytes",
    }
    if changes.new_operators:
        rows["Register"] = f"{', '.join(changes.new_operators)}, beside the operators that the model had"
    least = min(map(planned.search.least_arena, planned.arenas))
    rows["Limit"] = f"no rewrite gets the arena below {least:,} bytes: the inputs and the runtime's own data"
    return rows


def _why_not(planned: PlannedModel, capacity: int | None) -> str:
    if capacity is not None:
        return "the model fits as it is"
    aim = "makes the arena smaller" if planned.device else "suits every built-in device"
    return planned.search.obstacle or f"no rewrite that was tried within the slowdown {aim}"


def _operators(numbers: tuple[int, ...]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"operators {numbers[0]} to {numbers[-1]}"
    return f"operator{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def arena_rows(
    arenas: Mapping[str, Arena], stock: Mapping[str, Arena], capacity: int | None = None
) -> dict[str, str]:
    """Give the arena before and after, in one line for each group of devices that need the same."""
    groups: dict[tuple[int, int], list[str]] = {}
    for device, arena in arenas.items():
        groups.setdefault((stock[device].size, arena.size), []).append(device)
    lines = [
        f"{before:,} → {after:,} bytes ({_change(after, before)}), on {_listed(devices)}"
        for (before, after), devices in groups.items()
    ]
    rows, largest = {"Arena": "\n".join(lines)}, max(arenas.values(), key=lambda arena: arena.size)
    if largest.unknown:
        kinds = ", ".join(map(repr, largest.unknown))
        rows["Arena"] += f"\nor more: what {kinds} will ask for is not known, and comes on top"
    if capacity is not None:
        share = f"{100 * largest.size // capacity}% of {format_bytes(capacity)}"
        rows["Capacity"] = (
            f"at least {share}: a fit is not certain" if largest.unknown else f"fits, in {share}"
        )
    return rows


def _listed(devices: list[str]) -> str:
    return ", ".join([devices[0], *(device.removeprefix("cortex-") for device in devices[1:])])


def _advice(planned: PlannedModel) -> list[str]:
    if all(arena.floor >= arena.head + arena.tail for arena in planned.arenas.values()):
        return ["no plan can: loading the model takes more room than running it"]
    advice = []
    if planned.allowed_slowdown < USUAL_SLOWDOWN and (rewrites := planned.search.advice(planned.arenas)):
        advice.append(rewrites)
    if planned.device is None and planned.search.baseline.builds[0].profile.name == "any":
        advice += _device_advice(planned)
    if 2 * planned.float_input_bytes > planned.head:
        size = format_bytes(planned.float_input_bytes)
        advice.append(f"convert the model with an int8 input: the float one takes {size}")
    if planned.io_cost:
        advice.append(
            f"--reuse-io: keeping inputs and outputs intact and apart, as stock does, costs "
            f"{format_bytes(planned.io_cost)}"
        )
    return advice


def _device_advice(planned: PlannedModel) -> list[str]:
    """Say what naming a device would save, going by one greedy plan in the chosen order of operators."""
    portable, stock = planned.search.variant, planned.search.baseline
    for device in _TYPICAL_DEVICES:
        builds = builds_for(None, device)
        baseline, profile = Baseline(stock.model, builds, stock.boundary), builds[0].profile
        variant = replace(portable, profile=profile, allowed=profile, io=portable.io and baseline.io)
        with suppress(CannotTie, Undecided):
            head = solve_variant(variant, baseline, partial(solve, method="greedy"), or_stock=False).peak
            if (arena := builds[0].arena(variant.model, head).size) < planned.arenas[device].size:
                return [f"name your --device: on {device}, the arena is then about {arena:,} bytes"]
    return []


def planned_rows(planned: PlannedModel) -> dict[str, str]:
    """Give the parts of the arena, and the kernels that the plan needs."""
    rows = head_rows(planned.head, planned.stock_head, planned.device) | tail_rows(planned.arenas)
    rows |= profile_rows(planned.kernels)
    if status := _status(planned):
        rows["Status"] = status
    if planned.kept:
        rows["Kept"] = "\n".join(f"{_short(name)} is output {at}" for name, at in planned.kept.items())
    if planned.ties:
        rows["Tied"] = "\n".join(f"{_short(a)} lies on {_short(b)}" for a, b in planned.ties.items())
    if planned.head == planned.stock_head and not (planned.kept or planned.ties or planned.savings):
        fate = "is unchanged" if planned.unchanged else "loses the plan that it held"
        rows["Model"] = f"no plan saves anything, so the model {fate}"
    return rows


def _status(planned: PlannedModel) -> str | None:
    """Say what the plan's status means, where that is not what it usually means."""
    model = planned.search.variant.model
    if planned.plan.status != "optimal":
        is_searched = planned.plan.engine == ENGINE or is_split(model)
        return "feasible (the best that was found; --effort does not affect stripes)" if is_searched else None
    if len(model.subgraphs) > 1 and any(t.in_head for t in left_to_runtime(model)):
        return "optimal (proved, with no aliasing for the tensors that are left to the runtime)"
    return "optimal (proved for the operators as they are)" if planned.allowed_slowdown else None


def _short(name: str) -> str:
    return repr(shortened(name, 60))


def head_rows(head: int, stock: int, device: str | None) -> dict[str, str]:
    where = "" if device else "\nthe non-persistent part of the arena, with the profile's own scratch sizes"
    return {"Stock head": format_bytes(stock), "Planned head": _against_stock(head, stock) + where}


def tail_rows(arenas: Mapping[str, Arena]) -> dict[str, str]:
    least, most = (extreme(arena.tail for arena in arenas.values()) for extreme in (min, max))
    rows = {"Tail": format_bytes(most) if least == most else f"{least:,} to {most:,} bytes, by device"}
    largest = max(arenas.values(), key=lambda arena: arena.size)
    if largest.floor > largest.head + largest.tail:
        rows["Loading"] = f"{format_bytes(largest.floor)}, which is more than head and tail together"
    return rows


def profile_rows(needed: str) -> dict[str, str]:
    """Say which kernels the plan is right for."""
    return {"Kernel profile": f"{needed}: {load_profile(needed).description}"}


def verification_rows(verification: Verification) -> dict[str, str]:
    stock, planned = verification.stock, verification.planned
    verdict = (
        f"the same outputs in tflite-micro, bit for bit, over {len(planned.outputs)} invocations\n"
        f"and the same values in {counted(verification.tensors, 'tensor')} along the way"
    )
    if not verification.tensors_vary:
        verdict += "\nweak evidence: they were also the same for every random input"
    verdict += (
        "\nThat ran the reference kernels on this host. It does not show that the plan is right with a"
        "\ndevice's own kernels, such as CMSIS-NN, nor that the arena is large enough there."
    )
    return {
        "Verified": verdict,
        "Measured head": f"{format_bytes(planned.head)}; stock {format_bytes(stock.head)}",
        "Arena on this host": (
            f"{_against_stock(planned.smallest_arena, stock.smallest_arena)}\n"
            f"with 64-bit pointers; stock {format_bytes(stock.smallest_arena)}"
        ),
    }


def _against_stock(size: int, stock: int) -> str:
    return f"{format_bytes(size)}, {_change(size, stock)} {'as' if size == stock else 'than'} stock"


def _change(size: int, stock: int) -> str:
    if size == stock:
        return "the same"
    return f"{abs(size - stock) / max(stock, 1):.1%} {'less' if size < stock else 'more'}"
