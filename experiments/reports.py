"""How long the report takes to write and to open, and how much of the peak `--explain` names."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pandas as pd

import memplan as mp
from experiments.common import cell
from experiments.planners import load_trace
from experiments.processes import MEMPLAN, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_seconds
from memplan.solver.model.labels import GROUPS_SHOWN
from memplan.traces import read_recording

if TYPE_CHECKING:
    from playwright.sync_api import Page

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
        opening = seconds_to_respond(page) if shutil.which("chromium") else None
        return {
            "seconds": finished.seconds,
            "bytes": page.stat().st_size,
            "opening": opening,
            **_content(path),
        }


def _content(path: Path) -> Row:
    recording = read_recording(path) if path.suffix == ".pickle" else None
    plan = mp.solve(recording.problem if recording else mp.read(path))
    [peak] = plan.explain().values()
    by_group = [sum(members.values()) for members in peak.groups.values()]
    return {
        "buffers": len(plan.problem),
        "named": sum(by_group[:GROUPS_SHOWN]) / sum(by_group),
        "needed": plan.peak,
        "reserved": sum(recording.reserved.values()) if recording else 0,
    }


@contextmanager
def _browser_tab() -> Iterator["Page"]:
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        raise SystemExit("This needs Chromium. On Debian, run: apt-get install chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        yield browser.new_page(viewport={"width": 1200, "height": 900})


def _load(tab: "Page", page: Path) -> None:
    tab.goto(page.as_uri())
    tab.wait_for_selector("body[data-ready]")


def seconds_to_respond(page: Path) -> float:
    """Time a page from opening it until it has answered a click on its map."""
    with _browser_tab() as tab:
        started = time.perf_counter()
        _load(tab, page)
        tab.locator(".canvas").first.click()
        tab.wait_for_selector("#filter")
        return time.perf_counter() - started


def screenshot() -> bytes:
    """Return a PNG of the top of the example model's report."""
    from memplan.runtimes import tflite

    planned = tflite.plan_model(tflite.example_model(), device="cortex-m4")
    with TemporaryDirectory() as folder, _browser_tab() as tab:
        mp.report(planned, title="example.tflite").save(page := Path(folder, "report.html"))
        _load(tab, page)
        height = tab.evaluate("document.getElementById('pools').getBoundingClientRect().bottom") + 10
        return tab.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": height})


def report(frame: pd.DataFrame) -> str:
    medians = frame.astype({"opening": float}).groupby("problem", sort=False).median()
    medians = medians.rename(index=lambda problem: Path(problem).name)
    table = [
        {
            "input": name,
            "buffers": f"{row['buffers']:,.0f}",
            "command": format_seconds(row["seconds"]),
            "report": f"{row['bytes'] / 1e6:.1f} MB",
            "answers a click after": cell(row["opening"], format_seconds),
            "named by `--explain`": f"{row['named']:.1%}",
        }
        for name, row in medians.iterrows()
    ]
    recordings = [
        f"In {name}, PyTorch reserved {row['reserved']:,.0f} bytes, "
        f"and a static plan needs {row['needed']:,.0f}."
        for name, row in medians[medians["reserved"] > 0].iterrows()
    ]
    return "\n\n".join([markdown(pd.DataFrame(table)), *recordings])


EXPERIMENT = Experiment(name="reports", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
