"""The traffic of scratchpad plans for a fixed order, against the bound, the usual rules and a reference."""

import csv
from pathlib import Path
from statistics import geometric_mean
from time import process_time

import pandas as pd

import memplan as mp
from experiments.common import cell, proved
from experiments.move_problems import GENERATORS, compulsory, load_engines, read_case
from experiments.runner import Experiment, Row, Settings, markdown
from memplan.common.text import format_seconds

RULES = {"furthest_next_use": "furthest next use", "lru": "LRU"}
SETS = {"npu": "contest pools", "onnx": "inference", "tflite": "inference", "torch": "PyTorch"}
LONG_RUN = "torch_gpt12_train_x10"


def cases(settings: Settings) -> list[Row]:
    """The folder's expected.csv lists the files, with capacities and the reference's avoidable traffic."""
    effort = 0.02 if settings.quick else 1
    if settings.folder is None:
        uses = 300 if settings.quick else 5_000
        return [
            {"problem": name, "effort": effort, "uses": uses, "seed": settings.seed} for name in GENERATORS
        ]
    with (settings.folder / "expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [
        {"problem": str(settings.folder / f"{row['instance']}.json"), "effort": effort}
        | {"direct": row["access"] == "direct"}
        | {key: int(row[key]) for key in ("capacity", "best", "greedy")}
        for row in (rows[:1] if settings.quick else rows)
    ]


def measure(problem: str, effort: float, direct: bool = False, **case: int) -> Row:
    load_engines()
    if problem in GENERATORS:
        stated, group = GENERATORS[problem](case["uses"], case["seed"]), problem
    else:
        stated, name = read_case(Path(problem), case["capacity"], direct), Path(problem).stem
        group = "ten training steps" if name == LONG_RUN else SETS.get(name.partition("_")[0], name)
    least, began = compulsory(stated), process_time()
    plan = mp.solve_moves(stated, effort=effort, workers=1)
    row = {"seconds": process_time() - began, "set": group + ", direct" * direct, "status": plan.status}
    row |= {"traffic": plan.traffic - least, "bound": plan.traffic_bound - least}
    return row | {rule: mp.solve_moves(stated, rule).traffic - least for rule in RULES}


def report(frame: pd.DataFrame) -> str:
    frame = frame.reindex(columns=frame.columns.union(["best", "greedy"]))

    def ratios(rows: pd.DataFrame, above: str, below: str) -> "pd.Series[float]":
        return rows[above].clip(lower=1) / rows[below].clip(lower=1)

    def worst(rows: pd.DataFrame, below: str) -> str:
        return cell(ratios(rows, "traffic", below).max() - 1, "{:+.2%}".format)

    table = [
        {
            "set": name,
            "proved": proved(rows),
            "over our bound": worst(rows, "bound"),
            "over `best`": worst(rows, "best"),
            "over `greedy`": worst(rows, "greedy"),
            **{
                label: f"{geometric_mean(ratios(rows, rule, 'traffic')):.2f}x"
                for rule, label in RULES.items()
            },
            "CPU time": format_seconds(rows["seconds"].max()),
        }
        for name, rows in [*frame.groupby("set", sort=False), ("**all**", frame)]
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="moves_corpus", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
