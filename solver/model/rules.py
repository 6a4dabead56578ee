"""Defines the rules between buffers (views, conflicts and hand-overs), and resolves their names to rows.

A hand-over is an `InPlace` or an `Overlap`: it lets an operator's output reuse the bytes of its input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.buffers import Columns, Record, frozen, whole_number
from memplan.solver.model.errors import InvalidInput, located

Checked = TypeVar("Checked")

Conflict = tuple[str, str]
"""A conflict names two buffers or views that share no byte, whatever their lifetimes."""


class View(Record, frozen=True, repr_omit_defaults=True):
    """Each of the `views` is the `size` bytes at `offset` in the buffer or view `of`, with a lifetime.

    Without `start` and `stop` it has the lifetime of `of`.
    """

    name: str
    of: str
    offset: int
    size: int
    start: int | None = None
    stop: int | None = None

    def names(self) -> tuple[str, ...]:
        return self.name, self.of


class InPlace(Record, frozen=True):
    """Under `in_place`, an `output` born at the last step of `input` may sit at the same offset."""

    output: str
    input: str

    def names(self) -> tuple[str, ...]:
        return self.output, self.input


class Overlap(Record, frozen=True):
    """Under `overlaps`, an `output` born at the last step of `input` may start `lead` or more below it."""

    output: str
    input: str
    lead: int

    def names(self) -> tuple[str, ...]:
        return self.output, self.input


class Rules(Record, frozen=True):
    """This record holds a problem's rules between buffers, as the user stated them.

    Each field is one kind of rule, and is also an argument of `Problem` and a key in a JSON file.
    Whatever copies, filters, reads or writes rules loops over the fields, so that it cannot miss a kind.
    """

    views: tuple[View, ...]
    conflicts: tuple[Conflict, ...]
    in_place: tuple[InPlace, ...]
    overlaps: tuple[Overlap, ...]

    def by_kind(self) -> dict[str, tuple[Any, ...]]:
        return msgspec.structs.asdict(self)

    def among(self, names: Set[str]) -> "Rules":
        """Keep the rules that mention only these buffers and views."""

        def is_kept(rule: Any) -> bool:
            return all(name in names for name in (rule if isinstance(rule, tuple) else rule.names()))

        return Rules(**{kind: tuple(filter(is_kept, rules)) for kind, rules in self.by_kind().items()})


class Window(NamedTuple):
    """A window is the bytes `[lo, hi)` of the buffer in row `owner`, held during `[start, stop)`."""

    owner: int
    lo: int
    hi: int
    start: int
    stop: int


class Handover(NamedTuple):
    """The rows `output` and `input` may share bytes if `least <= input offset - output offset <= most`."""

    output: int
    input: int
    least: int
    most: int | None  # None means that there is no limit.


class ResolvedRules(NamedTuple):
    """These are the rules as the engines use them, with rows and byte ranges in place of names."""

    views: Mapping[str, Window]
    conflicts: Ints  # by conflict, then side: owner, lo, hi
    handovers: Sequence[Handover]


NO_RULES = ResolvedRules({}, frozen(np.empty((0, 2, 3), np.int64)), ())


def checked_rules(rules: Iterable[Checked], kind: type[Checked], key: str) -> tuple[Checked, ...]:
    """Return the constructor's argument `key` as a tuple, in which every rule must be a `kind`."""
    listed = tuple(rules)
    for index, rule in enumerate(listed):
        if not isinstance(rule, kind):
            message = f"{key}[{index}] is {rule!r}. Give a memplan.{kind.__name__}."
            raise InvalidInput(message, place=(key, index))
    return listed


def checked_conflicts(conflicts: Any) -> tuple[Conflict, ...]:
    """Return pairs of names, or the edges of a networkx graph, as a tuple of conflicts."""
    pairs = tuple(conflicts.edges() if hasattr(conflicts, "edges") else conflicts)
    for index, pair in enumerate(pairs):
        if isinstance(pair, str) or len(pair) != 2:
            message = f"conflicts[{index}] is {pair!r}. Give a pair of names."
            raise InvalidInput(message, place=("conflicts", index))
    return tuple((first, second) for first, second in pairs)


def resolve_rules(columns: Columns, rows: Mapping[str, int], rules: Rules) -> ResolvedRules:
    """Resolve the names in `rules`, and raise `InvalidInput` for a rule that makes no sense."""
    resolver = _Resolver(columns, rows)
    resolver.add_views(rules.views)
    handovers = _resolve_each("in_place", rules.in_place, resolver.handover)
    handovers += _resolve_each("overlaps", rules.overlaps, resolver.handover)
    sides = chain.from_iterable(_resolve_each("conflicts", rules.conflicts, resolver.conflict))
    return ResolvedRules(resolver.views, frozen(np.fromiter(sides, np.int64).reshape(-1, 2, 3)), handovers)


def _resolve_each(
    key: str, rules: Sequence[Any], resolve: Callable[[Any, str], Checked]
) -> tuple[Checked, ...]:
    resolved = []
    for index, rule in enumerate(rules):
        try:
            resolved.append(resolve(rule, f"{key}[{index}]"))
        except InvalidInput as error:
            error.place = key, index
            raise
    return tuple(resolved)


class _Resolver:
    """This looks up names. Its methods take `place`, the words with which an error refers to the rule."""

    def __init__(self, columns: Columns, rows: Mapping[str, int]) -> None:
        self.columns = columns
        self.rows = rows
        self.views: dict[str, Window] = {}
        self.views_of: dict[int, list[Window]] = defaultdict(list)

    def window(self, name: str, place: str) -> Window:
        if not isinstance(name, str) or (name not in self.views and name not in self.rows):
            raise InvalidInput(f"{place} names {name!r}, which is no buffer or view. Check the spelling.")
        return self.views.get(name) or self.whole(self.rows[name])

    def whole(self, row: int) -> Window:
        columns = self.columns
        return Window(row, 0, columns.size.item(row), columns.start.item(row), columns.stop.item(row))

    def add_views(self, views: Sequence[View]) -> None:
        """Resolve each view after its parent, which may be listed later."""
        listed: dict[str, int] = {}
        for index, view in enumerate(views):
            if not isinstance(view.name, str):
                message = f"views[{index}] is named {view.name!r}. Give a string."
                raise InvalidInput(message, place=("views", index))
            if listed.setdefault(view.name, index) != index or view.name in self.rows:
                with located("views", index):
                    raise InvalidInput(f"The name {view.name!r} is repeated. Give it its own.")
        for name in listed:
            unresolved: dict[str, int] = {}
            while name in listed and name not in self.views:
                if name in unresolved:
                    with located("views", listed[name]):
                        raise InvalidInput(
                            f"View {name!r} is a view of itself. End its chain of `of` at a buffer."
                        )
                unresolved[name] = listed[name]
                name = views[listed[name]].of
            for link, index in reversed(unresolved.items()):
                with located("views", index):
                    self.views[link] = window = self._place_view(views[index])
                self.views_of[window.owner].append(window)
        self.views = {name: self.views[name] for name in listed}

    def _place_view(self, view: View) -> Window:
        place = f"View {view.name!r}"
        parent = self.window(view.of, place)
        offset = whole_number(view.offset, f"The offset of view {view.name!r}")
        size = whole_number(view.size, f"The size of view {view.name!r}")
        if offset < 0 or size < 0 or parent.lo + offset + size > parent.hi:
            raise InvalidInput(
                f"{place} covers bytes [{offset}, {offset + size}), outside its parent {view.of!r}. "
                f"Keep it within [0, {parent.hi - parent.lo})."
            )
        start, stop = parent.start, parent.stop
        if view.start is not None or view.stop is not None:
            start = whole_number(view.start, f"The start of view {view.name!r}")
            stop = whole_number(view.stop, f"The stop of view {view.name!r}")
        if stop <= start:
            raise InvalidInput(
                f"{place} is never live: start={start}, stop={stop}. "
                "The stop is exclusive; if your ends are inclusive, add 1 to every stop."
            )
        return Window(parent.owner, parent.lo + offset, parent.lo + offset + size, start, stop)

    def conflict(self, pair: Conflict, place: str) -> tuple[int, ...]:
        """Return the owner, `lo` and `hi` of both sides, or nothing if no plan could break the rule."""
        first, second = pair
        a, b = self.window(first, place), self.window(second, place)
        if a.owner != b.owner and a.lo < a.hi and b.lo < b.hi:
            return a[:3] + b[:3]
        if first != second and max(a.lo, b.lo) < min(a.hi, b.hi):
            raise InvalidInput(
                f"{place} separates {first!r} and {second!r}, which are the same bytes of one buffer. "
                "Drop the conflict or the view."
            )
        return ()

    def handover(self, rule: InPlace | Overlap, place: str) -> Handover:
        """Restate a hand-over as the distances that it allows between two whole buffers."""
        output, source = self.window(rule.output, place), self.window(rule.input, place)
        if output.owner == source.owner:
            raise InvalidInput(f"{place} hands {rule.input!r} over to its own buffer. Drop the rule.")
        born = min(window.start for window in self._family(output.owner))
        last = max(window.stop for window in self._family(source.owner)) - 1
        if born != last:
            raise InvalidInput(
                f"{place}: the output {rule.output!r} is first live at step {born}, but the input "
                f"{rule.input!r} {'lives on until' if last > born else 'is last live at'} step {last}, "
                "views included. A hand-over needs these to be one step: fix the lifetimes or drop the rule."
            )
        for name, named in (rule.output, output), (rule.input, source):
            if name in self.views and self._holds_more(named, born):
                raise InvalidInput(
                    f"{place} names the view {name!r}, but more of its buffer is live at step {born}. "
                    "Name the buffer itself if all of it may be shared, or drop the rule."
                )
        # The two named windows start at one address when the input's buffer is `shift` above the output's.
        shift = output.lo - source.lo
        if isinstance(rule, InPlace):
            return Handover(output.owner, source.owner, shift, shift)
        lead = whole_number(rule.lead, f"The lead of {place}")
        # Beyond the two sizes a lead changes nothing, and could overflow.
        least = max(-self.whole(source.owner).hi, min(shift + lead, self.whole(output.owner).hi))
        return Handover(output.owner, source.owner, least, None)

    def _family(self, row: int) -> list[Window]:
        """Return the windows of a buffer and of all its views."""
        return [self.whole(row), *self.views_of.get(row, ())]

    def _holds_more(self, named: Window, step: int) -> bool:
        """Tell whether any byte of the buffer outside the window `named` is live at `step`."""
        live = (w for w in self._family(named.owner) if w.start <= step < w.stop and w.lo < w.hi)
        return any(window.lo < named.lo or window.hi > named.hi for window in live)
