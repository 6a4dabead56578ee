"""Packs several pools, once each buffer's pool is known."""

from collections.abc import Callable, Sequence

from memplan.heuristics.arrays import Ints
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.placement.portfolio import Portfolio
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.instance import Instance


def pool_states(instance: Instance, pool_index: Ints, hints: Ints, context: SolveContext) -> list[PoolState]:
    """Returns a fresh state for each pool in use, given every buffer's pool and hint."""
    members = (pool_index == index for index in range(len(instance.problem.pools)))
    return [PoolState(reduction, context, hints) for reduction in instance.reductions(members)]


def pack_pools(
    states: Sequence[PoolState], portfolio: Portfolio, context: SolveContext, budget: Budget, minimize: bool
) -> None:
    """Gives every pool a plan, and then shares the budget, first among those that do not fit yet."""
    for state in states:
        state.start()
    with context.interruptible():
        if len(states) > 1 or not minimize:
            _share(states, portfolio, budget, lambda state: state.capacity)
        if minimize and (len(states) == 1 or all(state.top <= state.capacity for state in states)):
            _share(states, portfolio, budget, lambda _: 0)


def _share(
    states: Sequence[PoolState], portfolio: Portfolio, budget: Budget, enough: Callable[[PoolState], int]
) -> None:
    for state in states:
        state.enough = enough(state)
    waiting = sorted((state for state in states if not state.is_done), key=lambda p: len(p.offsets))
    for position, state in enumerate(waiting):
        if not cannot_fit(states):
            portfolio(state, budget.portion(1 / (len(waiting) - position)))


def cannot_fit(states: Sequence[PoolState]) -> bool:
    return any(state.bound > state.capacity for state in states)


def peak_bound(states: Sequence[PoolState]) -> int:
    return sum(state.reduction.pool_size(state.bound) for state in states)
