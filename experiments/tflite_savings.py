"""Measures the whole arena of each TFLite model on a Cortex-M4 and a Cortex-M55, stock and planned."""

import statistics
from pathlib import Path

import pandas as pd

from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.runtimes import tflite
from memplan.solver.model.errors import InvalidInput

DEVICES = {"M4": "cortex-m4", "M55": "cortex-m55"}
COLUMNS = ("M4, stock", "M4, no device", "M4, planned", "M55, stock", "M55, planned")
# These are the public CNNs that run on a Cortex-M and have a head of 32 KiB or more.
CNN_SET = (
    *("hand_recrop", "iris_landmark", "mcunet_vww", "mcunetv2_large", "mlonmcu_micro_kws_m"),
    *("mltk_kws_mobilenetv2", "mltk_rock_paper_scissors", "person_detect", "pretrainedResnet"),
    *("pretrainedResnet_quant", "ssd_slim_120x160x1_v1_int8", "tf2_mobilenet_v2_1.0_224_ptq"),
    *("tinymaix_mbnet128", "vww_96_int8"),
)


def cases(settings: Settings) -> list[Row]:
    if settings.folder is None:
        return [{"model": f"example {seed}", "seed": seed} for seed in settings.seeds(3)]
    paths = sorted(settings.folder.rglob("*.tflite"))
    return grid(model=[str(path) for path in (paths[:1] if settings.quick else paths)])


def measure(model: str, seed: int | None = None) -> Row:
    """Predict the arenas. The tests hold the predictions against those measured on the emulator."""
    data = Path(model).read_bytes() if seed is None else tflite.example_model(seed)
    try:
        portable = tflite.plan_model(data)
    except InvalidInput as error:
        return {"note": "refused", "reason": str(error)}
    row: Row = {"M4, no device": portable.arenas["cortex-m4"].size}
    for label, device in DEVICES.items():
        planned = tflite.plan_model(data, device=device)
        row |= {f"{label}, stock": planned.stock_arena, f"{label}, planned": planned.arena}
    return row | {"note": "unknown operators" if portable.unknown_operators else ""}


def _share(row: Row, column: str) -> float:
    return float(row[column] / row[f"{column.partition(',')[0]}, stock"])


def _cell(row: Row, column: str) -> str:
    share = _share(row, column)
    return f"{row[column]:,.0f}" + (f" ({share - 1:+.0%})" if share != 1 else "")


def report(frame: pd.DataFrame) -> str:
    """Give a row for each model whose arena is known, with the large CNNs and their geometric mean first."""
    rows = [{str(key): value for key, value in row.items()} for _, row in frame.iterrows() if not row["note"]]
    cnns = [row for row in rows if Path(row["model"]).stem in CNN_SET]
    table = [_line(row) for row in cnns]
    if cnns:
        means = {c: f"**{statistics.geometric_mean(_share(row, c) for row in cnns):.2f}**" for c in COLUMNS}
        table.append({"model": "**share of stock, geometric mean**", **means})
    return markdown(pd.DataFrame(table + [_line(row) for row in rows if row not in cnns]))


def _line(row: Row) -> Row:
    cells = {column: _cell(row, column) for column in COLUMNS}
    return {"model": Path(row["model"]).stem, **cells}


EXPERIMENT = Experiment(name="tflite_savings", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
