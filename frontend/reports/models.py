"""Makes the subject of a report on a TFLite model: stock beside planned, with the tail and the stripes."""

from memplan.heuristics.intervals import merged_ranges
from memplan.reports.subject import (
    Layout,
    Level,
    Region,
    Subject,
    bytes_tile,
    failure_tile,
    of_plan,
    status_tile,
)
from memplan.reports.summary import proof_rows
from memplan.runtimes.tflite import PlannedModel, summary
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import ALIGNMENT
from memplan.runtimes.tflite.kernels.devices import DEVICES
from memplan.runtimes.tflite.rewrites.operators import is_part
from memplan.solver.model.errors import Infeasible, Undecided
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import short_bytes


def of_model(
    planned: PlannedModel, capacity: int | None = None, error: Infeasible | Undecided | None = None
) -> Subject:
    """Describe a model. The `capacity` is for the whole arena, and `error` says if it is too small."""
    plan, device = planned.plan, _shown_device(planned, capacity)
    stock, arena, proof = planned.stock_arenas[device], planned.arenas[device], proof_rows(plan)
    saved, where = 1 - arena.size / stock.size, "" if planned.device else f" on {device}"
    tiles = [
        bytes_tile(f"Stock arena{where}", stock.size),
        bytes_tile(
            f"Planned arena{where}", arena.size, f"{abs(saved):.1%} {'less' if saved >= 0 else 'more'}"
        ),
        bytes_tile("Head", planned.head, f"bound {plan.lower_bound:,}" if proof else ""),
        bytes_tile("Tail", arena.tail),
    ]
    if capacity is not None:
        excess = arena.size - capacity
        tiles.append(bytes_tile("Capacity", capacity, f"{excess:,} too few" if excess > 0 else ""))
    if error:
        tiles.append(failure_tile(error))
    else:
        tiles.append(status_tile(plan.status, f"{proof['Gap']} over the bound" if proof else "not proved"))
    layouts = [
        _layout("Stock", planned.stock_plan(), stock.size, stock.tail, capacity),
        _layout("Planned", plan, arena.size, arena.tail, capacity),
    ]
    facts = {**summary.headline_rows(planned, None if error else capacity), **of_plan(plan).facts}
    notice = "\n".join([*([str(error)] if error else []), *planned.warnings, *_loading_note(arena)])
    return Subject(tiles, layouts, notice, facts | summary.planned_rows(planned))


def _shown_device(planned: PlannedModel, capacity: int | None) -> str:
    """A capacity must hold on every device. Without one, the ESP32-S3's large arena would mislead."""
    usual = [name for name in planned.arenas if DEVICES[name].is_arm and capacity is None]
    return max(usual or planned.arenas, key=lambda name: planned.arenas[name].size)


def _loading_note(arena: Arena) -> list[str]:
    """Explain a gap that the map would show between the head and the tail."""
    if (gap := arena.size - arena.head - arena.tail) < ALIGNMENT:
        return []
    return [f"The {gap:,} bytes between the head and the tail are needed only while the model loads."]


def _layout(name: str, plan: Plan, arena: int, tail: int, capacity: int | None) -> Layout:
    """The runtime puts the tail at the far end of the arena."""
    levels = [Level("arena", arena), *([] if capacity is None else [Level("capacity", capacity, "capacity")])]
    return Layout(
        plan,
        name,
        short_bytes(arena),
        levels=dict.fromkeys(plan.pool_sizes, levels),
        bands=[Region("tail", arena - tail, arena)],
        spans=_striped_steps(plan),
    )


def _striped_steps(plan: Plan) -> list[Region]:
    stripes = (buffer for buffer in plan.problem.buffers if is_part(buffer.name))
    spans = merged_ranges((b.start, b.stop) for b in stripes if b.start is not None and b.stop is not None)
    return [Region("layers split into stripes", start, stop) for start, stop in spans]
