"""Everything that memplan raises on purpose."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memplan.solver.explanations import Explanation
    from memplan.solver.plan import Plan


class InvalidInput(ValueError):
    """A malformed problem, file or option. `buffer` is the offending row, where there is one."""

    def __init__(self, message: str, *, buffer: int | None = None) -> None:
        super().__init__(message)
        self.buffer = buffer


@contextmanager
def located(field: str, index: int) -> Iterator[None]:
    """Begin any `InvalidInput` with its place, as in `views[3]`, which a file's reader turns into a line."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{field}[{index}]: {error}") from None


def warn_of_own_fault(what: str) -> None:
    """Warns that memplan has caught and corrected a mistake of its own. The tests make this an error."""
    warnings.warn(f"Please report this: memplan discarded {what}", RuntimeWarning, stacklevel=2)


class Refused(InvalidInput):
    """The chosen method cannot honour one of the problem's rules, or its size."""


class InvalidPlan(Exception):
    """A plan breaks `rule`, and `buffers` names those involved."""

    def __init__(self, message: str, rule: str = "", buffers: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.rule = rule
        self.buffers = buffers


class Infeasible(Exception):
    """It is proved that no valid plan exists; `explanation` says why."""

    def __init__(self, explanation: Explanation) -> None:
        super().__init__(explanation)
        self.explanation = explanation


class Undecided(Exception):
    """The budget ran out with neither a plan that fits nor a proof that none does.

    `nearest` keeps every rule but the capacities, and its `problem` is the one without them.
    """

    def __init__(self, message: str, nearest: Plan | None = None) -> None:
        super().__init__(message)
        self.nearest = nearest


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the search. `plan` is the best verified plan so far, if there is one."""

    def __init__(self, plan: Plan | None = None) -> None:
        super().__init__()
        self.plan = plan
