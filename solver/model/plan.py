"""Defines `Plan`, which says where each buffer goes and what is proved about that."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from memplan.heuristics.arrays import Ints
from memplan.solver.model.buffers import frozen
from memplan.solver.model.errors import InvalidPlan
from memplan.solver.model.peaks import Peaks, find_peaks
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes

Status = Literal["optimal", "feasible"]


class _PoolAndOffset(NamedTuple):
    pool: str
    offset: int


class Placement(_PoolAndOffset):
    """A placement unpacks and compares as the pair `(pool, offset)`, and also knows its `address`."""

    base: int

    def __new__(cls, pool: str, offset: int, base: int = 0) -> Placement:
        placement = super().__new__(cls, pool, offset)
        placement.base = base
        return placement

    @property
    def address(self) -> int:
        """The address is the pool's base plus the offset."""
        return self.base + self.offset


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A plan is the answer to a `Problem`. `plan["x"]` gives the pool and offset of a buffer or view."""

    problem: Problem
    offsets: Ints
    """These are the buffers' offsets, in the problem's order."""
    pool_index: Ints
    """For each buffer, this is its pool's position in `problem.pools`."""
    pool_sizes: Mapping[str, int]
    cost: int
    """The cost is the sum of each buffer's weight times its pool's cost."""
    status: Status = "feasible"
    """`optimal` means that both `cost` and `peak` are proved least."""
    cost_bound: int = 0
    lower_bound: int = 0
    """It is proved that no plan of least cost has a smaller `peak` than this."""
    engine: str = ""
    """This names the algorithm that found the placement."""
    seconds: float = 0.0
    view_claims: Mapping[str, Placement] = field(default_factory=dict)
    """A plan file says that the views are here, and `verify` checks that."""

    @classmethod
    def from_offsets(cls, problem: Problem, offsets: ArrayLike, pool_index: ArrayLike | None = None) -> Plan:
        """Make an unverified plan that claims no bound. Buffers default to their first candidate pool."""
        offsets = _one_per_buffer(offsets, problem, "offsets")
        pools = problem.candidates.argmax(axis=1) if pool_index is None else pool_index
        pools = _one_per_buffer(pools, problem, "pool indices")
        occupied = problem.size > 0
        sizes, cost = {}, 0
        for index, pool in enumerate(problem.pools):
            members = occupied & (pools == index)
            top = int((offsets + problem.size).max(initial=0, where=members))
            sizes[pool.name] = top + -top % pool.alignment
            if problem.pool_costs[index]:
                cost += problem.pool_costs[index] * int(problem.columns.weight.sum(where=members))
        return cls(problem, offsets, pools, sizes, cost)

    @property
    def peak(self) -> int:
        """The peak is the sum of the pools' sizes."""
        return sum(self.pool_sizes.values())

    @property
    def gap(self) -> float:
        """The gap is how far `peak` may be above the least, as a fraction of `lower_bound`."""
        if self.peak == self.lower_bound:
            return 0.0
        return self.peak / self.lower_bound - 1 if self.lower_bound else math.inf

    @property
    def pool_alignments(self) -> dict[str, int]:
        """Each pool's base address must be a multiple of its number here."""
        alignment, occupied = self.problem.columns.alignment, self.problem.size > 0
        return {
            pool.name: math.lcm(pool.alignment, *set(alignment[occupied & (self.pool_index == i)].tolist()))
            for i, pool in enumerate(self.problem.pools)
        }

    def __getitem__(self, name: str) -> Placement:
        view = self.problem.resolved_rules.views.get(name)
        row, inside = (self.problem.rows[name], 0) if view is None else (view.owner, view.lo)
        pool = self.problem.pools[self.pool_index[row]]
        return Placement(pool.name, self.offsets.item(row) + inside, pool.base)

    def __iter__(self) -> Iterator[str]:
        """Yield the names of the buffers, then of the views."""
        yield from self.problem.names
        yield from self.problem.resolved_rules.views

    def __contains__(self, name: object) -> bool:
        return name in self.problem.rows or name in self.problem.resolved_rules.views

    def explain(self) -> Peaks:
        """Report what is live at each pool's peak, as data that also prints well."""
        return find_peaks(self.problem, self.offsets, self.pool_index, self.pool_sizes)

    def __repr__(self) -> str:
        cost = f", cost {self.cost:,} (bound {self.cost_bound:,})" if self.cost else ""
        return f"<Plan: {self.status}, peak {self.peak:,} (bound {self.lower_bound:,}){cost}>"

    def _repr_html_(self) -> str:
        rows = [
            ("status", self.status),
            ("peak", format_bytes(self.peak)),
            ("lower bound", format_bytes(self.lower_bound)),
            *([("cost", f"{self.cost:,} (bound {self.cost_bound:,})")] if self.cost else []),
            *((f"pool {name}", format_bytes(size)) for name, size in self.pool_sizes.items()),
            ("buffers", f"{len(self.problem):,}"),
            *([("engine", self.engine)] if self.engine else []),
        ]
        cells = "".join(f"<tr><th>{escape(key)}</th><td>{escape(text)}</td></tr>" for key, text in rows)
        # The classes keep Jupyter from reading a `$` in a name as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{cells}</table>'


def _one_per_buffer(values: ArrayLike, problem: Problem, what: str) -> Ints:
    array = np.asarray(values)
    if array.shape != (len(problem),) or (array.size and array.dtype.kind not in "iu"):
        raise InvalidPlan(
            f"The {what} are {array.dtype} of shape {array.shape}. Give integers, one per buffer.",
            "complete",
        )
    return frozen(array.astype(np.int64))
