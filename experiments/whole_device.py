"""A large graph on SRAM, DRAM and flash, with read-only buffers and views."""

import pandas as pd

from experiments.common import by_problem, of, problems
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds

GENERATED = ["training_step:30000"]


def cases(settings: Settings) -> list[Row]:
    return grid(
        problem=problems(settings, GENERATED, quick="training_step:30"),
        seed=settings.seeds(1),
        planner=["auto", "first_fit"],
        scenario=["device"],
        effort=[0.02 if settings.quick else 1],
    )


def report(frame: pd.DataFrame) -> str:
    table = []
    for name, rows in by_problem(frame):
        ours, first_fit = of(rows, planner="auto").iloc[0], of(rows, planner="first_fit").iloc[0]
        table.append(
            {
                "problem": name,
                "buffers": f"{ours['buffers']:,}",
                "first-fit spills": f"{first_fit['cost']:,}",
                "memplan spills": f"{ours['cost']:,}",
                "bound": f"{ours['cost_bound']:,}",
                "time": format_seconds(ours["seconds"]),
            }
        )
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="whole_device", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
