"""An ONNX graph with its names resolved and every tensor's size known."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray


class Bounded(NamedTuple):
    """A dimension that only the run decides. Dimensions of one name are equal."""

    name: str
    most: int


Dimension = int | Bounded
Shape = tuple[Dimension, ...]


def most(dimension: Dimension) -> int:
    return dimension if isinstance(dimension, int) else dimension.most


def element_count(shape: Shape) -> int:
    return math.prod(map(most, shape))


@cache
def element_bits(element_type: int) -> int | None:
    """Return the width of an element type, or None for strings and for types that onnx does not know."""
    if element_type == onnx.TensorProto.STRING or element_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    # NumPy gives even a 4-bit element a whole byte, but onnx packs them: eight take a byte for each bit.
    eight = np.zeros(8, onnx.helper.tensor_dtype_to_np_dtype(element_type))
    return len(onnx.numpy_helper.from_array(eight).raw_data)


@dataclass(eq=False, slots=True)
class Tensor:
    name: str  # unique in the model, which ONNX does not require across bodies
    element_type: int
    shape: Shape | None  # None if the branches of an If disagree on the rank
    elements: int  # at most
    constant: bool = False  # It is computed ahead of time, and gets no buffer.
    value: NDArray[Any] | None = None  # kept for small tensors, as shapes may depend on them

    @classmethod
    def shaped(cls, name: str, element_type: int, shape: Shape) -> "Tensor":
        return cls(name, element_type, shape, element_count(shape))


@dataclass(eq=False, slots=True)
class Node:
    position: int  # in its graph's list of nodes
    operator: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    bodies: Sequence["Graph"] = ()
    has_effects: bool = False  # It draws random numbers, or nothing is known about it.


@dataclass(eq=False, slots=True)
class Graph:
    proto: onnx.GraphProto
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor] = ()
    nodes: list[Node] = field(default_factory=list)  # those that run: constant ones are left out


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


def describe(node: onnx.NodeProto) -> str:
    """Nodes often have no name, but their outputs do."""
    operator = node.op_type if node.op_type.isidentifier() else repr(node.op_type)
    return f"the {operator} node that computes {next(filter(None, node.output), node.name)!r}"
