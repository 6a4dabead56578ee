"""Defines `Buffer`, and `Columns`, which stores all of a problem's buffers as checked arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.usage import Usage, checked_steps

MAX_BUFFERS = 20_000_000


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A record is a frozen value whose fields are also its keys in a JSON file."""


class Gap(Record, frozen=True, repr_omit_defaults=True):
    """During each of its `gaps`, a buffer holds nothing, or only the byte range `keep`."""

    start: int
    stop: int
    keep: tuple[int, int] | None = None


class Buffer(Record, frozen=True, repr_omit_defaults=True):
    """A buffer is `size` bytes. The lifetimes of buffers are the steps `[start, stop)`, or all steps."""

    name: str
    size: int
    start: int | None = None
    stop: int | None = None
    alignment: int = 1
    """The address, which is the pool's base plus the offset, must be a multiple of this."""
    read_only: bool = False
    """A read-only buffer shares no byte with anything, and prefers read-only pools."""
    pools: Sequence[str] | None = None
    """The buffer must go to one of the pools with these names."""
    targets: Sequence[str] | None = None
    """These processors use the buffer, so all of them must reach its pool."""
    offset: int | None = None
    """This pins the buffer at that offset."""
    weight: int | None = None
    """Placing the buffer costs its weight times its pool's cost. The default weight is the size."""
    gaps: Sequence[Gap] = ()
    hint: int | None = None
    """The planner may start from this offset, but need not keep it."""
    group: str | None = None
    """Reports and pictures add up the buffers of one group. It has no effect on the plan."""
    uses: Sequence[int] | None = None
    """These steps touch the buffer, in place of `start` and `stop`. Between them it may leave its pool."""
    writes: Sequence[int] = ()
    """These of the uses change the contents. So does the first use, unless the buffer starts slow."""
    starts_slow: bool = False
    """The contents are in the backing pool from the start. `read_only` implies this."""
    ends_slow: bool = False
    """The last contents must reach the backing pool."""


def whole_number(value: Any, what: str, *, buffer: int | None = None) -> int:
    """Return `value` as an int that fits in 64 bits. `what` names it in the error."""
    try:
        is_whole_float = isinstance(value, float | np.floating) and float(value).is_integer()
        number = int(value) if is_whole_float else operator.index(value)
    except TypeError:
        raise InvalidInput(f"{what} is {value!r}. Give a whole number.", buffer=buffer) from None
    if not MIN_STEP <= number <= MAX_STEP:
        raise InvalidInput(f"{what} does not fit in 64 bits. Check its unit.", buffer=buffer)
    return number


def name_tuple(names: Iterable[str], what: str, *, buffer: int | None = None) -> tuple[str, ...]:
    """Return `names` as a tuple. A bare string is refused, since it would count as a list of letters."""
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (None,)
    if not all(isinstance(name, str) for name in listed):
        raise InvalidInput(f"{what} is {names!r}. Give a list of names.", buffer=buffer)
    return cast(tuple[str, ...], listed)


@dataclass(frozen=True, eq=False)
class Columns:
    """This table has one row per buffer. Its arrays are read-only, and rare fields are maps by row."""

    start: Ints
    stop: Ints
    size: Ints
    alignment: Ints
    offset: Ints  # the pin, or NONE
    hint: Ints  # or NONE
    weight: Ints
    read_only: Bools
    given_names: Sequence[str] | None = None
    groups: Sequence[str | None] | None = None  # by row, or None if no buffer has a group
    gaps: Mapping[int, Sequence[Gap]] = field(default_factory=dict)
    pools: Mapping[int, Sequence[str]] = field(default_factory=dict)
    targets: Mapping[int, Sequence[str]] = field(default_factory=dict)
    usage: Mapping[int, Usage] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def names(self) -> Sequence[str]:
        """Return the names. Row numbers stand in for missing ones, and become strings only on demand."""
        return tuple(map(str, range(len(self)))) if self.given_names is None else self.given_names

    def name(self, row: int) -> str:
        return str(row) if self.given_names is None else self.given_names[row]

    def group(self, row: int) -> str | None:
        return None if self.groups is None else self.groups[row]

    def arguments(self) -> dict[str, Any]:
        """Return the arguments with which `make_columns` makes these columns again."""
        stored = {key: value for key, value in vars(self).items() if key != "given_names"}
        return stored | {"names": self.given_names}

    def take(self, rows: Ints) -> Columns:
        """Return the columns of these rows alone. The buffers keep their names."""
        listed, kept = rows.tolist(), self.arguments()
        for key, column in kept.items():
            if isinstance(column, np.ndarray):
                kept[key] = column[rows]
            elif isinstance(column, Mapping) and column:
                kept[key] = {new: column[row] for new, row in enumerate(listed) if row in column}
        kept["names"] = [self.name(row) for row in listed]
        kept["groups"] = self.groups and [self.groups[row] for row in listed]
        return make_columns(**kept)

    def to_buffers(self) -> tuple[Buffer, ...]:
        arrays = self.size, self.start, self.stop, self.alignment, self.read_only
        rows = zip(*(a.tolist() for a in (*arrays, self.offset, self.weight, self.hint)), strict=True)
        return tuple(
            Buffer(
                self.name(row),
                size,
                start=None if (start, stop) == (MIN_STEP, MAX_STEP) or row in self.usage else start,
                stop=None if (start, stop) == (MIN_STEP, MAX_STEP) or row in self.usage else stop,
                alignment=alignment,
                read_only=read_only,
                pools=self.pools.get(row),
                targets=self.targets.get(row),
                offset=None if offset == NONE else offset,
                weight=None if weight == size else weight,
                gaps=self.gaps.get(row, ()),
                hint=None if hint == NONE else hint,
                group=self.group(row),
                **(self.usage[row]._asdict() if row in self.usage else {}),
            )
            for row, (size, start, stop, alignment, read_only, offset, weight, hint) in enumerate(rows)
        )


def columns_from_buffers(buffers: Sequence[Buffer]) -> Columns:
    usage = {}
    for row, buffer in enumerate(buffers):
        if not isinstance(buffer, Buffer):
            raise InvalidInput(f"Buffer {row} is {buffer!r}. Give a memplan.Buffer.", buffer=row)
        if (buffer.start is None) != (buffer.stop is None):
            raise InvalidInput(
                f"Buffer {buffer.name!r} has only one of start and stop. "
                "Give both, or neither if it is live throughout.",
                buffer=row,
            )
        if buffer.offset == NONE:
            raise InvalidInput(
                f"Buffer {buffer.name!r} is pinned at offset -1. Give 0 or more, or leave it out.", buffer=row
            )
        if buffer.uses is not None or buffer.starts_slow or buffer.ends_slow or len(buffer.writes):
            usage[row] = _checked_usage(buffer, row)
    start = [MIN_STEP if b.start is None else b.start for b in buffers]
    stop = [MAX_STEP if b.stop is None else b.stop for b in buffers]
    for row, each in usage.items():
        start[row], stop[row] = each.lifetime
    return make_columns(
        names=[b.name for b in buffers],
        groups=[b.group for b in buffers],
        size=[b.size for b in buffers],
        start=start,
        stop=stop,
        alignment=[b.alignment for b in buffers],
        offset=[NONE if b.offset is None else b.offset for b in buffers],
        hint=[NONE if b.hint is None else b.hint for b in buffers],
        weight=[b.size if b.weight is None else b.weight for b in buffers],
        read_only=[b.read_only for b in buffers],
        gaps={row: b.gaps for row, b in enumerate(buffers) if b.gaps},
        pools={row: b.pools for row, b in enumerate(buffers) if b.pools is not None},
        targets={row: b.targets for row, b in enumerate(buffers) if b.targets is not None},
        usage=usage,
    )


def _checked_usage(buffer: Buffer, row: int) -> Usage:
    uses = checked_steps(() if buffer.uses is None else buffer.uses, "uses", buffer.name, row)
    writes = checked_steps(buffer.writes, "writes", buffer.name, row)
    if not uses:
        fault = "has no uses. List the steps that touch it, or leave out all that describes its moves."
    elif strays := set(writes).difference(uses):
        fault = f"is written at step {min(strays)}, which is not among its uses. Add it to them."
    elif buffer.read_only and writes:
        fault = "is read-only, but has writes. Drop one of the two."
    elif buffer.gaps or (buffer.start, buffer.stop) not in ((None, None), (uses[0], uses[-1] + 1)):
        fault = "has uses, from which its lifetime follows. Leave out start, stop and gaps."
    else:
        return Usage(uses, writes, bool(buffer.starts_slow or buffer.read_only), bool(buffer.ends_slow))
    raise InvalidInput(f"Buffer {buffer.name!r} {fault}", buffer=row)


def make_columns(
    *,
    start: ArrayLike,
    stop: ArrayLike,
    size: ArrayLike,
    alignment: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    hint: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    read_only: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    groups: Sequence[str | None] | None = None,
    gaps: Mapping[int, Sequence[Gap]] | None = None,
    pools: Mapping[int, Sequence[str]] | None = None,
    targets: Mapping[int, Sequence[str]] | None = None,
    usage: Mapping[int, Usage] | None = None,
) -> Columns:
    """Copy the arrays into columns, and raise `InvalidInput` for the first value that is wrong."""
    count = np.size(size)
    if count > MAX_BUFFERS:
        raise InvalidInput(f"{count:,} buffers are past the limit of {MAX_BUFFERS:,}. Split the problem.")
    given_names = None if names is None else _checked_names(names, count)

    def label(row: int) -> str:
        return f"buffer {str(row) if given_names is None else given_names[row]!r}"

    def column(what: str, values: ArrayLike | None, default: int = 0) -> Ints:
        if values is None:
            return frozen(np.full(count, default, np.int64))
        return frozen(_whole_numbers(values, what, count, label))

    def name_lists(what: str, lists: Mapping[int, Sequence[str]] | None) -> dict[int, tuple[str, ...]]:
        rows = (lists or {}).items()
        return {row: name_tuple(given, f"{what} of {label(row)}", buffer=row) for row, given in rows}

    for row in gaps or ():
        if not isinstance(row, Integral) or not 0 <= int(row) < count:
            raise InvalidInput(f"gaps has the key {row!r}. Give a buffer's row, from 0 to {count - 1}.")
    sizes = column("size", size)
    columns = Columns(
        start=column("start", start),
        stop=column("stop", stop),
        size=sizes,
        alignment=column("alignment", alignment, 1),
        offset=column("offset", offset, NONE),
        hint=column("hint", hint, NONE),
        weight=sizes if weight is None else column("weight", weight),
        read_only=frozen(column("read_only", read_only) != 0),
        given_names=given_names,
        groups=None if groups is None else _checked_groups(groups, count, label),
        gaps={row: _sorted_gaps(spans, row, label(row)) for row, spans in (gaps or {}).items() if spans},
        pools=name_lists("pools", pools),
        targets=name_lists("targets", targets),
        usage=dict(usage or {}),
    )
    _check_rows(columns)
    for row in columns.gaps:
        _check_gaps(columns, row)
    return columns


def frozen(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Make `array` read-only and return it."""
    array.flags.writeable = False
    return array


def _whole_numbers(values: ArrayLike, what: str, count: int, label: Callable[[int], str]) -> Ints:
    array = np.asarray(values)
    if array.shape != (count,):
        raise InvalidInput(f"{what} has shape {array.shape}. Give a flat array, one value per buffer.")
    if np.can_cast(array.dtype, np.int64):
        return array.astype(np.int64)
    # Go back to the given values: NumPy may have rounded a mixed list to floats.
    given = enumerate(np.asarray(values, dtype=object))
    return np.array(
        [whole_number(v, f"The {what} of {label(row)}", buffer=row) for row, v in given], np.int64
    )


def _checked_names(names: Sequence[str], count: int) -> tuple[str, ...]:
    names = tuple(names.tolist() if isinstance(names, np.ndarray) else names)
    if len(names) != count:
        raise InvalidInput(f"There are {len(names)} names for {count} buffers. Give one each.")
    if set(map(type, names)) <= {str} and len(set(names)) == count:
        return names
    seen: set[str] = set()
    for row, name in enumerate(names):
        if not isinstance(name, str):
            raise InvalidInput(f"Buffer {row} is named {name!r}. Give a string.", buffer=row)
        if name in seen:
            raise InvalidInput(f"The name {name!r} is repeated. Give each buffer its own.", buffer=row)
        seen.add(name)
    return names


def _checked_groups(
    groups: Sequence[str | None], count: int, label: Callable[[int], str]
) -> tuple[str | None, ...] | None:
    """Return the groups as a tuple, or None if there are none. An empty name means no group."""
    if isinstance(groups, str | Mapping) or not isinstance(groups, Sized) or len(groups) != count:
        raise InvalidInput(f"groups must have {count} entries. Give a name or None for each buffer.")
    listed = groups.tolist() if isinstance(groups, np.ndarray) else groups
    if not set(map(type, listed)) <= {str, type(None)}:
        for row, group in enumerate(listed):
            if not isinstance(group, str | None):
                raise InvalidInput(f"The group of {label(row)} is {group!r}. Give a string.", buffer=row)
    return tuple(group or None for group in listed) if any(listed) else None


def _check_rows(columns: Columns) -> None:
    faults = {
        "has size {size}. Give it in bytes, 0 or more.": columns.size < 0,
        "is never live: start={start}, stop={stop}. The stop is exclusive; if your ends are inclusive, "
        "add 1 to every stop.": columns.stop <= columns.start,
        "has alignment {alignment}. Give 1 or more.": columns.alignment < 1,
        "is pinned at offset {offset}. Give 0 or more, or leave it out.": columns.offset < NONE,
        "has hint {hint}. Give 0 or more, or leave it out.": columns.hint < NONE,
        "has weight {weight}. Give 0 or more.": columns.weight < 0,
    }
    for message, rows in faults.items():
        if np.count_nonzero(rows):
            row = int(rows.argmax())
            values = {key: a[row] for key, a in vars(columns).items() if isinstance(a, np.ndarray)}
            raise InvalidInput(f"Buffer {columns.name(row)!r} {message.format(**values)}", buffer=row)


def _sorted_gaps(gaps: Iterable[Gap], row: int, label: str) -> tuple[Gap, ...]:
    def number(value: int) -> int:
        return whole_number(value, f"A value in the gaps of {label}", buffer=row)

    def checked(gap: object) -> Gap:
        if not isinstance(gap, Gap) or (gap.keep is not None and np.shape(gap.keep) != (2,)):
            raise InvalidInput(f"The gaps of {label} are {gaps!r}. Give a list of memplan.Gap.", buffer=row)
        keep = None if gap.keep is None else (number(gap.keep[0]), number(gap.keep[1]))
        return Gap(number(gap.start), number(gap.stop), keep)

    return tuple(
        sorted(map(checked, gaps if isinstance(gaps, Iterable) else [None]), key=lambda gap: gap.start)
    )


def _check_gaps(columns: Columns, row: int) -> None:
    def fault(gap: Gap, message: str) -> InvalidInput:
        name = columns.name(row)
        return InvalidInput(f"The gap [{gap.start}, {gap.stop}) of buffer {name!r} {message}", buffer=row)

    start, stop, size = int(columns.start[row]), int(columns.stop[row]), int(columns.size[row])
    for gap in columns.gaps[row]:
        if gap.stop <= gap.start:
            raise fault(gap, "is empty. The stop is exclusive; if your ends are inclusive, add 1.")
        if gap.start < start or gap.stop > stop:
            raise fault(gap, f"lies outside its lifetime. Keep it within [{start}, {stop}).")
        if gap.keep and not 0 <= gap.keep[0] <= gap.keep[1] <= size:
            raise fault(gap, f"keeps bytes {list(gap.keep)}. Give a range within its {size} bytes.")
    for earlier, gap in pairwise(columns.gaps[row]):
        if gap.start < earlier.stop:
            raise fault(gap, f"overlaps the gap [{earlier.start}, {earlier.stop}). Merge or shorten them.")
