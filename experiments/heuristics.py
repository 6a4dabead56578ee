"""The known heuristics against the optimum, or against the best bound where no optimum is proved."""

import pandas as pd
from matplotlib.figure import Figure

import memplan as mp
from experiments.common import problems
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds

GENERATED = ["cnn:300", "transformer:300", "training_step:300", "random:300", "sliced:60"]


def cases(settings: Settings) -> list[Row]:
    methods = [name for name in mp.method_names() if not name.startswith("cpsat")]
    return grid(problem=problems(settings, GENERATED), seed=settings.seeds(4), planner=methods)


def _judged(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows as a `Comparison` has them, each seed a problem of its own."""
    instance = frame["problem"] + " " + frame["seed"].astype(str)
    gap = frame["size"] / frame.groupby(instance)["bound"].transform("max") - 1
    status = frame["status"].mask(gap == 0, "optimal")
    return frame.assign(problem=instance, method=frame["planner"], gap=gap, status=status)


def report(frame: pd.DataFrame) -> str:
    methods = sorted(_judged(frame).groupby("method"), key=lambda group: group[1]["gap"].mean())
    table = [
        {
            "method": method,
            "optimal": f"{(rows['gap'] == 0).sum()} of {len(rows)}",
            "mean gap": format_gap(rows["gap"].mean()),
            "worst gap": format_gap(rows["gap"].max()),
            "median time": format_seconds(rows["seconds"].median()),
        }
        for method, rows in methods
    ]
    return markdown(pd.DataFrame(table))


def chart(frame: pd.DataFrame) -> Figure:
    return mp.plot_comparison(mp.Comparison(_judged(frame), plans={}))


EXPERIMENT = Experiment(name="heuristics", cases=cases, measure=measure, report=report, chart=chart)

if __name__ == "__main__":
    EXPERIMENT.main()
