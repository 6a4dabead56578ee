"""What planning saves on each TFLite model, as TFLite Micro itself reports it."""

import time
from pathlib import Path

import pandas as pd

from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import write_model
from memplan.runtimes.tflite.host.execution import run_models
from memplan.solver.model.errors import InvalidInput

PROFILES = ("any", "reference")
ARENA_BYTES = 2**28


def cases(settings: Settings) -> list[Row]:
    if settings.folder is None:
        return [{"model": f"example {seed}", "seed": seed} for seed in settings.seeds(3)]
    paths = sorted(settings.folder.glob("*.tflite"))
    return grid(model=[str(path) for path in (paths[:1] if settings.quick else paths)])


def measure(model: str, seed: int | None = None) -> Row:
    """Heads and arenas are the runtime's own figures. That outputs match is the tests' business."""
    data = Path(model).read_bytes() if seed is None else tflite.example_model(seed)
    row: Row = {}
    files = {}
    tflite.plan_model(tflite.example_model(), kernels="reference")  # Loads the kernels, off the clock.
    for kernels in PROFILES:
        began = time.process_time()
        try:
            planned = tflite.plan_model(data, kernels=kernels)
        except InvalidInput as error:
            return {"note": "refused", "reason": str(error)}
        files[kernels] = planned.data
        row |= {f"{kernels}_seconds": time.process_time() - began, f"{kernels}_head": planned.head}
        row["stock_head"] = planned.stock_head
    files = {"stock": write_model(parse_model(data), None), **files}  # Without any plan that it holds.
    runs = run_models(list(files.values()), ARENA_BYTES, invocations=0, find_arena=True)
    if runs[0].failure:
        return row | {"note": "predicted: does not load", "reason": runs[0].failure}
    for name, run in zip(files, runs, strict=True):
        if run.failure:
            raise RuntimeError(f"{model} no longer loads when planned for {name!r}: {run.failure}")
        row |= {f"{name}_head": run.head, f"{name}_arena": run.smallest_arena}
    return row | {"note": ""}


def _cell(row: Row, name: str, part: str) -> str:
    size, stock = row.get(f"{name}_{part}"), row.get(f"stock_{part}")
    if size is None or stock is None:
        return ""
    return f"{size:,.0f}" + (f" ({size / stock - 1:+.0%})" if size != stock else "")


def report(frame: pd.DataFrame) -> str:
    table = []
    for _, series in frame.iterrows():
        row = {str(column): value for column, value in series.dropna().items()}
        seconds = [row[f"{kernels}_seconds"] for kernels in PROFILES if f"{kernels}_seconds" in row]
        table.append(
            {"model": Path(row["model"]).stem}
            | {f"head, {name}": _cell(row, name, "head") for name in ("stock", *PROFILES)}
            | {f"arena, {name}": _cell(row, name, "arena") for name in ("stock", "reference")}
            | {"CPU seconds": f"{max(seconds):.2f}" if seconds else "", "note": row["note"]}
        )
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="tflite_savings", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
