"""Reads a model file, within limits, and inlines its local functions."""

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.inliner import inline_local_functions

from memplan.common.files import read_bytes
from memplan.runtimes.onnx.graph import all_graphs, all_nodes
from memplan.solver.model.errors import InvalidInput

MAX_NODES = 500_000


def decode(path: Path) -> onnx.ModelProto:
    """The model in the file, without its external data."""
    try:
        return onnx.load_model_from_string(read_bytes(path))
    except DecodeError as error:
        raise InvalidInput(
            f"{path}: this is not an ONNX model, or it is cut short, or its bodies nest more than 30 deep. "
            "Export or download it again."
        ) from error


def flattened(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with no calls to local functions, whose inner tensors need memory too."""
    if not model.graph.output or not model.opset_import:
        raise InvalidInput(
            "this is not an ONNX model, or it is cut short: it has no outputs or no operator set. "
            "Export or download it again."
        )
    if (count := _nodes_once_inlined(model)) > MAX_NODES:
        raise InvalidInput(f"the model has {count:,} nodes, calls inlined, and the limit is {MAX_NODES:,}.")
    if model.functions:
        try:
            model = inline_local_functions(model)
        except (onnx.checker.ValidationError, RuntimeError, ValueError, DecodeError) as error:
            raise InvalidInput(f"cannot inline the model's functions: {error}. Export it again.") from error
    for name in _names(model):
        if not isinstance(name, str):  # Protobuf hands over text that it cannot decode as bytes.
            raise InvalidInput(f"the name {name!r} is not UTF-8, so the file is damaged. Export it again.")
    return model


def has_external_data(model: onnx.ModelProto) -> bool:
    graphs = all_graphs(model.graph)
    tensors = [
        *(tensor for graph in graphs for tensor in graph.initializer),
        *(sparse.values for graph in graphs for sparse in graph.sparse_initializer),
        *(attribute.t for node in all_nodes(model.graph.node) for attribute in node.attribute),
    ]
    return any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors)


def _nodes_once_inlined(model: onnx.ModelProto) -> int:
    """Counted without inlining: a few functions that each call the next twice make billions of nodes."""

    def operators(owner: onnx.FunctionProto | onnx.GraphProto) -> Counter[tuple[str, str, str]]:
        return Counter((node.domain, node.op_type, node.overload) for node in all_nodes(owner.node))

    calls = {(f.domain, f.name, f.overload): operators(f) for f in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def size(used: Counter[tuple[str, str, str]]) -> int:
        return sum(times * sizes.get(operator, 1) for operator, times in used.items())

    try:
        for function in TopologicalSorter(calls).static_order():
            if function in calls:
                sizes[function] = max(1, size(calls[function]))
    except CycleError as error:
        name = error.args[1][0][1]
        raise InvalidInput(f"the function {name!r} calls itself, which ONNX forbids.") from error
    return size(operators(model.graph))


def _names(model: onnx.ModelProto) -> Iterator[object]:
    yield from (opset.domain for opset in model.opset_import)
    for graph in all_graphs(model.graph):
        yield from (tensor.name for tensor in graph.initializer)
        yield from (sparse.values.name for sparse in graph.sparse_initializer)
        for info in (*graph.input, *graph.output, *graph.value_info):
            yield info.name
            yield from (dimension.dim_param for dimension in info.type.tensor_type.shape.dim)
        for node in graph.node:
            yield from (node.op_type, node.domain, *node.input, *node.output)
            yield from (attribute.name for attribute in node.attribute)
