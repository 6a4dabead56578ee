"""Defines `Problem`: the buffers, the pools and the rules between them, checked once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from memplan.heuristics.arrays import UNLIMITED, Bools, Ints
from memplan.solver.model.buffers import (
    Buffer,
    Columns,
    Gap,
    columns_from_buffers,
    frozen,
    make_columns,
    whole_number,
)
from memplan.solver.model.errors import InvalidInput, Refused
from memplan.solver.model.pools import (
    Pool,
    candidate_pools,
    check_backing,
    checked_pools,
    default_pools,
    pool_costs,
)
from memplan.solver.model.rules import (
    NO_RULES,
    Conflict,
    InPlace,
    Overlap,
    ResolvedRules,
    Rules,
    View,
    checked_conflicts,
    checked_rules,
    resolve_rules,
)

if TYPE_CHECKING:
    import networkx as nx

MAX_BYTES = UNLIMITED // 2
"""The buffers may add up to this many bytes at most, so that no engine's arithmetic overflows."""


class Problem:
    """A problem is a set of buffers to place in pools. It is immutable: `replace` makes a changed copy.

    `conflicts` are pairs of names, or a networkx graph, that share no byte whatever their
    lifetimes. With `timeline=False` they alone decide, and lifetimes are ignored.
    `step_names` tells reports what happens at each step: a dict by step, or a list that starts at step 0.
    """

    columns: Columns
    pools: tuple[Pool, ...]
    rules: Rules
    views: tuple[View, ...]
    conflicts: tuple[Conflict, ...]
    in_place: tuple[InPlace, ...]
    overlaps: tuple[Overlap, ...]
    timeline: bool
    step_names: Mapping[int, str]
    pool_costs: tuple[int, ...]
    candidates: Bools  # by buffer and pool: whether the buffer may go there
    resolved_rules: ResolvedRules

    def __init__(
        self,
        buffers: Iterable[Buffer] | Columns,
        pools: Iterable[Pool] | None = (),
        views: Iterable[View] = (),
        conflicts: Iterable[Sequence[str]] | nx.Graph[str] = (),
        in_place: Iterable[InPlace] = (),
        overlaps: Iterable[Overlap] = (),
        timeline: bool = True,
        step_names: Mapping[int, str] | Sequence[str] = (),
    ) -> None:
        columns = buffers if isinstance(buffers, Columns) else columns_from_buffers(list(buffers))
        pools = checked_pools(tuple(pools or ()) or default_pools(columns))
        check_backing(pools)
        rules = Rules(
            views=checked_rules(views, View, "views"),
            conflicts=checked_conflicts(conflicts),
            in_place=checked_rules(in_place, InPlace, "in_place"),
            overlaps=checked_rules(overlaps, Overlap, "overlaps"),
        )
        by_kind, fields = rules.by_kind(), vars(self)  # Assigning to an attribute is refused.
        fields.update(by_kind, columns=columns, pools=pools, rules=rules, timeline=bool(timeline))
        fields.update(pool_costs=pool_costs(pools), candidates=candidate_pools(columns, pools))
        fields.update(step_names=_checked_step_names(step_names))
        has_rules = any(by_kind.values())
        fields.update(resolved_rules=resolve_rules(columns, self.rows, rules) if has_rules else NO_RULES)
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
        pools: Iterable[Pool] | None = None,
        names: Sequence[str] | None = None,
        groups: Sequence[str | None] | None = None,
        step_names: Mapping[int, str] | Sequence[str] = (),
        offset: ArrayLike | None = None,
        hint: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        read_only: ArrayLike | None = None,
        gaps: Mapping[int, Sequence[Gap]] | None = None,
    ) -> Problem:
        """Make a problem from one array entry per buffer.

        An array `alignment` is per buffer; a scalar one, like `capacity`, is the default pool's. In `offset`
        and `hint`, -1 means none. `gaps` is by row. Names default to row numbers.
        """
        of_pool = alignment is not None and np.ndim(alignment) == 0
        if pools is not None and (of_pool or capacity is not None):
            raise InvalidInput(
                "`capacity` and a single `alignment` are for the default pool. Put them in `pools`."
            )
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
            groups=groups,
            gaps=gaps,
        )
        if pools is None:
            pools = default_pools(columns, capacity, np.asarray(alignment).item() if of_pool else 1)
        return cls(columns, pools, step_names=step_names)

    def replace(self, **changes: Any) -> Problem:
        """Make a copy with other constructor arguments (`pools=...`) or other columns (`offset=None`)."""
        stated = {
            key: getattr(self, key) for key in ("pools", "timeline", "step_names", *self.rules.by_kind())
        }
        arguments: dict[str, Any] = {key: changes.pop(key, value) for key, value in stated.items()}
        buffers = changes.pop("buffers", self.columns)
        if changes:
            old = buffers if isinstance(buffers, Columns) else columns_from_buffers(list(buffers))
            kept = old.arguments()
            if np.array_equal(old.weight, old.size):
                del kept["weight"]  # The default weight follows the size.
            buffers = make_columns(**kept | changes)
        return Problem(buffers, **arguments)

    def subset(self, rows: Ints) -> Problem:
        """Make the problem of these buffers alone, with their views and the rules among them."""
        columns, owners = self.columns.take(rows), set(rows.tolist())
        views = (name for name, view in self.resolved_rules.views.items() if view.owner in owners)
        return self.replace(buffers=columns, **self.rules.among({*columns.names, *views}).by_kind())

    def with_capacities(self, capacities: Mapping[str, int | None]) -> Problem:
        """Make a copy with other capacities for the pools that are named."""
        pools = (msgspec.structs.replace(p, capacity=capacities.get(p.name, p.capacity)) for p in self.pools)
        return self.replace(pools=pools)

    def without_capacities(self) -> Problem:
        return self.with_capacities({pool.name: None for pool in self.pools})

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"A Problem is immutable, so {name!r} cannot change. Use problem.replace(...).")

    __delattr__ = __setattr__

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled or copied problem, whose arrays NumPy has made writable again."""
        vars(self).update(state)
        for value in *vars(self.columns).values(), self.candidates, self.resolved_rules.conflicts:
            if isinstance(value, np.ndarray):
                frozen(value)

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return f"<Problem: {len(self):,} buffers, pools {[pool.name for pool in self.pools]}>"

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.columns.to_buffers()

    @cached_property
    def rows(self) -> Mapping[str, int]:
        """This maps each buffer's name to its position."""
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

    @property
    def has_moves(self) -> bool:
        """Tell whether any pool has a `backing`, so that the problem is one for `solve_moves`."""
        return any(pool.backing is not None for pool in self.pools)

    def refuse_moves(self) -> None:
        """Raise `Refused` if buffers may move, since a `Plan` has only one place for each."""
        for pool in self.pools:
            if pool.backing is not None:
                raise Refused(
                    f"Pool {pool.name!r} has a `backing`, so buffers may move between their `uses`. "
                    "Plan such a problem with solve_moves."
                )

    def alignment_in(self, pool: int) -> Ints:
        """Return what each buffer's address must be a multiple of in the pool at this position."""
        least = self.pools[pool].alignment
        return self.columns.alignment if least == 1 else np.lcm(self.columns.alignment, least)

    def _check_totals(self) -> None:
        """Refuse a problem that would come near overflow with all buffers stacked above its highest pin."""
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


def _checked_step_names(names: Mapping[int, str] | Sequence[str]) -> dict[int, str]:
    """Return the names by step, in order of time. An empty name is the same as none."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidInput(f"step_names is {names!r}. Give a dict from steps to names, or a list of names.")
    checked = {}
    for step, name in names.items() if isinstance(names, Mapping) else enumerate(names):
        if not isinstance(name, str):
            raise InvalidInput(f"Step {step!r} is named {name!r}. Give a string.")
        if name:
            checked[whole_number(step, "A step in step_names")] = str(name)
    return dict(sorted(checked.items()))
