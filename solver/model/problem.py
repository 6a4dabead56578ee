"""A planning problem: buffers, pools and the rules between them, checked once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from memplan.heuristics.arrays import UNLIMITED, Bools, Ints
from memplan.solver.model.buffers import Buffer, Columns, Gap, columns_from_buffers, make_columns
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.pools import Pool, candidate_pools, checked_pools, default_pools, pool_costs
from memplan.solver.model.rules import NO_RULES, InPlace, Overlap, View, resolve_rules

if TYPE_CHECKING:
    import networkx as nx

Rule = TypeVar("Rule")

MAX_BYTES = UNLIMITED // 2
"""What the buffers may add up to, so that no engine's arithmetic overflows."""


class Problem:
    """Buffers to place in pools. Immutable: `replace` makes a changed copy.

    `conflicts` are pairs of names, or a networkx graph, that share no byte whatever their
    lifetimes. With `timeline=False` they alone decide, and lifetimes are ignored.
    """

    def __init__(
        self,
        buffers: Iterable[Buffer] | Columns,
        pools: Iterable[Pool] | None = (),
        views: Iterable[View] = (),
        conflicts: Iterable[Sequence[str]] | nx.Graph[str] = (),
        in_place: Iterable[InPlace] = (),
        overlaps: Iterable[Overlap] = (),
        timeline: bool = True,
    ) -> None:
        self.columns = buffers if isinstance(buffers, Columns) else columns_from_buffers(list(buffers))
        self.pools = checked_pools(tuple(pools or ()) or default_pools(self.columns))
        self.views = _rules(views, View, "views")
        self.conflicts = _pairs(conflicts)
        self.in_place = _rules(in_place, InPlace, "in_place")
        self.overlaps = _rules(overlaps, Overlap, "overlaps")
        self.timeline = bool(timeline)
        self.pool_costs = pool_costs(self.pools)
        self.candidates: Bools = candidate_pools(self.columns, self.pools)
        rules = self.views, self.conflicts, self.in_place, self.overlaps
        self.resolved_rules = resolve_rules(self.columns, self.rows, *rules) if any(rules) else NO_RULES
        self._check_totals()

    @classmethod
    def from_arrays(
        cls,
        start: ArrayLike,
        stop: ArrayLike,
        size: ArrayLike,
        alignment: ArrayLike | None = None,
        capacity: int | None = None,
        *,
        names: Sequence[str] | None = None,
        offset: ArrayLike | None = None,
        hint: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        read_only: ArrayLike | None = None,
        gaps: Mapping[int, Sequence[Gap]] | None = None,
    ) -> Problem:
        """A problem in the default pools, with one array entry per buffer.

        An array `alignment` is per buffer; a scalar one, like `capacity`, is the pool's. In `offset`
        and `hint`, -1 means none. `gaps` is by row. Names default to row numbers.
        """
        of_pool = alignment is not None and np.ndim(alignment) == 0
        columns = make_columns(
            start=start,
            stop=stop,
            size=size,
            alignment=None if of_pool else alignment,
            offset=offset,
            hint=hint,
            weight=weight,
            read_only=read_only,
            names=names,
            gaps=gaps,
        )
        pool_alignment = np.asarray(alignment).item() if of_pool else 1
        return cls(columns, default_pools(columns, capacity, pool_alignment))

    def replace(self, **changes: Any) -> Problem:
        """A copy with other constructor arguments (`pools=...`) or other columns (`offset=None`)."""
        keys = "pools", "views", "conflicts", "in_place", "overlaps", "timeline"
        rules = {key: changes.pop(key, getattr(self, key)) for key in keys}
        buffers = changes.pop("buffers", self.columns)
        if changes:
            old = buffers if isinstance(buffers, Columns) else columns_from_buffers(list(buffers))
            kept = {key: value for key, value in vars(old).items() if key not in ("names", "given_names")}
            if np.array_equal(old.weight, old.size):
                del kept["weight"]  # The default weight follows the size.
            buffers = make_columns(**{**kept, "names": old.given_names, **changes})
        return Problem(buffers, **rules)

    def subset(self, rows: Ints) -> Problem:
        """The problem of these buffers alone, with their views and the rules among them."""
        columns, listed = self.columns, rows.tolist()

        def renumbered(by_row: dict[int, Sequence[Value]]) -> dict[int, Sequence[Value]]:
            return {new: by_row[row] for new, row in enumerate(listed) if row in by_row} if by_row else {}

        arrays = "start", "stop", "size", "alignment", "offset", "hint", "weight", "read_only"
        kept = make_columns(
            **{key: getattr(columns, key)[rows] for key in arrays},
            names=[columns.name(row) for row in listed],
            gaps=renumbered(dict(columns.gaps)),
            pools=renumbered(dict(columns.pools)),
            targets=renumbered(dict(columns.targets)),
        )
        owners = set(listed)
        names = {
            *kept.names,
            *(name for name, view in self.resolved_rules.views.items() if view.owner in owners),
        }
        return self.replace(
            buffers=kept,
            views=[view for view in self.views if view.name in names],
            conflicts=[pair for pair in self.conflicts if names.issuperset(pair)],
            in_place=[rule for rule in self.in_place if {rule.output, rule.input} <= names],
            overlaps=[rule for rule in self.overlaps if {rule.output, rule.input} <= names],
        )

    def with_capacities(self, capacities: Mapping[str, int | None]) -> Problem:
        """The problem with other capacities for the pools that are named."""
        pools = (msgspec.structs.replace(p, capacity=capacities.get(p.name, p.capacity)) for p in self.pools)
        return self.replace(pools=pools)

    def without_capacities(self) -> Problem:
        return self.with_capacities({pool.name: None for pool in self.pools})

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return f"<Problem: {len(self):,} buffers, pools {[pool.name for pool in self.pools]}>"

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.columns.to_buffers()

    @cached_property
    def rows(self) -> Mapping[str, int]:
        """Each buffer's position, by name."""
        return dict(zip(self.names, range(len(self)), strict=True))

    @property
    def names(self) -> Sequence[str]:
        return self.columns.names

    @property
    def start(self) -> Ints:
        return self.columns.start

    @property
    def stop(self) -> Ints:
        return self.columns.stop

    @property
    def size(self) -> Ints:
        return self.columns.size

    def alignment_in(self, pool: int) -> Ints:
        """By buffer: what must divide its address in that pool."""
        least = self.pools[pool].alignment
        return self.columns.alignment if least == 1 else np.lcm(self.columns.alignment, least)

    def _check_totals(self) -> None:
        """Stacking every buffer above the highest fixed address must stay far from overflow."""
        for pool in self.pools:
            if max([pool.alignment, *(hi for _, hi in pool.reserved)]) > MAX_BYTES // 2:
                raise InvalidInput(f"Pool {pool.name!r} aligns or reserves past 2^60 bytes. Check the unit.")
        columns = self.columns
        padding = columns.alignment.astype(float)
        for alignment in {pool.alignment for pool in self.pools} - {1}:
            # This is the least common multiple, in floats because it may be past the range of int64.
            multiple = columns.alignment // np.gcd(columns.alignment, alignment) * float(alignment)
            padding = np.maximum(padding, multiple)
        needs = columns.size + padding
        if needs.sum() + columns.offset.max(initial=0) > MAX_BYTES:
            row = int(np.argmax(needs + columns.offset))
            raise InvalidInput(
                f"Sizes, alignments and pins add up to more than 2^61 bytes, which would overflow int64. "
                f"Buffer {columns.name(row)!r} is the largest: check its values and their unit.",
                buffer=row,
            )
        dearest = max(self.pool_costs)
        if dearest and max(columns.weight.sum(dtype=float), 1) * dearest > MAX_BYTES:
            raise InvalidInput("Weights times pool costs add up to more than 2^61. Scale either down.")


def _rules(rules: Iterable[Rule], kind: type[Rule], what: str) -> tuple[Rule, ...]:
    listed = tuple(rules)
    for index, rule in enumerate(listed):
        if not isinstance(rule, kind):
            raise InvalidInput(f"{what}[{index}] is {rule!r}. Give a memplan.{kind.__name__}.")
    return listed


def _pairs(conflicts: Any) -> tuple[tuple[str, str], ...]:
    pairs = tuple(conflicts.edges() if hasattr(conflicts, "edges") else conflicts)
    for index, pair in enumerate(pairs):
        if isinstance(pair, str) or len(pair) != 2:
            raise InvalidInput(f"conflicts[{index}] is {pair!r}. Give a pair of names.")
    return tuple((first, second) for first, second in pairs)


Value = TypeVar("Value")
