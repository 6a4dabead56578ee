"""Gives each buffer the colour of its group, for the pictures and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.reports.geometry import PoolContents, TimeScale
from memplan.solver.model.labels import GROUPS_SHOWN, grouped_by, labels_of, numbered

# Paul Tol's light scheme, which stays distinct under colour blindness, and a violet.
FILLS = "#77AADD", "#EEDD88", "#44BB99", "#EE8866", "#99DDFF", "#BBCC33", "#FFAABB", "#AA99DD", "#AAAA00"
OTHER = "#CCCCCC"

_FEW_BUFFERS = 40  # Up to here, there is room for the names on the boxes.
_WEIGHT_OF_AREA = 0.25  # The peak matters most, but a group that fills the picture deserves a colour too.


@dataclass(frozen=True)
class Colouring:
    """A colouring names the groups, the most prominent first, and says which one each buffer is in."""

    names: Sequence[str]
    member_of: Ints  # by buffer
    fills: Sequence[str]  # by group
    needs_legend: bool

    def fill_of(self, row: int) -> str:
        return self.fills[int(self.member_of[row])]

    def groups_in_view(self, pool: PoolContents, scale: TimeScale) -> set[int]:
        boxes = scale.in_view(pool.boxes) if pool.changes else pool.boxes
        return set(self.member_of[boxes.owner].tolist())


def colouring(pools: Sequence[PoolContents], scale: TimeScale) -> Colouring:
    """Colour the groups that matter most on this scale. A few buffers without groups get a colour each."""
    return colourings([pools], [scale])[0]


def colourings(plans: Sequence[Sequence[PoolContents]], scales: Sequence[TimeScale]) -> list[Colouring]:
    """Colour several plans, given as their pools, with one set of groups that accounts for every peak."""
    problems = [pools[0].plan.problem for pools in plans]
    labels = [label for problem in problems for label in labels_of(problem.columns, np.arange(len(problem)))]
    has_groups = any(problem.columns.groups for problem in problems)
    needs_legend = has_groups or max(map(len, problems)) > _FEW_BUFFERS
    if needs_legend:
        sizes = None if has_groups else np.concatenate([problem.size for problem in problems])
        weights = [
            np.sum([_prominence(pool, scale) for pool in pools], axis=0)
            for pools, scale in zip(plans, scales, strict=True)
        ]
        names, member_of = grouped_by(labels, sizes, np.concatenate(weights))
        fills = [*FILLS[:GROUPS_SHOWN], *[OTHER] * (len(names) - GROUPS_SHOWN)][: len(names)]
    else:
        names, member_of = numbered(labels)
        fills = [FILLS[group % len(FILLS)] for group in range(len(names))]
    by_plan = np.split(member_of, np.cumsum([len(problem) for problem in problems[:-1]], dtype=np.int64))
    return [Colouring(names, members, fills, needs_legend) for members in by_plan]


def _prominence(pool: PoolContents, scale: TimeScale) -> Floats:
    """Return each buffer's share of the pool's peak, plus a little for its share of the picture."""
    boxes, count = pool.boxes, len(pool.plan.problem)
    widths = scale(boxes.stop) - scale(boxes.start) if pool.changes else 1.0
    area = np.bincount(boxes.owner, (boxes.hi - boxes.lo) * widths, count)
    weight: Floats = _WEIGHT_OF_AREA * area / max(area.sum(), 1)
    if pool.changes:
        steps, live = pool.curve(scale)
        rows, held = pool.held_at(steps[live.argmax()])
        weight[rows] += held / max(held.sum(), 1)
    return weight
