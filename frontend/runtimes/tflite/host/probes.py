"""Makes a model's inner tensors visible, by copying each to an output of its own as soon as it is written.

Outputs alone are weak evidence: a classifier gives one answer to nearly all noise, corrupted or not.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

from memplan.runtimes.tflite.arena.greedy import must_be_left_to_runtime
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor, aligned
from memplan.runtimes.tflite.file.offline_plan import Offsets, write_model

MAX_PROBED_BYTES = 2**29
_READABLE_TYPES = ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float32")


def tensors_to_probe(model: Model, rewritten: Model, room: int) -> list[Tensor]:
    """Return what the main subgraph writes in both models. The largest are left out if `room` is short.

    The tensors inside a run of stripes never exist whole, but the run's outputs do.
    """
    shared = set(_written(rewritten).values())
    written = [tensor for tensor, identity in _written(model).items() if identity in shared]
    readable = [tensor for tensor in written if tensor.in_head and tensor.type in _READABLE_TYPES]
    chosen, total = set(), 0
    for tensor in sorted(readable, key=lambda tensor: tensor.size):
        total += aligned(tensor.size)
        if total <= min(room, MAX_PROBED_BYTES):
            chosen.add(tensor)
    return [tensor for tensor in readable if tensor in chosen]


def _written(model: Model) -> dict[Tensor, object]:
    """Map each tensor that the main subgraph writes to what identifies it in a rewritten file."""
    flats = model.flat.subgraphs[0].tensors
    outputs = (tensor for operator in model.subgraphs[0].operators for tensor in operator.outputs)
    return {tensor: (tensor.index, tensor.shape, flats[tensor.index].name) for tensor in outputs}


def with_probes(model: Model, offsets: Offsets, probed: Sequence[Tensor], base: int) -> bytes:
    """Return the model, with copies of the `probed` tensors as further outputs.

    The copies lie from `base` upward, clear of the head, so that everything in it stays where it was.
    `probed` may come from the same model in another operator order.
    """
    flat, main = copy.copy(model.flat), model.subgraphs[0]
    graph, reshape = copy.copy(flat.subgraphs[0]), schema.BuiltinOperator.RESHAPE
    flat.subgraphs = [graph, *flat.subgraphs[1:]]
    flat.operatorCodes = [
        *(flat.operatorCodes or ()),
        schema.OperatorCodeT(builtinCode=reshape, deprecatedBuiltinCode=reshape),
    ]
    graph.tensors, graph.outputs = list(graph.tensors or ()), [tensor.index for tensor in main.outputs]
    copies, copiers, placed = [], {}, dict(offsets)
    for tensor in probed:
        copies.append(probe := replace(tensor, index=len(graph.tensors)))
        kind = getattr(schema.TensorType, tensor.type.upper())
        graph.tensors.append(schema.TensorT(shape=[tensor.elements], type=kind))
        graph.outputs.append(probe.index)
        copier = schema.OperatorT(len(flat.operatorCodes) - 1, [tensor.index], [probe.index])
        copiers[tensor.index] = Operator("RESHAPE", True, (tensor,), (probe,), (), copier)
        placed[probe], base = base, base + aligned(tensor.size)
    operators = []
    for operator in main.operators:
        operators += [operator, *(copiers[out.index] for out in operator.outputs if out.index in copiers)]
    main = replace(main, tensors=(*main.tensors, *copies), operators=tuple(operators))
    model = replace(model, flat=flat, subgraphs=(main, *model.subgraphs[1:]))
    for tensor in must_be_left_to_runtime(model).intersection(copies):
        del placed[tensor]
    return write_model(model, placed)
