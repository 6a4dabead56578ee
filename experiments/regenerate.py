"""Measures every figure of docs/benchmarks.md and writes it there, with the pictures in docs/images."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import cyclopts
from matplotlib.figure import Figure
from PIL import Image

import memplan as mp
from experiments.reports import screenshot
from experiments.runner import DEFAULTS, Experiment, Settings
from memplan.cli.demo import DEMO_PROBLEM
from memplan.common.files import write_files

DOCS = Path(__file__).resolve().parents[1] / "docs"


class Data(NamedTuple):
    """Real files, under the folder of public sets."""

    folder: str
    pattern: str = "*"


SECTIONS: dict[str, Data | None] = {
    "hard_problems": Data("corpus/hard"),
    "large_problems": Data("corpus/large"),
    "model_traces": Data("corpus/glow"),
    "perfect_packings": None,
    "every_rule": None,
    "conflicts": Data("corpus/kernels", "*.json"),
    "heuristics": None,
    "quality_against_time": None,
    "warm_start": None,
    "replanning": Data("corpus/large"),
    "two_pools": Data("corpus/hard"),
    "spill_against_sram": None,
    "whole_device": Data("corpus/large", "iopddl_S.*"),
    "moves_corpus": Data("corpus/moves"),
    "moves_order": Data("corpus/moves/graphs"),
    "moves_scaling": None,
    "tflite_savings": Data("models"),
    "stripes": Data("models"),
    "onnx_savings": Data("models/onnx"),
    "scaling": None,
    "long_programs": None,
    "ir_scaling": None,
    "latency": Data("corpus/hard", "A.*"),
    "features": None,
    "reports": Data("corpus"),
}


def regenerate(
    *sections: str,
    docs: Path = DOCS,
    settings: Settings = DEFAULTS,
) -> None:
    """Measure the SECTIONS, by default all, and rewrite their tables and pictures.

    Here --folder holds the public sets, laid out as docs/benchmarks.md says. The section "demo" is the
    picture of the demo's packing, and "screenshot" is that of the report, which needs Chromium.

    Args:
        docs: The folder that holds benchmarks.md.
    """
    chosen = sections or [*PICTURES, *SECTIONS]
    for name in chosen:
        if name not in PICTURES and name not in SECTIONS:
            raise SystemExit(
                f"There is no section {name!r}. Choose from: {', '.join([*PICTURES, *SECTIONS])}."
            )
    if docs.resolve() == DOCS:
        _check_is_quotable(chosen, settings)
    page = docs / "benchmarks.md"
    for name in chosen:
        if name in PICTURES:
            file, draw = PICTURES[name]
            _save(draw(), docs / "images" / file)
            continue
        experiment: Experiment = import_module(f"experiments.{name}").EXPERIMENT
        frame = experiment.run(_with_data(settings, SECTIONS[name]))
        content = experiment.report(frame)
        if experiment.chart:
            _save(_png(experiment.chart(frame)), docs / "images" / f"{name}.png")
            content += f"\n\n![The table above, as a chart](images/{name}.png)"
        text = fill(page.read_text(encoding="utf-8"), name, content)
        write_files({page: fill(text, "machine", _machine())})


def _check_is_quotable(sections: Sequence[str], settings: Settings) -> None:
    """The page says what was measured, so it takes no stand-ins."""
    if settings.quick:
        raise SystemExit("A quick run measures nothing worth quoting. Give --docs a copy of docs/.")
    for name in sections:
        data = SECTIONS.get(name)
        if data and not (settings.folder and (settings.folder / data.folder).is_dir()):
            raise SystemExit(f"{name} needs {data.folder} under --folder: see docs/benchmarks.md.")


def _with_data(settings: Settings, data: Data | None) -> Settings:
    if data is None or settings.folder is None:
        return replace(settings, folder=None)
    return replace(settings, folder=settings.folder / data.folder, pattern=data.pattern)


def fill(page: str, name: str, content: str) -> str:
    """`page` with `content` between the markers of section `name`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    filled, count = re.subn(
        f"{opening}.*{closing}", lambda _: f"{opening}\n{content}\n{closing}", page, flags=re.S
    )
    if not count:
        raise SystemExit(f"benchmarks.md has no place for {name}. Add the lines {opening} and {closing}.")
    return filled


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    versions = ", ".join(f"{package} {version(package)}" for package in ("numpy", "numba", "ortools"))
    return (
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()} under "
        f"{platform.system()}, with Python {platform.python_version()}, {versions}."
    )


def _demo_picture() -> bytes:
    problem = mp.read(DEMO_PROBLEM)
    plans = mp.solve(problem, "first_fit"), mp.solve(problem)
    return _png(mp.plot_side_by_side(*plans, names=("largest first, first fit", "memplan")))


PICTURES = {"demo": ("packing.png", _demo_picture), "screenshot": ("report.png", screenshot)}


def _png(figure: Figure) -> bytes:
    figure.savefig(image := BytesIO(), format="png")
    return image.getvalue()


def _save(png: bytes, path: Path) -> None:
    """With a palette, which keeps the repository small."""
    path.parent.mkdir(exist_ok=True)
    Image.open(BytesIO(png)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    cyclopts.run(regenerate)
