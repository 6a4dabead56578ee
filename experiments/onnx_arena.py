"""Runs an ONNX model inside its planned arena, on onnxruntime's own kernels.

Each node runs twice: on separate arrays, and with its operands bound to their addresses in the arena. So an
operator that the plan puts in place really writes over its input.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from memplan.formats.placements import entries
from memplan.solver.model.plan import Plan

Array = NDArray[Any]
POISON = 0xA5
_RANDOM = ("Random", "Multinomial", "Bernoulli")


class ArenaRun(NamedTuple):
    wrong: list[str]  # These tensors differed in the arena when written, when read or at the end.
    shared: int  # So many nodes had an output on top of an input.
    outputs: dict[str, Array]


def session(model: onnx.ModelProto, **settings: Any) -> onnxruntime.InferenceSession:
    """Open the model as it stands, on one thread."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_in_arena(
    model: onnx.ModelProto, plan: Plan, feeds: Mapping[str, Array], kept: tuple[str, ...] = ()
) -> ArenaRun:
    """Run a model without bodies. A tensor that outgrows its place raises `ValueError`."""
    pools = {name: np.full(size, POISON, np.uint8) for name, size in plan.pool_sizes.items()}
    places = {name: pools[pool][offset : offset + size] for name, pool, offset, size in entries(plan)}

    def home(name: str, like: Array) -> Array:
        if name not in places:  # It is stored in the model, or external.
            return np.empty_like(like, order="C")
        return places[name][: like.nbytes].view(like.dtype).reshape(like.shape)

    expected = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    placed = dict(expected)
    for name, value in feeds.items():
        expected[name], placed[name] = value, home(name, value)
        placed[name][...] = value

    def differing(names: Any) -> list[str]:
        return [name for name in names if name and placed[name].tobytes() != expected[name].tobytes()]

    results = [*(info.name for info in model.graph.output), *kept]
    readers = Counter([*(name for node in model.graph.node for name in node.input), *results])
    wrong, shared = [], 0
    for node in model.graph.node:
        inputs, outputs = list(dict.fromkeys(filter(None, node.input))), list(filter(None, node.output))
        wrong += differing(inputs)
        kernel = session(_alone(model, node, {name: expected[name] for name in inputs}))
        expected |= zip(outputs, kernel.run(outputs, {name: expected[name] for name in inputs}), strict=True)
        placed |= {name: home(name, expected[name]) for name in outputs}
        shared += any(np.shares_memory(placed[a], placed[b]) for a in inputs for b in outputs)
        if node.op_type.startswith(_RANDOM):
            placed[outputs[0]][...] = expected[outputs[0]]
        else:
            _run_bound(kernel, {name: placed[name] for name in inputs}, {n: placed[n] for n in outputs})
        wrong += differing(outputs)
        readers.subtract(node.input)
        for name in (name for name in inputs if not readers[name]):
            del expected[name]
    return ArenaRun(wrong + differing(results), shared, {name: placed[name].copy() for name in results})


def _alone(model: onnx.ModelProto, node: onnx.NodeProto, inputs: Mapping[str, Array]) -> onnx.ModelProto:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in inputs.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "one", declared, outputs)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def _run_bound(kernel: Any, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    binding = kernel.io_binding()
    for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    kernel.run_with_iobinding(binding)
