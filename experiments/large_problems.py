"""Graphs of thousands of buffers against OmniMalloc's default allocator, and with mixed alignments."""

import pandas as pd

from experiments import planners, workloads
from experiments.common import (
    by_problem,
    cell,
    megabytes,
    of,
    peer_cases,
    problems,
    proved,
    speed_ratio,
    waste,
)
from experiments.processes import in_fresh_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds

GENERATED = ["cnn:10000", "transformer:10000", "training_step:10000", "heavy_tailed:30000"]


def cases(settings: Settings) -> list[Row]:
    sources = problems(settings, GENERATED, quick="transformer:100")
    return [
        *grid(problem=sources, seed=settings.seeds(5), planner=["auto"], run=["time"]),
        *grid(problem=sources, seed=settings.seeds(1), planner=["auto"], run=["memory", "aligned"]),
        # The peer is a greedy whose time hardly varies: once with time forward and once reversed is enough.
        *peer_cases(grid(problem=sources, seed=settings.seeds(2), planner=["OmniMalloc"], run=["time"])),
    ]


def measure(run: str, **case: object) -> Row:
    if run == "memory":
        return in_fresh_process(workloads.plan_arrays, **case)
    return planners.measure(**case, **({"scenario": "aligned"} if run == "aligned" else {}))


def report(frame: pd.DataFrame) -> str:
    table = []
    for name, rows in by_problem(frame):
        ours, theirs, aligned = (
            of(rows, planner="auto", run="time"),
            of(rows, peer=True),
            of(rows, run="aligned"),
        )
        table.append(
            {
                "problem": name,
                "buffers": f"{ours['buffers'].iloc[0]:,.0f}",
                "memplan proved": proved(ours),
                "memplan time": format_seconds(ours["seconds"].median()),
                "memplan memory": megabytes(rows["memory"].max()),
                "OmniMalloc gap": cell(waste(theirs).median(), format_gap),
                "OmniMalloc time": cell(theirs["seconds"].median(), format_seconds),
                "aligned: gap": f"{waste(aligned).max():+.4%}",
                "aligned: time": format_seconds(aligned["seconds"].max()),
            }
        )
    if of(frame, peer=True).empty:
        return markdown(pd.DataFrame(table))
    return f"{markdown(pd.DataFrame(table))}\n\nIn all, {speed_ratio(of(frame, run='time'), 'OmniMalloc')}"


EXPERIMENT = Experiment(name="large_problems", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
