"""How long the report takes to write and to open, and a PyTorch snapshot to explain."""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import memplan as mp
from experiments.common import cell
from experiments.planners import load_trace
from experiments.processes import MEMPLAN, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds

FILES = "large/resnet50.csv", "large/iopddl_Y.csv", "snapshots/transformer_step.pickle"


def cases(settings: Settings) -> list[Row]:
    generated = ["cnn:20"] if settings.quick else ["cnn:500", "training_step:60000"]
    problems = [str(settings.folder / name) for name in FILES] if settings.folder else generated
    return grid(problem=problems, seed=settings.seeds(3))


def measure(problem: str, seed: int) -> Row:
    with TemporaryDirectory() as folder:
        path, page = Path(problem), Path(folder, "report.html")
        if not path.exists():
            mp.write(load_trace(problem, seed).problem(), path := Path(folder, "problem.csv"))
        finished = run_process(*MEMPLAN, "plan", path, "--explain", "--report", page)
        if finished.status != 0:
            raise RuntimeError(f"{problem} failed:\n{finished.errors}")
        row = {"buffers": len(mp.read(path)), "seconds": finished.seconds, "bytes": page.stat().st_size}
        return row | {"opening": seconds_to_respond(page)}


def seconds_to_respond(page: Path) -> float | None:
    """Time a page from opening it until it has answered a click on its map. That needs Chromium."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        return None
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=program).new_page()
        started = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-ready]")
        tab.locator(".canvas").first.click()
        tab.wait_for_selector("#filter")
        return time.perf_counter() - started


def report(frame: pd.DataFrame) -> str:
    medians = frame.astype({"opening": float}).groupby("problem", sort=False).median()
    table = [
        {
            "input": Path(str(problem)).name,
            "buffers": f"{row['buffers']:,.0f}",
            "command": format_seconds(row["seconds"]),
            "file": f"{row['bytes'] / 1e6:.1f} MB",
            "answers a click after": cell(row["opening"], format_seconds),
        }
        for problem, row in medians.iterrows()
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="reports", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
