"""Resolves what the caller asks of a model's tensors: to keep them, to tie them, or to hold them itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from memplan.runtimes import patterns
from memplan.runtimes.onnx import kernels
from memplan.runtimes.onnx.graph import Graph, Tensor, describe
from memplan.solver.model.errors import InvalidInput


@dataclass(frozen=True)
class Boundary:
    kept: tuple[Tensor, ...]
    external: frozenset[Tensor]
    ties: Mapping[Tensor, Tensor]  # By output: the input that it lies on.
    untied: Mapping[str, str]  # By output that a pattern matched in vain: the reason.


def resolve(
    graph: Graph, keep: Iterable[str], tie: Mapping[str, str], external: Iterable[str], *, in_place: bool
) -> Boundary:
    """A pattern ties the pairs that can be tied. It is an error if a name or a pattern ties none."""
    inputs, outputs = ({tensor.name: tensor for tensor in side} for side in (graph.inputs, graph.outputs))
    tensors = inputs | {tensor.name: tensor for node in graph.nodes for tensor in node.outputs}
    kept = tuple(tensors[name] for name in patterns.select(keep, tensors, "--keep"))
    outside = {tensors[name] for name in patterns.select(external, tensors, "--external")}
    ties, untied = {}, {}
    for name, source in patterns.pair(tie, outputs, inputs).items():
        if reason := _obstacle(graph, outputs[name], inputs[source], kept, in_place):
            untied[name] = f"{name!r} cannot lie on {source!r}, because {reason}"
        elif outputs[name] is not inputs[source]:
            ties[outputs[name]] = inputs[source]
    for left, right in tie.items():
        names = list(patterns.pair({left: right}, outputs, inputs))
        if all(name in untied for name in names):
            others = f", nor can the {len(names) - 1} other matches of {left!r}" if len(names) > 1 else ""
            raise InvalidInput(f"{untied[names[0]]}{others}. Leave that --tie out, and copy after each run.")
    for pair in ties.items():
        if not outside.isdisjoint(pair):
            outside.update(pair)
    return Boundary(kept, frozenset(outside), ties, untied)


def _obstacle(graph: Graph, output: Tensor, source: Tensor, kept: Iterable[Tensor], in_place: bool) -> str:
    """Return why the output cannot lie on the input, with the nodes in their order, or "" if it can."""
    if output is source:
        return ""
    position = next((index for index, node in enumerate(graph.nodes) if output in node.outputs), None)
    if position is None:
        return "no node computes it"
    if source in kept or source in graph.outputs:
        return "that input must stay intact"
    if output.element_type != source.element_type:
        return "their element types differ"
    writer = graph.nodes[position]
    for reader in graph.nodes[position + 1 :]:
        if source in reader.inputs:
            return f"{describe(reader.proto)} reads the input after the output is written"
    if source not in writer.inputs or kernels.updates(writer, output, source):
        return ""
    if output is writer.outputs[0] and source in kernels.overwritable_inputs(writer):
        return (
            "" if in_place else f"{describe(writer.proto)} overwrites its input only with --kernels in-place"
        )
    if writer.operator == "Concat":
        return f"{describe(writer.proto)} moves the input's elements to other offsets"
    if kernels.outgrows(writer, output, source):
        return f"{describe(writer.proto)} moves the elements of a cache that is shorter than the total length"
    return f"{describe(writer.proto)} cannot write over that input"
