"""What reordering saves of a scratchpad's traffic, against published orders and against blocking by hand."""

import json
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import process_time

import pandas as pd

import memplan as mp
from experiments.move_problems import compulsory, load_engines, under_contest_rule
from experiments.runner import Experiment, Row, Settings, markdown
from experiments.tiled_programs import attention, contest_graph, matrix_product
from memplan import ir
from memplan.common.text import format_seconds

PUBLISHED = {
    "Conv_Case0": 57_408,
    "FlashAttention_Case0": 3_584,
    "FlashAttention_Case1": 32_512,
    "Matmul_Case0": 28_800,
    "Matmul_Case1": 430_208,
}
"""These are the least valid figures that were found. docs/benchmarks.md credits them."""

KERNELS = {"product": matrix_product, "attention": attention}
SHAPES = [
    ("product", [10, 14, 9, 18]),
    ("product", [7, 26, 20, 45]),
    ("product", [30, 11, 5, 28]),
    ("attention", [25, 15, 18]),
    ("attention", [14, 40, 12]),
    ("attention", [36, 22, 27]),
]


def cases(settings: Settings) -> list[Row]:
    if settings.quick:
        return [{"program": "product", "shape": [4, 4, 4, 7], "effort": 0.01}]
    graphs = [settings.folder / f"{name}.json" for name in PUBLISHED] if settings.folder else []
    return [
        *({"program": str(path), "effort": 3} for path in graphs),
        *({"program": name, "shape": shape, "effort": 1} for name, shape in SHAPES),
    ]


def measure(program: str, effort: float, shape: list[int] | None = None) -> Row:
    """`effort` is that of the search for an order. Each plan is then run, outside the time."""
    load_engines()
    ir.passes.reorder(matrix_product(3, 3, 3, 4), effort=0.001)
    plans = []

    def solve(problem: mp.Problem) -> mp.MovePlan:
        stated = problem if shape else under_contest_rule(problem)
        plans.append(mp.solve_moves(stated, effort=min(effort, 0.5), workers=1))
        return plans[-1]

    began = process_time()
    given = KERNELS[program](*shape) if shape else contest_graph(Path(program))
    bundle = ir.plan(given, passes=(), solve=solve, reorder=partial(ir.passes.reorder, effort=effort))
    row: Row = {"seconds": process_time() - began, "operators": len(given.functions[0].body)}
    assert bundle.moves is not None
    row |= {
        "ours": _avoidable(bundle.moves),
        "given": _avoidable(plans[-1]),
    }  # The given order is solved last.
    ir.prove(bundle.program, bundle.plan, original=given)
    if shape:
        by_hand = solve(ir.lower(KERNELS[program](*shape, blocked=True)))
        return row | {
            "name": f"{program} {'x'.join(map(str, shape[:-1]))} in {shape[-1]}",
            "rival": _avoidable(by_hand),
        }
    _check_edges(Path(program), bundle.program)
    return row | {"name": Path(program).stem, "rival": PUBLISHED[Path(program).stem]}


def _avoidable(plan: mp.MovePlan) -> int:
    return plan.traffic - compulsory(plan.problem)


def _check_edges(path: Path, program: ir.Program) -> None:
    """The edges carry no data, so running the program would not notice one that is broken."""
    body = program.functions[0].body
    order = [each.tag for each in body if isinstance(each, ir.Instruction) and each.opcode == "operator"]
    step, edges = {number: step for step, number in enumerate(order)}, json.loads(path.read_text())["after"]
    assert len(order) == len(edges)
    assert all(step[other] < step[number] for number, after in enumerate(edges) for other in after)


def report(frame: pd.DataFrame) -> str:
    is_published = frame["name"].isin(list(PUBLISHED))
    parts = (frame[is_published], "best published"), (frame[~is_published], "blocked by hand")
    return "\n\n".join(_table(rows, rival) for rows, rival in parts if len(rows))


def _table(rows: pd.DataFrame, rival: str) -> str:
    ratios = rows["ours"] / rows["rival"]
    counts = {"operators": "operators", "given order": "given", rival: "rival", "reordered": "ours"}
    table = {
        "program": rows["name"],
        **{label: rows[key].map("{:,}".format) for label, key in counts.items()},
    }
    table |= {"ratio": ratios.map("{:.2f}".format), "CPU time": rows["seconds"].map(format_seconds)}
    mean = f"The geometric mean of the ratios is **{geometric_mean(ratios):.2f}**."
    return f"{markdown(pd.DataFrame(table))}\n\n{mean}"


EXPERIMENT = Experiment(name="moves_order", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
