"""Time and memory from 100 to 1,000,000 buffers, for every method and reader, and for OmniMalloc."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import memplan as mp
from experiments import planners, workloads
from experiments.common import cell, draw_lines, megabytes, of, peer_cases, problems, waste
from experiments.processes import MEMPLAN, in_fresh_process, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds
from memplan.plots.charts import count_seconds
from memplan.plots.style import figure_of, panels

GENERATED = [f"heavy_tailed:{10**power}" for power in range(2, 7)]
VARIANTS = "cpsat_cold", "glow_by_size", "glow_by_lifetime", "glow_in_order"  # They run inside the others.
READERS = {"read CSV": ".csv", "read JSON": ".json"}
COMMAND = "command, CSV to CSV"
CHARTED = ["auto", "OmniMalloc", "first_fit", "glow", "read CSV"]
TIMEOUT = 90


def cases(settings: Settings) -> list[Row]:
    sources = problems(settings, GENERATED, quick="heavy_tailed:100")
    ours = [name for name in mp.method_names() if name not in VARIANTS] + [*READERS, COMMAND]
    if settings.quick:
        ours = ["auto", "read CSV", COMMAND]
    # Memory takes a fresh process, which only the two largest problems are worth.
    largest = sorted(sources, key=lambda source: len(planners.load_trace(source, 0).size))[-2:]
    axes = {"problem": sources, "seed": settings.seeds(1)}
    listed = grid(planner=ours, **axes) + peer_cases(grid(planner=["OmniMalloc"], **axes))
    return [case | {"fresh": case["problem"] in largest} for case in listed]


def measure(problem: str, seed: int, planner: str, fresh: bool, peer: bool = False) -> Row:
    trace = planners.load_trace(problem, seed)
    row: Row = {"buffers": len(trace.size), "load": trace.load()}
    case = {"problem": problem, "seed": seed, "planner": planner, "peer": peer}
    if planner not in (*READERS, COMMAND):
        return row | (
            in_fresh_process(workloads.plan_arrays, TIMEOUT, **case) if fresh else planners.measure(**case)
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "problem" + READERS.get(planner, ".csv"))
        mp.write(trace.problem(), path)
        return row | (_plan_by_command(path) if planner == COMMAND else _read(path, fresh))


def _read(path: Path, fresh: bool) -> Row:
    small = path.with_stem("small")
    mp.write(planners.load_trace(GENERATED[0], 0).problem(), small)
    files = {"path": str(path), "small": str(small)}
    return in_fresh_process(workloads.read_file, TIMEOUT, **files) if fresh else workloads.read_file(**files)


def _plan_by_command(path: Path) -> Row:
    finished = run_process(*MEMPLAN, "plan", path, "-o", path.with_stem("plan"), timeout=TIMEOUT)
    status = "written" if finished.status == 0 else "failed"
    return {"seconds": finished.seconds, "memory": finished.memory, "status": status}


def _time(row: Row) -> str:
    if row["status"] in ("refused", "failed"):
        return f"{row['status']} in {format_seconds(row['seconds'])}"
    return ("over " if row["status"] == "timed out" else "") + format_seconds(row["seconds"])


def report(frame: pd.DataFrame) -> str:
    frame = frame.assign(gap=waste(frame), grown=frame["memory"] - frame["memory_before"])
    table = []
    for planner, rows in frame.groupby("planner", sort=False):
        runs = rows.sort_values("buffers").to_dict("records")
        before, last = runs[-2:][0], runs[-1]
        comparable = len(runs) > 1 and last["status"] not in ("refused", "timed out")
        growth = {key: last[key] / before[key] if before[key] else None for key in ("seconds", "grown")}
        table.append(
            {"": planner}
            | {f"{run['buffers']:,}": _time(run) for run in runs}
            | {"gap": "optimal" if last["status"] == "optimal" else cell(last["gap"], format_gap)}
            | {"memory": megabytes(last["memory"])}
            | {"time growth": cell(growth["seconds"] if comparable else None, "{:.1f}×".format)}
            | {"memory growth": cell(growth["grown"] if comparable else None, "{:.1f}×".format)}
        )
    return markdown(pd.DataFrame(table)) + _against_peer(of(frame, buffers=frame["buffers"].max()))


def _against_peer(largest: pd.DataFrame) -> str:
    ours, theirs = of(largest, planner="auto"), of(largest, peer=True)
    if theirs.empty:
        return ""
    ratio = theirs["seconds"].iloc[0] / ours["seconds"].iloc[0]
    over = "over " if theirs["status"].iloc[0] == "timed out" else ""
    return f"\n\nOn the largest, OmniMalloc takes {over}**{ratio:.1f}** times as long as `auto`."


def chart(frame: pd.DataFrame) -> Figure:
    finished = frame.drop(of(frame, status="timed out").index)
    [ax] = panels(None, 7, [3])
    draw_lines(ax, finished.pivot_table("seconds", "buffers", "planner").filter(CHARTED), "Time", "buffers")
    ax.set(xscale="log", yscale="log")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    count_seconds(ax.yaxis)
    return figure_of(ax)


EXPERIMENT = Experiment(name="scaling", cases=cases, measure=measure, report=report, chart=chart)

if __name__ == "__main__":
    EXPERIMENT.main()
