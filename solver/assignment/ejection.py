"""This module is a local search over pools and offsets together, by ejection chains (Glover, 1996).

A chain pushes one buffer into a better place, and ejects the buffers that are in its way. Each of those is
then pushed in elsewhere, or left outside. If the plan has become too much dearer, the chain is undone. What
is placed is valid under every rule at all times.
"""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import aligned
from memplan.solver.assignment.options import FIRST, HI, LO, OPTION, Options, Prices, most_obstacles
from memplan.solver.search.primitives import shell_sort, uniform
from memplan.solver.search.state import Records

_MOST_EJECTED = 1024
"""A chain that would change more buffers than this is undone."""

_LEAST_DEPTH, _DEPTH_RANGE = 3, 16
"""Only the first few buffers of a chain may eject others. The rest take a free place, or stay outside."""

_NOISE_RANGE = 0.8
"""A buffer that is ejected may well find another place, so noise hides a random part of its regret."""

_WORK_PER_PLACE, _WORK_PER_OBSTACLE, _WORK_PER_SORTING_STEP, _WORK_TO_SET_BOX = 100, 40, 4, 60
_ROW, _OPTION, _OFFSET = range(3)  # These are the columns of `Chains.journal`.

_REGISTERS = np.dtype([(name, np.int64) for name in ("work", "chain", "changed")] + [("random", np.uint64)])


class Chains(NamedTuple):
    """This is the state of the search, so that it can pause and resume."""

    registers: Records  # a single record: the work, the chain's number, the journal's length, and the seed
    choice: Ints  # by row: its option, or NONE if it is outside
    offset: Ints  # by option: its offset, or NONE if it is not chosen
    max_stop: Ints  # a binary tree over `Options.boxes`: the latest stop of a placed box below each node
    pushed_in: Ints  # by row: the last chain that placed it, and which may not eject it again
    journal: Ints  # the rows that this chain changed, with where they were before
    obstacle: Ints  # scratch: the options in one option's way, or NONE for what cannot be ejected
    edge: Ints  # scratch, twice by obstacle: the first offset that it bars, and the first past those
    penalty: Ints  # scratch, by obstacle
    order: Ints  # scratch, by edge


def new_chains(options: Options, offset: Ints, seed: int) -> Chains:
    """Allocates the state for a valid start, which has at most one option's `offset` for each row."""
    rows, most, shapes = len(options.row_begin) - 1, most_obstacles(options), options.packing.shapes
    choice = np.full(rows, NONE)
    choice[options.row[offset != NONE]] = np.flatnonzero(offset != NONE)
    leaves = 1 << len(options.boxes).bit_length()
    max_stop = np.zeros(2 * leaves, np.int64)
    max_stop[leaves + options.rank] = shapes.stop * (offset != NONE)[shapes.owners()]
    while leaves := leaves // 2:
        max_stop[leaves : 2 * leaves] = max_stop[2 * leaves : 4 * leaves].reshape(-1, 2).max(axis=1)
    registers = np.zeros(1, _REGISTERS)
    registers["random"] = seed % UNLIMITED
    scratch = (np.empty(length, np.int64) for length in (most, 2 * most, most, 2 * most))
    journal = np.empty((_MOST_EJECTED, 3), np.int64)
    return Chains(registers, choice, offset.copy(), max_stop, np.zeros(rows, np.int64), journal, *scratch)


@kernel
def run_chains(
    options: Options, prices: Prices, chains: Chains, rows: Ints, tolerance: float, work: int
) -> int:
    """Starts chains from each of `rows` in turn, until about `work` is done, and returns the work.

    A chain stands if it adds no more to the price than a random share of `tolerance`.
    """
    registers = chains.registers[0]
    registers.work, turn, count = 0, 0, len(rows)
    while count and registers.work < work:
        turn = turn + 1 if turn + 1 < count else 0
        row, allowance = rows[turn], tolerance * uniform(registers) * uniform(registers)
        if _price(prices, chains, row) == prices.least[row]:
            count -= 1
            rows[turn] = rows[count]
        elif not _follow_chain(options, prices, chains, row, allowance):
            _undo(options, chains)
        else:  # If the chain has only passed the trouble on, the next one starts where it now is.
            for entry in range(registers.changed):
                if chains.choice[chains.journal[entry, _ROW]] == NONE:
                    rows[turn] = chains.journal[entry, _ROW]
    return int(registers.work)


@inline_kernel
def _follow_chain(options: Options, prices: Prices, chains: Chains, row: int, allowance: float) -> bool:
    """Moves `row` to a cheaper place, and then what that ejects. Returns whether the result may stand."""
    registers = chains.registers[0]
    registers.chain += 1
    registers.changed = 0
    # Problems differ in which values do best, so each chain draws its own.
    depth = _LEAST_DEPTH + int(_DEPTH_RANGE * uniform(registers))
    noise = 1 - _NOISE_RANGE * uniform(registers) * uniform(registers)
    ceiling = _price(prices, chains, row)
    rise = _eject(options, prices, chains, row)
    entry = 0
    while entry < registers.changed:
        row = chains.journal[entry, _ROW]
        option, offset = _best_place(options, prices, chains, row, ceiling, entry == 0, entry < depth, noise)
        if option == NONE and entry == 0:
            return False
        if option != NONE:
            for index in range(_list_obstacles(options, chains, option)):
                other, is_in_the_way = chains.obstacle[index], chains.edge[2 * index] <= offset
                if is_in_the_way and offset < chains.edge[2 * index + 1] and chains.offset[other] != NONE:
                    if registers.changed == _MOST_EJECTED:
                        return False
                    rise += _eject(options, prices, chains, options.row[other])
            _set_place(options, chains, row, option, offset)
            chains.pushed_in[row] = registers.chain
        rise += _price(prices, chains, row) - prices.least[row]
        if rise > allowance:  # The rise so far assumes the best for every buffer that still waits.
            return False
        entry += 1
    return True


@inline_kernel
def _best_place(
    options: Options,
    prices: Prices,
    chains: Chains,
    row: int,
    ceiling: int,
    is_first: bool,
    may_eject: bool,
    noise: float,
) -> tuple[int, int]:
    """Returns the option and offset where the row's price and its victims' regrets are least, or NONE."""
    best, best_offset = NONE, NONE
    least = float(UNLIMITED if is_first else prices.outside[row])
    for entry in range(options.row_begin[row], options.row_begin[row + 1]):
        option = options.by_row[entry]
        price, home = prices.of_option[option], prices.home[option]
        only_home = is_first and price + prices.of_moving >= ceiling
        if price >= least or (only_home and (home == NONE or price >= ceiling)):
            continue
        count = _list_obstacles(options, chains, option)
        _weigh_obstacles(options, prices, chains, count, may_eject, noise)
        lowest, latest = (
            (home, min(home, options.latest[option])) if only_home else (0, options.latest[option])
        )
        offset, penalty = _lightest_offset(options, prices, chains, option, count, lowest, latest)
        if offset != NONE and price + penalty < least:
            best, best_offset, least = option, offset, price + penalty
    return best, best_offset


@inline_kernel
def _list_obstacles(options: Options, chains: Chains, option: int) -> int:
    """Lists the ranges of offsets at which something is in the option's way, and returns how many."""
    packing, boxes, max_stop, count = options.packing, options.boxes, chains.max_stop, 0
    shapes, separations, leaves = packing.shapes, packing.separations, len(max_stop) // 2
    for own in range(shapes.begin[option], shapes.begin[option + 1]):
        node = 1
        while node:
            if max_stop[node] > shapes.first[own]:
                if node < leaves:
                    node *= 2
                    continue
                box = node - leaves
                if boxes[box, FIRST] >= shapes.stop[own]:
                    break
                below, above = boxes[box, LO] - shapes.hi[own], boxes[box, HI] - shapes.lo[own]
                count = _note(chains, count, boxes[box, OPTION], below, above)
            while node & 1:  # Climb to the next subtree on the right.
                node >>= 1
            node += int(node > 0)
    for entry in range(separations.begin[option], separations.begin[option + 1]):
        if chains.offset[separations.partner[entry]] != NONE:
            below, above = separations.below[entry], separations.above[entry]
            count = _note(chains, count, separations.partner[entry], below, above)
    pool = options.pool[option]
    for index in range(options.reserved_begin[pool], options.reserved_begin[pool + 1]):
        below, above = packing.reserved[index, 0] - packing.size[option], packing.reserved[index, 1]
        count = _note(chains, count, NONE, below, above)
    chains.registers[0].work += _WORK_PER_PLACE + _WORK_PER_OBSTACLE * count
    return count


@inline_kernel
def _note(chains: Chains, count: int, other: int, below: int, above: int) -> int:
    """Adds an obstacle that bars the distances between `below` and `above`, and returns the new count."""
    origin = 0 if other == NONE else chains.offset[other]
    chains.obstacle[count] = other
    chains.edge[2 * count], chains.edge[2 * count + 1] = origin + below + 1, origin + above
    return count + int(below + 1 < above)


@inline_kernel
def _weigh_obstacles(
    options: Options, prices: Prices, chains: Chains, count: int, may_eject: bool, noise: float
) -> None:
    """Gives each obstacle a random part of its regret, or NONE if it must stay, and sorts the edges."""
    registers = chains.registers[0]
    for index in range(count):
        other = chains.obstacle[index]
        if (
            may_eject
            and other != NONE
            and options.packing.pin[other] == NONE
            and chains.pushed_in[options.row[other]] != registers.chain
        ):
            chains.penalty[index] = 1 + int(prices.regret[other] * (1 - noise * uniform(registers)))
        else:
            chains.penalty[index] = NONE
        chains.order[2 * index], chains.order[2 * index + 1] = 2 * index, 2 * index + 1
    registers.work += _WORK_PER_SORTING_STEP * shell_sort(chains.order[: 2 * count], chains.edge)


@inline_kernel
def _lightest_offset(
    options: Options, prices: Prices, chains: Chains, option: int, count: int, lo: int, latest: int
) -> tuple[int, float]:
    """Sweeps up the edges from `lo` to `latest`. Returns the offset of least penalty, or NONE, and that.

    Between two edges the penalty is the same, so only the home or one end is tried. Tight gaps win ties.
    """
    packing, home = options.packing, prices.home[option]
    upwards = uniform(chains.registers[0]) < 0.5
    best, least, penalty, barred = NONE, np.inf, 0, 0
    for index in range(2 * count + 1):
        hi = min(chains.edge[chains.order[index]] - 1, latest) if index < 2 * count else latest
        if lo <= hi and not barred:
            end = max(lo, hi - packing.alignment[option] + 1) if upwards else lo
            offset = aligned(packing, option, home if lo <= home <= hi else end)
            score = (
                penalty
                + prices.of_moving * int(offset != home)
                + (hi - lo) / (hi - lo + packing.size[option])
            )
            if offset <= hi and score < least:
                best, least = offset, score
        lo = max(lo, hi + 1)
        if index < 2 * count:
            edge = chains.order[index]
            sign = 1 - 2 * (edge & 1)
            if chains.penalty[edge >> 1] == NONE:
                barred += sign
            else:
                penalty += sign * chains.penalty[edge >> 1]
    return best, least


@inline_kernel
def _eject(options: Options, prices: Prices, chains: Chains, row: int) -> int:
    """Takes the row out, into the journal. Returns the change in price if it then finds its best place."""
    registers, option = chains.registers[0], chains.choice[row]
    chains.journal[registers.changed, _ROW], chains.journal[registers.changed, _OPTION] = row, option
    chains.journal[registers.changed, _OFFSET] = NONE if option == NONE else chains.offset[option]
    registers.changed += 1
    change: int = prices.least[row] - _price(prices, chains, row)
    _set_place(options, chains, row, NONE, NONE)
    return change


@inline_kernel
def _undo(options: Options, chains: Chains) -> None:
    journal = chains.journal
    for entry in range(chains.registers[0].changed):
        _set_place(options, chains, journal[entry, _ROW], journal[entry, _OPTION], journal[entry, _OFFSET])


@inline_kernel
def _set_place(options: Options, chains: Chains, row: int, option: int, offset: int) -> None:
    """Gives the row this option and offset, or with NONE puts it outside."""
    if chains.choice[row] != NONE:
        _set_offset(options, chains, chains.choice[row], NONE)
    if option != NONE:
        _set_offset(options, chains, option, offset)
    chains.choice[row] = option


@inline_kernel
def _set_offset(options: Options, chains: Chains, option: int, offset: int) -> None:
    shapes, max_stop = options.packing.shapes, chains.max_stop
    chains.offset[option] = offset
    for box in range(shapes.begin[option], shapes.begin[option + 1]):
        node, stop = len(max_stop) // 2 + options.rank[box], 0 if offset == NONE else shapes.stop[box]
        while node and max_stop[node] != stop:
            max_stop[node] = stop
            node, stop = node >> 1, max(stop, max_stop[node ^ 1])
        chains.registers[0].work += _WORK_TO_SET_BOX


@inline_kernel
def _price(prices: Prices, chains: Chains, row: int) -> int:
    option = chains.choice[row]
    if option == NONE:
        return int(prices.outside[row])
    return int(prices.of_option[option]) + prices.of_moving * int(
        chains.offset[option] != prices.home[option]
    )
