"""From a model to its problem, or to a reordered model with its plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import onnx

from memplan import ir
from memplan.common.files import in_file
from memplan.ir.passes.reorder import reorder
from memplan.ir.program import DEFAULT_ALIGNMENT
from memplan.runtimes.onnx.graph import Graph
from memplan.runtimes.onnx.inference import infer_graph
from memplan.runtimes.onnx.loading import decode, flattened
from memplan.runtimes.onnx.lowering import apply_order, to_program
from memplan.runtimes.variants import best_variant
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve as default_solve

Source = str | PathLike[str] | onnx.ModelProto


@dataclass(frozen=True)
class PlannedModel:
    """`plan` is valid for `model`, run in the order of its nodes."""

    model: onnx.ModelProto
    plan: Plan
    reordered: bool
    given_bound: int  # No plan for the order as given is smaller.


def read_problem(
    source: Source, *, dims: Mapping[str, int] | None = None, alignment: int | None = None
) -> Problem:
    """The model's tensors, constants aside, with their lifetimes when its nodes run as listed.

    `dims` gives the inputs' open dimensions, and upper bounds for those that depend on data.
    """
    _, _, program = _load(source, dims, alignment)
    with in_file(_label(source)):
        return _lower(program)


def plan_model(
    source: Source,
    *,
    dims: Mapping[str, int] | None = None,
    alignment: int | None = None,
    reorder_nodes: bool = True,
    solve: Callable[[Problem], Plan] = default_solve,
) -> PlannedModel:
    """A copy of the model, its functions inlined and its nodes reordered if that gives a smaller plan."""
    model, graph, program = _load(source, dims, alignment)
    with in_file(_label(source)):
        problems = [_lower(program)]
    if reorder_nodes and (variant := reorder(program, io_in_workspace=True)) is not program:
        problems.append(_lower(variant))
    winner, plans = best_variant(problems, lambda position: solve(problems[position]))
    if winner:
        apply_order(graph, variant.functions[0].body)
    return PlannedModel(model, plans[winner], reordered=winner > 0, given_bound=plans[0].lower_bound)


def _load(
    source: Source, dims: Mapping[str, int] | None, alignment: int | None
) -> tuple[onnx.ModelProto, Graph, ir.Program]:
    if isinstance(source, onnx.ModelProto):
        model, folder = onnx.ModelProto(), Path()
        model.CopyFrom(source)
    else:
        model, folder = decode(Path(source)), Path(source).parent
    with in_file(_label(source)):
        model = flattened(model)
        graph = infer_graph(model, dims or {}, folder)
        return model, graph, to_program(graph, DEFAULT_ALIGNMENT if alignment is None else alignment)


def _lower(program: ir.Program) -> Problem:
    return ir.lower(program, io_in_workspace=True, constants=False)


def _label(source: Source) -> str | Path:
    return "ONNX model" if isinstance(source, onnx.ModelProto) else Path(source)
