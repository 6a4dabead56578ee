"""Packing several pools, once each buffer's pool is known."""

from collections.abc import Callable, Sequence

from memplan.solver.budget import Budget, Run
from memplan.solver.placement.portfolio import Schedule
from memplan.solver.placement.state import Packer


def pack_pools(
    packers: Sequence[Packer], schedule: Schedule, run: Run, budget: Budget, minimize: bool
) -> None:
    """Give every pool a plan, then share the budget: first among those that do not fit yet."""
    for packer in packers:
        packer.start()
    with run.interruptible():
        if len(packers) > 1 or not minimize:
            _share(packers, schedule, budget, lambda packer: packer.capacity)
        if minimize and (len(packers) == 1 or all(packer.top <= packer.capacity for packer in packers)):
            _share(packers, schedule, budget, lambda _: 0)


def _share(
    packers: Sequence[Packer], schedule: Schedule, budget: Budget, enough: Callable[[Packer], int]
) -> None:
    for packer in packers:
        packer.enough = enough(packer)
    waiting = sorted((packer for packer in packers if not packer.is_done), key=lambda p: len(p.offsets))
    for position, packer in enumerate(waiting):
        if not cannot_fit(packers):
            schedule(packer, budget.portion(1 / (len(waiting) - position)))


def cannot_fit(packers: Sequence[Packer]) -> bool:
    return any(packer.bound > packer.capacity for packer in packers)


def peak_bound(packers: Sequence[Packer]) -> int:
    return sum(packer.reduction.pool_size(packer.bound) for packer in packers)
