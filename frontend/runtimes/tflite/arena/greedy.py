"""Replays TFLite Micro's own planner, to predict the head that it will report.

The runtime runs that planner even on a planned model: scratch buffers cannot be given offsets, so it
fits them, and any tensor without one, around the plan. It goes by its own lifetimes, not by the IR's.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.heuristics.first_fit import place_in_order
from memplan.heuristics.packing import Packing
from memplan.runtimes.tflite.file.model import Model, Tensor, aligned
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem

_NEVER = -1  # The step at which the runtime takes whatever it does not reach to be live.


class Scratch(NamedTuple):
    name: str
    size: int


Allocation: TypeAlias = Tensor | Scratch


def scratch_buffers(model: Model, profile: Profile, subgraph: int, position: int) -> list[Scratch]:
    """What one operator asks for. No tensor's name ends as these do."""
    operator = model.subgraphs[subgraph].operators[position]
    return [
        Scratch(f"{operator.kind} scratch#{subgraph}.{position}.{number}", size)
        for number, size in enumerate(profile.scratch_sizes(operator))
    ]


@dataclass(frozen=True, slots=True)
class Layout:
    """Where everything ends up at run time."""

    head: int
    offsets: dict[str, int]  # By the name of a tensor or scratch buffer.
    sizes: dict[str, int]
    written: frozenset[str]  # What an inference writes.

    def share_bytes(self, one: str, other: str) -> bool:
        return -self.sizes[one] < self.offsets[one] - self.offsets[other] < self.sizes[other]

    def as_plan(self, problem: Problem) -> Plan:
        return Plan.from_offsets(problem, [self.offsets[name] for name in problem.names])


def replay(model: Model, profile: Profile, planned: Offsets, outside: Container[Allocation] = ()) -> Layout:
    """With nothing `planned`, this is the stock layout. The tensors `outside` have a memory of their own."""
    lifetimes = {each: span for each, span in _Lifetimes(model, profile).spans.items() if each not in outside}
    if not lifetimes:
        return Layout(0, {}, {}, frozenset())
    rows = [
        (*span, aligned(allocation.size), planned.get(allocation, NONE), request)  # type: ignore[arg-type]
        for request, (allocation, span) in enumerate(lifetimes.items())
    ]
    first, last, size, pin, request = np.array(sorted(rows), np.int64).T.copy()
    packing = Packing.of_rectangles(first - _NEVER, last - _NEVER + 1, size, pin)
    # Largest first, ties to the later request, each into the lowest gap.
    offsets = place_in_order(packing, np.lexsort((-request, -size))).offsets
    names = [allocation.name for allocation in lifetimes]
    return Layout(
        packing.top(offsets),
        offsets=dict(zip((names[at] for at in request), offsets.tolist(), strict=True)),
        sizes={allocation.name: allocation.size for allocation in lifetimes},
        written=frozenset(allocation.name for allocation, (born, _) in lifetimes.items() if born > 0),
    )


class _Lifetimes:
    """One counter runs over the model, with each callee walked where it is called."""

    def __init__(self, model: Model, profile: Profile) -> None:
        self._model, self._profile, self._step = model, profile, 0
        self._first: dict[Allocation, int] = {}
        self._last: dict[Allocation, int] = {}
        self._scratch: dict[tuple[int, int], list[Scratch]] = {}
        self._walk(0)

    @property
    def spans(self) -> dict[Allocation, tuple[int, int]]:
        """First and last steps, in the order in which the runtime's planner is told of them."""
        allocations: list[Allocation] = [tensor for tensor in self._model.tensors if tensor.in_head]
        allocations += [buffer for _, buffers in sorted(self._scratch.items()) for buffer in buffers]
        return {each: (self._first.get(each, _NEVER), self._last.get(each, _NEVER)) for each in allocations}

    def _walk(self, index: int) -> None:
        subgraph = self._model.subgraphs[index]
        self._write(*subgraph.inputs)
        for position, operator in enumerate(subgraph.operators):
            self._step += 1
            scratch = scratch_buffers(self._model, self._profile, index, position)
            self._scratch[index, position] = scratch
            self._write(*operator.outputs, *scratch)
            for callee in operator.callees:
                self._step += 1
                self._walk(callee)
            self._use(*operator.given_inputs, *operator.outputs, *scratch)
        self._write(*(tensor for tensor in subgraph.outputs if tensor not in self._last))
        self._use(*subgraph.outputs)

    def _write(self, *allocations: Allocation) -> None:
        for allocation in allocations:
            self._first.setdefault(allocation, self._step)
        self._use(*allocations)

    def _use(self, *allocations: Allocation) -> None:
        self._last.update(dict.fromkeys(allocations, self._step))


def must_be_left_to_runtime(model: Model) -> set[Tensor]:
    """The tensors whose entry in the plan must be -1.

    A variable with an offset loses its state between uses. Worse, for the variable with index i in
    any subgraph the runtime consults entry i of the whole plan, and crashes unless that is -1 too.
    """
    return {each for pair in _local_entries(model) if pair[0].is_variable for each in pair}


def _local_entries(model: Model) -> list[tuple[Tensor, Tensor]]:
    """Pair tensor i of each subgraph with the tensor that entry i of the plan belongs to."""
    tensors = model.tensors
    return [pair for subgraph in model.subgraphs for pair in zip(subgraph.tensors, tensors, strict=False)]


def decoded_weights(model: Model) -> frozenset[Tensor]:
    """Return the outputs of DECODE, which leave the head if the firmware gives them a memory of their own."""
    decoders = (operator for operator in model.operators if operator.kind == "TFLM_DECODE")
    return frozenset(tensor for operator in decoders for tensor in operator.outputs if tensor.in_head)


def as_older_runtimes_read(model: Model, offsets: Offsets) -> Offsets:
    """From March 2022 to March 2023, the runtime gave tensor i of every subgraph entry i of the plan."""
    return {tensor: offsets[entry] for tensor, entry in _local_entries(model) if entry in offsets}


def left_to_runtime(model: Model) -> set[Tensor]:
    """Return the tensors that memplan gives no offset.

    Older runtimes look for a later subgraph's tensor in another entry: see `as_older_runtimes_read`.
    With -1 in both entries, every runtime arrives at the same layout.
    """
    misread = [(tensor, entry) for tensor, entry in _local_entries(model) if entry is not tensor]
    read_two_ways = {each for pair in misread if pair[0].in_head for each in pair}
    return must_be_left_to_runtime(model) | decoded_weights(model) | read_two_ways
