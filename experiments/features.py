"""Every feature, through the library and the command, on a small and a large input: time and memory."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import memplan as mp
from experiments import workloads
from experiments.common import cell, megabytes, problems
from experiments.model_files import MODEL_FILES
from experiments.planners import load_trace
from experiments.processes import MEMPLAN, in_fresh_process, run_process
from experiments.runner import Experiment, Row, Settings, grid, markdown
from experiments.scenarios import SCENARIOS
from memplan.cli.status import Exit
from memplan.common.text import format_seconds

GENERATED = ["cnn:200", "training_step:10000"]
EFFORT = 0.1  # A short search, so that it does not hide what everything else costs.
TIMEOUT = 30
PLAN = "plan {input} --effort {effort} "


class Feature(NamedTuple):
    command: str = PLAN + "-o {folder}/plan.json"
    library: str = "json"
    """The same through the library: a key of `workloads.FILE_TASKS`."""
    suffix: str = ".json"
    scenario: str = "plain"
    needs: str = "memplan"


FEATURES = {
    "CSV": Feature(PLAN + "-o {folder}/plan.csv", "csv", ".csv"),
    **{f"JSON: {name.replace('_', ' ')}": Feature(scenario=name) for name in SCENARIOS},
    "C header": Feature(PLAN + "--header {folder}/plan.h", "header"),
    "plot": Feature(PLAN + "--plot {folder}/plan.png", "plot"),
    "explain": Feature(PLAN + "--explain", "explain"),
    "check": Feature("check {input} {folder}/given.json", "check"),
    "compare": Feature("compare {input} --effort {effort} --method auto --method glow", "compare"),
    "IR": Feature(PLAN + "--emit {folder}/emitted.ir", "ir", ".ir"),
    "ONNX": Feature(PLAN + "--emit {folder}/emitted.onnx", "onnx", ".onnx", needs="onnx"),
    "TFLite": Feature(PLAN + "-o {folder}/planned.tflite", "tflite", ".tflite", needs="ai_edge_litert"),
}


def cases(settings: Settings) -> list[Row]:
    features = ["CSV"] if settings.quick else [name for name, f in FEATURES.items() if find_spec(f.needs)]
    sources = problems(settings, GENERATED)
    listed = grid(feature=features, problem=sources, seed=settings.seeds(1), through=["library", "command"])
    # The first problem shows the time in a warm process, the others also the memory of a fresh one.
    return [case | {"fresh": case["problem"] != sources[0]} for case in listed]


def measure(feature: str, problem: str, seed: int, through: str, fresh: bool) -> Row:
    chosen = FEATURES[feature]
    with TemporaryDirectory() as folder:
        path = Path(folder, "input" + chosen.suffix)
        buffers = _write_input(path, chosen, problem, seed)
        if through == "command":
            return {"buffers": buffers} | _run_command(chosen, path)
        task = {"task": chosen.library, "path": str(path), "effort": EFFORT}
        row = in_fresh_process(workloads.use_file, TIMEOUT, **task) if fresh else workloads.use_file(**task)
        return {"buffers": buffers} | row


def _write_input(path: Path, feature: Feature, source: str, seed: int) -> int:
    trace = load_trace(source, seed)
    if path.suffix in MODEL_FILES:
        path.write_bytes(MODEL_FILES[path.suffix](len(trace.size), seed))
        return len(trace.size)
    problem = SCENARIOS[feature.scenario](trace, np.random.default_rng(seed))
    mp.write(problem, path)
    if feature.library == "check":
        mp.write(mp.solve(problem, "first_fit"), path.with_name("given.json"))
    return len(problem)


def _run_command(feature: Feature, path: Path) -> Row:
    words = [word.format(input=path, folder=path.parent, effort=EFFORT) for word in feature.command.split()]
    finished = run_process(*MEMPLAN, *words, timeout=TIMEOUT)
    expected = Exit.NO_VALID_PLAN if feature.scenario == "too_small" else Exit.DONE
    if finished.status not in (expected, None):
        raise RuntimeError(f"memplan {' '.join(words)} failed:\n{finished.errors}")
    status = "timed out" if finished.status is None else "done"
    return {"status": status, "seconds": finished.seconds, "memory": finished.memory}


def _cell(run: Row) -> str:
    time = ("over " if run["status"] == "timed out" else "") + format_seconds(run["seconds"])
    return f"{time}, {cell(run['memory'], megabytes)}".removesuffix(", -")


def report(frame: pd.DataFrame) -> str:
    table = [
        {"feature": feature}
        | {f"{run['through']}, {run['buffers']:,}": _cell(run) for run in rows.to_dict("records")}
        for feature, rows in frame.groupby("feature", sort=False)
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="features", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
