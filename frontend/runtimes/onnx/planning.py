"""From a model to its problem, or to a reordered model with its plan."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

import onnx

from memplan.common.files import in_file
from memplan.ir.passes.reorder import reorder
from memplan.ir.program import DEFAULT_ALIGNMENT
from memplan.runtimes.onnx import ordering
from memplan.runtimes.onnx.boundary import Boundary, resolve
from memplan.runtimes.onnx.dimensions import Dims, input_dimensions
from memplan.runtimes.onnx.graph import Graph
from memplan.runtimes.onnx.inference import infer_graph
from memplan.runtimes.onnx.kernels import ANY, concatenation_starts, runs_in_place, slice_starts
from memplan.runtimes.onnx.loading import decode, flattened
from memplan.runtimes.onnx.lowering import Lowering, Sharing
from memplan.runtimes.variants import best_variant
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve as default_solve

Source = str | PathLike[str] | onnx.ModelProto


class Options(TypedDict, total=False):
    """These are the keywords of `load` that `plan_model` and `read_plan` pass on."""

    dims: Dims | None
    alignment: int | None
    kernels: str
    keep: Iterable[str]
    tie: Mapping[str, str] | None
    external: Iterable[str]
    no_fold: bool


@dataclass(frozen=True)
class LoadedModel:
    """A model with its shapes inferred and the caller's options resolved."""

    label: str | Path
    proto: onnx.ModelProto
    graph: Graph
    boundary: Boundary
    alignment: int
    in_place: bool
    was_sorted: bool  # Its nodes were out of order, and `proto` has them sorted.

    @property
    def input_dimensions(self) -> set[str]:
        return input_dimensions(self.proto.graph)

    def lower(self, sharing: Sharing, offsets: Mapping[str, int] | None = None) -> Lowering:
        with in_file(self.label):
            sharing = sharing if self.in_place else Sharing.NONE
            return Lowering(self.graph, self.boundary, self.alignment, sharing, offsets)

    def problem(self) -> Problem:
        """A slice keeps its whole source alive and a part its whole result, so each kind must pay its way."""
        levels = [Sharing.RESHAPES]
        nodes = [node for graph in self.graph.walk() for node in graph.nodes] if self.in_place else []
        levels += [Sharing.SLICES] if any(map(slice_starts, nodes)) else []
        levels += [Sharing.CONCATENATIONS] if any(map(concatenation_starts, nodes)) else []
        lowerings = [self.lower(level) for level in reversed(levels)]
        with in_file(self.label):
            problems = [lowering.problem() for lowering in lowerings]
        if len(problems) == 1:
            return problems[0]
        return min(problems, key=lambda problem: default_solve(problem, method="greedy").lower_bound)


@dataclass(frozen=True)
class PlannedModel:
    """`plan` is valid for `model`, run in the order of its nodes."""

    model: onnx.ModelProto
    plan: Plan
    reordered: bool
    given_bound: int  # No plan for the order as given is smaller.
    untied: Mapping[str, str]  # By output that a pattern of `tie` matched in vain: the reason.


def read_problem(
    source: Source,
    *,
    dims: Dims | None = None,
    alignment: int | None = None,
    kernels: str = ANY,
    keep: Iterable[str] = (),
    tie: Mapping[str, str] | None = None,
    external: Iterable[str] = (),
    no_fold: bool = False,
) -> Problem:
    """The model's tensors, with their lifetimes when its nodes run as listed.

    `dims` gives the inputs' open dimensions, each a size or a range, and bounds those that depend on data.
    `kernels` is "any" or "in-place". `keep`, `tie` and `external` take names or shell-style patterns.
    With `no_fold`, constant nodes run in the workspace like any other.
    """
    options = Options(dims=dims, alignment=alignment, kernels=kernels, no_fold=no_fold)
    options.update(Options(keep=keep, tie=tie, external=external))
    return _warned(load(source, **options)).problem()


def plan_model(
    source: Source,
    *,
    reorder_nodes: bool = True,
    solve: Callable[[Problem], Plan] = default_solve,
    **options: Unpack[Options],
) -> PlannedModel:
    """A copy of the model, inlined, sorted, and reordered if that gives a smaller plan, with that plan.

    The other options are those of `read_problem`.
    """
    return plan_loaded(_warned(load(source, sort=True, **options)), reorder_nodes, solve)[0]


def plan_loaded(
    model: LoadedModel, reorder_nodes: bool, solve: Callable[[Problem], Plan]
) -> tuple[PlannedModel, LoadedModel]:
    """Plan the model, and reorder its `proto` if that pays. Also return the variant that was chosen."""
    variants = [model]
    if reorder_nodes:
        given = model.lower(Sharing.HANDOVERS)
        if (program := reorder(given.program, io_in_workspace=True)) is not given.program:
            graph = ordering.reordered(model.graph, program.functions[0].body, given.nodes)
            variants.append(replace(model, graph=graph))
    problems = [variant.problem() for variant in variants]
    winner, plans = best_variant(problems, lambda position: solve(problems[position]))
    if winner:
        ordering.write_order(variants[winner].graph)
    planned = PlannedModel(
        model.proto, plans[winner], winner > 0, plans[0].lower_bound, model.boundary.untied
    )
    return planned, variants[winner]


def load(source: Source, *, sort: bool = False, **options: Unpack[Options]) -> LoadedModel:
    """Read and infer a model. Only with `sort` may its nodes be out of order."""
    for unknown in options.keys() - Options.__annotations__:
        raise TypeError(f"{unknown!r} is no option for an ONNX model")
    in_place = runs_in_place(options.get("kernels", ANY))
    label: str | Path
    if isinstance(source, onnx.ModelProto):
        label, model, folder = "ONNX model", onnx.ModelProto(), Path()
        model.CopyFrom(source)
    else:
        label, model, folder = Path(source), decode(Path(source)), Path(source).parent
    with in_file(label):
        model = flattened(model)
        was_sorted = sort and ordering.sort_nodes(model.graph)
        graph = infer_graph(model, options.get("dims") or {}, folder, fold=not options.get("no_fold"))
        keep, tie, external = options.get("keep", ()), options.get("tie") or {}, options.get("external", ())
        boundary = resolve(graph, keep, tie, external, in_place=in_place)
    alignment = DEFAULT_ALIGNMENT if (given := options.get("alignment")) is None else given
    return LoadedModel(label, model, graph, boundary, alignment, in_place, was_sorted)


def _warned(model: LoadedModel) -> LoadedModel:
    for reason in model.boundary.untied.values():
        warnings.warn(f"{reason}. Copy it after each run.", stacklevel=3)
    return model
