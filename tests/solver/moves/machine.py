"""Runs a small plan's moves on labelled bytes, as a device would. It shares nothing with the verifier."""


def execute(plan):
    """Asserts that each use, and the end of the run, finds the latest contents. The first pool is backed."""
    problem, (fast, slow) = plan.problem, plan.problem.pools
    memory, arrival = {}, {}  # By pool and address: the label, and the step at which its load is complete.
    latest = {b.name: "initial" for b in problem.buffers if b.starts_slow}

    def cells(pool, offset, name):
        return [(pool, offset + index) for index in range(problem.size[problem.rows[name]])]

    def place(name, step, pools):
        held = [s for s in plan.segments if s.buffer == name and s.start <= step < s.stop]
        segment = next(s for pool in pools for s in held if s.pool == pool.name)
        assert segment.pool == slow.name or cells(fast.name, segment.offset, name)[-1][1] < fast.capacity
        return cells(segment.pool, segment.offset, name)

    def write(name, where):
        memory.update({cell: (name, latest[name], index) for index, cell in enumerate(where)})

    def check(name, where):
        assert [memory.get(cell) for cell in where] == [(name, latest[name], i) for i in range(len(where))]

    for name in latest:
        write(name, place(name, -100, [slow]))
    for step in range(-50, 50):
        for move in (move for move in plan.moves if move.step == step and move.offset is not None):
            near = cells(move.pool, move.offset, move.buffer)
            far = cells(move.backing, move.backing_offset, move.buffer)
            source, target = (far, near) if move.kind == "load" else (near, far)
            memory.update(zip(target, [memory.get(cell) for cell in source], strict=True))
            arrival[move.buffer] = step + fast.prefetch * (move.kind == "load")
        used = [b for b in problem.buffers if step in (b.uses or range(b.start, b.stop))]
        where = {b.name: place(b.name, step, [fast, slow] if fast.direct else [fast]) for b in used}
        for buffer in used:
            if buffer.name in latest:
                check(buffer.name, where[buffer.name])
                assert arrival.get(buffer.name, step) <= step
            if step in buffer.writes or buffer.name not in latest:
                latest[buffer.name] = step
                write(buffer.name, where[buffer.name])
        for buffer in used:
            check(buffer.name, where[buffer.name])
    for buffer in problem.buffers:
        if (buffer.starts_slow and not buffer.writes) or buffer.ends_slow:
            check(buffer.name, place(buffer.name, 100, [slow]))
