"""Finds what is live when each pool of a plan is fullest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.boxes import Boxes, boxes_of, live_bytes
from memplan.solver.model.errors import during
from memplan.solver.model.labels import GROUPS_SHOWN, grouped, shortened
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes

_LONGEST_NAME = 60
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
    groups: dict[str, dict[str, int]] = field(default_factory=dict)
    """These are the same buffers, by group. The group that holds most comes first."""
    step_name: str | None = None
    """This is the name of the first of `steps`, if it has one."""

    def __str__(self) -> str:
        if not self.buffers:
            return f"Pool {self.pool!r} holds nothing."
        when = f" {during(self.steps)}" if self.steps else ""
        when += f", at {_quoted(self.step_name)}" if self.step_name else ""
        groups = [(sum(held.values()), _members(name, list(held))) for name, held in self.groups.items()]
        if len(rest := groups[GROUPS_SHOWN:]) > 1:
            groups[GROUPS_SHOWN:] = [(sum(size for size, _ in rest), f"in {len(rest):,} more")]
        total = sum(self.buffers.values())
        width = len(f"{total:,}")
        lines = [f"Pool {self.pool!r} takes {format_bytes(self.size)}; {self.live:,} are in use{when}:"]
        lines += [f"  {size:>{width},}  {size / total:6.1%}  {text}" for size, text in groups]
        if total > self.live:
            lines.append(f"  A hand-over shares {total - self.live:,} of these bytes, which count once.")
        return "\n".join(lines)


def _members(group: str, names: Sequence[str]) -> str:
    if len(names) > 1:
        return f"{_quoted(group)}: {len(names):,} buffers, the largest {_quoted(names[0])}"
    return _quoted(group) if names[0] == group else f"{_quoted(group)}: {_quoted(names[0])}"


def _quoted(name: str) -> str:
    return repr(shortened(name, _LONGEST_NAME))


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
    rows, first = np.unique(boxes.owner, return_index=True)
    held = np.add.reduceat(boxes.hi - boxes.lo, first)
    order = np.argsort(-held, kind="stable")
    rows, held = rows[order], held[order]
    buffers = dict(zip(map(problem.columns.name, rows.tolist()), held.tolist(), strict=True))
    names, member_of = grouped(problem.columns, rows, held.astype(np.float64))
    groups: dict[str, dict[str, int]] = {name: {} for name in names}
    for group, (name, size) in zip(member_of.tolist(), buffers.items(), strict=True):
        groups[names[group]][name] = size
    step_name = problem.step_names.get(steps[0]) if steps else None
    return Peak(pool, pool_size, steps, _bytes_in_use(offsets, boxes), buffers, groups, step_name)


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
