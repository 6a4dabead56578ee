"""Reads the traces that `torch.profiler` exports, when it ran with `profile_memory=True`."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from memplan.common.files import in_file, read_text
from memplan.solver.model.errors import MAX_STEP, InvalidInput
from memplan.solver.model.problem import Problem
from memplan.traces.replay import EARLIER, Origin, Recording, Replay

_Bytes = Annotated[int, msgspec.Meta(ge=-MAX_STEP, le=MAX_STEP)]

_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps"}  # These are from c10/core/DeviceType.h.
_CALLS = "cpu_op", "python_function", "user_annotation"
_FRAME = re.compile(r"(?P<path>(?P<package>[^/.]*).*)\((?P<line>\d+)\): (?P<name>.*)")
_GRADIENT = "autograd::engine::evaluate_function: "
_MODULE = "nn.Module: "
_DEEPEST_STACK = 1_000
_NO_ADDRESS = -1


class _Event(msgspec.Struct, gc=False):
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]


class _Change(msgspec.Struct, gc=False):
    """A change is an allocation, or with a negative size a free. The totals are those just after it."""

    size: _Bytes = msgspec.field(name="Bytes")
    address: int = msgspec.field(name="Addr")
    device_type: int = msgspec.field(name="Device Type")
    device_index: int = msgspec.field(name="Device Id")
    allocated: _Bytes = msgspec.field(name="Total Allocated", default=0)
    reserved: _Bytes = msgspec.field(name="Total Reserved", default=0)
    sequence: int = msgspec.field(name="Ev Idx", default=0)

    @property
    def device(self) -> str:
        kind = _DEVICE_TYPES.get(self.device_type, f"device type {self.device_type}")
        return kind if kind == "cpu" else f"{kind}:{self.device_index}"


def read_problem(path: Path) -> Problem:
    return read(path).problem


def read(path: Path) -> Recording:
    text = read_text(path)
    with in_file(path):
        try:
            events = msgspec.json.decode(text, type=_Trace, strict=False).trace_events
            changes = sorted(_changes(events), key=lambda entry: (entry[0], entry[1].sequence))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidInput(
                f"this is not a whole profiler trace: {error}. Give the file that export_chrome_trace wrote."
            ) from error
        if not any(change.size for _, change, _ in changes):
            raise InvalidInput("the trace has no allocations. Profile with profile_memory=True.")
        return _recording([(change, origin) for _, change, origin in changes])


def _recording(changes: Sequence[tuple[_Change, Origin]]) -> Recording:
    replay, at_start, reserved = Replay(), dict[str, int](), Counter[str]()
    for change, origin in changes:
        device = change.device
        at_start.setdefault(device, change.allocated - change.size)
        reserved[device] = max(reserved[device], change.reserved)
        if change.size > 0:
            replay.allocate(device, change.address, change.size, origin)
        elif change.size:
            replay.free(device, change.address, -change.size)
    # Of the blocks that outlast the whole trace, only the total is known.
    for device, total in at_start.items():
        freed = sum(block.size for block in replay.blocks if block.device == device and not block.start)
        if total > freed:
            replay.find_live(device, _NO_ADDRESS, total - freed, EARLIER)
    return replay.recording(reserved, {})


def _changes(events: Sequence[_Event]) -> Iterator[tuple[float, _Change, Origin]]:
    """Yield each change with its time and origin, which is found by following the calls of its thread."""
    threads = defaultdict(list)
    for event in events:
        if event.cat in _CALLS or event.name == "[memory]":
            threads[event.pid, event.tid].append(event)
    for thread in threads.values():
        stack: list[_Event] = []
        for event in sorted(thread, key=lambda event: (event.ts, -event.dur)):
            while stack and stack[-1].ts + stack[-1].dur < event.ts:
                stack.pop()
            if event.name != "[memory]":
                stack.append(event)
                continue
            change = msgspec.json.decode(event.args, type=_Change)
            yield event.ts, change, _origin(stack[-_DEEPEST_STACK:]) if change.size > 0 else EARLIER


def _origin(stack: Sequence[_Event]) -> Origin:
    """Name a stack, outermost call first, for the user's innermost frame and the module that it calls."""
    scopes, operator = list[str](), ""
    for call in stack:
        if call.name.startswith(_GRADIENT):
            scopes = ["backward", call.name.removeprefix(_GRADIENT)]
        elif call.cat == "cpu_op":
            operator = operator or call.name.removeprefix("aten::")
        elif call.cat == "user_annotation" or call.name.startswith(_MODULE):
            scopes = [*scopes[:1], call.name.removeprefix(_MODULE)]
        elif (frame := _FRAME.fullmatch(call.name)) and not _is_torch_or_python(frame["package"]):
            scopes = [f"{frame['path'].rpartition('/')[2]}:{frame['line']} {frame['name']}"]
    return Origin("/".join(scopes) or operator or "no stack", operator)


def _is_torch_or_python(package: str) -> bool:
    """The profiler does not say where a package lies, so other libraries look like the user's code."""
    return package == "torch" or package in sys.stdlib_module_names or package.startswith("<frozen")
