"""Up to a million buffers of which few are live at once, which is where OmniMalloc's greedy does best."""

import pandas as pd

from experiments import planners
from experiments.common import by_problem, of, peer_cases, problems, proved, waste
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds

GENERATED = ["short_lived:100000", "short_lived:1000000"]


def cases(settings: Settings) -> list[Row]:
    sources = problems(settings, GENERATED, quick="short_lived:100")
    ours = grid(problem=sources, planner=["auto"], seed=settings.seeds(5))
    return ours + peer_cases(grid(problem=sources, planner=["OmniMalloc"], seed=settings.seeds(1)))


def report(frame: pd.DataFrame) -> str:
    table = [
        {"buffers": f"{rows['buffers'].max():,}", "planner": planner, "proved": proved(rows)}
        | {"worst gap": format_gap(waste(rows).max())}
        | {"time": format_seconds(rows["seconds"].median())}
        | {"CPU time": format_seconds(rows["cpu_seconds"].median())}
        for _, runs in by_problem(frame)
        for planner, rows in runs.groupby("planner", sort=False)
    ]
    return markdown(pd.DataFrame(table)) + _against_peer(of(frame, buffers=frame["buffers"].max()))


def _against_peer(largest: pd.DataFrame) -> str:
    medians = largest.groupby("planner")[["seconds", "cpu_seconds"]].median()
    if "OmniMalloc" not in medians.index:
        return ""
    wall, cpu = medians.loc["OmniMalloc"] / medians.loc["auto"]
    return f"\n\nOn the largest, OmniMalloc takes **{wall:.1f}** times as long, or {cpu:.1f} in CPU time."


EXPERIMENT = Experiment(name="long_programs", cases=cases, measure=planners.measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
