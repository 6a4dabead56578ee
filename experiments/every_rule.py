"""A family of problems for each rule, each against the plan that it was built around."""

from random import Random
from time import process_time

import pandas as pd

import memplan as mp
from experiments.planted import one_pool, several_pools
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds

FAMILIES = one_pool.FAMILIES | several_pools.FAMILIES
SIZES = 300, 2_000, 8_000

ONE_SEED = "overlap_lanes", "banks_dram", "tiers_full", "hot_cold", "targets", "free_pools"
"""These nearly always take their whole budget, and their planted plans are no hard target."""

ANY_FIT = "banks", "banks_tight", "banks_no_slack"
"""These ask only for a plan that fits."""


def cases(settings: Settings) -> list[Row]:
    if settings.quick:
        return grid(seed=settings.seeds(1), buffers=[24], family=FAMILIES, effort=[0.002])
    listed = grid(family=FAMILIES, seed=settings.seeds(5), buffers=SIZES, effort=[1])
    return [case for case in listed if case["seed"] == settings.seed or case["family"] not in ONE_SEED]


def measure(family: str, buffers: int, seed: int, effort: float) -> Row:
    """The excess is in cost if there is a choice of pools, as a share of all bytes if none need cost."""
    known = FAMILIES[family](buffers, Random(seed))
    began = process_time()
    try:
        plan = mp.solve(known.problem, minimize=family not in ANY_FIT, effort=effort, workers=1)
    except mp.Undecided:
        return {"status": "undecided", "excess": None, "seconds": process_time() - began}
    seconds = process_time() - began
    if plan.cost_bound > known.cost or (plan.cost_bound == known.cost and plan.lower_bound > known.peak):
        raise AssertionError(f"A bound on {family}:{buffers}, seed {seed}, contradicts the planted plan.")
    if family in one_pool.FAMILIES:
        return {"status": plan.status, "excess": plan.peak / known.peak - 1, "seconds": seconds}
    excess = (plan.cost - known.cost) / (known.cost or int(known.problem.size.sum()))
    status = "optimal" if plan.cost == plan.cost_bound else "feasible"
    return {"status": status, "excess": excess, "seconds": seconds}


def _summary(rows: pd.DataFrame) -> str:
    if undecided := (rows["status"] == "undecided").sum():
        return f"{undecided} of {len(rows)} undecided"
    worst = rows["excess"].max()
    return f"{f'{worst:+.2%}' if worst else '0%'}, {(rows['status'] == 'optimal').sum()} of {len(rows)}"


def report(frame: pd.DataFrame) -> str:
    table = [
        {"family": family}
        | {f"{buffers:,} buffers": _summary(some) for buffers, some in rows.groupby("buffers")}
        | {"median CPU time": format_seconds(rows["seconds"].median())}
        for family, rows in frame.groupby("family", sort=False)
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="every_rule", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
