"""Walks a model's graphs once, resolving names and settling each tensor's shape."""

from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from memplan.runtimes.onnx import control_flow, shape_rules
from memplan.runtimes.onnx.dimensions import Dimensions, Dims, OpenShapeError, checked
from memplan.runtimes.onnx.graph import (
    Graph,
    Node,
    Tensor,
    all_graphs,
    bodies_of,
    describe,
    names_defined,
    names_read,
)
from memplan.runtimes.onnx.operators import DATA_DEPENDENT, Inputs, Operators
from memplan.runtimes.onnx.sizes import Dimension, up_to
from memplan.runtimes.onnx.values import stored_value
from memplan.solver.model.errors import InvalidInput

_OPEN = Tensor("", 0, None, 0)  # This stands for each tensor that comes of one with no known shape.


def infer_graph(model: onnx.ModelProto, dims: Dims, folder: Path, *, fold: bool = True) -> Graph:
    """`folder` is where the model's external data is. Without `fold`, constant nodes run like any other."""
    graph = model.graph
    definitions = Counter(name for body in all_graphs(graph) for name in set(names_defined(body)))
    repeated = frozenset(name for name, count in definitions.items() if count > 1)
    context = Context(Operators(model), Dimensions(graph, dims), folder, repeated, fold)
    scope = Scope(context, graph, ChainMap(), prefix="")
    # Old exporters list every weight among the inputs too.
    inputs = [info for info in graph.input if info.name not in scope.tensors]
    result = scope.infer([context.dimensions.input(info.name, info.type) for info in inputs], inputs)
    context.dimensions.check()
    return result


@dataclass(frozen=True, slots=True)
class Context:
    """What all the graphs of a model share."""

    operators: Operators
    dimensions: Dimensions
    folder: Path
    repeated: frozenset[str]  # names that several graphs define
    fold: bool


class Scope:
    """One graph, and the tensors of the enclosing graphs that it can read."""

    def __init__(
        self, context: Context, graph: onnx.GraphProto, outer: ChainMap[str, Tensor], prefix: str
    ) -> None:
        self.context = context
        self.dimensions = context.dimensions
        self.graph = graph
        self.prefix = prefix
        self.tensors = outer.new_child()
        self._declared = {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}
        self._results = {info.name for info in graph.output} if not prefix else set()
        for stored in graph.initializer:
            self._define(stored.name, self._stored(stored.name, stored))
        for sparse in graph.sparse_initializer:
            tensor = Tensor.shaped(sparse.values.name, sparse.values.data_type, tuple(sparse.dims))
            self._define(tensor.name, checked(replace(tensor, constant=True)))

    def infer(self, inputs: Sequence[Tensor], formals: Sequence[onnx.ValueInfoProto]) -> Graph:
        for formal, tensor in zip(formals, inputs, strict=True):
            self._define(formal.name, tensor)
        result = Graph(self.graph, inputs)
        for position, proto in enumerate(self.graph.node):
            node = self._node_unless_open(position, proto)
            for name, tensor in zip(filter(None, proto.output), node.outputs, strict=True):
                self._define(name, tensor)
            if not node.outputs or not node.outputs[0].constant:
                result.nodes.append(node)
            elif proto.op_type != "Constant":
                result.folded += node.outputs
        result.outputs = [self.find(info.name, "a graph's output") for info in self.graph.output]
        if self.prefix and _OPEN in result.outputs:
            raise OpenShapeError
        declarations = (*self.graph.input, *self.graph.value_info, *self.graph.output)
        self.dimensions.compare(
            self.prefix, [(self.tensors[i.name], i.type) for i in declarations if i.name in self.tensors]
        )
        return result

    def body(self, node: onnx.NodeProto, attribute: str) -> "Scope":
        """A fresh scope for one of the node's graphs."""
        for candidate in node.attribute:
            if candidate.name == attribute and candidate.HasField("g"):
                owner = self.name(next(filter(None, node.output), ""))
                return Scope(self.context, candidate.g, self.tensors, f"{owner}/{attribute}/")
        raise InvalidInput(f"{describe(node)} has no {attribute}. Export the model again.")

    def name(self, name: str) -> str:
        """The buffer's name for a tensor that this graph defines."""
        return self.prefix + name if name in self.context.repeated else name

    def declared(self, name: str) -> onnx.TypeProto:
        return self._declared.get(name) or onnx.TypeProto()

    def find(self, name: str, reader: str) -> Tensor:
        if name not in self.tensors:
            raise InvalidInput(
                f"{reader} reads {name!r}, which nothing before it defines. "
                "If the nodes are only out of order, --emit sorts them. Otherwise export the model again."
            )
        return self.tensors[name]

    def _define(self, name: str, tensor: Tensor) -> None:
        if not name or name in self.tensors.maps[0]:
            raise InvalidInput(f"the tensor name {name!r} is empty or defined twice. Export the model again.")
        self.tensors[name] = tensor

    def _stored(self, name: str, stored: onnx.TensorProto) -> Tensor:
        tensor = checked(Tensor.shaped(self.name(name), stored.data_type, tuple(stored.dims)))
        return replace(tensor, constant=True, value=stored_value(stored, self.context.folder))

    def _node_unless_open(self, position: int, node: onnx.NodeProto) -> Node:
        """Go on past a node whose shapes stay open, so that every root cause is found in one run."""
        try:
            if not any(self.tensors.get(name) is _OPEN for name in names_read(node)):
                return self._node(position, node)
        except OpenShapeError:
            pass
        except InvalidInput:
            if not self.dimensions.causes:  # Otherwise the fault may lie with a stand-in for an open size.
                raise
        return Node(position, node, [], [_OPEN for name in node.output if name])

    def _node(self, position: int, node: onnx.NodeProto) -> Node:
        operators = self.context.operators
        inputs = [self.find(name, describe(node)) if name else None for name in node.input]
        schema = operators.schema(node)
        if schema is not None and node.op_type in control_flow.OPERATORS:
            outputs, bodies = control_flow.infer(self, node, schema.since_version)
            # A branch that never runs must still come after the tensors that it names.
            inputs += [self.tensors[name] for name in names_read(node) if name in self.tensors]
            return Node(position, node, inputs, outputs, bodies)
        if any(True for _ in bodies_of(node)):
            raise InvalidInput(
                f"{describe(node)} has a body, and only those of If, Loop and Scan can be planned. "
                "Export the model with those operators."
            )
        if (
            schema is not None
            and node.op_type == "Constant"
            and [a.name for a in node.attribute] == ["value"]
        ):
            outputs = [self._stored(name, node.attribute[0].t) for name in node.output if name]
        else:
            outputs = self._outputs(node, inputs)
        has_effects = operators.has_effects(node)
        constant = not has_effects and (self.context.fold or node.op_type == "Constant")
        # The model's outputs are in the workspace even if they never change.
        constant = constant and self._results.isdisjoint(node.output)
        constant = constant and all(tensor.constant for tensor in inputs if tensor)
        for tensor in outputs:
            tensor.constant = constant
        return Node(position, node, inputs, outputs, has_effects=has_effects)

    def _outputs(self, node: onnx.NodeProto, inputs: Inputs) -> list[Tensor]:
        operators, outputs = self.context.operators, []
        for name, inferred in zip(filter(None, node.output), operators.infer(node, inputs), strict=True):
            own, declared, source = self.name(name), self.declared(name), describe(node) + _unread(inputs)
            shape = list(inferred.shape or ())
            ceilings = _ceilings(own, node, inputs, len(shape)) if None in shape else []
            if None in shape and node.op_type in DATA_DEPENDENT:
                # A declared size would be that of one traced run, so it is no bound.
                reason = f"it depends on the data in {source}"
                for axis in (axis for axis, size in enumerate(shape) if size is None):
                    ceiling = ceilings[axis] if ceilings else None
                    shape[axis] = self.dimensions.bound(own, axis, declared, reason, ceiling)
                inferred = inferred._replace(shape=shape)
            tensor = self.dimensions.settle(own, inferred, declared, source, ceilings)
            tensor.value = inferred.value
            outputs.append(tensor)
        return outputs


def _ceilings(name: str, node: onnx.NodeProto, inputs: Inputs, rank: int) -> list[Dimension]:
    """Return, by axis of the output `name`, a dimension that covers all that any data can make of it."""
    longest = shape_rules.ceilings(shape_rules.Operands(node, inputs))
    if longest is None:
        return []
    if node.op_type == "NonZero" and inputs[0]:  # Exporters repeat it for each use of one mask.
        name = f"nonzero in {inputs[0].name}"
    return [up_to(f"{name}, axis {axis}", longest[axis % len(longest)]) for axis in range(rank)]


def _unread(inputs: Inputs) -> str:
    """A hint for when a shape cannot be inferred because the data of a small constant is missing."""
    for tensor in inputs:
        if tensor and tensor.constant and tensor.value is None and tensor.elements <= 8:
            return f" (the value of {tensor.name!r} is unknown: is any external data beside the model?)"
    return ""
