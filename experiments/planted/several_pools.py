"""Families with a choice of pools. The planted cost is the least only where it is 0."""

from functools import partial
from random import Random

import memplan as mp
from experiments.planted.heap import Block, buffer_of, buffers_of, heap, offsets_of, planted

BANK = 32_768
ROOMY_BANK = int(1.1 * BANK)


def _heaps(count: int, random: Random, banks: int) -> tuple[list[int], list[Block]]:
    """Fills each bank by itself, and returns the banks and blocks in order of time."""
    rows = [(bank, block) for bank in range(banks) for block in heap(count // banks, random, top=BANK)]
    rows.sort(key=lambda row: row[1].start)
    return [bank for bank, _ in rows], [block for _, block in rows]


def _four_banks(capacity: int, dram: bool) -> list[mp.Pool]:
    return [mp.Pool(f"bank{bank}", capacity, cost=0) for bank in range(4)] + [mp.Pool("dram", cost=1)] * dram


def banks(count: int, random: Random, capacity: int = ROOMY_BANK, dram: bool = False) -> mp.Plan:
    """Four equal banks hold everything, so nothing needs the `dram`."""
    pools, blocks = _heaps(count, random, 4)
    return planted(mp.Problem(buffers_of(blocks), _four_banks(capacity, dram)), offsets_of(blocks), pools)


def banks_tight(count: int, random: Random, slack: float = 0.1, dram: bool = False) -> mp.Plan:
    """Four banks of 16 KiB are all full at one step, but for their `slack`."""
    bank = 16_384
    blocks = heap(count, random, holes=[(bank * edge, bank * edge) for edge in (1, 2, 3)])
    problem = mp.Problem(buffers_of(blocks), _four_banks(int(bank * (1 + slack)), dram))
    return planted(problem, [b.offset % bank for b in blocks], [b.offset // bank for b in blocks])


def tiers_full(count: int, random: Random) -> mp.Plan:
    """The DRAM is limited as well as the SRAM."""
    pools, blocks = _heaps(count, random, 2)
    problem = mp.Problem(buffers_of(blocks), [mp.Pool("sram", ROOMY_BANK), mp.Pool("dram", ROOMY_BANK)])
    return planted(problem, offsets_of(blocks), pools)


def hot_cold(count: int, random: Random) -> mp.Plan:
    """The hot buffers weigh 100 times as much, and fit in SRAM together. The plan spills every cold one."""
    pools, blocks = _heaps(count, random, 2)
    buffers = [
        buffer_of(i, block, weight=block.size * (1 if pools[i] else 100)) for i, block in enumerate(blocks)
    ]
    return planted(mp.Problem(buffers, [mp.Pool("sram", BANK), mp.Pool("dram")]), offsets_of(blocks), pools)


def targets(count: int, random: Random) -> mp.Plan:
    """There are two limited pools, and a third of the buffers can only go where the plan has them."""
    pools, blocks = _heaps(count, random, 2)
    buffers = [
        buffer_of(index, block, pools=["ab"[pools[index]]] if random.random() < 1 / 3 else None)
        for index, block in enumerate(blocks)
    ]
    problem = mp.Problem(buffers, [mp.Pool("a", ROOMY_BANK), mp.Pool("b", ROOMY_BANK)])
    return planted(problem, offsets_of(blocks), pools)


def free_pools(count: int, random: Random) -> mp.Plan:
    """Two unlimited pools cost the same, so it is best to put everything in the one that a buffer needs."""
    blocks = heap(count, random)
    buffers = [
        buffer_of(i, block, pools=["b"] if i == count // 2 else None) for i, block in enumerate(blocks)
    ]
    problem = mp.Problem(buffers, [mp.Pool("a", cost=0), mp.Pool("b", cost=0)])
    return planted(problem, offsets_of(blocks), [1] * len(blocks))


FAMILIES = {
    "banks": banks,
    "banks_dram": partial(banks, capacity=BANK, dram=True),
    "banks_tight": banks_tight,
    "banks_no_slack": partial(banks_tight, slack=0),
    "banks_tight_dram": partial(banks_tight, slack=0, dram=True),
    "tiers_full": tiers_full,
    "hot_cold": hot_cold,
    "targets": targets,
    "free_pools": free_pools,
}
