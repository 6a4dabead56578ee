"""Holds a plan to the rule that firmware which works with the stock model works with the planned one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

from memplan.runtimes.tflite.arena.boundary import Boundary
from memplan.runtimes.tflite.arena.builds import Build, Builds, by_device
from memplan.runtimes.tflite.arena.greedy import Layout, decoded_weights
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.solver.model.problem import Problem

Pair: TypeAlias = tuple[str, str]


@dataclass(frozen=True, slots=True)
class IoRules:
    """What firmware can observe of the inputs and outputs in one layout.

    Tensors go by their names, so that the rules of one model apply to any rewritten form of it.
    """

    intact: frozenset[str]
    """The inputs that still hold their values after an inference."""
    apart: tuple[Pair, ...]
    """The pairs of an output and an input, or of two outputs, that share no byte."""
    shared: dict[Pair, int]
    """For each pair that does share bytes, how far the first starts above the second."""

    @classmethod
    def observe(cls, model: Model, profile: Profile, layout: Layout) -> "IoRules":
        main = model.subgraphs[0]
        inputs, outputs = (
            [tensor.name for tensor in dict.fromkeys(ends) if tensor.name in layout.offsets]
            for ends in (main.inputs, main.outputs)
        )
        apart, shared = [], {}
        for one, other in (*product(outputs, inputs), *combinations(outputs, 2)):
            if not layout.share_bytes(one, other):
                apart.append((one, other))
            elif one != other:
                shared[one, other] = layout.offsets[one] - layout.offsets[other]
        intact = frozenset(name for name in inputs if _stays_intact(name, model, profile, layout))
        return cls(intact, tuple(apart), shared)

    @classmethod
    def of_all(cls, builds: Sequence["IoRules"]) -> "IoRules":
        """Return the rules that one plan must keep in order to keep those of all the builds."""
        shared = {
            pair: distance
            for pair, distance in builds[0].shared.items()
            if all(other.shared.get(pair) == distance for other in builds)
        }
        apart = [*builds[0].apart, *(pair for pair in builds[0].shared if pair not in shared)]
        return cls(frozenset().union(*(each.intact for each in builds)), tuple(apart), shared)

    def hold_in(self, planned: "IoRules") -> bool:
        """Tell whether the rules are true of another layout, which may have further outputs."""
        moved = any(planned.shared.get(pair, distance) != distance for pair, distance in self.shared.items())
        return self.intact <= planned.intact and planned.shared.keys().isdisjoint(self.apart) and not moved

    def with_ties(self, ties: Mapping[str, str]) -> "IoRules":
        """Return the rules that remain when each output of `ties` lies on its input, and on no other."""
        tied = {*ties, *ties.values()}
        shared = {pair: distance for pair, distance in self.shared.items() if tied.isdisjoint(pair)}
        apart = [
            pair for pair in (*self.apart, *self.shared) if pair not in shared and pair not in ties.items()
        ]
        return IoRules(self.intact - tied, tuple(apart), shared)


def _stays_intact(name: str, model: Model, profile: Profile, layout: Layout) -> bool:
    views = {name}  # A view on top of the tensor leaves the same values there.
    for operator in model.subgraphs[0].operators:
        source = profile.viewed_input(operator)
        if source and source.name in views:
            view = operator.outputs[0].name
            if layout.offsets.get(view) == layout.offsets[name]:
                views.add(view)
    return not any(layout.share_bytes(name, other) for other in layout.written - views)


def owners(problem: Problem) -> dict[str, str]:
    """By the name of a buffer or view: the buffer that holds its bytes."""
    return {name: name for name in problem.names} | {view.name: view.of for view in problem.views}


def kept_apart(problem: Problem, pairs: Iterable[Pair]) -> Problem:
    """Return the problem with a conflict for each pair that its lifetimes do not already keep apart."""
    owner, rows = owners(problem), problem.rows
    start, stop = problem.columns.start, problem.columns.stop
    named = dict.fromkeys((owner[one], owner[other]) for one, other in pairs)
    conflicts = [(output, source) for output, source in named if stop[rows[source]] <= start[rows[output]]]
    in_place = [rule for rule in problem.in_place if (rule.output, rule.input) not in named]
    overlaps = [rule for rule in problem.overlaps if (rule.output, rule.input) not in named]
    return problem.replace(conflicts=[*problem.conflicts, *conflicts], in_place=in_place, overlaps=overlaps)


class _Stock(NamedTuple):
    build: Build
    layout: Layout
    arena: Arena
    io: IoRules


class Baseline:
    """The stock model in every build that a plan must suit.

    `layout` is that of the first build. It keeps `own_io`, but not always `io`, the rules of all builds.
    What a `boundary` asks for is worth its price, so with one a plan may need more than stock.
    """

    def __init__(self, model: Model, builds: Builds, boundary: Boundary | None = None) -> None:
        self.model, self.boundary = model, boundary or Boundary()
        self.builds, self._stock = builds, []
        if decoded_weights(model):
            self.builds += tuple(replace(build, decodes_elsewhere=True) for build in builds)
        for build in self.builds:
            layout = build.layout(model, {})
            io = IoRules.observe(model, build.profile, layout).with_ties(self.boundary.ties)
            self._stock.append(_Stock(build, layout, build.arena(model, layout.head), io))
        self.layout, self.own_io = self._stock[0].layout, self._stock[0].io
        self.arenas = by_device(builds, lambda build: self._stock[builds.index(build)].arena)
        self.heads = [stock.layout.head for stock in self._stock]
        self.io = IoRules.of_all([stock.io for stock in self._stock])

    def improved_layout(self, model: Model, offsets: Offsets, *, reuse_io: bool) -> Layout | None:
        """Return the layout that `offsets` lead to, if it saves bytes and is worse in no build."""
        layouts = []
        for stock in self._stock:
            layout = stock.build.layout(model, offsets)
            grows = layout.head > stock.layout.head
            grows = grows or stock.build.arena(model, layout.head).size > stock.arena.size
            if grows and not self.boundary:
                return None
            if not reuse_io and not stock.io.hold_in(IoRules.observe(model, stock.build.profile, layout)):
                return None
            layouts.append(layout)
        return layouts[0] if self.boundary or layouts[0].head < self.layout.head else None
