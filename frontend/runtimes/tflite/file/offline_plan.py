"""Reads and writes the metadata entry through which TFLite Micro takes a plan."""

import copy
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from memplan.runtimes.tflite.file.flatbuffer import Flat, pack, schema
from memplan.runtimes.tflite.file.model import Model, Tensor
from memplan.solver.model.errors import InvalidInput

# Offsets from the start of the head. A tensor without one is left to the runtime.
Offsets: TypeAlias = Mapping[Tensor, int]

METADATA_NAME = "OfflineMemoryAllocation"
_LEFT_TO_RUNTIME = -1
_HEADER_WORDS = 3  # Version, subgraph count, tensor count.


def has_plan(model: Model) -> bool:
    return model.metadata(METADATA_NAME) is not None


def refuse_vendor_plan(model: Model, consequence: str) -> None:
    """Refuse a plan that comes with custom operators, since only their maker knows what they need of it."""
    custom = sorted({operator.kind for operator in model.operators if not operator.is_builtin})
    if custom and has_plan(model):
        raise InvalidInput(
            f"the model holds a plan, and its custom operators, such as {custom[0]!r}, may rely on where "
            f"that plan puts their tensors. {consequence}"
        )


def read_offsets(model: Model) -> Offsets:
    """Return the plan in the file. Without one, every tensor is left to the runtime."""
    content = model.metadata(METADATA_NAME)
    if content is None:
        return {}
    tensors = model.tensors
    words = np.frombuffer(content, "<i4", count=len(content) // 4)[: _HEADER_WORDS + len(tensors)].tolist()
    if len(words) < _HEADER_WORDS + len(tensors) or words[_HEADER_WORDS - 1] != len(tensors):
        raise InvalidInput(
            f"its {METADATA_NAME} entry does not hold one offset for each of the {len(tensors):,} tensors, "
            "so TFLite Micro will not load it. Plan the model again."
        )
    offsets = zip(tensors, words[_HEADER_WORDS:], strict=True)
    return {tensor: offset for tensor, offset in offsets if offset != _LEFT_TO_RUNTIME}


def write_model(model: Model, offsets: Offsets | None) -> bytes:
    """Return the file, its operators in the model's order and `offsets` in place of any earlier plan."""
    flat = copy.copy(model.flat)
    flat.subgraphs = [copy.copy(graph) for graph in flat.subgraphs]
    for graph, subgraph in zip(flat.subgraphs, model.subgraphs, strict=True):
        graph.operators = [operator.flat for operator in subgraph.operators]
    flat.buffers = list(flat.buffers or [schema.BufferT()])
    _remove_plan(flat)
    if offsets is not None:
        entries = [offsets.get(tensor, _LEFT_TO_RUNTIME) for tensor in model.tensors]
        words = np.array([0, len(model.subgraphs), len(entries), *entries], "<i4")
        flat.metadata.append(schema.MetadataT(name=METADATA_NAME.encode(), buffer=len(flat.buffers)))
        flat.buffers.append(schema.BufferT(data=words.view(np.uint8)))
    return pack(flat, model.attachments)


def _remove_plan(flat: Flat) -> None:
    """Drop the plan's entries, and its buffer if that shifts no other: replanning must not grow the file."""
    entries = flat.metadata or []
    flat.metadata = [entry for entry in entries if entry.name != METADATA_NAME.encode()]
    users = [*flat.metadata, *(tensor for graph in flat.subgraphs for tensor in graph.tensors or ())]
    freed = {entry.buffer for entry in entries} - {user.buffer for user in users} - {0}
    if len(flat.buffers) - 1 in freed:
        flat.buffers.pop()
