"""Runs the engines for one backed pool in turn, and keeps the best layout and the best bound."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.heuristics.clock import uninterruptible
from memplan.solver import infeasibility
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.model.errors import InvalidInput, warn_of_own_fault
from memplan.solver.moves.covering import Covering, bound_from_prices, covering, rounded
from memplan.solver.moves.growth import grow, priorities
from memplan.solver.moves.places import as_problem, stays
from memplan.solver.moves.sweep import (
    BESIDE_LONGER,
    BEST_FIT,
    CHEAPEST_RUN,
    FIRST_FIT,
    FURTHEST,
    LEAST_RECENT,
    policy,
    sweep,
)
from memplan.solver.moves.uses import Layout, Scratchpad, resident, spread, traffic
from memplan.solver.solve import solve_subproblem

_FITS = BESIDE_LONGER, BEST_FIT, FIRST_FIT
_ENGINES = {LEAST_RECENT: "lru", FURTHEST: "furthest_next_use", CHEAPEST_RUN: "greedy"}


class Search:
    """This holds one pool's best layout so far, and its bound. Traffic here is the avoidable part."""

    def __init__(self, pad: Scratchpad, context: SolveContext) -> None:
        self.pad = pad
        self.context = context
        self.layout: Layout | None = None
        self.engine = ""
        self.traffic = UNLIMITED
        self.bound = 0

    @property
    def is_open(self) -> bool:
        """Tell whether a better layout is wanted, and may exist."""
        return self.layout is None or (self.traffic > self.bound and self.context.minimize)

    @property
    def is_over(self) -> bool:
        return not self.is_open or (self.layout is not None and self.context.budget.is_spent)

    def offer(self, layout: Layout | None, engine: str) -> None:
        if layout is not None and (moved := traffic(self.pad.uses, layout.keep)) < self.traffic:
            self.layout, self.engine, self.traffic = layout, engine, moved
            self.prove(self.bound)

    def prove(self, bound: int) -> None:
        self.bound = max(self.bound, bound)
        if self.bound > self.traffic:
            warn_of_own_fault("a bound on the traffic that a plan contradicts.")
            self.bound = 0
        if self.layout is not None:
            self.context.report("moves", self.pad.compulsory + self.traffic, self.pad.compulsory + self.bound)

    def offer_grown(self, layout: Layout | None, engine: str) -> None:
        self.offer(layout, engine)
        if layout is not None and not self.is_over:
            self.offer(grow(self.pad, layout, priorities(self.pad.uses)[0], self.context), engine)


def first_layout(victims: int, search: Search) -> None:
    """Run one online allocator, whatever the budget."""
    search.offer(sweep(search.pad.uses, policy(search.pad, victims), search.context), _ENGINES[victims])


def _plain_rules(search: Search) -> None:
    """Run the named rules whatever the effort, so as never to lose to them. Only a deadline stops this."""
    context = replace(search.context, budget=Budget())  # Their work is not taken from the later stages.
    for victims in FURTHEST, LEAST_RECENT:
        if search.is_open and search.context.budget.seconds:
            search.offer(sweep(search.pad.uses, policy(search.pad, victims), context), _ENGINES[victims])


def greedy(search: Search) -> None:
    """Try online allocators with several prices and fits, and with direct access several rankings of gaps."""
    pad, context = search.pad, search.context
    uses, budget = pad.uses, context.budget.portion(context.tuning.allocators_share)
    if uses.optional.all():
        empty = Layout(np.zeros(len(uses.size), np.bool_), np.full(len(uses.size), NONE))
        for priority in priorities(uses):
            if not search.is_over:
                search.offer(grow(pad, empty, priority, context), "greedy")
    floor = context.budget.work - budget.work
    for victims, power in (
        (CHEAPEST_RUN, 0.5),
        (CHEAPEST_RUN, 1),
        (CHEAPEST_RUN, 2),
        (CHEAPEST_RUN, 0.25),
        (FURTHEST, 1),
    ):
        for fit in _FITS:
            if not (search.is_over or budget.is_spent or context.budget.work < floor):
                search.offer(sweep(uses, policy(pad, victims, fit, power), context), "greedy")
    _plain_rules(search)
    search.offer_grown(search.layout, search.engine)


def auto(search: Search) -> None:
    """Run every stage, from the cheapest to the exact model, until the layout meets the bound."""
    greedy(search)
    if search.is_over:
        return
    uninterruptible(import_module, "memplan.solver.moves.models")
    uninterruptible(import_module, "memplan.solver.moves.relaxation")
    cover = covering(search.pad)
    keep = _relax(search, cover) if len(cover.excess) else search.pad.uses.reload > 0
    if keep is not None and not search.is_over:
        _realise(search, keep, "LP")
    if keep is not None and len(cover.excess) and not search.is_over:
        _choose_gaps(search, cover, keep)
    if not search.is_over:
        _choose_layout(search)


def _relax(search: Search, cover: Covering) -> Bools | None:
    from memplan.solver.moves.relaxation import relax, work_to_relax

    pad, context = search.pad, search.context
    if not context.budget.affords(work_to_relax(cover)):
        return None
    relaxed = relax(pad, cover, context, context.budget.portion(context.tuning.relaxation_share))
    if relaxed is None:
        return None
    search.prove(bound_from_prices(pad, cover, relaxed.prices))
    return rounded(pad, relaxed.evicted)


def _choose_gaps(search: Search, cover: Covering, keep: Bools) -> None:
    from memplan.solver.moves.models import choose_gaps, covering_entries

    pad, context = search.pad, search.context
    if covering_entries(cover) > context.tuning.covering_entries or search.layout is None:
        return
    start = min(search.layout.keep, keep, key=partial(traffic, pad.uses))
    chosen, bound = choose_gaps(
        pad, cover, start, search.bound, context, context.budget.portion(context.tuning.covering_share)
    )
    search.prove(bound)
    if chosen is not None and traffic(pad.uses, chosen) < traffic(pad.uses, start):
        _realise(search, rounded(pad, (~chosen).astype(np.float64)), "CP-SAT")


def _choose_layout(search: Search) -> None:
    from memplan.solver.moves.models import choose_layout

    if search.layout is not None and len(search.pad.uses.size) <= search.context.tuning.layout_uses:
        context = search.context
        layout, bound = choose_layout(
            search.pad, search.layout, search.bound, context, context.budget.portion()
        )
        search.offer(layout, "CP-SAT")
        search.prove(bound)


def _realise(search: Search, choice: Bools, engine: str) -> None:
    """Find offsets for a choice of gaps. While some stick out, thin the choice to leave a wider margin."""
    pad, uses, evicted = search.pad, search.pad.uses, (~choice).astype(np.float64)
    for margin in 0, *search.context.tuning.segment_margins:
        keep = rounded(pad._replace(room=pad.room - int(margin * pad.room)), evicted) if margin else choice
        if search.is_over or (offset := _packed(search, keep)) is None:
            return
        fits = (offset == NONE) | (offset + uses.size <= uses.capacity)
        if fits.all():
            search.offer_grown(Layout(keep, offset), engine)
            return
        if not margin:
            _repair(search, Layout(keep, offset), fits, engine)


def _repair(search: Search, packed: Layout, fits: Bools, engine: str) -> None:
    """Leave the segments that fit at their offsets where possible, and place the others around them."""
    pad, uses, (keep, offset) = search.pad, search.pad.uses, packed
    if uses.optional[~fits].all():
        search.offer_grown(Layout(keep & fits, np.where(fits, offset, NONE)), engine)
    for fit in _FITS:
        if not search.is_over:
            guided = policy(pad, CHEAPEST_RUN, fit, 0.5)._replace(worth=keep.astype(np.float64), home=offset)
            search.offer_grown(sweep(uses, guided, search.context), engine)


def _packed(search: Search, keep: Bools) -> Ints | None:
    """Return an offset for each use, unless the choice is of no use. Some may pass the capacity."""
    pad, context, tuning = search.pad, search.context, search.context.tuning
    if traffic(pad.uses, keep) >= search.traffic or not resident(pad.uses, keep).any():
        return None
    problem = as_problem(pad.problem, stays(pad, keep))
    if infeasibility.bad_pin(problem):
        return None
    work = tuning.segment_packing_work + tuning.work_per_segment * len(problem)
    plan = solve_subproblem(
        problem, context, context.budget.portion(most=work / tuning.subproblem_share)
    ).plan
    assert plan is not None
    return spread(pad.uses, keep, plan.offsets)[0]


def _no_more(search: Search) -> None:
    """The named online allocators stop after their one run."""


METHODS: dict[str, tuple[int, Callable[[Search], None]]] = {
    "auto": (CHEAPEST_RUN, auto),
    "greedy": (CHEAPEST_RUN, greedy),
    "furthest_next_use": (FURTHEST, _no_more),
    "lru": (LEAST_RECENT, _no_more),
}


def find_method(method: object) -> tuple[int, Callable[[Search], None]]:
    """Return the rule by which the first allocator picks victims, and the stages that follow it."""
    if not isinstance(method, str) or method not in METHODS:
        raise InvalidInput(f"There is no method {method!r} for moves. Choose from: {', '.join(METHODS)}.")
    return METHODS[method]
