"""Defines the exceptions that memplan raises, and the explanations of why a problem has no plan.

The command imports this module before it does anything else, so it must not import NumPy.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from memplan.solver.model.units import format_bytes

if TYPE_CHECKING:
    from memplan.solver.model.plan import Plan

MIN_STEP, MAX_STEP = -(1 << 63), (1 << 63) - 1
"""These are the `start` and `stop` of a buffer that is live throughout."""

_NAMES_SHOWN = 8


class InvalidInput(ValueError):
    """A problem, file or option is malformed.

    Where they are known, `buffer` is the row of the offending buffer, and `place` is the offending entry
    of the problem, such as `("views", 3)`. A file's reader turns them into a line number.
    """

    def __init__(
        self, message: str, *, buffer: int | None = None, place: tuple[str, int] | None = None
    ) -> None:
        super().__init__(message)
        self.buffer = buffer
        self.place = place if buffer is None else ("buffers", buffer)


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

    `nearest` is a plan that keeps every rule but the capacities. Its `problem` is the one without them.
    """

    def __init__(self, message: str, nearest: Plan | None = None) -> None:
        super().__init__(message)
        self.nearest = nearest


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the search. `plan` is the best verified plan so far, if there is one."""

    def __init__(self, plan: Plan | None = None) -> None:
        super().__init__()
        self.plan = plan


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """An explanation says why a problem has no plan. Each subclass is one kind of cause."""

    kind: ClassVar[str]
    buffers: tuple[str, ...]
    """These buffers cause it. The largest comes first."""
    pools: tuple[str, ...] = ()
    sufficient: Mapping[str, int] = field(default_factory=dict)
    """A plan is known with these larger capacities, by pool name. It is empty if no capacity helps."""

    def cause(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        if not self.sufficient:
            return f"{self.cause()}\nNo capacity would help."
        needs = ", and ".join(
            f"{format_bytes(size)} for pool {name!r}" for name, size in self.sufficient.items()
        )
        return f"{self.cause()}\nA capacity of {needs} would do."

    def _place(self) -> str:
        return f"pool{'s' * (len(self.pools) > 1)} {_listed(self.pools)}"


@dataclass(frozen=True, kw_only=True)
class Overload(Explanation):
    """More is live at once than the pools can hold."""

    kind = "overload"
    steps: tuple[int, int] | None
    """The overload lasts for these steps. It is None if conflicts, not lifetimes, keep the buffers apart."""
    needed: int
    """This many bytes are needed, with the padding and reserved ranges that cannot be avoided."""
    capacity: int

    @property
    def over(self) -> int:
        return self.needed - self.capacity

    def cause(self) -> str:
        when = f" {during(self.steps)}" if self.steps else ""
        return (
            f"Overload: {self._place()} must hold {format_bytes(self.needed)}{when}, "
            f"{format_bytes(self.over)} over the capacity of {self.capacity:,}.\n"
            f"{'Live then' if self.steps else 'All kept apart'}, largest first: {_listed(self.buffers)}."
        )


@dataclass(frozen=True, kw_only=True)
class Fragmentation(Explanation):
    """The load fits, but these buffers cannot all be placed, even with the others gone."""

    kind = "fragmentation"

    def cause(self) -> str:
        return (
            f"Fragmentation: no placement fits in {self._place()}, although no one step is overloaded.\n"
            f"These cannot all be placed, even with the other buffers gone: {_listed(self.buffers)}."
        )


@dataclass(frozen=True, kw_only=True)
class BadPin(Explanation):
    """Pinned buffers break `rule`, wherever the others go."""

    kind = "pin"
    rule: str
    detail: str

    def cause(self) -> str:
        return f"A pin cannot be honoured. {self.detail}\nMove or drop the pin."


@dataclass(frozen=True, kw_only=True)
class NoReachablePool(Explanation):
    """These buffers are allowed in none of the pools."""

    kind = "unreachable"

    def cause(self) -> str:
        return (
            f"No reachable pool for {_listed(self.buffers)}.\n"
            "A buffer's pool must be among its `pools`, be reachable from all its `targets`, "
            "and be writable unless the buffer is read-only."
        )


@contextmanager
def located(key: str, index: int) -> Iterator[None]:
    """Give any `InvalidInput` raised inside its place, and begin its message with it, as in `views[3]`."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{key}[{index}]: {error}", place=(key, index)) from None


def warn_of_own_fault(what: str) -> None:
    """Warn that memplan has caught and corrected a mistake of its own. The tests make this an error."""
    warnings.warn(f"Please report this: memplan discarded {what}", RuntimeWarning, stacklevel=2)


def during(steps: tuple[int, int]) -> str:
    """Describe a span of steps for a message."""
    return "throughout" if steps == (MIN_STEP, MAX_STEP) else "during steps [{}, {})".format(*steps)


def _listed(names: Sequence[str]) -> str:
    """List the first few names. They are quoted, so that control characters in them stay text."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
