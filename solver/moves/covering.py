"""Chooses gaps without regard to addresses, and bounds the traffic from below.

At each time, the bytes that are evicted must cover the excess of the load over the pool's room.
"""

import heapq
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Bools, Floats, Ints
from memplan.heuristics.jit import kernel
from memplan.solver.moves.uses import CLEAN, Scratchpad, Uses, forced_gaps

_PRICE_SCALE = 1 << 48


class Covering(NamedTuple):
    """Each overloaded time is a row. A use covers the rows `[begin, end)`, and its gap `[end, until)`."""

    excess: Ints  # by row
    begin: Ints  # by use
    end: Ints
    until: Ints
    gaps: Ints  # those whose eviction can help
    direct: Ints  # the uses that can help by leaving the pool


def covering(pad: Scratchpad) -> Covering:
    uses = pad.uses
    excess = pad.load(uses.reload > 0) - pad.room
    times = np.flatnonzero(excess > 0)
    begin, end, until = (np.searchsorted(times, each) for each in (uses.begin, uses.end, uses.until))
    has_gap = (uses.reload > 0) | (np.roll(uses.reload, 1) > 0)
    direct = uses.optional & has_gap & (begin < end)
    # A tied gap is evicted only if the later uses that are tied to it leave the pool too.
    helps = (end < until) | direct | np.roll(direct, -1) | uses.tied | np.roll(uses.tied, 1)
    gaps = (uses.reload > 0) & helps & ~forced_gaps(uses)
    return Covering(excess[times], begin, end, until, np.flatnonzero(gaps), np.flatnonzero(direct))


def bound_from_prices(pad: Scratchpad, cover: Covering, prices: Floats) -> int:
    """Turn any price per byte of each row into a bound on the avoidable traffic, in exact integers.

    This is the Lagrangian bound: the excess is charged at these prices, and each buffer by itself takes
    the choice that earns most by freeing rows. Poor or inexact prices only give a weaker bound.
    """
    uses = pad.uses
    price = np.array([int(each * _PRICE_SCALE) for each in np.nan_to_num(prices).clip(0, 1e6)], object)
    total = np.r_[np.zeros(1, object), price.cumsum()]
    earned = np.zeros(len(uses.size), object)
    earned[cover.direct] = ((total[cover.end] - total[cover.begin]) * uses.padded)[cover.direct]
    evicting = (
        uses.reload.astype(object) * _PRICE_SCALE - (total[cover.until] - total[cover.end]) * uses.padded
    )
    scaled = (price * cover.excess).sum() + _least_net_cost(uses, evicting.tolist(), earned.tolist())
    return max(0, -(-int(scaled) // (_PRICE_SCALE * pad.unit)) * pad.unit)


def _least_net_cost(uses: Uses, evicting: list[int], earned: list[int]) -> int:
    """Choose the gaps by dynamic programming. A use earns only if the gaps on both its sides are evicted.

    The three states are: the last gap was evicted; it was kept, and its version has been stored; it was
    kept, and its version has not. Costs are relative to the start of the buffer.
    """
    total, version = 0, None
    evicted = stored = unstored = 0
    stores = [store * _PRICE_SCALE for store in uses.store.tolist()]
    columns = uses.version.tolist(), (uses.reload > 0).tolist(), forced_gaps(uses).tolist()
    for cost, earning, current, is_gap, is_forced in zip(evicting, earned, *columns, strict=True):
        if not is_gap:
            total += min(evicted - earning, stored, unstored)
            evicted, stored, unstored, version = 0, 0, 0, None
            continue
        store = stores[current]
        if current in (version, CLEAN):
            leaving = min(evicted - earning, stored, unstored + store)
            stored = min(stored, evicted)
        else:
            leaving = min(evicted - earning, stored, unstored) + store
            unstored = min(evicted, stored, unstored)
            stored = unstored + store
        evicted, version = stored if is_forced else leaving + cost, current
    return total


def bound_by_furthest_use(pad: Scratchpad) -> int:
    """Bound the avoidable traffic by the fewest loads plus the fewest stores, if buffers could be cut up.

    No plan has fewer of either, although the two least counts may come from different choices of gaps.
    """
    uses = pad.uses
    # A direct use needs no room. Counting just the gaps of such a buffer keeps the bound valid.
    gaps = np.flatnonzero(uses.reload)
    loads = _least_evicted(pad, gaps, gaps, ~uses.optional)
    # A version escapes its store only by staying from its first gap to its last, through the uses between.
    is_dirty = (uses.reload > 0) & (uses.version != CLEAN)
    is_between = is_dirty & np.roll(is_dirty, 1) & (uses.version == np.roll(uses.version, 1))
    first, last = np.flatnonzero(is_dirty & ~is_between), np.flatnonzero(is_dirty & ~np.roll(is_between, -1))
    return loads + _least_evicted(pad, first, last, ~uses.optional & ~is_between)


def _least_evicted(pad: Scratchpad, first: Ints, last: Ints, present: Bools) -> int:
    """Count the bytes that cannot stay from each gap in `first` to that in `last`, beside the uses `present`.

    With single bytes, evicting those whose next use is furthest away is best (Belady, 1966).
    """
    uses, change = pad.uses, np.zeros(len(pad.steps), np.int64)
    np.add.at(change, uses.begin, uses.size * present)
    np.subtract.at(change, uses.end, uses.size * present)
    start, stop = uses.end[first], uses.until[last]
    order = np.argsort(start, kind="stable")
    order = order[(start < stop)[order]]
    evicted = _evict_furthest(start[order], stop[order], uses.size[first][order], pad.room - change.cumsum())
    return -(-evicted // pad.unit) * pad.unit


@kernel
def _evict_furthest(start: Ints, stop: Ints, size: Ints, free: Ints) -> int:
    """Return the bytes evicted. `size` is overwritten with what stays of each gap."""
    ending = np.zeros(len(free), np.int64)
    heap = [(np.int64(0), np.int64(0)) for _ in range(0)]
    held = evicted = gap = 0
    for time in range(len(free)):
        held -= ending[time]
        while gap < len(start) and start[gap] == time:
            heapq.heappush(heap, (-stop[gap], np.int64(gap)))
            held += size[gap]
            ending[stop[gap]] += size[gap]
            gap += 1
        while held > max(free[time], 0):
            victim = heap[0][1]
            taken = min(size[victim], held - max(free[time], 0))
            size[victim] -= taken
            ending[stop[victim]] -= taken
            held, evicted = held - taken, evicted + taken
            if size[victim] == 0:
                heapq.heappop(heap)
    return evicted


def rounded(pad: Scratchpad, evicted: Floats) -> Bools:
    """Keep gaps for as long as the load fits, starting with those that `evicted` gives the least share."""
    uses = pad.uses
    order = np.lexsort((uses.until - uses.end, -uses.size, evicted.round(6)))
    keep = forced_gaps(uses)
    _keep_in_order(uses, order[uses.reload[order] > 0], pad.room - pad.load(keep), keep)
    return keep


@kernel
def _keep_in_order(uses: Uses, order: Ints, free: Ints, keep: Bools) -> None:
    for gap in order:
        head = gap
        while uses.tied[head - 1] and not keep[head - 1]:
            head -= 1
        start = uses.begin[head] if uses.optional[head] and not keep[head - 1] else uses.end[head]
        stop = uses.end[gap + 1] if uses.optional[gap] and not keep[gap + 1] else uses.until[gap]
        time = start
        while time < stop and free[time] >= uses.padded[gap]:
            time += 1
        if time == stop and not keep[gap]:
            free[start:stop] -= uses.padded[gap]
            keep[head : gap + 1] = True
