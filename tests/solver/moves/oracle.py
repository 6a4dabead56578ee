"""Finds the least traffic of a tiny problem by trying every state of one backed pool at every step.

A state says, for each buffer, where it is, for how long it has been there, and whether it has changed.
Nothing here knows of gaps, versions or segments.
"""

from itertools import combinations, product

import memplan as mp


def least_traffic(problem):
    """Returns the least traffic, or None if there is no plan. The first pool is the backed one."""
    pool, buffers = problem.pools[0], problem.buffers
    last = max(b.uses[-1] if b.uses else b.stop for b in buffers)
    # A buffer's state: offset or None, steps until its load is done, exists, is dirty, bytes ever held.
    costs = {tuple((None, 0, b.starts_slow, False, frozenset()) for b in buffers): 0}
    rivals = [(problem.rows[a], problem.rows[b]) for a, b in problem.conflicts]
    watched = {row for pair in rivals for row in pair}
    for step in range(-pool.prefetch, last + 2):
        reached = {}
        for state, cost in costs.items():
            options = [
                list(successors(b, pool, step, each, step > last, row in watched))
                for row, (b, each) in enumerate(zip(buffers, state, strict=True))
            ]
            for choice in product(*options):
                held = [cells for _, _, cells in choice]
                after = tuple(each for each, _, _ in choice)
                if any(a & b for a, b in combinations(held, 2)):
                    continue
                if not any(after[a][4] & after[b][4] for a, b in rivals):
                    total = cost + sum(moved for _, moved, _ in choice)
                    reached[after] = min(total, reached.get(after, total))
        costs = reached
    return min(costs.values(), default=None)


def offsets_of(buffer, pool):
    for offset in range(pool.capacity // pool.alignment * pool.alignment - buffer.size + 1):
        is_aligned = not any((pool.base + offset) % each for each in (buffer.alignment, pool.alignment))
        is_free = all(hi <= offset or offset + buffer.size <= lo for lo, hi in pool.reserved)
        if is_aligned and is_free and buffer.offset in (None, offset):
            yield offset


def successors(buffer, pool, step, state, is_over, is_watched):
    """Yields each state that the buffer can have at this step, the bytes moved for it, and the cells held."""
    was_at, waiting, existed, was_dirty, ever = state
    uses = buffer.uses or ()
    for offset in [None] if is_over else [None, *offsets_of(buffer, pool)]:
        cells = frozenset() if offset is None else frozenset(range(offset, offset + buffer.size))
        seen = ever | cells if is_watched else ever
        if not uses:
            if (offset is not None) == (buffer.start <= step < buffer.stop) and (
                offset is None or was_at in (None, offset)
            ):
                yield (offset, 0, False, False, seen), 0, cells
            continue
        moved, wait, exists, dirty = 0, max(0, waiting - 1), existed, was_dirty
        if offset != was_at:
            moved += buffer.size * (dirty and (step <= uses[-1] or buffer.ends_slow))
            moved += buffer.size * (exists and offset is not None)
            wait, dirty = pool.prefetch * (exists and offset is not None), False
        if step in uses:
            changes = step in buffer.writes or not exists
            if wait or (offset is None and not pool.direct):
                continue
            if offset is None:
                moved += buffer.size * (exists + (changes and (step < uses[-1] or buffer.ends_slow)))
            exists, dirty = True, dirty or (changes and offset is not None)
        yield (offset, wait, exists, dirty, seen), moved, cells


def tiny_problem(random, count=3, steps=6):
    """Draws a problem that mixes every rule that a plan with moves honours."""

    def rarely():
        return random.random() < 0.15

    buffers = []
    for row in range(count):
        uses = sorted(random.sample(range(steps), random.randint(1, 3)))
        common = {
            "alignment": 2 if rarely() else 1,
            "offset": random.randint(0, 2) if random.random() < 0.07 else None,
        }
        if random.random() < 0.1:
            buffers.append(mp.Buffer(f"b{row}", 1, uses[0], uses[-1] + 1, pools=["fast"], **common))
            continue
        writes = [step for step in uses if random.random() < 0.4]
        flags = {"starts_slow": random.random() < 0.4, "ends_slow": random.random() < 0.3}
        buffers.append(
            mp.Buffer(f"b{row}", random.randint(1, 3), uses=uses, writes=writes, **flags, **common)
        )
    low = random.randint(0, 3)
    fast = mp.Pool(
        "fast",
        capacity=random.randint(3, 5),
        base=int(rarely()),
        alignment=2 if rarely() else 1,
        reserved=[(low, low + 1)] if rarely() else [],
        backing="slow",
        direct=random.random() < 0.4,
        prefetch=random.choice([0, 0, 0, 1, 2]),
    )
    if rarely():  # A conflict multiplies the states, so it gets only its own two buffers.
        return mp.Problem(buffers[:2], [fast, mp.Pool("slow")], conflicts=[("b0", "b1")])
    return mp.Problem(buffers, [fast, mp.Pool("slow")])
