"""Finds what is live when each pool of a plan is fullest."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.boxes import Boxes, boxes_of, live_bytes
from memplan.solver.model.errors import during
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes

_BUFFERS_SHOWN = 8
_STEPS_TRIED = 1_000


@dataclass(frozen=True)
class Peak:
    """A peak describes one pool, of `size` bytes, at the time when most of it is in use."""

    pool: str
    size: int
    steps: tuple[int, int] | None
    """The peak lasts for these steps. It is None for an empty pool, or without a timeline."""
    live: int
    """This many bytes are in use then. Those that a hand-over shares count once."""
    buffers: dict[str, int]
    """Each buffer holds this many bytes then. The largest comes first."""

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
    """This maps each pool's name to its peak, and prints as a report."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.values()))

    __repr__ = __str__


def find_peaks(problem: Problem, offsets: Ints, pool_index: Ints, pool_sizes: Mapping[str, int]) -> Peaks:
    """Find each pool's peak, given each buffer's offset and pool."""
    boxes, peaks = boxes_of(problem), Peaks()
    for index, pool in enumerate(problem.pools):
        in_pool = boxes.take(pool_index[boxes.owner] == index)
        peaks[pool.name] = _peak(problem, offsets, in_pool, pool.name, pool_sizes[pool.name])
    return peaks


def _peak(problem: Problem, offsets: Ints, boxes: Boxes, pool: str, pool_size: int) -> Peak:
    if not len(boxes.owner):
        return Peak(pool, pool_size, None, 0, {})
    steps = None
    if problem.timeline:
        step = _fullest_step(offsets, boxes)
        boxes = boxes.take((boxes.start <= step) & (step < boxes.stop))
        steps = int(boxes.start.max()), int(boxes.stop.min())
    held: Counter[str] = Counter()
    for row, size in zip(boxes.owner.tolist(), (boxes.hi - boxes.lo).tolist(), strict=True):
        held[problem.columns.name(row)] += size
    return Peak(pool, pool_size, steps, _bytes_in_use(offsets, boxes), dict(held.most_common()))


def _fullest_step(offsets: Ints, boxes: Boxes) -> int:
    """Find the step with the most bytes in use. Its load is an upper bound, so try the highest loads."""
    steps, load = live_bytes(boxes)
    fullest, most = 0, -1
    for index in np.argsort(-load, kind="stable")[:_STEPS_TRIED]:
        if load[index] <= most:
            break
        used = _bytes_in_use(offsets, boxes.take((boxes.start <= steps[index]) & (steps[index] < boxes.stop)))
        if used > most:
            fullest, most = int(steps[index]), used
    return fullest


def _bytes_in_use(offsets: Ints, boxes: Boxes) -> int:
    lo, hi = np.sort(offsets[boxes.owner] + boxes.lo), np.sort(offsets[boxes.owner] + boxes.hi)
    return int((hi - lo).sum() - np.maximum(hi[:-1] - lo[1:], 0).sum())
