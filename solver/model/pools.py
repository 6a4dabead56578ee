"""Defines `Pool`, checks pools, and works out their costs and which of them each buffer may use."""

from collections.abc import Sequence

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools
from memplan.solver.model.buffers import Columns, Record, frozen, name_tuple, whole_number
from memplan.solver.model.errors import InvalidInput, located
from memplan.solver.model.numbers import parse_size
from memplan.solver.model.usage import MAX_USE

MAX_POOLS = 256


class Pool(Record, frozen=True, repr_omit_defaults=True):
    """A pool is one memory. Its size is the end of its highest buffer, rounded up to `alignment`."""

    name: str
    capacity: int | None = None
    """Like the pool's other numbers, this may also be given as in a file: `"256KiB"` or `"0x40000"`."""
    base: int = 0
    """This is the address of offset 0."""
    alignment: int = 1
    """Every buffer's address, and the pool's size, must be a multiple of this."""
    read_only: bool = False
    targets: Sequence[str] | None = None
    """Only these processors reach the pool. By default, all do."""
    reserved: Sequence[tuple[int, int]] = ()
    """No buffer may touch these ranges of offsets."""
    cost: int | None = None
    """The default cost is the pool's position among the pools of its kind, writable or read-only."""
    backing: str | None = None
    """Between its uses, a buffer of this pool may wait in the pool of that name."""
    direct: bool = False
    """An operator may also work on the backing pool, for one transfer with each read and each write."""
    prefetch: int = 0
    """A load into this pool must start this many steps before the use that it serves."""


def default_pools(columns: Columns, capacity: int | None = None, alignment: int = 1) -> tuple[Pool, ...]:
    workspace = Pool("workspace", capacity=capacity, alignment=alignment)
    if np.count_nonzero(columns.read_only):
        return workspace, Pool("constants", alignment=alignment, read_only=True)
    return (workspace,)


def checked_pools(pools: Sequence[Pool]) -> tuple[Pool, ...]:
    if len(pools) > MAX_POOLS:
        raise InvalidInput(f"{len(pools):,} pools are past the limit of {MAX_POOLS}. Merge some.")
    checked: dict[str, Pool] = {}
    for index, pool in enumerate(pools):
        with located("pools", index):
            pool = _checked_pool(pool)
            if checked.setdefault(pool.name, pool) is not pool:
                raise InvalidInput(f"The pool name {pool.name!r} is repeated. Give each pool its own.")
    return tuple(checked.values())


def check_backing(pools: Sequence[Pool]) -> None:
    """Refuse a pool whose `backing`, `direct` or `prefetch` does not suit the other pools."""
    by_name = {pool.name: pool for pool in pools}
    for index, pool in enumerate(pools):
        if pool.backing is None:
            if not (pool.direct or pool.prefetch):
                continue
            fault = "has `direct` or `prefetch`, but no `backing`. Name the pool that backs it."
        elif not isinstance(pool.backing, str) or pool.backing not in by_name:
            fault = f"is backed by the unknown pool {pool.backing!r}. Use one of {list(by_name)}."
        elif by_name[pool.backing].backing is not None:
            fault = f"is backed by {pool.backing!r}, which has a backing itself. State two levels only."
        elif pool.read_only or by_name[pool.backing].read_only:
            fault = f"is backed by {pool.backing!r}, but moves write to both. Make neither read-only."
        elif pool.prefetch > MAX_USE:
            fault = "has a prefetch past 2^60. Give it in steps."
        else:
            continue
        with located("pools", index):
            raise InvalidInput(f"Pool {pool.name!r} {fault}")


def _checked_pool(pool: Pool) -> Pool:
    if not isinstance(pool, Pool) or not isinstance(pool.name, str):
        raise InvalidInput(f"{pool!r} is not a pool. Give a memplan.Pool with a name.")

    def number(what: str, value: int | str, least: int = 0) -> int:
        try:
            value = parse_size(value) if isinstance(value, str) else value
        except ValueError as error:
            raise InvalidInput(f"The {what} {value!r} of pool {pool.name!r} {error}") from None
        value = whole_number(value, f"The {what} of pool {pool.name!r}")
        if value < least:
            raise InvalidInput(f"The {what} of pool {pool.name!r} is {value}. Give {least} or more.")
        return value

    def reserved(span: tuple[int, int]) -> tuple[int, int]:
        if np.shape(span) != (2,):
            raise InvalidInput(f"Pool {pool.name!r} reserves {span!r}. Give a list of [lo, hi] ranges.")
        lo = number("start of a reserved range", span[0])
        return lo, number("end of a reserved range", span[1], lo)

    return Pool(
        pool.name,
        capacity=None if pool.capacity is None else number("capacity", pool.capacity),
        base=number("base", pool.base),
        alignment=number("alignment", pool.alignment, 1),
        read_only=bool(pool.read_only),
        targets=None if pool.targets is None else name_tuple(pool.targets, f"targets of pool {pool.name!r}"),
        reserved=tuple(map(reserved, pool.reserved)),
        cost=None if pool.cost is None else number("cost", pool.cost),
        backing=pool.backing,
        direct=bool(pool.direct),
        prefetch=number("prefetch", pool.prefetch),
    )


def capacity_of(pool: Pool) -> int:
    return UNLIMITED if pool.capacity is None else pool.capacity


def pool_costs(pools: Sequence[Pool]) -> tuple[int, ...]:
    """Return each pool's cost, which by default is its position among the pools of its kind."""
    return tuple(
        sum(other.read_only == pool.read_only for other in pools[:index]) if pool.cost is None else pool.cost
        for index, pool in enumerate(pools)
    )


def candidate_pools(columns: Columns, pools: Sequence[Pool]) -> Bools:
    """Return a table, by buffer and pool, of whether the buffer may go there."""
    flash = np.array([pool.read_only for pool in pools])
    candidates: Bools = columns.read_only[:, None] == flash
    if not flash.any():
        candidates[:] = True
    known: dict[tuple[object, ...], list[bool]] = {}
    for row in sorted({*columns.pools, *columns.targets, *columns.usage}):
        listed, users = columns.pools.get(row), columns.targets.get(row)
        key = bool(columns.read_only[row]), listed, users, row in columns.usage
        if key not in known:
            known[key] = _candidates_of(row, columns, pools)
        candidates[row] = known[key]
    if len(pools) > 1:
        _check_pins_have_one_pool(columns, candidates)
    return frozen(candidates)


def _candidates_of(row: int, columns: Columns, pools: Sequence[Pool]) -> list[bool]:
    listed, users = columns.pools.get(row), set(columns.targets.get(row, ()))
    for name in listed or ():
        if all(pool.name != name for pool in pools):
            raise InvalidInput(
                f"Buffer {columns.name(row)!r} names the unknown pool {name!r}. "
                f"Use one of {[pool.name for pool in pools]}.",
                buffer=row,
            )
    usable = [
        pool
        for pool in pools
        if (pool.targets is None or users.issubset(pool.targets))
        and (listed is None or pool.name in listed)
        and (columns.read_only[row] or not pool.read_only)
    ]
    if row in columns.usage:
        # The backing pool is where such a buffer waits. It is used there only if it names no backed pool.
        named = [
            pool for pool in pools if pool.backing is not None and (listed is None or pool.name in listed)
        ]
        usable = [pool for pool in usable if pool in named or not named]
    if listed is None:
        usable = [pool for pool in usable if pool.read_only] or usable
    return [pool in usable for pool in pools]


def _check_pins_have_one_pool(columns: Columns, candidates: Bools) -> None:
    pinned = np.flatnonzero(columns.offset != NONE)
    for row in pinned[candidates[pinned].sum(axis=1) > 1].tolist():
        raise InvalidInput(
            f"Buffer {columns.name(row)!r} is pinned, but could go to several pools. Name one in `pools`.",
            buffer=row,
        )
