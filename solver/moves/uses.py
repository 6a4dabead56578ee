"""Restates one backed pool as a table of uses, which is all that the engines for moves see.

A gap is the time between two uses of a buffer. The only choices are which gaps to keep in the pool, and
at which offsets: holding a buffer for any longer than its uses and kept gaps need can save no traffic.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.heuristics.intervals import group_starts, merged_ranges
from memplan.heuristics.jit import inline_kernel
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.pools import capacity_of
from memplan.solver.model.problem import MAX_BYTES, Problem
from memplan.solver.model.usage import Usage

CLEAN = 0
"""Contents of this version cost no store: the backing pool has them already, or must get them anyway."""


class Uses(NamedTuple):
    """This table has a row for each use, by buffer and then by time. Gap `u` follows use `u`.

    A buffer that never moves has one long use. Times are positions in the pool's list of steps.
    """

    row: Ints  # the buffer's row in the problem
    begin: Ints  # from here, the use needs its bytes; that includes the time for a prefetch
    end: Ints
    until: Ints  # the gap lasts from `end` to here
    size: Ints
    padded: Ints  # the size, rounded up to the alignment that all buffers share
    alignment: Ints
    phase: Ints  # the least offset that is aligned
    pin: Ints
    reload: Ints  # the bytes to load if the gap is evicted; 0 after a buffer's last use
    version: Ints  # the gaps between two writes have one version, and share one store
    optional: Bools  # the use may be served directly from the backing pool
    tied: Bools  # the gap is too short for a prefetch, so the next use is direct unless it is kept
    store: Ints  # by version: the bytes to store if any of its gaps is evicted
    first_use: Ints  # by buffer's row, and one more
    first_rival: Ints  # by buffer's row, and one more: where its entries in `rivals` begin
    rivals: Ints  # the rows of the buffers that each buffer conflicts with
    reserved: Ints  # ascending ranges
    capacity: int


class Layout(NamedTuple):
    """A layout is a plan for one pool. Both ends of a kept gap are resident, at one offset."""

    keep: Bools  # by gap
    offset: Ints  # by use; NONE for a direct one


class Scratchpad(NamedTuple):
    """This is a backed pool, restated."""

    problem: Problem
    pool: int  # its position in the problem's pools
    uses: Uses
    steps: Ints  # by time: the user's step
    room: int  # the padded sizes that are resident at one time add up to this at most
    compulsory: int  # the first loads and last stores, which no plan avoids

    @property
    def unit(self) -> int:
        """All traffic is a multiple of this."""
        return int(np.gcd.reduce(self.uses.size))

    def load(self, keep: Bools) -> Ints:
        """Return the padded bytes that are resident at each time, if just these gaps are kept."""
        uses, change = self.uses, np.zeros(len(self.steps), np.int64)
        held = uses.padded * resident(uses, keep)
        np.add.at(change, uses.begin, held)
        np.subtract.at(change, np.where(keep, uses.until, uses.end), held)
        return change.cumsum()


def resident(uses: Uses, keep: Bools) -> Bools:
    """Mark the uses that must be in the pool if these gaps are kept."""
    marked: Bools = keep | np.roll(keep, 1) | ~uses.optional
    return marked


def forced_gaps(uses: Uses) -> Bools:
    """Mark the gaps that every plan keeps."""
    return uses.tied & ~uses.optional


def traffic(uses: Uses, keep: Bools) -> int:
    """Count the bytes that the evicted gaps move. The compulsory traffic comes on top."""
    evicted = (uses.reload > 0) & ~keep
    stored = np.zeros(len(uses.store), np.bool_)
    stored[uses.version[evicted]] = True
    return int(uses.reload[evicted].sum() + uses.store[stored].sum())


def runs(keep: Bools, present: Bools) -> tuple[Ints, Ints]:
    """Return the first and the last use of each segment. `present` marks the uses that are resident."""
    return np.flatnonzero(~np.roll(keep, 1) & present), np.flatnonzero(~keep & present)


def spread(uses: Uses, keep: Bools, offsets: Ints) -> tuple[Ints, Ints]:
    """Turn offsets that start with one for each segment into offsets by use. Also return those left over."""
    present, offset = resident(uses, keep), np.full(len(keep), NONE)
    head, tail = runs(keep, present)
    offset[present] = np.repeat(offsets[: len(head)], tail - head + 1)
    return offset, offsets[len(head) :]


@inline_kernel
def lowest_allowed(uses: Uses, offset: Ints, use: int, least: int) -> int:
    """Find the lowest offset from `least` up that suits the use's alignment, pin, conflicts and pool."""
    size, row = uses.size[use], uses.row[use]
    while True:
        if uses.alignment[use] > 1:
            least += (uses.phase[use] - least) % uses.alignment[use]
        at = least
        for index in range(len(uses.reserved)):
            if uses.reserved[index, 0] < least + size:
                least = max(least, uses.reserved[index, 1])
        for entry in range(uses.first_rival[row], uses.first_rival[row + 1]):
            rival = uses.rivals[entry]
            for other in range(uses.first_use[rival], uses.first_use[rival + 1]):
                taken = max(offset[other], uses.pin[other])
                if NONE < taken < least + size:
                    least = max(least, taken + uses.size[other])
        if NONE < uses.pin[use] < least:
            return UNLIMITED
        least = max(least, uses.pin[use])
        if least == at:
            return at


def scratchpad(problem: Problem, index: int, rows: Ints) -> Scratchpad:
    """Restate the pool at this position. `rows` are the buffers, none empty, that have no other pool."""
    columns, pool = problem.columns, problem.pools[index]
    stated = [columns.usage.get(row) or Usage((0,)) for row in rows.tolist()]
    counts = np.array([len(each.uses) for each in stated])
    row, step = np.repeat(rows, counts), np.fromiter(chain.from_iterable(u.uses for u in stated), np.int64)
    size, last = problem.size[row], np.diff(row, append=-1) != 0
    if size.sum(dtype=float) > MAX_BYTES / 2:
        raise InvalidInput("The sizes of all uses add up to more than 2^60 bytes. Check their unit.")
    first, moves = np.roll(last, 1), np.repeat([each in columns.usage for each in rows.tolist()], counts)
    starts_slow = np.repeat([each.starts_slow for each in stated], counts)
    ends_slow = np.repeat([each.ends_slow for each in stated], counts)

    begin, end = np.where(first & ~starts_slow, step, step - pool.prefetch), step + 1
    too_soon = ~first & (begin < np.roll(end, 1))
    begin[too_soon] = np.roll(end, 1)[too_soon]
    begin[~moves] = np.where(columns.read_only, MIN_STEP, columns.start)[row[~moves]]
    end[~moves] = np.where(columns.read_only, MAX_STEP, columns.stop)[row[~moves]]
    steps, times = np.unique(np.r_[begin, end], return_inverse=True)
    begin, end = np.split(times, 2)

    writes = _written(stated) | (first & ~starts_slow)
    version, store, final_stores = _versions(writes, size, counts, ends_slow)
    alignment = problem.alignment_in(index)[row]
    shared = int(np.gcd.reduce(alignment))
    reserved = np.array(merged_ranges(pool.reserved), np.int64).reshape(-1, 2)
    # No plan needs more than all uses stacked above the highest pin or reserved range.
    enough = int((size + alignment).sum(dtype=object))
    enough += int(max((columns.offset[row] + size).max(), reserved.max(initial=0)))
    capacity = min(capacity_of(pool) // pool.alignment * pool.alignment, enough)
    pairs = problem.resolved_rules.conflicts[:, :, 0]
    pairs = np.unique(np.r_[pairs, pairs[:, ::-1]], axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    uses = Uses(
        row=row,
        begin=begin,
        end=end,
        until=np.where(last, end, np.roll(begin, -1)),
        size=size,
        padded=size + -size % shared,
        alignment=alignment,
        phase=-pool.base % alignment,
        pin=columns.offset[row],
        reload=size * ~last,
        version=version,
        optional=moves & np.repeat(_may_go_direct(problem, index, rows), counts),
        tied=np.roll(too_soon, -1),
        store=store,
        first_use=group_starts(row, len(problem)),
        first_rival=group_starts(pairs[:, 0], len(problem)),
        rivals=pairs[:, 1].copy(),
        reserved=reserved,
        capacity=capacity,
    )
    compulsory = int(size[first & starts_slow].sum()) + final_stores
    return Scratchpad(problem, index, uses, steps, _room(uses, shared, pool.base), compulsory)


def _written(stated: list[Usage]) -> Bools:
    marks = (map(set(each.writes).__contains__, each.uses) for each in stated)
    return np.fromiter(chain.from_iterable(marks), np.bool_)


def _versions(writes: Bools, size: Ints, counts: Ints, ends_slow: Bools) -> tuple[Ints, Ints, int]:
    """Return each use's version, each version's store, and the bytes of the stores that `ends_slow` asks."""
    latest, stops = writes.cumsum(), counts.cumsum()
    unwritten = latest == np.repeat((latest - writes)[stops - counts], counts)
    final = ends_slow & (latest == np.repeat(latest[stops - 1], counts))
    return np.where(unwritten | final, CLEAN, latest), np.r_[0, size[writes]], int(size[writes & final].sum())


def _may_go_direct(problem: Problem, index: int, rows: Ints) -> list[bool]:
    """Tell, for each buffer, whether the pool is `direct` and all its processors reach the backing pool."""
    pool, users = problem.pools[index], problem.columns.targets
    reach = next(other.targets for other in problem.pools if other.name == pool.backing)
    return [pool.direct and (reach is None or {*users.get(row, ())} <= {*reach}) for row in rows.tolist()]


def _room(uses: Uses, alignment: int, base: int) -> int:
    """Count the bytes of the aligned slots whose first byte is usable. A buffer fills whole slots."""

    def slots_below(offset: int) -> int:
        return -((-base % alignment - min(offset, uses.capacity)) // alignment)

    taken = sum(slots_below(hi) - slots_below(lo) for lo, hi in uses.reserved.tolist())
    return (slots_below(uses.capacity) - taken) * alignment
