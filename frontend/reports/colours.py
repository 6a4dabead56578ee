"""Gives each buffer the colour of its group, for the pictures and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.reports.geometry import PoolContents, TimeScale
from memplan.solver.model.labels import GROUPS_SHOWN, grouped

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

    def matching(self, other: "Colouring") -> "Colouring":
        """Recolour the groups as those of the same names are in `other`."""
        known = dict(zip(other.names, other.fills, strict=True))
        fills = [known.get(name, OTHER) for name in self.names]
        return Colouring(self.names, self.member_of, fills, self.needs_legend)


def colouring(pools: Sequence[PoolContents], scale: TimeScale) -> Colouring:
    """Colour the groups that matter most on this scale. A few buffers without groups get a colour each."""
    problem = pools[0].plan.problem
    rows = np.arange(len(problem))
    if not problem.columns.groups and len(problem) <= _FEW_BUFFERS:
        return Colouring(problem.names, rows, [FILLS[row % len(FILLS)] for row in rows], needs_legend=False)
    weight = np.sum([_prominence(pool, scale) for pool in pools], axis=0)
    names, member_of = grouped(problem.columns, rows, weight)
    fills = [*FILLS[:GROUPS_SHOWN], *[OTHER] * (len(names) - GROUPS_SHOWN)][: len(names)]
    return Colouring(names, member_of, fills, needs_legend=True)


def colourings(plans: Sequence[Sequence[PoolContents]], scales: Sequence[TimeScale]) -> list[Colouring]:
    """Colour several plans, given as their pools, so that a group looks as it does in the last one."""
    last = colouring(plans[-1], scales[-1])
    names, groups = (problem := plans[-1][0].plan.problem).names, problem.columns.groups
    return [
        last
        if (pools[0].plan.problem.names, pools[0].plan.problem.columns.groups) == (names, groups)
        else colouring(pools, scale).matching(last)
        for pools, scale in zip(plans, scales, strict=True)
    ]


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
