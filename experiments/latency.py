"""How long a user waits: a small solve in a warm process, starting up, and the first run after installing."""

import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import pandas as pd

import memplan as mp
from experiments.common import cell, of, problems
from experiments.generators import transformer
from experiments.planners import load_trace
from experiments.processes import MEMPLAN, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds

SMALL_SOLVE = "50 buffers that the greedy settles, in a warm process"
IMPORT, HELP, PLAN = "`import memplan`", "`memplan --help`", "`memplan plan {}`"
DEMO, EXAMPLE = "`memplan demo`", "a script that plans four buffers"

FOUR_BUFFERS = """
import memplan as mp
rows = ("a", 64, 0, 2), ("b", 32, 1, 4), ("c", 64, 2, 4), ("d", 64, 3, 5)
mp.solve(mp.Problem([mp.Buffer(*row) for row in rows], in_place=[mp.InPlace("d", "c")]))
"""


def cases(settings: Settings) -> list[Row]:
    problem = problems(settings, ["sliced:40"])[:1]
    tasks = [SMALL_SOLVE, IMPORT, HELP, EXAMPLE, DEMO, PLAN]
    later = grid(task=tasks, problem=problem, seed=settings.seeds(5), is_first=[False])
    if settings.quick:
        return later
    first = grid(task=[EXAMPLE, DEMO], problem=problem, seed=settings.seeds(5), is_first=[True])
    return later + first + grid(task=[PLAN], problem=problem, seed=settings.seeds(1), is_first=[True])


@cache
def _warm_up() -> None:
    """Small problems never fill the cache by themselves, so later runs would be like the first."""
    run_process(*MEMPLAN, "warmup", timeout=600)


def measure(task: str, problem: str, seed: int, is_first: bool) -> Row:
    _warm_up()
    if task == SMALL_SOLVE:
        trace = transformer(50, seed)
        times = repeat(lambda: mp.solve(trace.problem()), number=1, repeat=101)
        return {"seconds": pd.Series(times).median()}
    with TemporaryDirectory() as folder:
        path = Path(folder, "problem.csv")
        mp.write(load_trace(problem, seed).problem(), path)
        commands = {
            IMPORT: (sys.executable, "-c", "import memplan"),
            HELP: (*MEMPLAN, "--help"),
            EXAMPLE: (sys.executable, "-c", FOUR_BUFFERS),
            DEMO: (*MEMPLAN, "demo", "--plot", Path(folder, "demo.png")),
            PLAN: (*MEMPLAN, "plan", path),
        }
        env = os.environ | {"NUMBA_CACHE_DIR": folder} if is_first else None
        finished = run_process(*commands[task], env=env)
    if finished.status != 0:
        raise RuntimeError(f"{task} failed:\n{finished.errors}")
    return {"seconds": finished.seconds}


def report(frame: pd.DataFrame) -> str:
    name, table = Path(frame["problem"].iloc[0]).name, []
    for task, rows in frame.groupby("task", sort=False):
        later, first = (
            cell(of(rows, is_first=each)["seconds"].median(), format_seconds) for each in (False, True)
        )
        table.append({"": str(task).format(name), "later run": later, "first run": first})
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="latency", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
