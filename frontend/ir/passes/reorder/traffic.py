"""Reorders a program with a backed pool so that fewer bytes move.

Local changes cannot turn one regular order into another, so tilings of the whole order are tried first.
Annealing then starts from the best of them.
"""

import dataclasses
from collections.abc import Iterator
from itertools import chain, product

import numpy as np
from msgspec.structs import replace

from memplan.heuristics.arrays import NONE, Floats, Ints
from memplan.ir.analysis.accesses import trace
from memplan.ir.analysis.uses import backed_pools, steps_of, usage_of
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.passes.reorder.annealing import Operators, anneal, new_scratch, score
from memplan.ir.passes.reorder.precedence import precedence
from memplan.ir.program import Program
from memplan.ir.rewriting import rewrite
from memplan.solver.budget import WORK_PER_SECOND
from memplan.solver.model.pools import capacity_of

_WORK_PER_EFFORT = 3 * WORK_PER_SECOND
_WORK_PER_SLICE = 20_000_000  # Ctrl-C is noticed, and the temperature falls, between slices.
_TRIES_PER_PAIR = 30  # A short sequence has few neighbours, so its search ends early.
_TILING_SHARE = 0.5  # The rest of the work goes to annealing.
_HEIGHTS = *range(2, 13), 16, 24, 32
_NARROW, _WIDE = range(1, 2), range(2, 13)  # These are the widths of tiles.
_STRIDES = 4


def reorder_for_traffic(program: Program, effort: float) -> Program:
    """Return the program in the best order found, without its allocs; or itself, if none is better."""
    plain = propagate_storage(program)
    plain = rewrite(plain, lambda _, statement: [statement], drop_allocs=plain.tensors)
    sites, graph = steps_of(plain), _operators(plain)
    if not len(graph.operands):
        return program
    search = _Search(graph, effort * _WORK_PER_EFFORT)
    given = search.least
    search.tile()
    search.anneal()
    if search.least == given:
        return program
    body = tuple(sites[position].statement for position in search.best.tolist())
    return dataclasses.replace(plain, functions=(replace(plain.functions[0], body=body),))


class _Search:
    def __init__(self, graph: Operators, work: float) -> None:
        self.graph, self.work, self.scratch = graph, work, new_scratch(graph)
        self.registers = self.scratch.registers[0]
        self.best: Ints = np.arange(len(graph.is_sink))
        self.least = score(graph, self.scratch, self.best)

    def offer(self, sequence: Ints) -> Ints:
        """Keep the sequence's order if it is the best so far. Return that order's listed operators."""
        traffic = score(self.graph, self.scratch, sequence)
        self.registers["work"] += 100 * len(sequence)  # This is for making the sequence.
        if traffic < self.least:
            self.best, self.least = self.scratch.order.copy(), traffic
        return self.scratch.order[self.graph.is_listed[self.scratch.order]]

    def tile(self) -> None:
        """Tile the order that finishes one sink at a time, the given order, and the best of those again."""
        given = self.offer(np.flatnonzero(self.graph.is_listed))
        by_sink = self.offer(np.flatnonzero(self.graph.is_sink))
        starts = [by_sink] if np.array_equal(given, by_sink) else [by_sink, given]
        for widths, start in product((_NARROW, _WIDE), starts):
            self._try_tilings(start, widths)
        self._try_tilings(self.best, _NARROW)

    def _try_tilings(self, start: Ints, widths: range) -> None:
        sequence = self.offer(start)
        for tiled in _tilings(sequence, self.graph, _strides(self.graph, self.scratch.order), widths):
            if not self.least or self.registers["work"] > self.work * _TILING_SHARE:
                return
            self.offer(tiled)

    def anneal(self) -> None:
        graph, start = self.graph, int(self.registers["work"])
        sequence = self.best[graph.is_listed[self.best]]
        enough = _TRIES_PER_PAIR * len(sequence) ** 2 * graph.work_to_score
        work = min(self.work - start, enough)
        slices = max(20, int(work / _WORK_PER_SLICE)) if work > 0 else 0
        heat = float(np.median(graph.size[graph.size >= graph.size.mean()]))
        for done in range(slices):
            until, cooled = start + int(work * (done + 1) / slices), heat * (1 - done / slices)
            if self.least and self.registers["work"] < until:
                self.least = anneal(graph, self.scratch, sequence, self.best, self.least, cooled, until)


def _strides(graph: Operators, order: Ints) -> list[int]:
    """Find the distances, counted in sinks, at which the most bytes are used again."""
    block = np.empty_like(order)
    block[order] = graph.is_sink[order].cumsum() - graph.is_sink[order]
    blocks = np.repeat(block, np.diff(graph.first_operand))
    by_buffer = np.lexsort((blocks, graph.operands))
    buffers, distance = graph.operands[by_buffer], np.diff(blocks[by_buffer])
    again = (buffers[1:] == buffers[:-1]) & (distance > 0)
    reused = np.bincount(distance[again], graph.size[buffers[1:][again]])
    return [stride for stride in np.argsort(-reused, kind="stable")[:_STRIDES].tolist() if reused[stride]]


def _tilings(sequence: Ints, graph: Operators, strides: list[int], widths: range) -> Iterator[Ints]:
    """Cut the sequence into blocks that end at sinks, lay them out in rows of a stride, and tile that grid.

    This is strip-mining and interchange, as if the blocks were the iterations of two loops. A tile's blocks
    run one after another or interleaved, and every other row of tiles may run backwards.
    """
    ends = graph.is_sink[sequence]
    block = ends.cumsum() - ends
    paces = _paces(sequence, graph, block)
    styles = [(pace, True) for pace in paces]
    if widths == _NARROW:  # A wide tile pays only if its blocks are interleaved.
        styles = list(product([*paces, np.zeros(len(block))], (True, False)))
    for stride, width, height, (pace, snaking) in product(strides, widths, _HEIGHTS, styles):
        if stride * (height - 1) <= block[-1] and width <= stride:
            row, column = block // (stride * height), block % stride // width
            column = np.where(snaking & (row % 2 == 1), -column, column)
            yield sequence[np.lexsort((pace, column, row))]


def _paces(sequence: Ints, graph: Operators, block: Ints) -> list[Floats]:
    """List ways for blocks to take turns, each as the share of its block that is done before an operator.

    A turn lasts for one operator, or until the block's own live bytes reach a local minimum.
    """
    position, place = np.arange(len(sequence)), np.full(len(graph.is_sink), NONE)
    place[sequence] = position
    places = np.repeat(place, np.diff(graph.first_operand))
    buffers, places = graph.operands[places != NONE], places[places != NONE]
    first, last = np.full(len(graph.size), position[-1]), np.zeros_like(graph.size)
    np.minimum.at(first, buffers, places)
    np.maximum.at(last, buffers, places)
    own, change = (first < last) & (block[first] == block[last]), np.zeros(len(sequence) + 1, np.int64)
    np.add.at(change, first[own] + 1, graph.size[own])
    np.subtract.at(change, last[own] + 1, graph.size[own])
    is_minimum = (change[:-1] <= 0) & (change[1:] >= 0)

    lengths = np.bincount(block)
    by_operator = (position - (lengths.cumsum() - lengths)[block]) / lengths[block]
    by_run = by_operator[np.maximum.accumulate(position * (is_minimum | (by_operator == 0)))]
    return [by_operator] if is_minimum.all() else [by_operator, by_run]


def _operators(program: Program) -> Operators:
    (only,) = trace(program).values()
    edges = precedence(program, only.function, only.body)
    before = [sorted(edges.pred[operator]) for operator in edges]
    is_sink = np.array([not edges.succ[operator] for operator in edges], np.bool_)

    operands: list[list[tuple[int, bool]]] = [[] for _ in before]
    buffers: list[tuple[int, int, bool]] = []
    for name, usage in usage_of(program).items():
        tensor = program.tensors[name]
        if tensor.type.nbytes and (pools := backed_pools(program, tensor)):
            written = set(usage.writes)
            for step in usage.uses:
                operands[step].append((len(buffers), step in written))
            size = tensor.type.nbytes + -tensor.type.nbytes % (tensor.alignment or program.alignment)
            buffers.append((size, program.pools.index(pools[0]), usage.ends_slow))

    # An operator that only passes an input along, such as a copy into a nearer memory, is best run late.
    is_staging = np.zeros(len(before), np.bool_)
    for operator, earlier in enumerate(before):
        is_simple = len(earlier) <= 1 and len(operands[operator]) <= 2 and not is_sink[operator]
        is_staging[operator] = is_simple and is_staging[earlier].all()
    entries = np.array(list(chain.from_iterable(operands)), np.int64).reshape(-1, 2)
    sizes, homes, ends_slow = np.array(buffers, np.int64).reshape(-1, 3).T.copy()
    return Operators(
        first_predecessor=np.cumsum([0, *map(len, before)]),
        predecessors=np.fromiter(chain.from_iterable(before), np.int64),
        first_operand=np.cumsum([0, *map(len, operands)]),
        operands=entries[:, 0].copy(),
        writes=entries[:, 1] != 0,
        is_sink=is_sink,
        is_listed=~is_staging,
        size=sizes,
        pool=homes,
        ends_slow=ends_slow != 0,
        capacity=np.array([capacity_of(pool) for pool in program.pools]),
        work_to_score=10 * (len(before) + len(entries)) + 2 * sum(map(len, before)),
    )
