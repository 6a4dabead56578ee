"""Turns an ONNX graph into a program, and carries the program's order back to the graph."""

from collections.abc import Iterable

import onnx

from memplan.ir.builder import Builder
from memplan.ir.program import Program
from memplan.ir.statements import Block, Instruction
from memplan.ir.tensors import Kind, TensorType
from memplan.runtimes.onnx.graph import Graph, Tensor, element_bits
from memplan.solver.model.errors import InvalidInput


def to_program(graph: Graph, alignment: int) -> Program:
    """Each node becomes an instruction, tagged with its position among the graph's nodes that run."""
    builder = Builder(alignment=alignment)
    _declare(builder, graph.inputs, Kind.INPUT)
    _add_nodes(builder, graph)
    builder.op("onnx.leave", ins=_names(graph.outputs), effects=True)
    return builder.build()


def apply_order(graph: Graph, block: Block) -> None:
    """Sort the nodes of `graph.proto` as in `block`, after the constant nodes."""
    positions = []
    for statement in block:
        if isinstance(statement, Instruction) and statement.tag is not None:
            node = graph.nodes[statement.tag]
            positions.append(node.position)
            for body, region in zip(node.bodies, statement.regions, strict=True):
                apply_order(body, region)
    protos = graph.proto.node
    constant = sorted(set(range(len(protos))).difference(positions))
    in_order = [protos[position] for position in (*constant, *positions)]
    del protos[:]
    protos.extend(in_order)


def _add_nodes(builder: Builder, graph: Graph) -> None:
    for index, node in enumerate(graph.nodes):
        regions = []
        for body in node.bodies:
            with builder.region() as region:
                builder.op("onnx.enter", outs=_declare(builder, body.inputs), effects=True)
                _add_nodes(builder, body)
                # The next iteration's inputs are written while this one's outputs are read.
                builder.op("onnx.leave", ins=_names([*body.inputs, *body.outputs]), effects=True)
            regions.append(region)
        builder.op(
            f"onnx.{node.operator}",
            outs=_declare(builder, node.outputs),
            ins=_names(node.inputs),
            effects=node.has_effects,
            keep=True,
            regions=regions,
            tag=index,
        )


def _declare(builder: Builder, tensors: Iterable[Tensor], kind: Kind = Kind.ACTIVATION) -> list[str]:
    return [builder.tensor(tensor.name, _flat_type(tensor), kind).name for tensor in tensors]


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
