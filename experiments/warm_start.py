"""What a greedy plan, as a hint, does for CP-SAT."""

import pandas as pd

from experiments.common import budget, by_problem, cell, of, problems, waste
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds

GENERATED = ["cnn:300", "training_step:300", "random:300", "sliced:30", "sliced_holed:100"]
METHODS = {"greedy alone": "greedy", "CP-SAT, cold": "cpsat_cold", "CP-SAT, warm": "cpsat"}


def cases(settings: Settings) -> list[Row]:
    return grid(
        problem=problems(settings, GENERATED),
        seed=settings.seeds(1),
        planner=METHODS.values(),
        time_limit=[budget(settings, 2)],
    )


def _outcome(rows: pd.DataFrame) -> str:
    return f"{cell(waste(rows).mean(), format_gap)} in {format_seconds(rows['seconds'].mean())}"


def report(frame: pd.DataFrame) -> str:
    table = [
        {"problem": name} | {heading: _outcome(of(rows, planner=m)) for heading, m in METHODS.items()}
        for name, rows in by_problem(frame)
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="warm_start", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
