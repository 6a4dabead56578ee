"""Runs `memplan warmup`, which fills the cache of compiled kernels by planning a few small problems."""

import time
from itertools import combinations

import memplan as mp
from memplan.cli.demo import DEMO_PROBLEM
from memplan.cli.status import Exit
from memplan.cli.terminal import show, showing_progress
from memplan.common.text import format_seconds
from memplan.heuristics.jit import cache_folders, stop_interpreting
from memplan.solver.model.errors import InvalidInput


def _overlapping_chain() -> mp.Problem:
    """Returns a problem that needs the local search for its plan, and propagation for its proof."""
    buffers = [mp.Buffer(f"t{step}", 16 + step**2 % 47, step, step + 2) for step in range(100)]
    return mp.Problem(buffers, overlaps=[mp.Overlap(f"t{step + 1}", f"t{step}", 3) for step in range(99)])


def _scratchpad_program() -> "mp.ir.Program":
    """Returns a program that has traffic in any order, and needs the LP to bound it."""
    b = mp.ir.Builder(pools=[mp.Pool("sram", 320, backing="dram"), mp.Pool("dram")])
    inputs = [b.input(f"x{index}", f"i8[{48 + 16 * index}]") for index in range(6)]
    for index, pair in enumerate(combinations(inputs, 2)):
        b.op("join", b.output(f"y{index}", "i8[16]"), pair)
    return b.build()


def run_warmup() -> Exit:
    began = time.perf_counter()
    stop_interpreting()
    problem = mp.read(DEMO_PROBLEM)
    with showing_progress():
        for method in "auto", "first_fit", "glow":
            mp.solve(problem, method)
        mp.solve(_overlapping_chain(), effort=0.05)
        mp.solve(problem, effort=0.05, previous=dict.fromkeys(problem.names, ("", 0)))
        mp.ir.passes.reorder(program := _scratchpad_program(), effort=0.0003)
        mp.solve_moves(mp.ir.lower(program), effort=0.01)
    if not (folders := cache_folders()):
        raise InvalidInput("No folder can hold the compiled kernels. Set NUMBA_CACHE_DIR to a writable one.")
    show(f"The kernels are ready, after {format_seconds(time.perf_counter() - began)}. They are kept in:")
    show("\n".join(f"  {folder}" for folder in folders))
    return Exit.DONE
