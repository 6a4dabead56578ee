"""Rules between buffers, with their names resolved to rows: views, conflicts and hand-overs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.buffers import Columns, Record, whole_number
from memplan.solver.model.errors import InvalidInput, located


class View(Record, frozen=True, repr_omit_defaults=True):
    """A window at `offset` in the buffer or view `of`, holding those bytes during its own lifetime.

    Without `start` and `stop` it has the lifetime of `of`.
    """

    name: str
    of: str
    offset: int
    size: int
    start: int | None = None
    stop: int | None = None


class InPlace(Record, frozen=True):
    """`output` is born at the last step of `input`, and may sit at the same offset."""

    output: str
    input: str


class Overlap(Record, frozen=True):
    """`output` is born at the last step of `input`, and may run into it from `lead` or more bytes below."""

    output: str
    input: str
    lead: int


class Window(NamedTuple):
    """Bytes `[lo, hi)` of the buffer in row `owner`, held during `[start, stop)`."""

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
    most: int | None  # None: no limit


class ResolvedRules(NamedTuple):
    views: Mapping[str, Window]
    conflicts: Ints  # by conflict, then side: owner, lo, hi
    handovers: Sequence[Handover]


NO_RULES = ResolvedRules({}, np.empty((0, 2, 3), np.int64), ())


class _Resolver:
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
        """Parents may be listed after their views."""
        listed: dict[str, int] = {}
        for index, view in enumerate(views):
            if not isinstance(view.name, str):
                raise InvalidInput(f"views[{index}] is named {view.name!r}. Give a string.")
            if listed.setdefault(view.name, index) != index or view.name in self.rows:
                raise InvalidInput(f"views[{index}]: The name {view.name!r} is repeated. Give it its own.")
        for name in listed:
            chain: dict[str, int] = {}
            while name in listed and name not in self.views:
                if name in chain:
                    raise InvalidInput(
                        f"views[{listed[name]}]: View {name!r} is a view of itself. "
                        "End its chain of `of` at a buffer."
                    )
                chain[name] = listed[name]
                name = views[listed[name]].of
            for link, index in reversed(chain.items()):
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

    def conflicts(self, pairs: Iterable[tuple[str, str]]) -> Ints:
        sides: list[int] = []
        for index, (first, second) in enumerate(pairs):
            place = f"conflicts[{index}]"
            a, b = self.window(first, place), self.window(second, place)
            if a.owner != b.owner and a.lo < a.hi and b.lo < b.hi:
                sides += a[:3] + b[:3]
            elif first != second and max(a.lo, b.lo) < min(a.hi, b.hi):
                raise InvalidInput(
                    f"{place} separates {first!r} and {second!r}, which are the same bytes of one buffer. "
                    "Drop the conflict or the view."
                )
        return np.array(sides, np.int64).reshape(-1, 2, 3)

    def handover(self, rule: InPlace | Overlap, place: str) -> Handover:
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
        shift = output.lo - source.lo
        if isinstance(rule, InPlace):
            return Handover(output.owner, source.owner, shift, shift)
        lead = whole_number(rule.lead, f"The lead of {place}")
        # Beyond the two sizes a lead changes nothing, and could overflow.
        least = max(-self.whole(source.owner).hi, min(shift + lead, self.whole(output.owner).hi))
        return Handover(output.owner, source.owner, least, None)

    def _family(self, row: int) -> list[Window]:
        return [self.whole(row), *self.views_of.get(row, ())]

    def _holds_more(self, named: Window, step: int) -> bool:
        live = (w for w in self._family(named.owner) if w.start <= step < w.stop and w.lo < w.hi)
        return any(window.lo < named.lo or window.hi > named.hi for window in live)


def resolve_rules(
    columns: Columns,
    rows: Mapping[str, int],
    views: Sequence[View],
    conflicts: Sequence[tuple[str, str]],
    in_place: Sequence[InPlace],
    overlaps: Sequence[Overlap],
) -> ResolvedRules:
    resolver = _Resolver(columns, rows)
    resolver.add_views(views)
    handovers = [resolver.handover(rule, f"in_place[{index}]") for index, rule in enumerate(in_place)]
    handovers += [resolver.handover(rule, f"overlaps[{index}]") for index, rule in enumerate(overlaps)]
    return ResolvedRules(resolver.views, resolver.conflicts(conflicts), handovers)
