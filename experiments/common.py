"""What the scripts share: choosing problems, and turning rows into tables and line charts."""

import math
import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from experiments.runner import Row, Settings
from memplan.common.text import format_seconds
from memplan.plots.style import FAINT, STROKES, set_heading, set_label
from memplan.plots.text import shown

PROBLEM_FILES = ".csv", ".json", ".ir", ".onnx", ".tflite"


def problems(settings: Settings, generated: list[str], quick: str = "sliced:12") -> list[str]:
    """The folder's files if there is a folder, else the `generated` problems. A quick run takes one."""
    if settings.folder is None:
        return [quick] if settings.quick else generated
    files = sorted(
        str(path) for path in settings.folder.glob(settings.pattern) if path.suffix in PROBLEM_FILES
    )
    if not files:
        sys.exit(f"{settings.folder} holds no problems. Give a folder of {', '.join(PROBLEM_FILES)} files.")
    return files[:1] if settings.quick else files


def budget(settings: Settings, seconds: float) -> float:
    return 0.05 if settings.quick else seconds


def peer_cases(cases: Iterable[Row]) -> list[Row]:
    """Cases for OmniMalloc, which is optional."""
    if find_spec("omnimalloc") is None:
        print('OmniMalloc is left out. To measure it: pip install ".[benchmark]"', file=sys.stderr)
        return []
    return [case | {"peer": True} for case in cases]


def by_problem(frame: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Each problem's name, without its folder, and its rows."""
    return [(Path(str(problem)).stem, rows) for problem, rows in frame.groupby("problem", sort=False)]


def of(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows with these values."""
    return frame[(frame.reindex(columns=list(values)) == pd.Series(values, dtype=object)).all(axis=1)]


def waste(rows: pd.DataFrame) -> "pd.Series[float]":
    """The fraction by which each plan exceeds the most bytes live at once."""
    return rows["size"].astype(float) / rows["load"] - 1


def cell(value: float, show: Callable[[float], str]) -> str:
    """What was not measured shows as a dash."""
    return "-" if value is None or math.isnan(value) else show(value)


def proved(rows: pd.DataFrame) -> str:
    return f"{(rows['status'] == 'optimal').sum()} of {len(rows)}" if len(rows) else "-"


def speed_ratio(frame: pd.DataFrame, peer: str) -> str:
    """The end of a sentence: each planner's median times, added up over the problems."""
    medians = frame.groupby(["planner", "problem"])[["seconds", "allocator_seconds"]].median()
    totals = medians.groupby("planner").sum()
    ours, (theirs, allocator) = totals.loc["auto", "seconds"], totals.loc[peer]
    return (
        f"the median times add up to {format_seconds(ours)} for memplan and {format_seconds(theirs)} for "
        f"{peer}: a ratio of **{theirs / ours:.1f}**, or {allocator / ours:.1f} counting only its "
        "allocator call."
    )


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def draw_lines(ax: Axes, lines: pd.DataFrame, title: str, across: str) -> None:
    """A line per column of `lines`, against its index. The first stands out."""
    keys = []
    for (name, values), color, marker in zip(lines.items(), STROKES, "osD^vPX", strict=False):
        known = values.dropna()
        width = 1.3 if keys else 3.2  # Thick, so that a line on top of it does not hide it.
        style = {"color": color, "marker": marker, "lw": width, "ms": 2.5 * width, "clip_on": False}
        keys += ax.plot(known.index, known, label=shown(str(name)), **style)
    ax.grid(color=FAINT)
    set_label(ax.xaxis, across)
    set_heading(ax, title, keys)
