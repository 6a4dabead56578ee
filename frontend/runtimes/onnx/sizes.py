"""Numbers that differ between runs, each held as a table of its value at every size.

A range of input sizes, or a size that depends on data, is a variable. Whatever is computed from variables
is computed for all their values at once, so its largest value is exact wherever that lies.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_TABLE_ENTRIES = 20_000_000


class Variable(NamedTuple):
    name: str
    values: Sequence[int]  # These ascend.
    from_data: bool  # The data decides it, and not the size of an input.


class TooManySizesError(Exception):
    """A table would have more than `MAX_TABLE_ENTRIES` entries."""


class Varying:
    """A function of some variables. Two are equal if they agree at every value of those."""

    def __init__(self, variables: tuple[Variable, ...], table: NDArray[Any] | None = None) -> None:
        """The table has an axis for each variable. Without one, this is its only variable itself."""
        self.variables = variables
        self._table = table
        digest = hashlib.sha1(ascii(variables).encode(), usedforsecurity=False)
        if table is not None:
            digest.update(table.dtype.char.encode())
            digest.update(np.ascontiguousarray(table).data)
        self.symbol = "s" + digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self.symbol == other.symbol

    def __hash__(self) -> int:
        return hash(self.symbol)

    def __repr__(self) -> str:
        return f"{self.least}..{self.most}"

    @property
    def from_data(self) -> bool:
        return any(variable.from_data for variable in self.variables)

    @cached_property
    def table(self) -> NDArray[Any]:
        return _as_array(self.variables[0].values) if self._table is None else self._table

    @cached_property
    def least(self) -> int:
        return self.variables[0].values[0] if self._table is None else int(self._table.min())

    @cached_property
    def most(self) -> int:
        return self.variables[0].values[-1] if self._table is None else int(self._table.max())

    @property
    def peaks_last(self) -> bool:
        """Whether it is largest when all its variables are."""
        return self._table is None or self._table.flat[-1] == self.most


Dimension = int | Varying
Shape = tuple[Dimension, ...]


def ranging(name: str, values: Sequence[int], *, from_data: bool = False) -> Dimension:
    """Return a dimension that takes each of `values`, whatever any other dimension does."""
    return values[0] if len(values) == 1 else Varying((Variable(name, values, from_data),))


def up_to(name: str, bound: int) -> Dimension:
    """Return a dimension that only the run decides."""
    return ranging(name, range(bound + 1), from_data=True)


def most(dimension: Dimension) -> int:
    return dimension.most if isinstance(dimension, Varying) else dimension


def least(dimension: Dimension) -> int:
    return dimension.least if isinstance(dimension, Varying) else dimension


def combine(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an elementwise NumPy function to numbers, some varying. A result that never varies is plain."""
    variables, tables = aligned_tables(operands)
    with np.errstate(all="ignore"):
        return from_table(variables, np.asarray(function(*tables)))


def aligned_tables(operands: Sequence[Any]) -> tuple[tuple[Variable, ...], list[Any]]:
    """Return the operands' variables, and their tables shaped to broadcast over all of those."""
    used = {variable for each in operands if isinstance(each, Varying) for variable in each.variables}
    variables = tuple(sorted(used, key=repr))
    if math.prod(len(variable.values) for variable in variables) > MAX_TABLE_ENTRIES:
        raise TooManySizesError
    return variables, [
        each.table.reshape([len(v.values) if v in each.variables else 1 for v in variables])
        if isinstance(each, Varying)
        else each
        for each in operands
    ]


def from_table(variables: Sequence[Variable], table: NDArray[Any]) -> Any:
    """Return the number that the table describes, without the variables that make no difference to it."""
    kept: list[Variable] = []
    for axis in reversed(range(table.ndim)):
        first = table.take([0], axis)
        if (table == first).all():
            table = first.squeeze(axis)
        else:
            kept.insert(0, variables[axis])
    if not kept:
        return table.item()
    is_variable = (
        len(kept) == 1 and table.dtype == np.int64 and np.array_equal(table, _as_array(kept[0].values))
    )
    return Varying(tuple(kept), None if is_variable else table)


def product(shape: Sequence[Dimension]) -> Dimension:
    varying = [size for size in shape if isinstance(size, Varying)]
    fixed = math.prod(size for size in shape if not isinstance(size, Varying))
    if not varying or (fixed == 1 and len(varying) == 1):
        return varying[0] if varying else fixed
    if math.prod(map(most, shape)) >= 2**63:
        raise TooManySizesError
    count: Dimension = combine(lambda *sizes: math.prod(sizes) * fixed, *varying) if fixed else 0
    return count


def element_count(shape: Shape) -> int:
    """Return the most elements that a tensor of this shape has. Past the limit on tables, it may be more."""
    if not all(size.peaks_last for size in shape if isinstance(size, Varying)):
        try:
            return most(product(shape))
        except TooManySizesError:
            pass
    return math.prod(map(most, shape))


def _as_array(values: Sequence[int]) -> NDArray[np.int64]:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step, dtype=np.int64)
    return np.array(values, np.int64)
