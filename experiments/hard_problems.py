"""Small, tight problems against SuperMalloc, OmniMalloc's exact search."""

import pandas as pd

from experiments import planners
from experiments.common import by_problem, cell, of, peer_cases, problems, proved, speed_ratio, waste
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds

GENERATED = ["sliced:40", "sliced:80", "sliced_holed:80", "perfect:40", "perfect_holed:60"]
CAPACITY = 2**20  # The public set's, and the generated packings' optimum.
LONG_LIMIT = 10


def cases(settings: Settings) -> list[Row]:
    axes = {"problem": problems(settings, GENERATED), "seed": settings.seeds(5)}
    ours = grid(**axes, planner=["auto"], persist=[True])
    # The peer's long runs would take most of the benchmark, so it gets one per problem.
    theirs = [
        case | {"persist": case["seed"] == settings.seed} for case in grid(**axes, planner=["SuperMalloc"])
    ]
    return ours + peer_cases(theirs)


def measure(problem: str, seed: int, planner: str, persist: bool, peer: bool = False) -> Row:
    """Default settings; with `persist`, also a long run if those prove nothing; for memplan, also a fit."""
    row = planners.measure(problem, seed, planner, peer)
    row["long_size"] = None
    if persist and row["status"] != "optimal":
        row["long_size"] = planners.measure(problem, seed, planner, peer, time_limit=LONG_LIMIT)["size"]
    if not peer:
        pools = [{"name": "workspace", "capacity": CAPACITY}]
        row["fits"] = (
            planners.measure(problem, seed, planner, pools=pools, minimize=False)["size"] is not None
        )
    return row


def _long_waste(rows: pd.DataFrame) -> float:
    """A run that was proved under the default settings needs no long run to know its result."""
    size = rows["size"].where(rows["status"] == "optimal", rows["long_size"])
    return waste(rows.assign(size=size)).median()


def report(frame: pd.DataFrame) -> str:
    table = []
    for name, rows in by_problem(frame):
        row = {"problem": name, "buffers": f"{rows['buffers'].iloc[0]:,}"}
        for heading, runs in ("memplan", of(rows, planner="auto")), ("SuperMalloc", of(rows, peer=True)):
            row[f"{heading} proved"] = proved(runs)
            row[f"{heading} time"] = cell(runs["seconds"].median(), format_seconds)
            row[f"{heading} gap at {LONG_LIMIT} s"] = cell(_long_waste(runs), format_gap)
        fits = of(rows, planner="auto")["fits"].astype(bool)
        table.append(row | {"fits 1 MiB": f"{fits.sum()} of {len(fits)}"})
    return markdown(pd.DataFrame(table)) + _totals(frame)


def _totals(frame: pd.DataFrame) -> str:
    settled = of(frame, peer=True, status="optimal")["problem"].unique()
    if not len(settled):
        return ""
    ratio = speed_ratio(frame[frame["problem"].isin(settled)], "SuperMalloc")
    return f"\n\nOver the {len(settled)} problems that SuperMalloc proves at least once, {ratio}"


EXPERIMENT = Experiment(name="hard_problems", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
