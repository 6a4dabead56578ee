"""Turns a sequence of allocations and frees into a problem, with a step for each allocation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from memplan.common.text import counted
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes

# PyTorch's caching allocators round every size to 512 bytes, and its CPU allocator aligns to 64.
_ALIGNMENT, _CPU_ALIGNMENT = 512, 64


class Origin(NamedTuple):
    """An origin says which code asked for a block."""

    group: str
    operator: str = ""


EARLIER = Origin("before the recording")


@dataclass(frozen=True)
class Recording:
    """A recording holds the allocations of a PyTorch run, with a pool for each device."""

    NOTE: ClassVar[str] = "This is a diagnosis: PyTorch cannot load the plan."

    problem: Problem
    reserved: Mapping[str, int]
    """By device, PyTorch's allocator held this many bytes at most. The CPU has no entry."""
    remarks: Mapping[str, str]
    """These are further lines for a summary, by label."""

    def rows(self, plan: Plan) -> dict[str, str]:
        """Set what PyTorch reserved beside what `plan` needs, as lines of a summary."""
        rows = {}
        for device, reserved in self.reserved.items():
            where, needed = f" on {device}" if len(plan.pool_sizes) > 1 else "", plan.pool_sizes[device]
            change = f", {abs(1 - needed / reserved):.1%} {'less' if needed <= reserved else 'more'}"
            rows[f"PyTorch reserved{where}"] = format_bytes(reserved)
            rows[f"A static plan needs{where}"] = format_bytes(needed) + change
        return {**rows, **self.remarks, "Note": self.NOTE}


@dataclass(slots=True)
class _Block:
    device: str
    size: int
    origin: Origin
    start: int
    stop: int | None = None


@dataclass
class Replay:
    """A replay follows a run's events in order. Step 0 is the state before the first of them."""

    blocks: list[_Block] = field(default_factory=list)
    step: int = 0
    unmatched: int = 0
    _latest: dict[tuple[str, int], _Block] = field(default_factory=dict)  # by device and address

    def allocate(self, device: str, address: int, size: int, origin: Origin) -> None:
        if (previous := self._latest.get((device, address))) and previous.stop is None:
            previous.stop = self.step + 1  # Its free was not recorded, but it is gone by now.
            self.unmatched += 1
        self.step += 1
        self._add(address, _Block(device, size, origin, self.step))

    def free(self, device: str, address: int, size: int) -> None:
        self.find_live(device, address, size, EARLIER).stop = self.step + 1

    def find_live(self, device: str, address: int, size: int, origin: Origin) -> _Block:
        """Find a block that is known to be live. One never seen has been there since its address was free."""
        block = self._latest.get((device, address))
        if block is None:
            return self._add(address, _Block(device, size, origin, 0))
        if block.stop is None:
            return block
        self.unmatched += 1
        return self._add(address, _Block(device, size, origin, min(block.stop, self.step)))

    def recording(self, reserved: Mapping[str, int], remarks: Mapping[str, str]) -> Recording:
        devices = sorted({block.device for block in self.blocks})
        pools = {d: Pool(d, alignment=_CPU_ALIGNMENT if d == "cpu" else _ALIGNMENT, cost=0) for d in devices}
        buffers = [
            Buffer(
                f"{block.origin.operator or 'block'}_{row}",
                block.size + -block.size % pools[block.device].alignment,
                block.start,
                block.stop or self.step + 1,
                pools=(block.device,) if len(pools) > 1 else None,
                group=block.origin.group,
            )
            for row, block in enumerate(self.blocks)
        ]
        step_names = {b.start: b.origin.operator for b in self.blocks if b.start and b.origin.operator}
        if self.unmatched:
            missing = (
                f"the recording lacks {counted(self.unmatched, 'event')}, so some lifetimes are too long"
            )
            remarks = {**remarks, "Incomplete": missing}
        problem = Problem(buffers, pools.values(), step_names=step_names)
        return Recording(problem, {d: reserved[d] for d in devices if reserved.get(d, 0) > 0}, remarks)

    def _add(self, address: int, block: _Block) -> _Block:
        self.blocks.append(block)
        self._latest[block.device, address] = block
        return block
