"""Plants plans by simulating an allocator, and wraps them up with their problems."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import memplan as mp

TOP = 65_536
LIFETIMES = 2, 2, 3, 4, 8, 30, 100


class Block(NamedTuple):
    start: int
    stop: int
    offset: int
    size: int
    alignment: int = 1


def planted(problem: mp.Problem, offsets: Sequence[int], pools: Sequence[int] | None = None) -> mp.Plan:
    """Returns the verified plan, which carries its problem."""
    plan = mp.Plan.from_offsets(problem, offsets, pools or [0] * len(offsets))
    mp.verify(problem, plan)
    return plan


def heap(
    count: int,
    random: Random,
    size: Callable[[], int] | None = None,
    lifetimes: Sequence[int] = LIFETIMES,
    top: int = TOP,
    alignment: Callable[[], int] = lambda: 1,
    holes: Sequence[tuple[int, int]] = (),
) -> list[Block]:
    """Asks for a block at each step, and gives it a random gap under `top` if one fits.

    One step in the middle is filled to the brim, so no plan is lower than `top`.
    """
    blocks: list[Block] = []
    live: list[Block] = []
    step = 0
    while len(blocks) < count:
        live = [block for block in live if block.stop > step]
        gaps = _gaps([(block.offset, block.offset + block.size) for block in live] + list(holes), top)
        if len(blocks) == count // 2 and gaps:
            blocks += [Block(step, step + 1, lo, hi - lo) for lo, hi in gaps]
        else:
            wanted, multiple = size() if size else 64 * int(2 ** random.uniform(0, 8)), alignment()
            if fits := [at for lo, hi in gaps if (at := lo + -lo % multiple) + wanted <= hi]:
                live.append(
                    Block(step, step + random.choice(lifetimes), random.choice(fits), wanted, multiple)
                )
                blocks.append(live[-1])
        step += 1
    return blocks


def _gaps(used: list[tuple[int, int]], top: int) -> list[tuple[int, int]]:
    gaps, level = [], 0
    for lo, hi in [*sorted(used), (top, top)]:
        if lo > level:
            gaps.append((level, lo))
        level = max(level, hi)
    return gaps


def buffer_of(index: int, block: Block, **fields: object) -> mp.Buffer:
    return mp.Buffer(f"b{index}", block.size, block.start, block.stop, block.alignment, **fields)


def buffers_of(blocks: Sequence[Block]) -> list[mp.Buffer]:
    return [buffer_of(index, block) for index, block in enumerate(blocks)]


def offsets_of(blocks: Sequence[Block]) -> list[int]:
    return [block.offset for block in blocks]
