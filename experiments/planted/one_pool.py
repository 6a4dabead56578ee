"""Families in one pool. Unless a docstring says otherwise, the planted plan is optimal."""

from functools import partial
from itertools import accumulate
from random import Random

import memplan as mp
from experiments.planted.heap import TOP, Block, buffer_of, buffers_of, heap, offsets_of, planted


def plain(count: int, random: Random) -> mp.Plan:
    """The control has no rule but lifetimes."""
    blocks = heap(count, random)
    return planted(mp.Problem(buffers_of(blocks)), offsets_of(blocks))


def pins(count: int, random: Random, share: float = 0.1, capacity: int | None = None) -> mp.Plan:
    """A share of the buffers is pinned where an earlier plan had it."""
    blocks = heap(count, random)
    buffers = [
        buffer_of(index, block, offset=block.offset if random.random() < share else None)
        for index, block in enumerate(blocks)
    ]
    return planted(mp.Problem(buffers, [mp.Pool("sram", capacity)]), offsets_of(blocks))


def reserved(count: int, random: Random) -> mp.Plan:
    """Seven reserved ranges cut the pool into banks."""
    holes = [(16_384 * bank - 256, 16_384 * bank) for bank in range(1, 8)]
    blocks = heap(count, random, top=2 * TOP, holes=holes)
    return planted(mp.Problem(buffers_of(blocks), [mp.Pool("sram", reserved=holes)]), offsets_of(blocks))


def alignments(count: int, random: Random) -> mp.Plan:
    """Sizes are multiples of 4, and alignments run from 4 to 4,096."""
    alignment = partial(random.choice, [4, 16, 64, 64, 256, 4096])
    blocks = heap(count, random, lambda: 4 * int(2 ** random.uniform(2, 12)), alignment=alignment)
    return planted(mp.Problem(buffers_of(blocks)), offsets_of(blocks))


def conflict_graph(count: int, random: Random) -> mp.Plan:
    """There is no timeline. The conflicts are those of `plain`, and the buffers are shuffled."""
    blocks = heap(count, random)
    pairs, live = [], list[int]()
    for index, block in enumerate(blocks):
        live = [other for other in live if blocks[other].stop > block.start]
        pairs += [(f"b{other}", f"b{index}") for other in live]
        live.append(index)
    order = random.sample(range(len(blocks)), len(blocks))
    buffers = [mp.Buffer(f"b{index}", blocks[index].size) for index in order]
    return planted(mp.Problem(buffers, conflicts=pairs, timeline=False), [blocks[i].offset for i in order])


def random_graph(count: int, random: Random) -> mp.Plan:
    """Each buffer has about 20 random conflicts that a hidden plan respects. That plan may not be optimal."""
    size = [1024 * random.choice([1, 2, 4]) for _ in range(count)]
    at = [each * random.randrange(16_384 // each) for each in size]
    drawn = {(random.randrange(count), random.randrange(count)) for _ in range(13 * count)}
    pairs = [
        (f"b{a}", f"b{b}") for a, b in sorted(drawn) if at[a] + size[a] <= at[b] or at[b] + size[b] <= at[a]
    ]
    buffers = [mp.Buffer(f"b{index}", each) for index, each in enumerate(size)]
    return planted(mp.Problem(buffers, conflicts=pairs, timeline=False), at)


def in_place_chains(count: int, random: Random, shrink: bool = True) -> mp.Plan:
    """Each block is cut into a chain of in-place operators. With `shrink`, their sizes may differ."""
    blocks = heap(count // 4, random, lambda: 64 * int(2 ** random.uniform(2, 8)), [4, 6, 8, 12, 30, 60])
    full_step = blocks[count // 8].start
    buffers, offsets, rules = [], [], []
    for index, (start, stop, offset, size, _) in enumerate(blocks):
        cuts = sorted(random.sample(range(start + 1, stop - 1), min(3, max(0, stop - start - 2))))
        for link, (first, last) in enumerate(zip([start, *cuts], [*cuts, stop - 1], strict=True)):
            divisor = random.choice([1, 2, 4]) if shrink and not first <= full_step <= last else 1
            buffers.append(mp.Buffer(f"b{index}.{link}", size // divisor, first, last + 1))
            offsets.append(offset)
            if link:
                rules.append(mp.InPlace(f"b{index}.{link}", f"b{index}.{link - 1}"))
    return planted(mp.Problem(buffers, in_place=rules), offsets)


def in_place_wide(count: int, random: Random) -> mp.Plan:
    """Many casts work in place at one step, as in a fused optimiser. Each output is half its input."""
    sizes = [128 * random.randint(1, 64) for _ in range(count // 2)]
    inputs = [mp.Buffer(f"i{index}", size, 0, 2) for index, size in enumerate(sizes)]
    outputs = [mp.Buffer(f"o{index}", size // 2, 1, 3) for index, size in enumerate(sizes)]
    rules = [mp.InPlace(f"o{index}", f"i{index}") for index in range(len(sizes))]
    return planted(mp.Problem(inputs + outputs, in_place=rules), 2 * [0, *accumulate(sizes[:-1])])


def overlap_chain(count: int, random: Random, lanes: int = 1) -> mp.Plan:
    """Each output of a chain may run into its input. With several `lanes`, the plan is not optimal."""
    buffers, offsets, rules = [], [], []
    base, length = 0, count // lanes
    for lane in range(lanes):
        size = [256 * random.randint(16, 64) for _ in range(length)]
        lead = [0] + [256 * random.randint(1, 4) for _ in range(length - 1)]
        top = max(size)
        while not (chain := _chain_under(top, size, lead)):
            top += 256
        buffers += [mp.Buffer(f"l{lane}.{step}", size[step], step, step + 2) for step in range(length)]
        rules += [mp.Overlap(f"l{lane}.{k}", f"l{lane}.{k - 1}", lead[k]) for k in range(1, length)]
        offsets += [base + offset for offset in chain]
        base += top
    return planted(mp.Problem(buffers, overlaps=rules), offsets)


def _chain_under(top: int, size: list[int], lead: list[int]) -> list[int] | None:
    """Places a chain by dynamic programming over each buffer's lowest and highest possible offset."""
    ends = [(0, top - size[0])]
    for step in range(1, len(size)):
        latest = top - size[step]
        down, up = min(ends[-1][1] - lead[step], latest), ends[-1][0] + size[step - 1]
        if down < 0 and up > latest:
            return None
        ends.append((0 if down >= 0 else up, latest if up <= latest else down))
    offsets = [ends[-1][0]]
    for step in range(len(size) - 1, 0, -1):
        lowest, highest = ends[step - 1]
        offsets.append(highest if offsets[-1] + lead[step] <= highest else lowest)
    return offsets[::-1]


def gaps(count: int, random: Random) -> mp.Plan:
    """Pairs of blocks with one offset and size become one buffer with a gap, like a function called twice."""
    blocks = heap(2 * count, random, lambda: 1024 * random.choice([1, 2, 4, 8]), [2, 3, 4, 8, 30, 60], 49_152)
    joined: list[tuple[Block, list[mp.Gap]]] = []
    waiting: dict[tuple[int, int], Block] = {}
    for block in blocks:
        earlier = waiting.pop((block.offset, block.size), None)
        if earlier and earlier.stop < block.start:
            joined.append((block._replace(start=earlier.start), [mp.Gap(earlier.stop, block.start)]))
        else:
            joined += [(earlier, [])] if earlier else []
            waiting[block.offset, block.size] = block
    joined += [(block, []) for block in waiting.values()]
    buffers = [buffer_of(index, block, gaps=idle) for index, (block, idle) in enumerate(joined)]
    return planted(mp.Problem(buffers), [block.offset for block, _ in joined])


FAMILIES = {
    "plain": plain,
    "pins": pins,
    "pins_half": partial(pins, share=0.5),
    "pins_fit": partial(pins, share=0.3, capacity=TOP + 3277),
    "reserved": reserved,
    "alignments": alignments,
    "conflict_graph": conflict_graph,
    "random_graph": random_graph,
    "in_place_equal": partial(in_place_chains, shrink=False),
    "in_place_chains": in_place_chains,
    "in_place_wide": in_place_wide,
    "overlap_chain": overlap_chain,
    "overlap_lanes": partial(overlap_chain, lanes=4),
    "gaps": gaps,
}
