"""Turns an ONNX graph into a program, whose passes and liveness analysis give the problem."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

import onnx

from memplan import ir
from memplan.ir.analysis.accesses import trace
from memplan.ir.opcodes import CONCAT, COPY, EXTRACT
from memplan.ir.passes import concatenations_to_views, slices_to_views
from memplan.ir.statements import Statement
from memplan.ir.tensors import Kind, TensorType
from memplan.runtimes.onnx import kernels
from memplan.runtimes.onnx.boundary import Boundary
from memplan.runtimes.onnx.graph import Graph, Node, Tensor, element_bits
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.problem import Problem


class Sharing(IntEnum):
    """How much tensors may share. Each level includes those before it."""

    NONE = 0
    HANDOVERS = 1  # Every node is still one instruction, so this is the level to reorder at.
    RESHAPES = 2
    SLICES = 3
    CONCATENATIONS = 4


class Lowering:
    """The program of a graph. Each instruction is tagged with its node's position in `nodes`.

    Given the `offsets` of a plan, only the tensors that it puts inside their source or result are views.
    """

    def __init__(
        self,
        graph: Graph,
        boundary: Boundary,
        alignment: int,
        sharing: Sharing,
        offsets: Mapping[str, int] | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        self._boundary, self._sharing, self._offsets = boundary, sharing, offsets
        self._builder = ir.Builder(alignment=alignment)
        self._declared: set[str] = set()
        self._groups: dict[str, str] = {}
        # The runtime copies these into a body's inputs one by one, so none may be a view of such an input.
        self._returned = {tensor for body in graph.walk() if body is not graph for tensor in body.outputs}
        self._declare_constants(graph)
        self._declare_ties()
        self._declare(graph.inputs, "inputs", Kind.INPUT)
        self._add_nodes(graph)
        self._builder.op("onnx.leave", ins=_names([*graph.outputs, *boundary.kept]), effects=True)
        self.program = self._builder.build()
        if sharing >= Sharing.CONCATENATIONS:
            self.program = concatenations_to_views(self.program)
        if sharing >= Sharing.RESHAPES:
            self.program = slices_to_views(self.program)

    def problem(self) -> Problem:
        has_constants = bool(self.program.of_kind(Kind.CONSTANT))
        problem = ir.lower(self.program, io_in_workspace=True, constants=has_constants)
        step_names = {
            site.step: _step_name(self.nodes[tag])
            for site in trace(self.program)["main"].sites
            if isinstance(site.statement, ir.Instruction) and (tag := site.statement.tag) is not None
        }
        return problem.replace(groups=[self._groups[name] for name in problem.names], step_names=step_names)

    def _declare(self, tensors: Iterable[Tensor], group: str, kind: Kind = Kind.ACTIVATION) -> None:
        for tensor in tensors:
            if tensor.name not in self._declared:
                is_external = tensor in self._boundary.external
                self._builder.tensor(tensor.name, _flat_type(tensor), Kind.EXTERNAL if is_external else kind)
                self._declared.add(tensor.name)
                self._groups[tensor.name] = group

    def _declare_constants(self, graph: Graph) -> None:
        folded = [t for body in graph.walk() for t in body.folded if element_bits(t.element_type)]
        # Plan files from before constants had a pool list none of them.
        if self._offsets is None or any(tensor.name in self._offsets for tensor in folded):
            self._declare(folded, "constants", Kind.CONSTANT)

    def _declare_ties(self) -> None:
        for output, source in self._boundary.ties.items():
            host, guest = (output, source) if output.elements > source.elements else (source, output)
            self._declare([host], "state", Kind.STATE)
            self._builder.view(guest.name, host.name, _flat_type(guest))
            self._declared.add(guest.name)

    def _add_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            regions = [self._region(body, _group(node)) for body in node.bodies]
            self._declare(node.outputs, _group(node))
            self.nodes.append(node)
            tag = len(self.nodes) - 1
            if not self._add_as_movement(node, tag):
                self._add_as_operator(node, tag, regions)

    def _region(self, body: Graph, group: str) -> list[Statement]:
        with self._builder.region() as region:
            self._declare(body.inputs, group)
            self._builder.op("onnx.enter", outs=_names(body.inputs), effects=True)
            self._add_nodes(body)
            # The next iteration's inputs are written while this one's outputs are read.
            self._builder.op("onnx.leave", ins=_names([*body.inputs, *body.outputs]), effects=True)
        return region

    def _add_as_operator(self, node: Node, tag: int, regions: Sequence[list[Statement]]) -> None:
        ties = self._boundary.ties
        updated = {output: ties[output] for output in node.outputs if ties.get(output) in node.given_inputs}
        inputs = [tensor for tensor in node.given_inputs if tensor not in updated.values()]
        may_hand_over = self._sharing >= Sharing.HANDOVERS and not updated
        sources = kernels.overwritable_inputs(node) if may_hand_over else []
        self._builder.op(
            f"onnx.{node.operator}",
            outs=_names(output for output in node.outputs if output not in updated),
            inouts=_names(max(pair, key=lambda tensor: tensor.elements) for pair in updated.items()),
            ins=_names(inputs),
            effects=node.has_effects,
            keep=True,
            handovers=[ir.Handover(node.outputs[0].name, source.name) for source in sources],
            regions=regions,
            tag=tag,
        )

    def _add_as_movement(self, node: Node, tag: int) -> bool:
        """Add a node that only moves bytes in the opcodes that the passes know, if it is one."""
        if self._sharing < Sharing.RESHAPES or not node.given_inputs or not node.outputs:
            return False
        source, output = node.given_inputs[0], node.outputs[0]
        if any(each in self._returned or each in self._boundary.ties for each in node.outputs):
            return False
        held = node.given_inputs[1:]
        if self._sharing >= Sharing.CONCATENATIONS and (starts := kernels.concatenation_starts(node)):
            if not (inside := self._inside(output, node.given_inputs, starts)):
                return False
            self._declare(node.given_inputs, "", Kind.EXTERNAL)  # Only stored constants are new here.
            self._builder.op(CONCAT, output.name, [part.name for part in node.given_inputs], tag=tag)
            held = [part for part in node.given_inputs if part not in inside]  # A part read later stays put.
        elif source.constant:
            return False
        elif kernels.is_reshape(node) and self._inside(source, [output], [0]):
            self._builder.op(COPY, output.name, source.name, tag=tag)
        elif self._sharing >= Sharing.SLICES and (starts := kernels.slice_starts(node)):
            if not (inside := self._inside(source, node.outputs, starts)):
                return False
            for part, start in zip(node.outputs, starts, strict=True):
                opcode = EXTRACT if part in inside else f"onnx.{node.operator}"
                self._builder.op(opcode, part.name, source.name, attributes={"offsets": [start]}, tag=tag)
        else:
            return False
        # Whatever a pass drops, the runtime still runs the node: it reads its shape and has its outputs.
        self._builder.op(f"onnx.{node.operator}", ins=_names([*held, *node.outputs]), keep=True, tag=tag)
        return True

    def _inside(self, whole: Tensor, parts: Sequence[Tensor], starts: Sequence[int]) -> set[Tensor]:
        """Return the parts that may be views: all of them, or those that the given plan makes so."""
        if (offsets := self._offsets) is None:
            return set(parts)
        bits = element_bits(whole.element_type) or 0
        return {
            part
            for part, start in zip(parts, starts, strict=True)
            if whole.name in offsets and offsets.get(part.name) == offsets[whole.name] + start * bits // 8
        }


def _step_name(node: Node) -> str:
    return f"{node.position if node.number is None else node.number} {node.operator}"


def _group(node: Node) -> str:
    """Exporters name a node by the path of its module, as in /layer1/conv1/Conv."""
    name = node.proto.name if isinstance(node.proto.name, str) else ""
    return name.rpartition("/")[0].strip("/") or node.operator


def _names(tensors: Iterable[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors if not tensor.constant]


def _flat_type(tensor: Tensor) -> TensorType:
    if (bits := element_bits(tensor.element_type)) is None:
        is_text = tensor.element_type == onnx.TensorProto.STRING
        kind = "strings" if is_text else f"elements of the unknown type {tensor.element_type}"
        raise InvalidInput(
            f"tensor {tensor.name!r} holds {kind}, which have no static size. "
            "Export the model with numeric tensors only."
        )
    return TensorType(f"u{bits}", (tensor.elements,))
