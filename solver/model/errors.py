"""Everything that memplan raises on purpose."""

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
"""The `start` and `stop` of a buffer that is live throughout."""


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


_NAMES_SHOWN = 8


def _listed(names: Sequence[str]) -> str:
    """Quoted, so that control characters in a name stay text."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def during(steps: tuple[int, int] | None) -> str:
    return (
        "throughout"
        if steps in (None, (MIN_STEP, MAX_STEP))
        else "during steps [{}, {})".format(*steps or ())
    )


@dataclass(frozen=True, kw_only=True)
class Explanation:
    kind: ClassVar[str]
    buffers: tuple[str, ...]
    """The buffers to blame, largest first."""
    pools: tuple[str, ...] = ()
    sufficient: Mapping[str, int] = field(default_factory=dict)
    """By pool: a larger capacity with which a plan is known. Empty if no capacity helps."""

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
    """When. None if declared conflicts, not lifetimes, keep the buffers apart."""
    needed: int
    """Bytes, with the padding and reserved ranges that cannot be avoided."""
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
    kind = "unreachable"

    def cause(self) -> str:
        return (
            f"No reachable pool for {_listed(self.buffers)}.\n"
            "A buffer's pool must be among its `pools`, be reachable from all its `targets`, "
            "and be writable unless the buffer is read-only."
        )
