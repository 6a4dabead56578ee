"""Holds a plan to the rule that firmware which works with the stock model works with the planned one."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

from memplan.runtimes.tflite.arena.greedy import Layout, decoded_weights, replay
from memplan.runtimes.tflite.file.model import Model, Tensor
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.solver.model.problem import Problem

Pair: TypeAlias = tuple[Tensor, Tensor]


@dataclass(frozen=True, slots=True)
class IoRules:
    """What firmware can observe of the inputs and outputs in one layout."""

    intact: frozenset[Tensor]
    """The inputs that still hold their values after an inference."""
    apart: tuple[Pair, ...]
    """The pairs of an output and an input, or of two outputs, that share no byte."""
    shared: dict[Pair, int]
    """For each pair that does share bytes, how far the first starts above the second."""

    @classmethod
    def observe(cls, model: Model, profile: Profile, layout: Layout) -> "IoRules":
        main = model.subgraphs[0]
        inputs, outputs = (
            [tensor for tensor in dict.fromkeys(ends) if tensor.name in layout.offsets]
            for ends in (main.inputs, main.outputs)
        )
        apart, shared = [], {}
        for one, other in (*product(outputs, inputs), *combinations(outputs, 2)):
            if not layout.share_bytes(one.name, other.name):
                apart.append((one, other))
            elif one is not other:
                shared[one, other] = layout.offsets[one.name] - layout.offsets[other.name]
        intact = frozenset(tensor for tensor in inputs if _stays_intact(tensor, model, profile, layout))
        return cls(intact, tuple(apart), shared)

    def hold_in(self, planned: "IoRules") -> bool:
        return self.intact <= planned.intact and planned.shared.items() <= self.shared.items()


def _stays_intact(tensor: Tensor, model: Model, profile: Profile, layout: Layout) -> bool:
    views = {tensor.name}  # A view on top of the tensor leaves the same values there.
    for operator in model.subgraphs[0].operators:
        source = profile.viewed_input(operator)
        if source and source.name in views:
            view = operator.outputs[0].name
            if layout.offsets.get(view) == layout.offsets[tensor.name]:
                views.add(view)
    return not any(layout.share_bytes(tensor.name, name) for name in layout.written - views)


def owners(problem: Problem) -> dict[str, str]:
    """By the name of a buffer or view: the buffer that holds its bytes."""
    return {name: name for name in problem.names} | {view.name: view.of for view in problem.views}


def kept_apart(problem: Problem, pairs: Iterable[Pair]) -> Problem:
    """Return the problem with a conflict for each pair that its lifetimes do not already keep apart."""
    owner, rows = owners(problem), problem.rows
    start, stop = problem.columns.start, problem.columns.stop
    named = dict.fromkeys((owner[one.name], owner[other.name]) for one, other in pairs)
    conflicts = [(output, source) for output, source in named if stop[rows[source]] <= start[rows[output]]]
    in_place = [rule for rule in problem.in_place if (rule.output, rule.input) not in named]
    overlaps = [rule for rule in problem.overlaps if (rule.output, rule.input) not in named]
    return problem.replace(conflicts=[*problem.conflicts, *conflicts], in_place=in_place, overlaps=overlaps)


class Build(NamedTuple):
    """One way to build the firmware. The runtime lays the head out differently in each."""

    profile: Profile
    outside: frozenset[Tensor] = frozenset()
    """The tensors that have a memory of their own."""

    def predict(self, model: Model, offsets: Offsets) -> tuple[Layout, IoRules]:
        layout = replay(model, self.profile, offsets, self.outside)
        return layout, IoRules.observe(model, self.profile, layout)


class Baseline:
    """The stock model in every build that a plan must suit. Sizes are reported for the first build."""

    def __init__(self, model: Model, profile: Profile) -> None:
        builds = [Build(profile)]
        if decoded := decoded_weights(model):
            builds.append(Build(profile, decoded))
        self._stock = [(build, *build.predict(model, {})) for build in builds]
        _, self.layout, self.io = self._stock[0]

    def improved_layout(self, model: Model, offsets: Offsets, *, reuse_io: bool) -> Layout | None:
        """Return the layout that `offsets` lead to, if it saves bytes and is worse in no build."""
        layouts = []
        for build, stock, stock_io in self._stock:
            planned, io = build.predict(model, offsets)
            if planned.head > stock.head or not (reuse_io or stock_io.hold_in(io)):
                return None
            layouts.append(planned)
        return layouts[0] if layouts[0].head < self.layout.head else None
