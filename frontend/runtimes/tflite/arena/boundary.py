"""Carries out what the user asks of a model's inputs and outputs: tensors to keep, and states to tie."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from memplan.runtimes.patterns import pair, select
from memplan.runtimes.tflite.arena.greedy import left_to_runtime
from memplan.runtimes.tflite.file.model import Model, Tensor
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import InPlace, View


class CannotTie(InvalidInput):
    """An output cannot lie on the input that it is tied to."""

    def __init__(self, output: str, source: str, obstacle: str) -> None:
        super().__init__(f"--tie cannot put {output!r} on {source!r}: {obstacle}. Copy that state instead.")


@dataclass(frozen=True)
class Boundary:
    """The tensors of `keep` and `tie`, by their names."""

    kept: tuple[str, ...] = ()
    ties: Mapping[str, str] = field(default_factory=dict)
    """This gives the input on which each tied output lies."""

    def __bool__(self) -> bool:
        return bool(self.kept or self.ties)

    @classmethod
    def resolve(cls, model: Model, keep: Iterable[str], tie: Mapping[str, str] | None) -> "Boundary":
        """Find the tensors that the patterns stand for, and refuse what no plan could do."""
        main = model.subgraphs[0]
        written = [tensor for operator in main.operators for tensor in operator.outputs]
        kept = select(keep, _by_name([*main.inputs, *written]), "--keep")
        outputs, inputs = _by_name(main.outputs), _by_name(main.inputs)
        ties = {
            output: source for output, source in pair(tie or {}, outputs, inputs).items() if output != source
        }
        for output, source in ties.items():
            if obstacle := _obstacle(model, outputs[output], inputs[source], kept):
                raise CannotTie(output, source, obstacle)
        return cls(tuple(kept), ties)


def _by_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in tensors if tensor.in_head}


def _obstacle(model: Model, output: Tensor, source: Tensor, kept: Sequence[str]) -> str | None:
    main = model.subgraphs[0]
    if (output.type, output.size) != (source.type, source.size):
        return (
            f"one is {output.size:,} bytes of {output.type}, and the other {source.size:,} of {source.type}"
        )
    if source.name in kept or source in main.outputs:
        return "that input must also stay intact"
    if output in main.inputs:
        return "that output is another of the inputs"
    if not left_to_runtime(model).isdisjoint((output, source)):
        return "a plan cannot place both, because runtimes would apply the offset to another subgraph too"
    return None


def with_outputs(model: Model, names: Iterable[str]) -> Model:
    """Return the model with the named tensors as further outputs, after its own.

    That is how a tensor is kept: a plan alone could not stop the runtime from putting scratch buffers on it.
    """
    main = model.subgraphs[0]
    tensors = _by_name(main.tensors)
    outputs = (*main.outputs, *(tensors[name] for name in names if tensors[name] not in main.outputs))
    if outputs == main.outputs:
        return model
    flat, graph = copy.copy(model.flat), copy.copy(model.flat.subgraphs[0])
    graph.outputs = np.array([tensor.index for tensor in outputs], np.int32)
    flat.subgraphs = [graph, *flat.subgraphs[1:]]
    return replace(model, flat=flat, subgraphs=(replace(main, outputs=outputs), *model.subgraphs[1:]))


def tied(problem: Problem, model: Model, ties: Mapping[str, str]) -> Problem:
    """Return the problem with each tied output as a view of its input, with a lifetime of its own.

    Raises `CannotTie` if an input is still needed when its output is written.
    """
    for output, source in ties.items():
        owner = next((view.of for view in problem.views if view.name == output), output)
        if owner == source:
            continue
        start, stop, rows = problem.columns.start, problem.columns.stop, problem.rows
        if stop[rows[source]] > start[rows[owner]] and InPlace(owner, source) not in problem.in_place:
            raise CannotTie(output, source, _clash(model, output, source))
        problem = _as_view(problem, owner, source)
    return problem


def _as_view(problem: Problem, name: str, host: str) -> Problem:
    """Return the problem with the buffer `name` turned into a view of all of `host`."""
    guest = problem.buffers[problem.rows[name]]
    moved = [msgspec.structs.replace(view, of=host) if view.of == name else view for view in problem.views]
    return problem.replace(
        buffers=[buffer for buffer in problem.buffers if buffer.name != name],
        views=[View(name, host, 0, guest.size, guest.start, guest.stop), *moved],
        # The host now spans the whole run, so it can neither take over bytes nor hand them on.
        in_place=[rule for rule in problem.in_place if {name, host}.isdisjoint(rule.names())],
        overlaps=[rule for rule in problem.overlaps if {name, host}.isdisjoint(rule.names())],
    )


def _clash(model: Model, output: str, source: str) -> str:
    """Name the operators that need the input and the output at the same time."""
    operators, labels = model.subgraphs[0].operators, model.operator_labels
    writers = [op for op in operators if output in (tensor.name for tensor in op.outputs)]
    readers = [op for op in operators if source in (tensor.name for tensor in op.given_inputs)]
    if writers and readers and writers[0] is readers[-1]:
        return (
            f"operator {labels[writers[0]]} reads the one while it writes the other, and its kernel is not "
            "known to work in place (with a --device, it may be)"
        )
    if writers and readers and operators.index(writers[0]) < operators.index(readers[-1]):
        return f"operator {labels[readers[-1]]} reads the input after {labels[writers[0]]} writes the output"
    return "the input is still in use when the output is written"
