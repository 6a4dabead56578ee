"""A program: one table of values, and the functions that use them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from memplan.ir.opcodes import OPCODES, Opcode, look_up
from memplan.ir.statements import Block, Instruction, Operand
from memplan.ir.tensors import Kind, Tensor, Value
from memplan.solver.model.pools import Pool

DEFAULT_ALIGNMENT = 16


class Function(Struct, frozen=True):
    """A function that no other calls is an entry point. Entry points never run at the same time."""

    name: str
    body: Block
    parameters: tuple[Operand, ...] = ()
    target: str | None = None  # The processor that runs it; its caller's, unless given.


class Window(NamedTuple):
    """The bytes `[low, high)` of the tensor `origin` that a value stands for."""

    origin: str
    low: int
    high: int
    whole: bool  # These are all of the origin's bytes.
    exact: bool = True  # False under an unknown offset: the value lies somewhere in these bytes.


@dataclass(frozen=True)
class Program:
    values: Mapping[str, Value]  # By name, in declared order: a view comes after its source.
    functions: tuple[Function, ...]
    opcodes: Mapping[str, Opcode] = field(default_factory=dict)  # Added to the built-in table.
    alignment: int = DEFAULT_ALIGNMENT
    pools: tuple[Pool, ...] = ()  # The memories of the device, fastest first; see `lower`.

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, Tensor)}

    @cached_property
    def windows(self) -> dict[str, Window]:
        """Every value, followed through its views down to a tensor."""
        windows: dict[str, Window] = {}
        size_of = cache(attrgetter("nbytes"))
        for name, value in self.values.items():
            size = size_of(value.type)
            if isinstance(value, Tensor):
                windows[name] = Window(name, 0, size, True)
                continue
            source = windows[value.source]
            if value.offsets is None or not source.exact:
                windows[name] = source._replace(whole=False, exact=False)
            else:
                low = source.low + self.values[value.source].type.byte_offset(value.offsets)
                whole = source.whole and size == source.high
                windows[name] = Window(source.origin, low, low + size, whole)
        return windows

    @cached_property
    def viewed(self) -> set[str]:
        """The tensors that have views."""
        return {window.origin for name, window in self.windows.items() if name != window.origin}

    @cached_property
    def analyses(self) -> dict[str, Any]:
        """Results kept for reuse, since a program never changes."""
        return {}

    @property
    def has_moves(self) -> bool:
        """Tell whether any pool has a `backing`, so that tensors may move between their uses."""
        return any(pool.backing is not None for pool in self.pools)

    def of_kind(self, kind: Kind) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if tensor.kind is kind]

    def opcode(self, name: str) -> Opcode:
        if name not in self._opcodes_seen:
            self._opcodes_seen[name] = look_up(name, self._opcode_table)
        return self._opcodes_seen[name]

    def has_effects(self, instruction: Instruction) -> bool:
        return instruction.effects or self.opcode(instruction.opcode).effects

    @cached_property
    def _opcode_table(self) -> dict[str, Opcode]:
        return {**OPCODES, **self.opcodes}

    @cached_property
    def _opcodes_seen(self) -> dict[str, Opcode]:
        return {}
