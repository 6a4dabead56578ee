"""Problems with a known optimum and no slack, against SuperMalloc; and what a second core buys."""

import pandas as pd

from experiments.common import budget, by_problem, cell, of, peer_cases, problems, waste
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap

FAMILIES = "sliced", "sliced_holed", "perfect", "perfect_holed"
GENERATED = [f"{family}:{buffers}" for family in FAMILIES for buffers in (200, 400, 600)]


def cases(settings: Settings) -> list[Row]:
    limit = budget(settings, 2)
    axes = {"problem": problems(settings, GENERATED), "seed": settings.seeds(1), "time_limit": [limit]}
    return grid(**axes, planner=["auto"], workers=[2, 1]) + peer_cases(grid(**axes, planner=["SuperMalloc"]))


def _mean_waste(rows: pd.DataFrame) -> dict[str, float]:
    return {
        "memplan, 2 workers": waste(of(rows, workers=2)).mean(),
        "memplan, 1 worker": waste(of(rows, workers=1)).mean(),
        "SuperMalloc": waste(of(rows, peer=True)).mean(),
    }


def report(frame: pd.DataFrame) -> str:
    table = [
        {"problem": name} | {planner: cell(mean, format_gap) for planner, mean in _mean_waste(rows).items()}
        for name, rows in [*by_problem(frame), ("**mean**", frame)]
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="perfect_packings", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
