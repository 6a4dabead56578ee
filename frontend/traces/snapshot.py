"""Reads the snapshots of PyTorch's CUDA caching allocator, which `_dump_snapshot` writes.

A snapshot has the latest events on each device, and the segments and blocks as they were at the end. What
came before the first event is worked out backwards from there. The meaning of each event is that of
c10/cuda/CUDACachingAllocator.cpp.
"""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from pathlib import Path
from typing import Annotated, Any

import msgspec

from memplan.common.files import in_file
from memplan.common.text import counted
from memplan.solver.model.errors import MAX_STEP, InvalidInput
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes
from memplan.traces.plain_pickle import load_plain_data
from memplan.traces.replay import EARLIER, Origin, Recording, Replay

_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_STEP)]

# Expandable segments grow and shrink by mapping pages, where others are allocated and freed whole.
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}

_LONGEST_TEXT = 300
_INSTALLED = re.compile(r"(?:site|dist)-packages/|/lib/python\d|^<frozen |/Lib/")
_TORCH = re.compile(r"(?:^|-packages/)torch/")
_OPERATOR = re.compile(r"at::_ops::(\w+)::call")
_GRADIENT = re.compile(r"torch::autograd::(?:generated::(\w+)|(AccumulateGrad))::apply")


class _Frame(msgspec.Struct, gc=False):
    filename: str = ""
    line: _Size = 0
    name: str = ""


class _Event(msgspec.Struct, gc=False):
    action: str
    size: _Size = 0
    addr: int = 0
    time_us: int = 0
    frames: Any = ()  # Events share their stacks, so each stack is converted only once.


class _Block(msgspec.Struct, gc=False):
    size: _Size
    state: str
    requested_size: _Size | None = None
    frames: Any = ()


class _Segment(msgspec.Struct, gc=False):
    address: int
    total_size: _Size
    blocks: Any
    device: _Size = 0


class _Snapshot(msgspec.Struct):
    segments: list[_Segment]
    device_traces: list[Any] = []


def read_problem(path: Path) -> Problem:
    return read(path).problem


def read(path: Path) -> Recording:
    content = load_plain_data(path)
    with in_file(path):
        try:
            return _recording(msgspec.convert(content, _Snapshot))
        except msgspec.ValidationError as error:
            raise InvalidInput(
                f"this is not a memory snapshot: {error}. Give the file that "
                "torch.cuda.memory._dump_snapshot wrote."
            ) from error


def _recording(snapshot: _Snapshot) -> Recording:
    lists = [*snapshot.device_traces, *(segment.blocks for segment in snapshot.segments)]
    # A pickle can repeat a list at no cost, so a small file could stand for billions of events.
    if len({id(each) for each in lists if each}) < sum(map(bool, lists)):
        raise InvalidInput("a list of events or blocks appears twice. Give the snapshot as PyTorch wrote it.")
    traces = {
        f"cuda:{index}": msgspec.convert(events, list[_Event])
        for index, events in enumerate(snapshot.device_traces)
    }
    replay, origins = Replay(), _Origins()
    by_device = [zip(repeat(device), _allocations_and_frees(events)) for device, events in traces.items()]
    for device, event in heapq.merge(*by_device, key=lambda pair: pair[1].time_us):
        if event.action == "alloc":
            replay.allocate(device, event.addr, event.size, origins.of(event.frames) or Origin("no stack"))
        else:
            replay.free(device, event.addr, event.size)
    for device, address, block in _blocks_in_use(snapshot.segments):
        origin = origins.of(block.frames) or EARLIER
        replay.find_live(device, address, block.requested_size or block.size, origin)
    if not replay.blocks:
        raise InvalidInput("the snapshot has no allocations. Take it while the model is on the device.")
    return replay.recording(_most_reserved(snapshot.segments, traces), _remarks(traces, replay))


def _allocations_and_frees(events: Sequence[_Event]) -> list[_Event]:
    """A block that another stream still uses is free only when that is completed, if this was recorded."""
    free = "free_completed" if any(event.action == "free_completed" for event in events) else "free_requested"
    return [event for event in events if event.action in ("alloc", free)]


def _blocks_in_use(segments: Sequence[_Segment]) -> Iterator[tuple[str, int, _Block]]:
    for segment in segments:
        address = segment.address  # Older versions give no address for a block.
        for block in msgspec.convert(segment.blocks, list[_Block]):
            if block.state != "inactive":
                yield f"cuda:{segment.device}", address, block
            address += block.size


def _most_reserved(segments: Sequence[_Segment], traces: Mapping[str, Sequence[_Event]]) -> dict[str, int]:
    reserved: Counter[str] = Counter()
    for segment in segments:
        reserved[f"cuda:{segment.device}"] += segment.total_size
    for device, events in traces.items():
        undone = (-_RESERVING.get(event.action, 0) * event.size for event in reversed(events))
        reserved[device] = max(accumulate(undone, initial=reserved[device]))
    return reserved


def _remarks(traces: Mapping[str, Sequence[_Event]], replay: Replay) -> dict[str, str]:
    remarks = {}
    if not replay.step:
        remarks["History"] = "none: call torch.cuda.memory._record_memory_history() before the run"
    if failed := [event.size for events in traces.values() for event in events if event.action == "oom"]:
        remarks["Out of memory"] = (
            f"{counted(len(failed), 'request')} of up to {format_bytes(max(failed))}, not in the plan"
        )
    return remarks


class _Origins:
    """This finds the origin of each stack, and looks only once at a stack or a frame that is shared."""

    def __init__(self) -> None:
        self._stacks: dict[int, Origin | None] = {}
        self._frames: dict[int, tuple[str, str]] = {}

    def of(self, stack: Any) -> Origin | None:
        if id(stack) not in self._stacks:
            frames = msgspec.convert(stack, list[Any])
            for frame in frames:
                if id(frame) not in self._frames:
                    self._frames[id(frame)] = _classified(msgspec.convert(frame, _Frame))
            self._stacks[id(stack)] = _origin([self._frames[id(frame)] for frame in frames])
        return self._stacks[id(stack)]


def _classified(frame: _Frame) -> tuple[str, str]:
    """Say whose code a frame is, and give its label."""
    path, name = frame.filename[-_LONGEST_TEXT:].replace("\\", "/"), frame.name[:_LONGEST_TEXT]
    if path.endswith(".py") or path.startswith("<"):
        owner = "torch" if _TORCH.search(path) else "library" if _INSTALLED.search(path) else "user"
        return owner, f"{path.rpartition('/')[2]}:{frame.line} {name}"
    if gradient := _GRADIENT.match(name):
        return "gradient", f"backward/{gradient[1] or gradient[2]}"
    operator = _OPERATOR.match(name)
    return ("operator", operator[1]) if operator else ("native", "")


def _origin(frames: Sequence[tuple[str, str]]) -> Origin | None:
    """Name a stack, given from the inside out, for the user's innermost frame and the library that it calls.

    The backward pass runs on a thread of its own, whose stacks have only the autograd node to go by.
    """
    innermost = dict(reversed(frames))
    if "user" in innermost:
        called = dict(reversed(frames[: frames.index(("user", innermost["user"]))]))
        group = innermost["user"] + (f"/{called['library']}" if "library" in called else "")
    else:
        group = innermost.get("library") or innermost.get("gradient") or innermost.get("torch") or ""
    # The outermost operator is the one that the code called, and the others are its parts.
    return Origin(group or "native code", dict(frames).get("operator", "")) if frames else None
