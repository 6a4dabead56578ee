"""Chooses which runs of layers to split, and into how many stripes.

For a given head, the cheapest choice is a shortest path over the layers, whose edges are the options with a
peak within that head. A price on work trades the tail against time.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.runtimes.splitting.estimates import Option, RunEstimate
from memplan.runtimes.splitting.graph import Form, Graph, Layer, Run

_LONGEST_RUN = 48
_SHORT_RUN = 4  # Any run up to this length is tried. A longer one must start and end at a narrow place.
_LEAST_HEAD = 1 / 16  # Of the head without stripes.
_HEAD_STEP = 1.01
_PRICES = np.array([0.001, 0.03, 0.1, 0.3, 1, 3, 10, 100])  # In heads, for doubling the model's work.
_TYPICAL_STRIPES = 6


class Choice(NamedTuple):
    """A choice is a set of runs, with the estimated head and what they add to the tail and to the work."""

    head: float
    tail: float
    slowdown: float
    options: tuple[Option, ...]

    @property
    def size(self) -> float:
        return self.head + self.tail

    def runs(self) -> list[Run]:
        return [option.as_run() for option in self.options]


def choices(graph: Graph, budget: int) -> list[Choice]:
    """Return the promising choices, smallest first. One of them may have no run.

    The `budget` counts the layers of all the runs that are tried. Each takes about 0.2 ms.
    """
    total = sum(graph.work(layer, layer.forms[0]) for layer in graph.layers) or 1
    loads = [graph.load(at, layer.forms[0]) for at, layer in enumerate(graph.layers)]
    if not any(loads):
        return []
    floor = _floor(graph, loads)
    ending: list[list[Option]] = [list(_whole_options(graph, at)) for at in range(len(loads))]
    for first, forms in _runs_to_try(graph, loads, floor):
        if (budget := budget - len(forms) - 2) < 0:
            break
        ending[first + len(forms) - 1] += RunEstimate(graph, first, forms).best_options()
    steps = np.arange(np.log(max(loads) / floor) / np.log(_HEAD_STEP) + 1)
    heads = np.repeat(floor * _HEAD_STEP**steps, len(_PRICES))
    prices = heads * np.tile(_PRICES, len(steps)) / total

    # By count of layers, then by head and price: the cost of the best path, and its last option.
    costs, last = [np.zeros(len(heads))], []
    for options in ending:
        peak, tail, work = np.array([(o.peak, o.tail, o.work) for o in options], float).T[:, :, None]
        through = np.array([costs[option.first] for option in options]) + tail + prices * work
        through[peak > heads] = np.inf
        costs.append(through.min(axis=0))
        last.append(through.argmin(axis=0).tolist())

    found = {}
    for column in np.isfinite(costs[-1]).nonzero()[0].tolist():
        path, stop = [], len(ending)
        while stop:
            path.append(ending[stop - 1][last[stop - 1][column]])
            stop = path[-1].first
        changed = tuple(o for o in reversed(path) if o is not ending[o.stop - 1][0])
        added = sum(o.tail for o in changed), sum(o.work for o in changed) / total
        found[tuple(map(id, changed))] = Choice(max(o.peak for o in path), *added, changed)
    return sorted(found.values(), key=lambda choice: (choice.size, choice.slowdown))


def _floor(graph: Graph, loads: Sequence[int]) -> float:
    """Return a head that no choice gets below."""
    rigid = [
        min(graph.load(at, form) for form in layer.forms)
        for at, layer in enumerate(graph.layers)
        if not layer.forms[0].window
    ]
    return min(max(loads), max(*rigid, graph.cuts[0], graph.cuts[-1], max(loads) * _LEAST_HEAD))


def _whole_options(graph: Graph, position: int) -> Iterator[Option]:
    """Yield the layer as it stands, and then each other form in which it can run whole."""
    layer = graph.layers[position]
    given, rows = layer.forms[0], np.array([[0, graph.rows_made(layer)]])
    for form in layer.forms:
        if form.padded_row is None:
            # A layer is changed to save memory, never for a gain in speed that may be an estimate's error.
            work = max(graph.work(layer, form) - graph.work(layer, given), 0)
            peak, added = graph.load(position, form), (form.cost.tail - given.cost.tail, work)
            yield Option(position, position + 1, peak, *added, [[form]], np.zeros((1, 1), np.int64), rows)


def _runs_to_try(graph: Graph, loads: Sequence[int], floor: float) -> Iterator[tuple[int, list[list[Form]]]]:
    """Yield the first layer of each run and the forms of its layers, the most promising first."""
    cuts, spans = graph.cuts, []
    for first in range(len(loads)):
        for stop in range(first + 1, min(first + _LONGEST_RUN, len(loads)) + 1):
            if not may_join(graph, first, stop - 1):
                break
            is_narrow = stop - first <= _SHORT_RUN or (
                cuts[first] <= min(cuts[first + 1 : first + 3]) and cuts[stop] <= min(cuts[stop - 2 : stop])
            )
            # In a larger head than this, a shorter run would do as well.
            near = min(_SHORT_RUN, stop - first)
            useful_below = min(max(loads[first : first + near]), max(loads[stop - near : stop]))
            useful_above = max(floor, cuts[first], cuts[stop])
            if is_narrow and useful_below > useful_above:
                spans.append((useful_above / useful_below**2, stop - first, first))
    # Short runs get half the budget. Else long ones over a few alike blocks leave the later blocks untried.
    turns, spent = [], {True: 0, False: 0}
    for _, length, first in sorted(spans):
        spent[length <= _SHORT_RUN] += length + 2
        turns.append((spent[length <= _SHORT_RUN], first, first + length))
    return (
        (first, forms) for _, first, stop in sorted(turns) for forms in _sets_of_forms(graph, first, stop)
    )


def may_join(graph: Graph, first: int, position: int) -> bool:
    """Tell whether a layer can be part of a run that starts at `first`."""
    layer = graph.layers[position]
    read_whole = [tensor for tensor in layer.inputs if tensor not in layer.by_rows]
    return (
        layer.forms[0].window is not None
        and graph.last_use[layer.outputs[0]] > position
        and all(graph.born[tensor] < first for tensor in read_whole)
    )


def _sets_of_forms(graph: Graph, first: int, stop: int) -> list[list[list[Form]]]:
    """Return the layers' forms in up to three moods: the fastest, the smallest, and one in between."""
    layers = graph.layers[first:stop]
    fast = [
        _with_window_of(min(each.forms, key=lambda f: _typical_work(graph, each, f)), each) for each in layers
    ]
    small = [_with_window_of(_smallest_form(graph, first, each), each) for each in layers]
    moods = [[forms[:1] for forms in fast], fast, small]
    return [mood for at, mood in enumerate(moods) if mood not in moods[:at]]


def _with_window_of(chosen: Form, layer: Layer) -> list[Form]:
    return sorted((f for f in layer.forms if f.window == chosen.window), key=lambda form: form.cost.per_row)


def _typical_work(graph: Graph, layer: Layer, form: Form) -> float:
    window = form.window
    wasted = (window.extent - 1) // window.stride if window and window.pads_itself else 0
    return form.cost.per_row * (graph.rows_made(layer) + wasted * (_TYPICAL_STRIPES - 1))


def _smallest_form(graph: Graph, first: int, layer: Layer) -> Form:
    """Padding a stripe first saves the wasted rows, but saves memory only if it takes the stripe's place."""
    is_inner = all(graph.born[tensor] >= first for tensor in layer.by_rows)
    is_last = all(graph.layers[min(graph.last_use[t], len(graph.layers) - 1)] is layer for t in layer.by_rows)
    padded = [form for form in layer.forms if form.pads_in_place and is_inner and is_last]
    return (padded or layer.forms)[0]
