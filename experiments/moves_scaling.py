"""How planning moves scales, up to a million uses, through the library and from file to file."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import pandas as pd

import memplan as mp
from experiments.common import megabytes
from experiments.move_problems import GENERATORS, compulsory, load_engines
from experiments.processes import in_fresh_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.cli import main
from memplan.common.text import format_seconds

_TIMEOUT = 600


def cases(settings: Settings) -> list[Row]:
    if settings.quick:
        return grid(generator=["training"], uses=[100], seed=[settings.seed])
    return grid(generator=GENERATORS, uses=[10_000, 100_000, 1_000_000], seed=[settings.seed])


def measure(generator: str, uses: int, seed: int) -> Row:
    load_engines()  # The fresh processes then find the kernels compiled.
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "problem.json"))
        row = in_fresh_process(by_library, _TIMEOUT, generator=generator, uses=uses, seed=seed, path=path)
        command = in_fresh_process(by_command, _TIMEOUT, path=path)
    return row | {f"command {key}": command[key] for key in ("seconds", "memory")}


def by_library(generator: str, uses: int, seed: int, path: str) -> Row:
    problem = GENERATORS[generator](uses, seed)
    mp.write(problem, path)
    least = compulsory(problem)
    rule = mp.solve_moves(problem, "furthest_next_use").traffic - least
    began = process_time()
    plan = mp.solve_moves(problem, workers=1)
    row = {"seconds": process_time() - began, "rule": rule}
    return row | {"traffic": plan.traffic - least, "bound": plan.traffic_bound - least}


def by_command(path: str) -> Row:
    assert main(["plan", path, "-o", str(Path(path).with_name("plan.json")), "--workers", "1"]) == 0
    return {"seconds": process_time()}


def report(frame: pd.DataFrame) -> str:
    traffic = frame["traffic"].clip(lower=1)
    table = {
        "generator": frame["generator"],
        "uses": frame["uses"].map("{:,}".format),
        "over our bound": (traffic / frame["bound"].clip(lower=1) - 1).map("{:+.1%}".format),
        "furthest next use": (frame["rule"] / traffic).map("{:.2f}x".format),
        "library: CPU time": frame["seconds"].map(format_seconds),
        "memory": frame["memory"].map(megabytes),
        "command: CPU time": frame["command seconds"].map(format_seconds),
        "its memory": frame["command memory"].map(megabytes),
    }
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="moves_scaling", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    # The fresh processes find their functions by the name of the module, which is not "__main__".
    import_module("experiments.moves_scaling").EXPERIMENT.main()
