"""What is live when each pool of a plan is fullest."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from memplan.solver.model.boxes import Boxes, boxes_of, live_bytes
from memplan.solver.model.errors import during
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import format_bytes

_BUFFERS_SHOWN = 8
_STEPS_TRIED = 1_000


@dataclass(frozen=True)
class Peak:
    pool: str
    size: int
    """The pool's size."""
    steps: tuple[int, int] | None
    """When the most bytes are in use. None for an empty pool, or without a timeline."""
    live: int
    """The bytes in use then. Those that a hand-over shares count once."""
    buffers: dict[str, int]
    """The bytes that each buffer holds then, largest first."""

    def __str__(self) -> str:
        if not self.buffers:
            return f"Pool {self.pool!r} holds nothing."
        when = f" {during(self.steps)}" if self.steps else ""
        lines = [f"Pool {self.pool!r} takes {format_bytes(self.size)}; {self.live:,} are in use{when}:"]
        sizes, width = list(self.buffers.values()), len(f"{self.live:,}")
        lines += [
            f"  {size:>{width},}  {name!r}" for name, size in list(self.buffers.items())[:_BUFFERS_SHOWN]
        ]
        if rest := sizes[_BUFFERS_SHOWN:]:
            lines.append(f"  {sum(rest):>{width},}  in {len(rest):,} more")
        return "\n".join(lines)


class Peaks(dict[str, Peak]):
    """By pool name."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.values()))

    __repr__ = __str__


def find_peaks(plan: Plan) -> Peaks:
    boxes = boxes_of(plan.problem)
    return Peaks(
        (pool.name, _peak(plan, pool.name, boxes.take(plan.pool_index[boxes.owner] == index)))
        for index, pool in enumerate(plan.problem.pools)
    )


def _peak(plan: Plan, pool: str, boxes: Boxes) -> Peak:
    if not len(boxes.owner):
        return Peak(pool, plan.pool_sizes[pool], None, 0, {})
    steps = None
    if plan.problem.timeline:
        step = _fullest_step(plan, boxes)
        boxes = boxes.take((boxes.start <= step) & (step < boxes.stop))
        steps = int(boxes.start.max()), int(boxes.stop.min())
    held: Counter[str] = Counter()
    for row, size in zip(boxes.owner.tolist(), (boxes.hi - boxes.lo).tolist(), strict=True):
        held[plan.problem.columns.name(row)] += size
    return Peak(pool, plan.pool_sizes[pool], steps, _bytes_in_use(plan, boxes), dict(held.most_common()))


def _fullest_step(plan: Plan, boxes: Boxes) -> int:
    """The load overstates a step with hand-overs, so try steps by load until none can be fuller."""
    steps, load = live_bytes(boxes)
    fullest, most = 0, -1
    for index in np.argsort(-load, kind="stable")[:_STEPS_TRIED]:
        if load[index] <= most:
            break
        used = _bytes_in_use(plan, boxes.take((boxes.start <= steps[index]) & (steps[index] < boxes.stop)))
        if used > most:
            fullest, most = int(steps[index]), used
    return fullest


def _bytes_in_use(plan: Plan, boxes: Boxes) -> int:
    lo, hi = np.sort(plan.offsets[boxes.owner] + boxes.lo), np.sort(plan.offsets[boxes.owner] + boxes.hi)
    return int((hi - lo).sum() - np.maximum(hi[:-1] - lo[1:], 0).sum())
