"""Reads and writes the metadata entry through which TFLite Micro takes a plan."""

import copy
from collections.abc import Mapping
from typing import TypeAlias

import msgspec
import numpy as np

from memplan.runtimes.tflite.file.flatbuffer import Flat, pack, schema
from memplan.runtimes.tflite.file.model import Model, Tensor
from memplan.solver.model.errors import InvalidInput

# Offsets from the start of the head. A tensor without one is left to the runtime.
Offsets: TypeAlias = Mapping[Tensor, int]

METADATA_NAME = "OfflineMemoryAllocation"
NEEDS_NAME = "memplan"
_LEFT_TO_RUNTIME = -1
_HEADER_WORDS = 3  # Version, subgraph count, tensor count.


class Needs(msgspec.Struct, frozen=True):
    """What a plan was made for. The file holds this as JSON, in a metadata entry that the runtime ignores."""

    kernels: str
    """The plan is right only with this profile: a built-in one, or "file" and the name of a file."""
    device: str | None = None
    sized_for: str = ""
    """Its sizes were worked out with this profile, which may allow more than the plan uses."""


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


def read_needs(model: Model) -> Needs | None:
    """Return what the model's plan was made for, if memplan made it."""
    content = model.metadata(NEEDS_NAME)
    if content is None or not has_plan(model):
        return None
    try:
        return msgspec.json.decode(content, type=Needs)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"its metadata entry {NEEDS_NAME!r} is damaged. Plan the model again.") from error


def write_model(model: Model, offsets: Offsets | None, needs: Needs | None = None) -> bytes:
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
        _add_entry(flat, METADATA_NAME, words.tobytes())
        if needs:
            _add_entry(flat, NEEDS_NAME, msgspec.json.encode(needs))
    return pack(flat, model.attachments)


def _add_entry(flat: Flat, name: str, content: bytes) -> None:
    flat.metadata.append(schema.MetadataT(name=name.encode(), buffer=len(flat.buffers)))
    flat.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))


def _remove_plan(flat: Flat) -> None:
    """Drop the plan's entries, and their buffers if that shifts no other, so that the file does not grow."""
    entries = flat.metadata or []
    ours = (METADATA_NAME.encode(), NEEDS_NAME.encode())
    flat.metadata = [entry for entry in entries if entry.name not in ours]
    users = [*flat.metadata, *(tensor for graph in flat.subgraphs for tensor in graph.tensors or ())]
    freed = {entry.buffer for entry in entries} - {user.buffer for user in users} - {0}
    while len(flat.buffers) - 1 in freed:
        flat.buffers.pop()
