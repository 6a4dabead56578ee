"""Defines `Usage`, which says when a buffer that may move between pools is needed, and checks it."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput

MAX_USE = 1 << 60
"""Uses and prefetch times stay within this, so that their differences fit in 64 bits."""


class Usage(NamedTuple):
    """These are the fields of the same names in `Buffer`. The steps ascend, and none is repeated."""

    uses: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    starts_slow: bool = False
    ends_slow: bool = False

    @property
    def lifetime(self) -> tuple[int, int]:
        """The buffer needs a place during these steps. What starts or ends slow has a place throughout."""
        if self.starts_slow or self.ends_slow:
            return MIN_STEP, MAX_STEP
        return self.uses[0], self.uses[-1] + 1


def checked_steps(steps: Iterable[int], key: str, name: str, row: int) -> tuple[int, ...]:
    """Return the steps in ascending order, each once. The other arguments name them in an error."""
    try:
        ascending = tuple(sorted(set(map(operator.index, steps))))
    except TypeError:
        raise InvalidInput(
            f"The {key} of buffer {name!r} are {steps!r}. Give a list of whole numbers.", buffer=row
        ) from None
    if ascending and max(-ascending[0], ascending[-1]) > MAX_USE:
        raise InvalidInput(f"The {key} of buffer {name!r} pass 2^60. Number the steps anew.", buffer=row)
    return ascending
