"""The values of a program: typed tensors, and views into them."""

from __future__ import annotations

import math
import operator
import re
from enum import StrEnum
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from memplan.ir.expressions import Expression, Load
from memplan.solver.model.errors import InvalidInput

_NAMED_ELEMENT_BITS = {"bool": 8, "index": 64}
_TYPE = re.compile(r"\s*(\w+)\s*\[\s*((?:[0-9]{1,18}\s*,\s*)*[0-9]{1,18})?\s*\]\s*")
_SIZED_ELEMENT = re.compile(r"[a-z]+?([1-9]\d{0,2})(?:[a-z_]\w*)?")


@lru_cache(maxsize=256)
def element_bits(element: str) -> int:
    """The width of an element type, which is the first number in its name: `f32`, `i4`, `f8e4m3`."""
    if element in _NAMED_ELEMENT_BITS:
        return _NAMED_ELEMENT_BITS[element]
    if match := _SIZED_ELEMENT.fullmatch(element):
        return int(match[1])
    raise InvalidInput(
        f"Unknown element type {element!r}. Use bool, index, or a name that holds its bits: f32, i8, u4."
    )


@lru_cache(maxsize=4096)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class TensorType(Struct, frozen=True):
    """An element type and a row-major shape. Elements narrower than a byte are packed."""

    element: str
    shape: tuple[int, ...] = ()
    size: int | None = None  # Bytes, where a runtime takes more than the shape implies.
    strides: tuple[int, ...] | None = None  # In elements, where rows are padded.
    quantisation: str = ""  # Carried along for the code generator; no effect on memory.

    def __post_init__(self) -> None:
        force_setattr(self, "shape", tuple(map(operator.index, self.shape)))  # From a list or NumPy too.

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def element_strides(self) -> tuple[int, ...]:
        return self.strides or _dense_strides(self.shape)

    @property
    def nbytes(self) -> int:
        return self.natural_bytes if self.size is None else self.size

    @property
    def natural_bytes(self) -> int:
        slots = self.count
        if self.strides and slots:
            slots = max(extent * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return -(-slots * element_bits(self.element) // 8)

    @property
    def is_dense(self) -> bool:
        """Whether the elements are whole bytes and fill the tensor, so that slices have byte ranges."""
        bits = element_bits(self.element)
        return not self.strides and bits % 8 == 0 and self.nbytes * 8 == self.count * bits

    def byte_offset(self, indices: tuple[int, ...]) -> int:
        return self.bit_offset(indices) // 8

    def bit_offset(self, indices: tuple[int, ...]) -> int:
        position: int = sum(map(operator.mul, indices, self.element_strides))
        return position * element_bits(self.element)


@lru_cache(maxsize=4096)
def parse_type(text: str) -> TensorType:
    if not (match := _TYPE.fullmatch(text)):
        raise InvalidInput(
            f"{text.strip()[:40]!r} is not a type. Write whole numbers, as in f32[4,8] or i8[]."
        )
    return TensorType(match[1], tuple(map(int, match[2].split(","))) if match[2] else ())


class Kind(StrEnum):
    CONSTANT = "constant"  # Never written; shared by all functions.
    INPUT = "input"  # Filled by the caller; never written.
    OUTPUT = "output"  # Read by the caller afterwards.
    STATE = "state"  # Both: its contents survive from one run to the next.
    EXTERNAL = "external"  # Like state, but in the caller's memory: checked, never placed.
    ACTIVATION = "activation"  # Private to one run of one function.
    PARAMETER = "parameter"  # Stands for a call's operand; owns no memory.


class Space(StrEnum):
    MEMORY = "memory"
    REGISTER = "register"


class Axis(Struct, frozen=True):
    """A dimension of a buffer, indexed by the value's subscript number `axis`, modulo `fold` if given."""

    axis: int
    fold: int | None = None


Layout: TypeAlias = tuple[Axis | None, ...]  # None: a dimension that this value leaves to others.


class Storage(Struct, frozen=True):
    """Where an activation is kept. Values that name the same `buffer` share one allocation."""

    space: Space
    buffer: str | None = None
    layout: Layout | None = None  # Open: that of the values it is forwarded to or from, else all its axes.


class _Subscriptable(Struct, frozen=True):
    name: str
    type: TensorType

    def __getitem__(self, indices: Expression | tuple[Expression, ...]) -> Load:
        return Load(self.name, indices if isinstance(indices, tuple) else (indices,))

    __iter__ = None  # Else Python would iterate by subscript, for ever.


class Tensor(_Subscriptable, frozen=True):
    kind: Kind = Kind.ACTIVATION
    alignment: int | None = None  # The program's, unless given.
    pools: tuple[str, ...] = ()  # Candidate pools; all that suit its kind, unless given.
    storage: Storage | None = None
    extents: tuple[str | None, ...] = ()  # By axis: the let that holds its length. The shape is the bound.
    lift: bool = True  # Whether `lift_allocations` may move its alloc.

    @property
    def is_register(self) -> bool:
        return self.storage is not None and self.storage.space is Space.REGISTER


class View(_Subscriptable, frozen=True):
    """A contiguous window in `source`, a tensor or another view. It owns no bytes."""

    source: str
    offsets: tuple[int, ...] | None  # One index per dimension of the source; None if unknown.


Value: TypeAlias = Tensor | View
