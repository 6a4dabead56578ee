"""How many buffers keep their offsets when one buffer is resized, and the problem is planned again."""

import numpy as np
import pandas as pd

import memplan as mp
from experiments.common import by_problem, of, problems
from experiments.planners import load_trace
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap

GENERATED = ["cnn:4000", "transformer:4000", "training_step:4000"]
AT_RANDOM = "any, halved"
CHANGES = {AT_RANDOM: 0.5, "largest, halved": 0.5, "largest, grown by half": 1.5}


def cases(settings: Settings) -> list[Row]:
    return grid(problem=problems(settings, GENERATED), change=CHANGES, seed=settings.seeds(1))


def measure(problem: str, change: str, seed: int) -> Row:
    """The largest buffer is the largest at the peak, which disturbs a plan the most."""
    trace = load_trace(problem, seed)
    before, size = mp.solve(trace.problem()), trace.size.copy()
    (peak,) = before.explain().values()
    live = np.flatnonzero((trace.start <= peak.steps[0]) & (peak.steps[0] < trace.stop))
    row = (
        np.random.default_rng(seed).integers(len(size)) if change == AT_RANDOM else live[size[live].argmax()]
    )
    size[row] *= CHANGES[change]
    after = mp.solve(before.problem.replace(size=size), previous=before)
    return {"buffers": len(size), "moved": int(np.sum(before.offsets != after.offsets)), "gap": after.gap}


def report(frame: pd.DataFrame) -> str:
    table = []
    for name, rows in by_problem(frame):
        table.append({"problem": name, "buffers": f"{rows['buffers'].iloc[0]:,}"})
        for change in CHANGES:
            row = of(rows, change=change).iloc[0]
            table[-1][change] = f"{row['moved']:,} ({format_gap(row['gap'])})"
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="replanning", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
