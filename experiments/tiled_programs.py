"""Builds programs for a scratchpad: tiled kernels of our own, and the contest's operator graphs."""

import json
from itertools import product
from math import ceil
from pathlib import Path

import memplan as mp
from memplan import ir

TILE = "i8[128]"


def _builder(capacities: dict[str, int]) -> ir.Builder:
    pools = [mp.Pool(name, capacity, backing="dram") for name, capacity in capacities.items()]
    return ir.Builder(alignment=1, pools=[*pools, mp.Pool("dram")])


def _blocks(count: int, length: int) -> list[range]:
    return [range(first, min(first + length, count)) for first in range(0, count, length)]


def matrix_product(rows: int, columns: int, depth: int, tiles: int, blocked: bool = False) -> ir.Program:
    """Multiply matrices of that many tiles, one result after another, in a pool that holds `tiles`.

    With `blocked`, the order is the textbook's: the block of results that needs the fewest loads stays in
    the pool, while the factors pass through it.
    """
    shapes = [(h, w) for h, w in product(range(1, tiles), repeat=2) if h * w + min(h, w) < tiles]
    height, width = min(shapes, key=lambda s: rows * ceil(columns / s[1]) + columns * ceil(rows / s[0]))
    b = _builder({"sram": 128 * tiles})
    left = {(i, k): b.input(f"a{i}_{k}", TILE) for i, k in product(range(rows), range(depth))}
    right = {(k, j): b.constant(f"b{k}_{j}", TILE) for k, j in product(range(depth), range(columns))}
    total = {(i, j): b.output(f"c{i}_{j}", TILE) for i, j in product(range(rows), range(columns))}
    for down, across in product(
        _blocks(rows, height if blocked else 1), _blocks(columns, width if blocked else 1)
    ):
        cells = list(product(down, across)) if height >= width else [(i, j) for j in across for i in down]
        for k, (i, j) in product(range(depth), cells):
            if k:
                b.op("accumulate", [], [left[i, k], right[k, j]], inouts=total[i, j])
            else:
                b.op("product", total[i, j], [left[i, k], right[k, j]])
    return b.build()


def attention(queries: int, keys: int, tiles: int, blocked: bool = False) -> ir.Program:
    """Attend with a running softmax, one tile of queries after another, in a pool that holds `tiles`.

    With `blocked`, the order is FlashAttention's: as many queries as fit share each pass over the keys.
    """
    b = _builder({"sram": 128 * tiles})
    pairs = [(b.input(f"k{j}", TILE), b.input(f"v{j}", TILE)) for j in range(keys)]
    for block in _blocks(queries, 128 * (tiles - 4) // (2 * 128 + 8) if blocked else 1):
        for i in block:
            b.input(f"q{i}", TILE)
            b.op("clear", [b.tensor(f"sum{i}", TILE), b.tensor(f"norm{i}", "i8[8]")])
        for (j, (key, value)), i in product(enumerate(pairs), block):
            scores, weights = b.tensor(f"s{i}_{j}", TILE), b.tensor(f"p{i}_{j}", TILE)
            b.op("product", scores, [f"q{i}", key])
            b.op("softmax_step", weights, scores, inouts=f"norm{i}")
            b.op("accumulate", [], [weights, value, f"norm{i}"], inouts=f"sum{i}")
        for i in block:
            b.op("divide", b.output(f"o{i}", TILE), [f"sum{i}", f"norm{i}"])
    return b.build()


def contest_graph(path: Path) -> ir.Program:
    """Every operator is opaque. It writes the buffers that it is first to use, and reads the others.

    The graph's edges become empty tensors, so that every order of the program keeps them.
    """
    graph = json.loads(path.read_text())
    b = _builder(dict(zip(graph["pools"], graph["capacities"], strict=True)))
    for row, (size, pool, is_input) in enumerate(
        zip(graph["size"], graph["pool"], graph["starts_slow"], strict=True)
    ):
        (b.input if is_input else b.tensor)(f"b{row}", f"i8[{size}]", pools=[graph["pools"][pool]])
    exists = list(graph["starts_slow"])
    for number, (operands, after) in enumerate(zip(graph["operands"], graph["after"], strict=True)):
        results = [
            b.tensor(f"done{number}", "i8[0]", pools=["dram"]),
            *(f"b{row}" for row in operands if not exists[row]),
        ]
        sources = [*(f"done{other}" for other in after), *(f"b{row}" for row in operands if exists[row])]
        b.op("operator", results, sources, keep=True, tag=number)
        for row in operands:
            exists[row] = True
    return b.build()
