"""Places the uses in order of time, as an online allocator would, and evicts whatever is in the way."""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Floats, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.solver.budget import SolveContext
from memplan.solver.moves.uses import Layout, Scratchpad, Uses, lowest_allowed

# The choice of victims. The last takes the run of neighbours that frees enough at the least price.
LEAST_RECENT, FURTHEST, CHEAPEST_RUN = range(3)
# The choice of a hole. The last is best fit, against whichever neighbour stays longer.
FIRST_FIT, BEST_FIT, BESIDE_LONGER = range(3)

_WORK_PER_SLICE = 50_000_000
_NEIGHBOURS = 2_048  # Among more resident buffers than this, only so many are looked at for each use.
_COUNT, _PLACED, _ENDED, _ROVER, _WORK = range(5)


class Policy(NamedTuple):
    victims: int
    fit: int
    worth: Floats  # by gap: a factor on the price of evicting it; at 0, it is evicted at once
    decay: Floats  # by time to the next use: another factor on that price
    leaves: Ints  # by use: when its segment is expected to end
    home: Ints  # by use: an offset to take if at all possible, or NONE


class _State(NamedTuple):
    keep: Bools  # by gap; for a resident buffer's current gap, this is set until it is evicted
    offset: Ints  # by use
    stored: Bools  # by version
    live: Ints  # the latest use of each resident buffer, by offset
    low: Ints  # by position in `live`: the offset
    high: Ints  # by position in `live`: the offset plus the size
    price: Floats  # by position in `live`
    by_begin: Ints
    by_end: Ints
    counters: Ints


def policy(pad: Scratchpad, victims: int, fit: int = FIRST_FIT, power: float = 1.0) -> Policy:
    """Make a policy without hindsight. A gap's price falls with this power of the time to its end."""
    count = len(pad.uses.size)
    decay = np.arange(1, len(pad.steps) + 1, dtype=np.float64) ** -power
    return Policy(victims, fit, np.ones(count), decay, pad.uses.until, np.full(count, NONE))


def sweep(uses: Uses, policy: Policy, context: SolveContext) -> Layout | None:
    """Run the allocator. It gives up if buffers that cannot leave block a use."""
    count = len(uses.size)
    state = _State(
        keep=np.zeros(count, np.bool_),
        offset=np.full(count, NONE),
        stored=np.zeros(len(uses.store), np.bool_),
        live=np.empty(count, np.int64),
        low=np.empty(count, np.int64),
        high=np.empty(count, np.int64),
        price=np.empty(count),
        by_begin=np.lexsort((-uses.size, uses.pin == NONE, uses.optional, uses.begin)),
        by_end=np.argsort(uses.end, kind="stable"),
        counters=np.zeros(5, np.int64),
    )
    context.budget.spend(300 * count)
    while state.counters[_PLACED] < count:
        state.counters[_WORK] = 0
        if not _sweep_slice(uses, policy, state):
            return None
        context.budget.spend(int(state.counters[_WORK]))
    return Layout(state.keep, state.offset)


@kernel
def _sweep_slice(uses: Uses, policy: Policy, state: _State) -> bool:
    counters, order = state.counters, state.by_begin
    while counters[_PLACED] < len(order) and counters[_WORK] < _WORK_PER_SLICE:
        first = stop = counters[_PLACED]
        now = uses.begin[order[first]]
        _release_ended(uses, policy, state, now)
        while stop < len(order) and uses.begin[order[stop]] == now:
            use, stop = order[stop], stop + 1
            if state.keep[use - 1]:
                state.offset[use], state.keep[use] = state.offset[use - 1], uses.reload[use] > 0
                state.live[_position(state, state.offset[use])] = use
        # If the step's own operands are in the way, they move. If that is not enough, everything does.
        at, attempt = first, 0
        while at < stop:
            use, at = order[at], at + 1
            if state.offset[use] != NONE or uses.tied[use - 1] or _place(uses, policy, state, use, attempt):
                continue
            if not uses.optional[use]:
                if attempt == 2:
                    return False
                at, attempt = first, attempt + 1
                _clear(uses, state, now, attempt == 2)
        counters[_PLACED] = stop
    return True


@inline_kernel
def _release_ended(uses: Uses, policy: Policy, state: _State, now: int) -> None:
    while uses.end[state.by_end[state.counters[_ENDED]]] <= now:
        use = state.by_end[state.counters[_ENDED]]
        state.counters[_ENDED] += 1
        if state.offset[use] != NONE and not (state.keep[use] and (policy.worth[use] or uses.tied[use])):
            position = _position(state, state.offset[use])
            _evict(uses, state, position, position + 1)


@inline_kernel
def _place(uses: Uses, policy: Policy, state: _State, use: int, attempt: int) -> bool:
    counters, home = state.counters, policy.home[use]
    if attempt == 0 and home != NONE and _take_home(uses, state, use, home):
        return True
    is_partial = policy.victims == CHEAPEST_RUN and attempt == 0 and counters[_COUNT] > _NEIGHBOURS
    first = 0
    if is_partial:  # The window rests at both ends, so that they are seen as often as the middle.
        first = counters[_ROVER] % (counters[_COUNT] + _NEIGHBOURS) - _NEIGHBOURS
        first = min(max(first, 0), counters[_COUNT] - _NEIGHBOURS)
    while True:
        last = min(first + _NEIGHBOURS, counters[_COUNT]) if is_partial else counters[_COUNT]
        counters[_WORK] += 100 + last - first
        offset = _find_hole(uses, policy, state, use, FIRST_FIT if attempt == 2 else policy.fit, first, last)
        if offset != NONE:
            _insert(uses, state, use, offset)
            return True
        counters[_WORK] += 12 * (last - first)
        counters[_ROVER] += _NEIGHBOURS // 8
        start, stop = _find_victims(uses, policy, state, use, first, last)
        if start != NONE:
            _evict(uses, state, start, stop)
        elif is_partial:
            is_partial, first = False, 0
        else:
            return False


@inline_kernel
def _take_home(uses: Uses, state: _State, use: int, home: int) -> bool:
    top = home + uses.size[use]
    if top > uses.capacity or lowest_allowed(uses, state.offset, use, home) != home:
        return False
    start = stop = _position(state, home)
    while stop < state.counters[_COUNT] and state.low[stop] < top:
        if not _may_leave(uses, state.live[stop], uses.begin[use]):
            return False
        stop += 1
    _evict(uses, state, start, stop)
    _insert(uses, state, use, home)
    return True


@inline_kernel
def _find_hole(uses: Uses, policy: Policy, state: _State, use: int, fit: int, first: int, last: int) -> int:
    """Choose an offset in one of the holes below the positions from `first` to `last`, inclusive."""
    size, count, best, narrowest = uses.size[use], state.counters[_COUNT], NONE, UNLIMITED + 1
    for position in range(first, last + 1):
        low = state.high[position - 1] if position else 0
        high = state.low[position] if position < count else uses.capacity
        if not size <= high - low < narrowest:
            continue
        offset = lowest_allowed(uses, state.offset, use, low)
        if offset + size > high:
            continue
        best, narrowest = offset, high - low
        if fit == FIRST_FIT:
            break
        if fit == BESIDE_LONGER:
            below = policy.leaves[state.live[position - 1]] if position else UNLIMITED
            above = policy.leaves[state.live[position]] if position < count else UNLIMITED
            upper = high - size - (high - size - offset) % uses.alignment[use]
            if above > below and lowest_allowed(uses, state.offset, use, upper) == upper:
                best = upper
    return best


@inline_kernel
def _find_victims(
    uses: Uses, policy: Policy, state: _State, use: int, first: int, last: int
) -> tuple[int, int]:
    """Choose the positions to evict. There are none if nothing helps, or if a direct use is cheaper."""
    now, size, start, stop, least = uses.begin[use], uses.size[use], NONE, NONE, np.inf
    if uses.optional[use]:
        if size > uses.capacity:
            return NONE, NONE
        if policy.victims == CHEAPEST_RUN:
            least = _price(uses, policy, state, use, now)
    for position in range(first, last):
        other = state.live[position]
        state.price[position] = (
            _price(uses, policy, state, other, now) if _may_leave(uses, other, now) else np.inf
        )
    for position in range(first, last):
        if state.price[position] >= least:
            continue
        if policy.victims != CHEAPEST_RUN:
            start, stop, least = position, position + 1, state.price[position]
            continue
        low, total = state.high[position - 1] if position else 0, 0.0
        top = lowest_allowed(uses, state.offset, use, low) + size
        for end in range(position, last):
            total += state.price[end]
            if total >= least:
                break
            if top <= (state.low[end + 1] if end + 1 < state.counters[_COUNT] else uses.capacity):
                start, stop, least = position, end + 1, total
                break
    return start, stop


@inline_kernel
def _price(uses: Uses, policy: Policy, state: _State, gap: int, now: int) -> float:
    if policy.victims != CHEAPEST_RUN:
        return float(uses.end[gap] if policy.victims == LEAST_RECENT else -uses.until[gap])
    version = uses.version[gap]
    moved = uses.reload[gap] + (0 if state.stored[version] else uses.store[version])
    return float(moved * policy.worth[gap] * policy.decay[uses.until[gap] - now])


@inline_kernel
def _may_leave(uses: Uses, use: int, now: int) -> bool:
    return bool(uses.end[use] <= now and not uses.tied[use])


@inline_kernel
def _clear(uses: Uses, state: _State, now: int, everything: bool) -> None:
    """Take out the uses that begin now, so that they are placed again. `everything` evicts the rest too."""
    for position in range(state.counters[_COUNT] - 1, -1, -1):
        use = state.live[position]
        if uses.begin[use] == now and not uses.tied[use - 1]:
            state.stored[uses.version[use - 1]] |= state.keep[use - 1]
            state.keep[use - 1], state.keep[use], state.offset[use] = False, False, NONE
            _evict(uses, state, position, position + 1)
        elif everything and _may_leave(uses, use, now):
            _evict(uses, state, position, position + 1)


@inline_kernel
def _position(state: _State, offset: int) -> int:
    """Find the first resident buffer that ends above `offset`."""
    low, high = 0, state.counters[_COUNT]
    while low < high:
        middle = (low + high) // 2
        if state.high[middle] <= offset:
            low = middle + 1
        else:
            high = middle
    return low


@inline_kernel
def _insert(uses: Uses, state: _State, use: int, offset: int) -> None:
    position, count = _position(state, offset), state.counters[_COUNT]
    for column in state.live, state.low, state.high:
        for index in range(count, position, -1):
            column[np.uint64(index)] = column[np.uint64(index - 1)]
    state.live[position], state.low[position], state.high[position] = use, offset, offset + uses.size[use]
    state.offset[use], state.keep[use] = offset, uses.reload[use] > 0
    state.counters[_COUNT] += 1
    state.counters[_WORK] += count - position


@inline_kernel
def _evict(uses: Uses, state: _State, start: int, stop: int) -> None:
    for position in range(start, stop):
        use = state.live[position]
        state.stored[uses.version[use]] |= state.keep[use]
        state.keep[use] = False
    count = state.counters[_COUNT] = state.counters[_COUNT] - (stop - start)
    for column in state.live, state.low, state.high:
        for index in range(start, count):
            column[np.uint64(index)] = column[np.uint64(index + stop - start)]  # Unsigned indices are faster.
    state.counters[_WORK] += count - start
