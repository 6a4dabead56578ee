"""Walks a model's graphs once, resolving names and settling each tensor's shape."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from memplan.runtimes.onnx import control_flow
from memplan.runtimes.onnx.dimensions import Dimensions, Partial, checked
from memplan.runtimes.onnx.graph import Graph, Node, Tensor, all_graphs, bodies_of, describe
from memplan.runtimes.onnx.operators import DATA_DEPENDENT, Operators, has_effects, stored_value
from memplan.solver.model.errors import InvalidInput


def infer_graph(model: onnx.ModelProto, dims: Mapping[str, int], folder: Path) -> Graph:
    """`folder` is where the model's external data is."""
    graph = model.graph
    definitions = Counter(name for body in all_graphs(graph) for name in set(_defined_names(body)))
    repeated = frozenset(name for name, count in definitions.items() if count > 1)
    context = Context(Operators(model), Dimensions(graph, dims), folder, repeated)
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
            node = self._node(position, proto)
            for name, tensor in zip(filter(None, proto.output), node.outputs, strict=True):
                self._define(name, tensor)
            if not node.outputs or not node.outputs[0].constant:
                result.nodes.append(node)
        result.outputs = [self.find(info.name, "a graph's output") for info in self.graph.output]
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
                "Sort the model's nodes topologically, or export it again."
            )
        return self.tensors[name]

    def _define(self, name: str, tensor: Tensor) -> None:
        if not name or name in self.tensors.maps[0]:
            raise InvalidInput(f"the tensor name {name!r} is empty or defined twice. Export the model again.")
        self.tensors[name] = tensor

    def _stored(self, name: str, stored: onnx.TensorProto) -> Tensor:
        tensor = checked(Tensor.shaped(self.name(name), stored.data_type, tuple(stored.dims)))
        return replace(tensor, constant=True, value=stored_value(stored, self.context.folder))

    def _node(self, position: int, node: onnx.NodeProto) -> Node:
        inputs = {name: self.find(name, describe(node)) for name in node.input if name}
        schema = self.context.operators.schema(node)
        if schema is not None and node.op_type in control_flow.OPERATORS:
            outputs, bodies = control_flow.infer(self, node, schema.since_version)
            # A branch that never runs must still come after the tensors that it names.
            inputs |= {name: self.tensors[name] for name in _read_by_bodies(node) if name in self.tensors}
            return Node(position, node.op_type, list(inputs.values()), outputs, bodies)
        if any(True for _ in bodies_of(node)):
            raise InvalidInput(
                f"{describe(node)} has a body, and only those of If, Loop and Scan can be planned. "
                "Export the model with those operators."
            )
        outputs = self._outputs(node, inputs, is_custom=schema is None)
        # The model's outputs are in the workspace even if they never change.
        constant = not has_effects(schema) and self._results.isdisjoint(node.output)
        constant = constant and all(tensor.constant for tensor in inputs.values())
        for tensor in outputs:
            tensor.constant = constant
        return Node(position, node.op_type, list(inputs.values()), outputs, has_effects=has_effects(schema))

    def _outputs(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor], is_custom: bool) -> list[Tensor]:
        names = [name for name in node.output if name]
        if not is_custom and node.op_type == "Constant" and [a.name for a in node.attribute] == ["value"]:
            return [self._stored(name, node.attribute[0].t) for name in names]
        operators = self.context.operators
        inferred = {} if is_custom else operators.infer(node, inputs)
        values = {} if is_custom else operators.fold(node, inputs, inferred)
        source = describe(node) + _unread(inputs)
        outputs = []
        for name in names:
            partial, value = inferred.get(name, Partial()), values.get(name)
            if value is not None and node.op_type == "NonZero":
                partial = partial._replace(shape=value.shape)
            elif not is_custom and node.op_type in DATA_DEPENDENT:
                partial = self._bounded(name, partial, f"it depends on the data in {source}")
            tensor = self.dimensions.settle(self.name(name), partial, self.declared(name), source)
            if value is not None and value.shape == tensor.shape and value.dtype.kind in "biuf":
                tensor.value = value.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.element_type))
            outputs.append(tensor)
        return outputs

    def _bounded(self, name: str, inferred: Partial, reason: str) -> Partial:
        """A declared size would be that of one traced run, so each open axis takes the user's bound."""
        if inferred.shape is None:
            return inferred
        shape = [
            self.dimensions.bound(self.name(name), axis, self.declared(name), reason)
            if size is None
            else size
            for axis, size in enumerate(inferred.shape)
        ]
        return inferred._replace(shape=shape)


def _unread(inputs: Mapping[str, Tensor]) -> str:
    """A hint for when a shape cannot be inferred because the data of a small constant is missing."""
    for name, tensor in inputs.items():
        if tensor.constant and tensor.value is None and tensor.elements <= 8:
            return f" (the value of {name!r} is unknown: is any external data beside the model?)"
    return ""


def _defined_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (info.name for info in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (name for node in graph.node for name in node.output)


def _read_by_bodies(node: onnx.NodeProto) -> Iterator[str]:
    for body in bodies_of(node):
        for graph in all_graphs(body):
            yield from (name for inner in graph.node for name in inner.input)
            yield from (info.name for info in graph.output)
