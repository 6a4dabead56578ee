"""Runs a native solver so that progress is still reported, and Ctrl-C still stops it."""

from collections.abc import Callable
from concurrent.futures import wait

from memplan.solver.budget import Result, SolveContext


def run_stoppable(
    solve: Callable[[], Result], stop: Callable[[], object], stage: str, context: SolveContext
) -> Result:
    solving = context.threads.submit(solve)
    try:
        context.report(stage)
        while wait([solving], 0.1).not_done:
            context.report(stage)
    finally:
        while wait([solving], 0.01).not_done:
            stop()  # Asked too early, it would not hear.
    return solving.result()
