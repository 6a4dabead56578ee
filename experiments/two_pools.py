"""Tight problems on an SRAM of 768 KiB and an unlimited DRAM: the bytes that spill, against first-fit's."""

from statistics import geometric_mean

import pandas as pd

from experiments.common import budget, by_problem, of, problems
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap

GENERATED = ["sliced:100", "sliced_holed:200", "perfect:100", "perfect_holed:200"]
POOLS = [{"name": "sram", "capacity": 768 * 1024}, {"name": "dram"}]


def cases(settings: Settings) -> list[Row]:
    return grid(
        problem=problems(settings, GENERATED),
        seed=settings.seeds(1),
        planner=["auto", "first_fit"],
        pools=[POOLS],
        time_limit=[budget(settings, 4)],
    )


def report(frame: pd.DataFrame) -> str:
    """With the default weights and pool costs, a plan's cost is its bytes in DRAM."""
    table, over_bound, saving = [], [], []
    for name, rows in by_problem(frame):
        ours, first_fit = of(rows, planner="auto").iloc[0], of(rows, planner="first_fit").iloc[0]
        spilled = {"first-fit": first_fit["cost"], "memplan": ours["cost"], "bound": ours["cost_bound"]}
        row = {"problem": name} | {heading: f"{count:,}" for heading, count in spilled.items()}
        if spilled["bound"]:
            over_bound.append(spilled["memplan"] / spilled["bound"])
            saving.append(spilled["first-fit"] / spilled["memplan"])
        table.append(row | {"gap": format_gap(over_bound[-1] - 1) if spilled["bound"] else "-"})
    if not saving:
        return markdown(pd.DataFrame(table))
    return markdown(pd.DataFrame(table)) + (
        f"\n\nAs geometric means, memplan's gap is **{format_gap(geometric_mean(over_bound) - 1)}**, and "
        f"first-fit spills **{geometric_mean(saving):.2f}** times as much."
    )


EXPERIMENT = Experiment(name="two_pools", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
