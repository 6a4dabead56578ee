"""Chooses the best variant of a model, such as its given order of operators or a rewritten one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from memplan.solver.model.errors import Infeasible, Undecided
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve as default_solve


class Choice(NamedTuple):
    """The outcome of `best_variant`. `winner` is the position of the variant that it chose."""

    winner: int
    plans: list[Plan]
    """By variant, up to the winner. One that lost by its bound, or did not fit, has a quick plan only."""


def best_variant(problems: Sequence[Problem], solve: Callable[[int], Plan]) -> Choice:
    """Choose the first variant whose plan is smallest. Each has a problem, and `solve` takes its position.

    List the most promising last: it is solved first, and another only if its bound lets it win.
    """
    plans: dict[int, Plan] = {}
    failures: list[Infeasible | Undecided] = []
    winner = None
    for position in reversed(range(len(problems))):
        if winner is not None:
            plans[position] = _quick(problems[position])
            if plans[position].lower_bound > plans[winner].peak:
                continue
        try:
            plans[position] = solve(position)
        except (Infeasible, Undecided) as failure:  # One may fit a capacity that another does not.
            failures.append(failure)
            continue
        if winner is None or plans[position].peak <= plans[winner].peak:
            winner = position
    if winner is None:
        raise next((failure for failure in failures if isinstance(failure, Undecided)), failures[0])
    return Choice(winner, [plans[position] for position in range(winner + 1)])


def may_beat(problem: Problem, peak: int) -> bool:
    """Tell whether a quick lower bound leaves room for a plan smaller than `peak`."""
    return _quick(problem).lower_bound < peak


def _quick(problem: Problem) -> Plan:
    return default_solve(problem, method="greedy")
