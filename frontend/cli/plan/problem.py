"""Adapts `memplan plan` to an input that needs only reading, such as a CSV or JSON problem."""

from memplan.cli.plan.request import Outcome, Request
from memplan.cli.problems import read_as_given


def plan(request: Request) -> Outcome:
    return Outcome(request.solve_any(read_as_given(request.input, request.reading, request.memory)))
