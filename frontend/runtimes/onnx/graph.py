"""An ONNX graph with its names resolved and every tensor's size known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from memplan.runtimes.onnx.sizes import Dimension, Shape, element_count


@cache
def element_bits(element_type: int) -> int | None:
    """Return the width of an element type, or None for strings and for types that onnx does not know."""
    if element_type == onnx.TensorProto.STRING or element_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    # NumPy gives even a 4-bit element a whole byte, but onnx packs them: eight take a byte for each bit.
    eight = np.zeros(8, onnx.helper.tensor_dtype_to_np_dtype(element_type))
    return len(onnx.numpy_helper.from_array(eight).raw_data)


class Partial(NamedTuple):
    """What is inferred about a tensor. 0 and None stand for unknown."""

    element_type: int = 0
    shape: Sequence[Dimension | None] | None = None
    value: NDArray[Any] | None = None


@dataclass(eq=False, slots=True)
class Tensor:
    name: str  # unique in the model, which ONNX does not require across bodies
    element_type: int
    shape: Shape | None  # None if the branches of an If disagree on the rank
    elements: int  # at most
    constant: bool = False  # It is stored in the model, or computed ahead of time.
    value: NDArray[Any] | None = None  # kept for small tensors, as shapes may depend on them

    @classmethod
    def shaped(cls, name: str, element_type: int, shape: Shape) -> "Tensor":
        return cls(name, element_type, shape, element_count(shape))


@dataclass(eq=False, slots=True)
class Node:
    position: int  # in its graph's list of nodes
    proto: onnx.NodeProto
    inputs: Sequence[Tensor | None]  # by position, None if omitted; then what its bodies read
    outputs: Sequence[Tensor]  # without omitted ones
    bodies: Sequence["Graph"] = ()
    has_effects: bool = False  # It draws random numbers, or nothing is known about it.
    number: int | None = None  # This is its position once reordered.

    @property
    def operator(self) -> str:
        return self.proto.op_type

    @property
    def given_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]


@dataclass(eq=False, slots=True)
class Graph:
    proto: onnx.GraphProto
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor] = ()
    nodes: list[Node] = field(default_factory=list)  # those that run: constant ones are left out
    folded: list[Tensor] = field(default_factory=list)  # the results of the constant ones

    def walk(self) -> Iterator["Graph"]:
        """Yield this graph and the bodies that can run in it, at any depth."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of their bodies, at any depth."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from all_nodes(body.node)


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(body for node in all_nodes(graph.node) for body in bodies_of(node))]


def names_read(node: onnx.NodeProto) -> list[str]:
    """Return the names that the node reads, and those that its bodies read from the graphs around them."""
    names = [name for name in node.input if name]
    for body in bodies_of(node):
        inside = set(names_defined(body))
        read = [*(name for inner in body.node for name in names_read(inner)), *(o.name for o in body.output)]
        names += [name for name in read if name not in inside]
    return names


def names_defined(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (info.name for info in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (name for node in graph.node for name in node.output)


def describe(node: onnx.NodeProto) -> str:
    """Nodes often have no name, but their outputs do."""
    operator = node.op_type if node.op_type.isidentifier() else repr(node.op_type)
    return f"the {operator} node that computes {next(filter(None, node.output), node.name)!r}"
