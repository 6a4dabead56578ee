"""`memplan plan` for .csv and .json files, which state their problem outright."""

from memplan.cli.inputs import read_as_given
from memplan.cli.plan.request import Outcome, Request

OPTIONS: frozenset[str] = frozenset()
OUTPUTS: frozenset[str] = frozenset()


def plan(request: Request) -> Outcome:
    return Outcome(request.solve(read_as_given(request.input, request.reading, request.memory)))
