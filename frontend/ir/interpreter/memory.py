"""Bytes that know which tensor last wrote them, and are poisoned as soon as a plan says it is dead."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from memplan.ir.interpreter.kernels import Array
from memplan.ir.program import Program
from memplan.solver.model.boxes import boxes_of
from memplan.solver.model.plan import Plan

POISON = 0xFF  # NaN as a float, -1 as an integer.
NOBODY = -1


class Arena:
    def __init__(self, size: int) -> None:
        self.data: Array = np.full(size, POISON, np.uint8)
        self.writers: Array = np.full(size, NOBODY, np.int32)


class Span(NamedTuple):
    """Bytes `[low, high)` of an arena, which belong to tensor number `owner`."""

    arena: Arena
    low: int
    high: int
    owner: int

    def part(self, low: int, high: int) -> "Span":
        return Span(self.arena, self.low + low, self.low + high, self.owner)

    def overlaps(self, other: "Span") -> bool:
        return self.arena is other.arena and max(self.low, other.low) < min(self.high, other.high)

    def held(self) -> Array:
        """By byte: whether it still holds what its owner wrote."""
        mask: Array = self.arena.writers[self.low : self.high] == self.owner
        return mask

    def read(self) -> Array:
        return np.where(self.held(), self.arena.data[self.low : self.high], np.uint8(POISON))

    def write(self, data: Array) -> None:
        self.arena.data[self.low : self.high] = data.reshape(-1).view(np.uint8)
        self.arena.writers[self.low : self.high] = self.owner

    def poison(self) -> None:
        held = self.held()  # After a hand-over, the rest is another tensor's.
        self.arena.data[self.low : self.high][held] = POISON
        self.arena.writers[self.low : self.high][held] = NOBODY


class Memory:
    """Each tensor in the plan is at its place; any other has an array to itself."""

    def __init__(self, program: Program, plan: Plan | None) -> None:
        self.names = list(program.tensors)
        self.spans: dict[str, Span] = {}
        arenas = {pool: Arena(size) for pool, size in plan.pool_sizes.items()} if plan else {}
        for number, (name, tensor) in enumerate(program.tensors.items()):
            size = tensor.type.nbytes
            if plan and name in plan and size:
                pool, offset = plan[name]
                self.spans[name] = Span(arenas[pool], offset, offset + size, number)
            else:
                self.spans[name] = Span(Arena(size), 0, size, number)
        self._lifetimes = _Lifetimes(plan) if plan else None

    def is_live(self, span: Span) -> bool:
        return self._lifetimes is None or self._lifetimes.is_live(self.names[span.owner])

    def go_to(self, step: int) -> None:
        for name in self._lifetimes.go_to(step) if self._lifetimes else ():
            if name in self.spans:
                self.spans[name].poison()


class _Lifetimes:
    """Which buffers are live now, by the planned problem alone."""

    def __init__(self, plan: Plan) -> None:
        self._names = plan.problem.names
        self._boxes = boxes_of(plan.problem)
        self._timed = {self._names[row] for row in self._boxes.owner.tolist()}
        self._live: set[str] = set()
        self._step: int | None = None
        self._born, self._dying = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        for row, start, stop in zip(
            *(c.tolist() for c in (self._boxes.owner, self._boxes.start, self._boxes.stop)), strict=True
        ):
            self._born[start].add(self._names[row])
            self._dying[stop].add(self._names[row])

    def is_live(self, name: str) -> bool:
        return name in self._live or name not in self._timed

    def go_to(self, step: int) -> set[str]:
        """Returns the buffers that die on the way."""
        if self._step == step - 1:
            died = self._dying[step] - self._born[step]
            self._live -= died
            self._live |= self._born[step]
        else:
            rows = self._boxes.owner[(self._boxes.start <= step) & (step < self._boxes.stop)]
            live = {self._names[row] for row in rows.tolist()}
            died, self._live = self._live - live, live
        self._step = step
        return died
