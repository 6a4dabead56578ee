"""One timed run of one planner, from arrays to a verified plan.

Fresh processes import this module to measure memory, so it loads nothing that planning does not need.
"""

import time
from functools import partial
from typing import Any

import numpy as np

import memplan as mp
from experiments.generators import GENERATORS, Trace, sliced_packing
from experiments.scenarios import SCENARIOS
from memplan.comparison import FAILURES, outcome_of, timed_warm
from memplan.solver.model.errors import MAX_STEP, MIN_STEP

SUPERMALLOC_THREADS = (
    6  # With its default of one per core, it tries too few bounds at once on a small machine.
)


def load_trace(problem: str, seed: int) -> Trace:
    """A generator and a number of buffers, as in "cnn:300", or a file, which the seed disguises.

    Of a file, only what every planner understands is kept: the writable buffers' lifetimes and sizes.
    """
    generator, _, buffers = problem.partition(":")
    if generator in GENERATORS:
        return GENERATORS[generator](int(buffers), seed)
    columns = mp.read(problem).columns
    steps = np.concatenate([columns.start[columns.start != MIN_STEP], columns.stop[columns.stop != MAX_STEP]])
    first, last = (steps.min(), steps.max()) if len(steps) else (0, 1)
    trace = Trace(columns.start.clip(first) - first, columns.stop.clip(None, last) - first, columns.size)
    return trace.take(np.flatnonzero(~columns.read_only & (columns.size > 0))).disguised(seed)


def measure(problem: str, seed: int, planner: str, peer: bool = False, **options: Any) -> dict[str, Any]:
    """`planner` is one of memplan's methods or, for a `peer`, "OmniMalloc" or "SuperMalloc"."""
    trace = load_trace(problem, seed)
    result = _run_peer(trace, planner, **options) if peer else _run_ours(trace, seed, planner, **options)
    return {"buffers": len(trace.size), "load": trace.load()} | result


def warm_up(method: str) -> None:
    """Load a method's kernels on a small problem, so that a long run need not be repeated for that."""
    mp.solve(sliced_packing(60).problem(), method, effort=0.02)


def _run_ours(
    trace: Trace,
    seed: int,
    method: str,
    scenario: str = "plain",
    pools: list[dict[str, Any]] | None = None,
    **options: Any,
) -> dict[str, Any]:
    began = 0.0

    def solve() -> mp.Plan:
        nonlocal began
        began = time.process_time()
        problem = SCENARIOS[scenario](trace, np.random.default_rng(seed))
        if pools:
            problem = problem.replace(pools=[mp.Pool(**pool) for pool in pools])
        return mp.solve(problem, method, **options)

    outcome, seconds = timed_warm(partial(outcome_of, solve))
    return _describe(outcome) | {"seconds": seconds, "cpu_seconds": time.process_time() - began}


def _describe(outcome: mp.Plan | Exception) -> dict[str, Any]:
    if not isinstance(outcome, mp.Plan):
        return {"status": FAILURES[type(outcome)], "size": None, "bound": None, "cost": None}
    proof = {"status": outcome.status, "bound": outcome.lower_bound, "cost_bound": outcome.cost_bound}
    return {"size": outcome.peak, "cost": outcome.cost, "engine": outcome.engine} | proof


def _run_peer(trace: Trace, planner: str, time_limit: float = 3) -> dict[str, Any]:
    """`allocator_seconds` leaves out building OmniMalloc's objects and its validation of the plan."""
    import omnimalloc
    from omnimalloc.allocators.supermalloc import SupermallocAllocator

    started, began = time.perf_counter(), time.process_time()
    rows = enumerate(zip(trace.size.tolist(), trace.start.tolist(), trace.stop.tolist(), strict=True))
    allocations = tuple(omnimalloc.Allocation(row, *buffer) for row, buffer in rows)
    built = time.perf_counter()
    if planner == "SuperMalloc":
        result = SupermallocAllocator(time_limit, num_threads=SUPERMALLOC_THREADS).solve(allocations)
        placed, proved = result.allocations, result.proved_optimal
    else:
        placed, proved = omnimalloc.allocate(allocations), False
    allocated = time.perf_counter()
    omnimalloc.validate_allocation(placed)
    times = {"seconds": time.perf_counter() - started, "allocator_seconds": allocated - built}
    times["cpu_seconds"] = time.process_time() - began
    size = max(allocation.height for allocation in placed)
    return {"size": size, "status": "optimal" if proved or size == trace.load() else "feasible"} | times
