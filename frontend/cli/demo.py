"""Runs `memplan demo` on a small problem, where first-fit leaves holes that the search closes."""

from pathlib import Path

import memplan as mp
from memplan.cli.outputs import check_outputs, picture
from memplan.cli.status import Exit
from memplan.cli.terminal import show, show_summary, showing_progress
from memplan.common.files import write_files
from memplan.reports.summary import proof_rows, size_rows, title
from memplan.solver.model.units import format_bytes

DEMO_PROBLEM = Path(__file__).with_name("demo.json")


def run_demo(plot: Path) -> Exit:
    check_outputs({"--plot": plot})
    problem = mp.read(DEMO_PROBLEM)
    with showing_progress() as progress:
        first_fit = mp.solve(problem, method="first_fit", progress=progress)
        plan = mp.solve(problem, progress=progress)
    write_files({plot: picture(mp.plot_side_by_side(first_fit, plan), plot)})
    rows = {
        "Status": plan.status,
        **size_rows(plan),
        **proof_rows(plan),
        "Engine": plan.engine,
        "First-fit": f"{format_bytes(first_fit.peak)}, {first_fit.peak / plan.peak - 1:.0%} more",
        "Wrote": str(plot),
    }
    show_summary(title("Demo", problem), rows)
    show("\nPlan your own with `memplan plan FILE`: a .csv, .json, .ir, .onnx or .tflite file.")
    return Exit.DONE
