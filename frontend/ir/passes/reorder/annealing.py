"""Scores an order of operators by the traffic that it causes, and anneals it."""

import math
from typing import Any, NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.solver.search.primitives import uniform

_REGISTERS = np.dtype([("random", np.uint64), ("work", np.int64)])
_SWAP_SHARE = 0.75  # The other changes interleave their two blocks.
_SINK_SHARE = 0.6  # The other changes cut the sequence anywhere.


class Operators(NamedTuple):
    """These are the operators, the order that they must keep, and their buffers in backed pools."""

    first_predecessor: Ints  # by operator, and one more: where its entries in `predecessors` begin
    predecessors: Ints
    first_operand: Ints  # by operator, and one more: where its entries in `operands` begin
    operands: Ints
    writes: Bools  # by entry of `operands`
    is_sink: Bools  # by operator: nothing waits for it
    is_listed: Bools  # by operator: it is part of a sequence; the others run when one of those needs them
    size: Ints  # by buffer
    pool: Ints  # by buffer
    ends_slow: Bools  # by buffer
    capacity: Ints  # by pool
    work_to_score: int  # for one order, apart from its evictions


class Scratch(NamedTuple):
    order: Ints  # the order of all operators that was scored last
    done: Bools  # by operator
    stack: Ints  # the operators that wait for a predecessor
    cursor: Ints  # by position in `stack`: the next entry of `predecessors` to look at
    next_use: Ints  # by buffer
    use_after: Ints  # by entry of `operands`: the next use of its buffer
    slot: Ints  # by buffer: its position among its pool's residents, or NONE
    is_dirty: Bools  # by buffer
    residents: Ints  # by pool and position
    filled: Ints  # by pool
    free: Ints  # by pool
    registers: Any  # one record, with the random generator's state and the work so far


def new_scratch(graph: Operators) -> Scratch:
    operators, buffers, pools = len(graph.is_sink), len(graph.size), len(graph.capacity)
    return Scratch(
        order=np.empty(operators, np.int64),
        done=np.empty(operators, np.bool_),
        stack=np.empty(operators, np.int64),
        cursor=np.empty(operators, np.int64),
        next_use=np.empty(buffers, np.int64),
        use_after=np.empty(len(graph.operands), np.int64),
        slot=np.empty(buffers, np.int64),
        is_dirty=np.empty(buffers, np.bool_),
        residents=np.empty((pools, buffers), np.int64),
        filled=np.empty(pools, np.int64),
        free=np.empty(pools, np.int64),
        registers=np.zeros(1, _REGISTERS),
    )


@kernel
def score(graph: Operators, scratch: Scratch, sequence: Ints) -> int:
    """Complete the sequence into `scratch.order`, and estimate its avoidable traffic."""
    _complete(graph, scratch, sequence)
    return _traffic(graph, scratch)


@inline_kernel
def _complete(graph: Operators, scratch: Scratch, sequence: Ints) -> None:
    """Any sequence gives a valid order, because each operator first pulls in those that it waits for."""
    done, stack, cursor, count = scratch.done, scratch.stack, scratch.cursor, 0
    for operator in range(len(done)):
        done[operator] = False
    for root in sequence:
        stack[0], cursor[0], top = root, graph.first_predecessor[root], -1 if done[root] else 0
        while top >= 0:
            operator = stack[top]
            entry, stop = cursor[top], graph.first_predecessor[operator + 1]
            while entry < stop and done[graph.predecessors[entry]]:
                entry += 1
            if entry < stop:
                cursor[top], top = entry + 1, top + 1
                stack[top] = graph.predecessors[entry]
                cursor[top] = graph.first_predecessor[stack[top]]
            else:
                done[operator], scratch.order[count] = True, operator
                count, top = count + 1, top - 1


@inline_kernel
def _traffic(graph: Operators, scratch: Scratch) -> int:
    """Run the order without addresses. The buffer needed latest is evicted, and a clean one rather sooner."""
    order, next_use, slot, total = scratch.order, scratch.next_use, scratch.slot, 0
    for buffer in range(len(slot)):
        next_use[buffer], slot[buffer], scratch.is_dirty[buffer] = NONE, NONE, False
    for pool in range(len(graph.capacity)):
        scratch.filled[pool], scratch.free[pool] = 0, graph.capacity[pool]
    for step in range(len(order) - 1, -1, -1):
        for entry in range(graph.first_operand[order[step]], graph.first_operand[order[step] + 1]):
            scratch.use_after[entry], next_use[graph.operands[entry]] = next_use[graph.operands[entry]], step
    for step, operator in enumerate(order):
        entries = range(graph.first_operand[operator], graph.first_operand[operator + 1])
        for entry in entries:
            buffer = graph.operands[entry]
            scratch.is_dirty[buffer] |= graph.writes[entry]
            if slot[buffer] == NONE:
                total += _admit(graph, scratch, buffer, step)
        for entry in entries:
            buffer = graph.operands[entry]
            next_use[buffer] = scratch.use_after[entry]
            if next_use[buffer] == NONE:
                # If it is clean by now, its last store was counted as avoidable.
                total -= graph.size[buffer] * (graph.ends_slow[buffer] and not scratch.is_dirty[buffer])
                _remove(graph, scratch, buffer)
    scratch.registers[0].work += graph.work_to_score
    return total


@inline_kernel
def _admit(graph: Operators, scratch: Scratch, buffer: int, step: int) -> int:
    """Make the buffer resident, and return the traffic of the evictions that this takes."""
    pool, moved = graph.pool[buffer], 0
    scratch.free[pool] -= graph.size[buffer]
    while scratch.free[pool] < 0:
        victim, furthest = NONE, 0
        for position in range(scratch.filled[pool]):
            other = scratch.residents[pool, position]
            distance = (scratch.next_use[other] - step) * (2 - scratch.is_dirty[other])
            if distance > furthest:
                victim, furthest = other, distance
        scratch.registers[0].work += 2 * scratch.filled[pool]
        if victim == NONE:
            break
        moved += graph.size[victim] * (1 + scratch.is_dirty[victim])
        _remove(graph, scratch, victim)
    scratch.slot[buffer], scratch.residents[pool, scratch.filled[pool]] = scratch.filled[pool], buffer
    scratch.filled[pool] += 1
    return moved


@inline_kernel
def _remove(graph: Operators, scratch: Scratch, buffer: int) -> None:
    pool = graph.pool[buffer]
    scratch.filled[pool] -= 1
    scratch.free[pool] += graph.size[buffer]
    last = scratch.residents[pool, scratch.filled[pool]]
    scratch.residents[pool, scratch.slot[buffer]], scratch.slot[last] = last, scratch.slot[buffer]
    scratch.slot[buffer], scratch.is_dirty[buffer] = NONE, False


@kernel
def anneal(
    graph: Operators,
    scratch: Scratch,
    sequence: Ints,
    best: Ints,
    least: int,
    heat: float,
    work: int,
) -> int:
    """Swap or interleave neighbouring blocks of `sequence` until the work so far reaches `work`.

    An order that scores less than `least` is copied to `best`. The lowest score is returned.
    """
    registers = scratch.registers[0]
    _complete(graph, scratch, sequence)
    current, changed = _traffic(graph, scratch), np.empty_like(sequence)
    while registers.work < work and least > 0:
        registers.work += 100
        if not _change(graph, registers, sequence, changed):
            continue
        _complete(graph, scratch, changed)
        traffic = _traffic(graph, scratch)
        if traffic <= current or uniform(registers) < math.exp((current - traffic) / heat):
            current, count = traffic, 0
            for step, operator in enumerate(scratch.order):
                if graph.is_listed[operator]:
                    sequence[count], count = operator, count + 1
                if traffic < least:
                    best[step] = operator
            least = min(least, traffic)
    return least


@inline_kernel
def _change(graph: Operators, registers: Any, sequence: Ints, changed: Ints) -> bool:
    """Draw two neighbouring blocks, of any scale and often ending at sinks, and swap or interleave them."""
    length, at_sinks = len(sequence), uniform(registers) < _SINK_SHARE
    start = _cut(graph, sequence, int(length * uniform(registers)), at_sinks)
    middle = _cut(graph, sequence, start + int(length ** uniform(registers)), at_sinks)
    stop = _cut(graph, sequence, middle + int(length ** uniform(registers)), at_sinks)
    if not start < middle < stop:
        return False
    left, right, is_swap = start, middle, uniform(registers) < _SWAP_SHARE
    for position in range(length):
        if not start <= position < stop:
            changed[position] = sequence[position]
        elif right < stop and (
            is_swap or (right - middle) * (middle - start) < (left - start) * (stop - middle)
        ):
            changed[position], right = sequence[right], right + 1
        else:
            changed[position], left = sequence[left], left + 1
    return True


@inline_kernel
def _cut(graph: Operators, sequence: Ints, position: int, at_sink: bool) -> int:
    while at_sink and 0 < position < len(sequence) and not graph.is_sink[sequence[position - 1]]:
        position += 1
    return min(position, len(sequence))
