"""Finds the arena that a model needs at several slowdowns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from memplan.runtimes.tflite.loading import Source
from memplan.runtimes.tflite.planning import plan_model
from memplan.runtimes.tflite.rewrites.result import checked_slowdown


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


def trade_off(source: Source, *, up_to: float = 0.2, **options: Any) -> TradeOff:
    """Plan a model at about ten slowdowns, `up_to` a limit. The `options` are those of `plan_model`."""
    limit = checked_slowdown(up_to)
    plain = plan_model(source, **options)
    found = plain.search.samples(limit, below=plain.arena)
    found += filter(None, [plain.search.smallest(limit, below=plain.arena)])
    samples = [Point(max(each.slowdown, 0), int(each.packer.arena)) for each in found]
    points = [Point(0, plain.arena)]
    for point in sorted(samples, key=lambda point: (point.slowdown, -point.arena)):
        if point.arena < points[-1].arena:
            points.append(point)
    return TradeOff(tuple(points), plain.stock_arena, plain.device)
