"""Works out what a picture of a plan shows: each pool's boxes, its load, and a scale for time."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.solver.model.boxes import Boxes, boxes_of, live_bytes
from memplan.solver.model.buffers import whole_number
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool

_LARGEST_LINEAR_STEP = 10**12  # Far beyond it, floats cannot tell neighbouring steps apart.
_CURVE_POINTS = 200

StepRange = tuple[int, int] | None
"""A picture shows the steps from the first of these up to the second, or else all steps."""


@dataclass(frozen=True)
class PoolContents:
    """One pool of a plan. Here a box's `lo` and `hi` are offsets in the pool."""

    plan: Plan
    pool: Pool
    boxes: Boxes

    @property
    def size(self) -> int:
        return self.plan.pool_sizes[self.pool.name]

    @cached_property
    def changes(self) -> bool:
        """Whether anything in the pool starts or stops."""
        timed = (self.boxes.start != MIN_STEP) | (self.boxes.stop != MAX_STEP)
        return self.plan.problem.timeline and bool(timed.any())

    @cached_property
    def views(self) -> Boxes:
        windows = _as_boxes(list(self.plan.problem.resolved_rules.views.values()))
        return _placed(windows.take(np.isin(windows.owner, self.boxes.owner)), self.plan)

    @cached_property
    def shared(self) -> Boxes:
        """The bytes that a buffer takes over from another while both are live."""
        handovers = self.plan.problem.resolved_rules.handovers
        rows = [row for handover in handovers for row in (handover.output, handover.input)]
        held = defaultdict(list)
        for owner, *box in np.array(self.boxes.take(np.isin(self.boxes.owner, rows))).T.tolist():
            held[owner].append(box)
        parties: dict[int, set[int]] = defaultdict(set)  # by step
        for handover in handovers:
            if handover.output in held and handover.input in held:
                step = min(start for _, _, start, _ in held[handover.output])
                parties[step] |= {handover.output, handover.input}
        shared = []
        for step, owners in parties.items():
            live = [
                (lo, hi, row) for row in owners for lo, hi, start, stop in held[row] if start <= step < stop
            ]
            top = 0
            for lo, hi, row in sorted(live):
                if lo < top:
                    shared.append((row, lo, min(hi, top), step, step + 1))
                top = max(top, hi)
        return _as_boxes(shared)

    @cached_property
    def in_use(self) -> tuple[Ints, Ints]:
        """These are steps, and the bytes in use from each until the next. Shared bytes count once."""
        counted_twice = self.shared._replace(lo=self.shared.hi, hi=self.shared.lo)  # Upside down: negative.
        return live_bytes(Boxes(*np.hstack([self.boxes, counted_twice])))

    def held_at(self, step: int) -> tuple[Ints, Ints]:
        """Return the rows of the buffers that are live at `step`, and the bytes that each holds then."""
        live = self.boxes.take((self.boxes.start <= step) & (step < self.boxes.stop))
        rows, first = np.unique(live.owner, return_index=True)
        return rows, np.add.reduceat(live.hi - live.lo, first)

    def curve(self, scale: "TimeScale") -> tuple[Ints, Ints]:
        """Return `in_use` from one end of the scale to the other. The last level is repeated at the end."""
        changes, levels = self.in_use
        first, stop = scale.steps[[0, -1]]
        steps = np.r_[first, changes[(first < changes) & (changes < stop)]]
        live = np.r_[0, levels][changes.searchsorted(steps, side="right")]
        return np.r_[steps, stop], np.r_[live, live[-1]]

    def thinned_curve(self, scale: "TimeScale") -> tuple[Ints, Ints]:
        """Where the curve changes faster than a picture can show, keep the highest level of each bin."""
        steps, live = self.curve(scale)
        if len(steps) <= 5 * _CURVE_POINTS:
            return steps, live
        bins = np.interp(scale(steps), scale.limits, [0, _CURVE_POINTS]).astype(np.int64)
        by_height = np.lexsort((-live, bins))
        highest = by_height[np.unique(bins[by_height], return_index=True)[1]]
        lasting = np.flatnonzero(np.diff(bins) > 1)  # Levels that fill a bin are drawn as they are.
        kept = np.unique(np.r_[0, highest, lasting, lasting + 1, len(steps) - 1])
        return steps[kept], live[kept]


def pools_of(plan: Plan) -> list[PoolContents]:
    if isinstance(plan, MovePlan):
        raise InvalidInput("In a MovePlan, a buffer may have several places. Draw it with plot_moves.")
    if not isinstance(plan, Plan):
        raise InvalidInput(f"Only a Plan can be drawn, not a {type(plan).__name__}. To get one, use solve.")
    boxes = _placed(boxes_of(plan.problem), plan)
    pool_index = plan.pool_index[boxes.owner]
    return [
        PoolContents(plan, pool, boxes.take(pool_index == i)) for i, pool in enumerate(plan.problem.pools)
    ]


def _placed(boxes: Boxes, plan: Plan) -> Boxes:
    offset = plan.offsets[boxes.owner]
    return boxes._replace(lo=boxes.lo + offset, hi=boxes.hi + offset)


def _as_boxes(rows: object) -> Boxes:
    return Boxes(*np.array(rows, np.int64).reshape(-1, len(Boxes._fields)).T)


@dataclass(frozen=True)
class TimeScale:
    """Where steps fall along the horizontal axis. Buffers that are live throughout span all of it."""

    steps: Ints
    """Those at which something starts or stops, ascending."""
    linear: bool
    """If not, `steps` are spaced evenly: they are too large, or so uneven that most boxes would vanish."""

    @classmethod
    def covering(cls, pools: Sequence[PoolContents], span: StepRange = None) -> "TimeScale":
        """Make the scale for all that happens in the pools, or for the part of it within `span`."""
        timed = [pool.boxes for pool in pools if pool.changes]
        if not timed:
            return cls(np.array([0, 1]), linear=True)
        boxes = Boxes(*np.hstack(timed))
        # A box with one open end still needs a step of width.
        start = np.where(boxes.start == MIN_STEP, boxes.stop - 1, boxes.start)
        stop = np.where(boxes.stop == MAX_STEP, boxes.start + 1, boxes.stop)
        finite = (boxes.start != MIN_STEP) | (boxes.stop != MAX_STEP)
        start, stop = start[finite], stop[finite]
        if span is not None:
            first, last = _checked_span(span, int(start.min()), int(stop.max()))
            seen = (start < last) & (first < stop)
            start, stop = np.r_[first, start[seen].clip(min=first)], np.r_[last, stop[seen].clip(max=last)]
        steps = np.unique(np.concatenate([start, stop]))
        if max(-int(steps[0]), int(steps[-1])) > _LARGEST_LINEAR_STEP:
            return cls(steps, linear=False)
        width_if_linear = np.median(stop - start) / (steps[-1] - steps[0])
        width_if_even = np.median(steps.searchsorted(stop) - steps.searchsorted(start)) / len(steps)
        return cls(steps, linear=bool(20 * width_if_linear > width_if_even))

    def __call__(self, steps: Ints) -> Floats:
        within = steps.clip(self.steps[0], self.steps[-1])
        return (within if self.linear else self.steps.searchsorted(within)).astype(np.float64)

    def in_view(self, boxes: Boxes) -> Boxes:
        return boxes.take((boxes.start < self.steps[-1]) & (self.steps[0] < boxes.stop))

    @property
    def limits(self) -> tuple[float, float]:
        first, last = self(self.steps[[0, -1]]).tolist()
        return first, last


def _checked_span(span: Sequence[int], first: int, stop: int) -> tuple[int, int]:
    """Return the part of `span` that lies within `[first, stop)`."""
    if np.shape(span) != (2,):
        raise InvalidInput(
            f"steps is {span!r}. Give the first step and the one after the last, as in (0, 50)."
        )
    lo, hi = (whole_number(step, "A bound of steps") for step in span)
    if max(lo, first) >= min(hi, stop):
        raise InvalidInput(f"The steps [{lo}, {hi}) hold nothing to draw. Give a range in [{first}, {stop}).")
    return max(lo, first), min(hi, stop)


def in_lanes(boxes: Boxes) -> Boxes:
    """For a pool without time: each buffer as one box, in the first lane where its bytes are free."""
    owner, first = np.unique(boxes.owner, return_index=True)
    lo, hi = np.minimum.reduceat(boxes.lo, first), np.maximum.reduceat(boxes.hi, first)
    lane = np.zeros(len(owner), np.int64)
    busy: list[tuple[int, int]] = []  # (the offset at which it frees, lane)
    free: list[int] = []
    for box in np.lexsort((-hi, lo)).tolist():
        while busy and busy[0][0] <= lo[box]:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane[box] = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (hi.item(box), lane.item(box)))
    return Boxes(owner, lo, hi, lane, lane + 1)
