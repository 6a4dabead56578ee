"""Measures what a slowdown of 10% saves on each large CNN, on a Cortex-M4 and a Cortex-M55."""

import statistics
import time
from pathlib import Path

import pandas as pd

from experiments.runner import Experiment, Row, Settings, grid, markdown
from experiments.tflite_savings import CNN_SET, DEVICES
from memplan.runtimes import tflite


def cases(settings: Settings) -> list[Row]:
    if settings.folder is None:
        return grid(model=["example"], device=list(DEVICES)[: 1 if settings.quick else None])
    paths = sorted((path for path in settings.folder.rglob("*.tflite") if path.stem in CNN_SET), key=_name)
    return grid(model=[str(path) for path in (paths[:1] if settings.quick else paths)], device=list(DEVICES))


def _name(path: Path | str) -> str:
    return Path(path).stem


def measure(model: str, device: str) -> Row:
    data = tflite.example_model() if model == "example" else Path(model).read_bytes()
    # The first call in a process loads the kernels and CP-SAT.
    tflite.plan_model(tflite.example_model(), device="cortex-m4", slowdown=0.1)
    began = time.process_time()
    planned = tflite.plan_model(data, device=DEVICES[device], slowdown=0.1)
    return {
        "seconds": time.process_time() - began,
        "stock": planned.stock_arena,
        "planned": planned.arena,
        "slowdown": planned.changes.slowdown,
        "file": len(data),
        "growth": planned.growth,
    }


def report(frame: pd.DataFrame) -> str:
    """Give a table for each device, with the geometric mean of the arena's share of stock."""
    return "\n\n".join(_table(str(device), rows) for device, rows in frame.groupby("device", sort=False))


def _table(device: str, frame: pd.DataFrame) -> str:
    lines = [
        {
            f"model, on the {device}": _name(row["model"]),
            "stock arena": f"{row['stock']:,}",
            "planned": f"{row['planned']:,}",
            "share": f"{row['planned'] / row['stock']:.2f}",
            "instructions": f"{row['slowdown']:+.1%}",
            "stock file": f"{row['file']:,}",
            "planned file": f"{row['file'] + row['growth']:,}",
            "CPU seconds": f"{row['seconds']:.1f}",
        }
        for _, row in frame.iterrows()
    ]
    mean = statistics.geometric_mean(frame["planned"] / frame["stock"])
    last = {f"model, on the {device}": "**geometric mean**", "share": f"**{mean:.2f}**"}
    return markdown(pd.DataFrame([*lines, dict.fromkeys(lines[0], "") | last]))


EXPERIMENT = Experiment(name="stripes", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
