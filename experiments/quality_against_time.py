"""How the waste falls as a planner is given more time."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.common import draw_lines, peer_cases, problems, waste
from experiments.planners import measure
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds
from memplan.plots.charts import count_percent, count_seconds
from memplan.plots.style import figure_of, panels

GENERATED = ["sliced:150", "sliced_holed:300", "perfect_holed:150"]
TIME_LIMITS = [0.02, 0.1, 0.5, 2.0]


def cases(settings: Settings) -> list[Row]:
    limits = TIME_LIMITS[:2] if settings.quick else TIME_LIMITS
    axes = {"problem": problems(settings, GENERATED), "seed": settings.seeds(1), "time_limit": limits}
    return grid(**axes, planner=["auto", "cpsat"]) + peer_cases(grid(**axes, planner=["SuperMalloc"]))


def _mean_waste(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(waste=waste(frame)).pivot_table("waste", "time_limit", "planner", sort=False)


def report(frame: pd.DataFrame) -> str:
    table = _mean_waste(frame).map(format_gap).rename(index=format_seconds)
    return markdown(table.reset_index(names="time limit"))


def chart(frame: pd.DataFrame) -> Figure:
    [ax] = panels(None, 7, [2.6])
    draw_lines(ax, _mean_waste(frame), "Mean gap", "time limit")
    ax.set(xscale="log", ylim=(0, None))
    count_seconds(ax.xaxis)
    count_percent(ax.yaxis)
    return figure_of(ax)


EXPERIMENT = Experiment(name="quality_against_time", cases=cases, measure=measure, report=report, chart=chart)

if __name__ == "__main__":
    EXPERIMENT.main()
