"""Finds the arena that a model needs at several slowdowns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from memplan.runtimes.tflite.loading import Source
from memplan.runtimes.tflite.planning import PlannedModel, plan_model
from memplan.runtimes.tflite.rewrites.packer import aimed_size
from memplan.runtimes.tflite.rewrites.result import checked_slowdown
from memplan.solver.model.errors import InvalidInput

USUAL_LIMIT = 0.2


class Point(NamedTuple):
    """A plan was found that needs this `arena`, and takes about `slowdown` more instructions."""

    slowdown: float
    arena: int


@dataclass(frozen=True, slots=True)
class TradeOff:
    """This is a model's arena against its slowdown. `memplan.plot_trade_off` draws it."""

    points: tuple[Point, ...]
    """The first adds no operator. Each later one is smaller, and no faster."""
    stock_arena: int
    device: str | None
    """Without one, the arenas are enough on every Cortex-M."""


def trade_off(source: Source, *, up_to: float = USUAL_LIMIT, **options: Any) -> TradeOff:
    """Plan a model at about ten slowdowns, `up_to` a limit. The `options` are those of `plan_model`."""
    limit = checked_slowdown(up_to)
    if given := sorted(options.keys() & {"slowdown", "capacity"}):
        raise InvalidInput(f"trade_off finds the arena at every slowdown `up_to` a limit. Drop `{given[0]}`.")
    return trade_off_of(plan_model(source, **options), limit)


def trade_off_of(plain: PlannedModel, limit: float) -> TradeOff:
    """Find the points for a model that was planned without a slowdown."""
    arena, stock = (aimed_size(each, plain.search.baseline) for each in (plain.arenas, plain.stock_arenas))
    found = plain.search.samples(limit, below=arena)
    found += filter(None, [plain.search.smallest(limit, below=arena)])
    samples = [Point(max(each.slowdown, 0), int(each.packer.arena)) for each in found]
    points = [Point(0, arena)]
    for point in sorted(samples, key=lambda point: (point.slowdown, -point.arena)):
        if point.arena < points[-1].arena:
            points.append(point)
    return TradeOff(tuple(points), stock, plain.device)
