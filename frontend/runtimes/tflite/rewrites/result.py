"""Decides whether a rewrite, or the plan that a model holds, beats the plan of its operators as they are."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from numbers import Real
from typing import NamedTuple, NoReturn

from memplan.runtimes.tflite.arena.builds import device_arenas
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.arena.greedy import left_to_runtime
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.capacity import ArenaTooLarge, why_too_large
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.file.offline_plan import Offsets, read_needs, read_offsets
from memplan.runtimes.tflite.placement import Variant
from memplan.runtimes.tflite.rewrites.operators import is_part, is_split, whole_of
from memplan.runtimes.tflite.rewrites.packer import FULL_WORK, Packed, Packer, aimed_size
from memplan.runtimes.tflite.rewrites.search import Candidate, Search
from memplan.solver.model.errors import Infeasible, InvalidInput, InvalidPlan, Undecided
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import format_bytes


class SplitRun(NamedTuple):
    """These operators, numbered as in the given file, run in this many `stripes`."""

    operators: tuple[int, ...]
    stripes: int


@dataclass(frozen=True, slots=True)
class Changes:
    """This tells what was done to a model's operators."""

    slowdown: float = 0
    """An inference takes about this share more instructions. Without a device, it is the worst of them."""
    runs: tuple[SplitRun, ...] = ()
    dilated: tuple[int, ...] = ()
    """These 1x1 convolutions have a dilation, which selects a kernel that tolerates an overlap."""
    new_operators: tuple[str, ...] = ()
    """The firmware must register these kinds of operator, which the given model did not use."""


class Result(NamedTuple):
    packed: Packed
    plan: Plan
    changes: Changes
    technique: str
    """This is the name in the summary."""


def checked_slowdown(slowdown: float) -> float:
    if not isinstance(slowdown, Real) or isinstance(slowdown, bool) or not 0 <= slowdown < math.inf:
        raise InvalidInput(
            f"slowdown is {slowdown!r}. Give a share of the instructions, such as 0.1 for 10%."
        )
    if slowdown > 1:
        raise InvalidInput(f"slowdown is {slowdown!r}, and the most is 1, or 100%. For 10%, give 0.1.")
    return float(slowdown)


def best_rewrite(
    search: Search, given: Model, slowdown: float, capacity: int | None, arenas: Mapping[str, Arena]
) -> Result | None:
    """Return a verified rewrite that needs less than the `arenas`: the least, or the fastest that fits."""
    if not slowdown or (capacity is not None and not why_too_large(arenas, capacity)):
        return None
    candidate = None if capacity is None else search.fastest(slowdown, capacity)
    candidate = candidate or search.smallest(slowdown, below=aimed_size(arenas, search.baseline))
    if candidate is None or (packed := candidate.packer.best) is None:
        return None
    changes = _changes(candidate, search, given, packed.variant.model)
    return Result(
        packed, packed.verified_plan(search.baseline), changes, "stripes" if changes.runs else "dilation"
    )


def replanned(given: Variant, baseline: Baseline, arena: int) -> Result | None:
    """Plan a model that we planned before. The plan that it holds stays, if it is valid and the best."""
    if given.ties or len(given.model.subgraphs) > 1:
        return None
    results = []
    with suppress(InvalidInput, InvalidPlan):
        held = read_offsets(given.model) if read_needs(given.model) else {}
        if _is_complete(given.model, held) and (packed := Packed.judge(given, held, baseline)):
            plan = replace(packed.verified_plan(baseline), engine="the model's own plan")
            results.append(Result(packed, plan, Changes(), "the plan that it held"))
    if is_split(given.model):
        packer = Packer(given, baseline)
        packer.improve(FULL_WORK)
        if packer.best:
            results.append(Result(packer.best, packer.best.verified_plan(baseline), Changes(), "its stripes"))
    return min((r for r in results if r.packed.arena < arena), key=lambda r: r.packed.arena, default=None)


def _is_complete(model: Model, offsets: Offsets) -> bool:
    """Tell whether the offsets are ones that we could have written."""
    wanted = {tensor for tensor in model.tensors if tensor.in_head} - left_to_runtime(model)
    return bool(offsets) and offsets.keys() == wanted and min(offsets.values()) >= 0


def _changes(candidate: Candidate, search: Search, given: Model, rewritten: Model) -> Changes:
    numbers = {operator: number for number, operator in enumerate(given.operators)}
    number_at = [numbers[operator] for operator in search.variant.model.operators]
    runs = candidate.choice.runs()
    calls = (call for run in runs for stripe in run.stripes for call in stripe)
    dilated = {number_at[call.layer] for call in calls if search.layers.recipes[call.form].is_dilated}
    stripes = (SplitRun(tuple(sorted(number_at[r.first : r.stop])), len(r.stripes)) for r in runs)
    kinds = {operator.kind for operator in rewritten.operators} - {each.kind for each in given.operators}
    return Changes(
        candidate.slowdown,
        tuple(each for each in stripes if each.stripes > 1),
        tuple(sorted(dilated)),
        tuple(sorted(kinds)),
    )


def refuse_capacity(
    search: Search, model: Model, offsets: Offsets, plan: Plan, slowdown: float, capacity: int
) -> NoReturn:
    """Say that the best plan within the slowdown is too large, and what holds it up."""
    arenas = device_arenas(model, search.baseline.builds, offsets)
    device, arena = max(arenas.items(), key=lambda item: item[1].size)
    message = (
        f"On {device} the least arena found within the slowdown is {format_bytes(arena.size)}, and the "
        f"capacity is {capacity:,}. Its tail takes {arena.tail:,} and its head {arena.head:,}"
    )
    steps = next(iter(plan.explain().values())).steps
    if 10 * search.input_bytes > 9 * arena.head:
        message += f", of which the inputs alone take {search.input_bytes:,}"
    elif steps and (
        label := _given_label(search.baseline.model, model, plan.problem.step_names.get(steps[0]))
    ):
        message += f", at operator {label}"
    if (least := search.least_arena(device)) > capacity:
        message += f". With its inputs and the runtime's own data, no rewrite gets below {least:,}."
        raise Infeasible(ArenaTooLarge(buffers=(), sufficient={"workspace": arena.size}, reason=message))
    within, beyond = search.estimate(slowdown) or aimed_size(arenas, search.baseline), search.estimate(1)
    more = "a larger slowdown may help" if beyond and beyond < min(within, capacity) else None
    remedy = " Without a device the capacity must hold on every built-in one, so name yours."
    raise Undecided(
        f"{message}; {search.obstacle or more or 'a larger slowdown is unlikely to help'}."
        f"{remedy if len(arenas) > 1 else ''}"
    )


def _given_label(given: Model, planned: Model, label: str | None) -> str | None:
    """Label the operator of the given model that the planned model's operator with this label works for."""
    writers = {tensor: name for each, name in given.operator_labels.items() for tensor in each.outputs}
    onward = dropwhile(lambda operator: planned.operator_labels[operator] != label, planned.operators)
    for tensor in (tensor for operator in onward for tensor in operator.outputs):
        whole = (
            given.tensors[whole_of(tensor.name)] if is_part(tensor.name) and not is_split(given) else tensor
        )
        if whole in writers:
            return writers[whole]
    return None
