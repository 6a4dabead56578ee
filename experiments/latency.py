"""How long a user waits: a small solve in a warm process, starting up, and the first run after installing."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import pandas as pd

import memplan as mp
from experiments.common import problems
from experiments.generators import transformer
from experiments.planners import load_trace
from experiments.processes import MEMPLAN, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds

SMALL_SOLVE = "50 buffers that the greedy settles, in a warm process"
IMPORT, HELP, PLAN = "`import memplan`", "`memplan --help`", "`memplan plan {}`"
FIRST_RUN = "the same with no kernel compiled yet"


def cases(settings: Settings) -> list[Row]:
    problem = problems(settings, ["sliced:40"])[:1]
    repeated = grid(task=[SMALL_SOLVE, IMPORT, HELP, PLAN], problem=problem, seed=settings.seeds(5))
    return repeated + (
        [] if settings.quick else grid(task=[FIRST_RUN], problem=problem, seed=settings.seeds(1))
    )


def measure(task: str, problem: str, seed: int) -> Row:
    if task == SMALL_SOLVE:
        trace = transformer(50, seed)
        times = repeat(lambda: mp.solve(trace.problem()), number=1, repeat=101)
        return {"seconds": pd.Series(times).median()}
    with TemporaryDirectory() as folder:
        path = Path(folder, "problem.csv")
        mp.write(load_trace(problem, seed).problem(), path)
        commands = {IMPORT: (sys.executable, "-c", "import memplan"), HELP: (*MEMPLAN, "--help")}
        env = os.environ | {"NUMBA_CACHE_DIR": folder} if task == FIRST_RUN else None
        finished = run_process(*commands.get(task, (*MEMPLAN, "plan", path)), env=env)
    if finished.status != 0:
        raise RuntimeError(f"{task} failed:\n{finished.errors}")
    return {"seconds": finished.seconds}


def report(frame: pd.DataFrame) -> str:
    name = Path(frame["problem"].iloc[0]).name
    medians = frame.groupby("task", sort=False)["seconds"].median()
    table = [
        {"": str(task).format(name), "time": format_seconds(seconds)} for task, seconds in medians.items()
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="latency", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
