"""Finds the best heights for the stripes of one run, and estimates what each number of stripes costs.

A run's progress is sampled at some dozens of points, at each of which every tensor has some rows done.
A stripe leads from one point to a later one, so tables by two points describe every possible stripe.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.runtimes.splitting.graph import Call, Cost, Form, Graph, Run, Window

MOST_STRIPES = 24
_MOST_POINTS = 48


class Tables(NamedTuple):
    """These describe one form of one layer, by the points at which a stripe starts and ends."""

    load: Floats
    work: Floats
    tail: Floats


@dataclass(frozen=True, slots=True)
class Option:
    """An option is one way to run the layers `[first, stop)`, with what it adds to the model as it stands."""

    first: int
    stop: int
    peak: float
    tail: float
    work: float
    forms: Sequence[Sequence[Form]]  # By layer: the forms that it may take.
    chosen: Ints  # By layer and stripe: which of them it takes.
    rows: Ints  # By layer and boundary between stripes: the rows done.

    @property
    def stripes(self) -> int:
        return int(self.chosen.shape[1])

    @property
    def calls(self) -> int:
        return int(np.count_nonzero(np.diff(self.rows)))

    def as_run(self) -> Run:
        stripes = [
            [
                Call(self.first + at, self.forms[at][self.chosen[at, stripe]], first, stop)
                for at, (first, stop) in enumerate(self.rows[:, stripe : stripe + 2].tolist())
                if first < stop
            ]
            for stripe in range(self.stripes)
        ]
        return Run(self.first, self.stop, [calls for calls in stripes if calls])


class RunEstimate:
    """This describes every stripe that the run from the layer `first` could have.

    `forms` lists, cheapest first, the forms that each layer may take. Those of one layer share a window.
    """

    def __init__(self, graph: Graph, first: int, forms: Sequence[Sequence[Form]]) -> None:
        self._forms, layers = forms, graph.layers[first : first + len(forms)]
        self._run = _Progress(graph, first, [each[0].window or Window(0) for each in forms])
        # By kind of figure, layer, form and two points. A layer with fewer forms repeats its last.
        most = max(map(len, forms))
        tables = [[*layer, *layer[-1:] * (most - len(layer))] for layer in self._run.tables(forms)]
        self._figures = np.array(tables).transpose(2, 0, 1, 3, 4)
        self._peaks = self._figures[0].min(axis=1).max(axis=0)
        self._peaks[np.tril_indices(len(self._peaks))] = np.inf
        self._given_work = sum(graph.work(layer, layer.forms[0]) for layer in layers)
        self._given_tail = sum(layer.forms[0].cost.tail for layer in layers)
        self._done = np.array([self._run.done[layer.outputs[0]] for layer in layers])
        self.points = len(self._peaks)

    def best_options(self) -> Iterator[Option]:
        """Yield an option for each number of stripes that lowers the peak."""
        return map(self.option, _least_peaks(self._peaks))

    def option(self, points: Ints) -> Option:
        """Describe the stripes between these points. Each call takes the cheapest form within the peak."""
        peak = max(self._peaks[points[:-1], points[1:]].max(), self._run.load_of_joining())
        load, work, tail = self._figures[..., points[:-1], points[1:]]
        chosen = (load <= peak).argmax(axis=1)
        is_chosen = chosen[:, None] == np.arange(load.shape[1])[:, None]
        added = tail[is_chosen].sum() - self._given_tail, work[is_chosen].sum() - self._given_work
        return Option(
            self._run.first, self._run.stop, peak, *added, self._forms, chosen, self._done[:, points]
        )


def _least_peaks(peaks: Floats) -> Iterator[Ints]:
    """Yield the path from the first point to the last with the lowest peak, for ever more stripes."""
    best, previous = peaks[0], [np.zeros(len(peaks), np.int64)]
    for _ in range(MOST_STRIPES - 1):
        through = np.maximum(best[:, None], peaks)
        previous.append(through.argmin(axis=0))
        lowest = through.min(axis=0)
        if lowest[-1] < best[-1]:
            path = [len(peaks) - 1]
            for before in reversed(previous):
                path.append(before[path[-1]])
            yield np.unique(path)
        if (lowest >= best).all():
            return
        # A point that no longer path reaches more cheaply keeps its shorter path.
        previous[-1] = np.where(lowest < best, previous[-1], np.arange(len(peaks)))
        best = np.minimum(best, lowest)


class _Progress:
    """This holds, for each point of a run, the rows that each tensor has and the rows that it still needs."""

    def __init__(self, graph: Graph, first: int, windows: Sequence[Window]) -> None:
        self.graph, self.first, self.stop, self.windows = graph, first, first + len(windows), windows
        self.layers = graph.layers[first : self.stop]
        made = [layer.outputs[0] for layer in self.layers]
        self.results = [tensor for tensor in made if graph.last_use[tensor] >= self.stop]
        self.last_reader = {tensor: at for at, layer in enumerate(self.layers) for tensor in layer.by_rows}
        self.done = self._rows_done()
        self.needed_from = self._rows_needed_from()

    def _points(self) -> Floats:
        """Return the progress at each point, as a share of the last layer's rows.

        It starts below zero, since the first layers make many rows before the last can make one.
        """
        height, start = self.graph.rows_made(self.layers[-1]), 0.0
        for window in self.windows:
            start = (start * window.scale + window.top - window.extent) / window.stride + 1
        span = height - min(start, 0)
        step = 2.0 ** np.ceil(np.log2(span / _MOST_POINTS))
        points: Floats = np.arange(np.floor(min(start, 0) / step), np.ceil(height / step) + 1) * step / height
        return points

    def _rows_done(self) -> dict[int, Ints]:
        """Work backwards from the results. Fractions of rows let early layers have more stripes than late."""
        heights, points = self.graph.heights, self._points()
        wanted = {tensor: points * heights[tensor] + 1e-9 for tensor in self.results}
        done: dict[int, Ints] = {}
        for layer, window in zip(reversed(self.layers), reversed(self.windows), strict=True):
            output = layer.outputs[0]
            rows = np.clip(wanted[output], 0, heights[output]).astype(np.int64)
            rows[0] = 0
            # No call may consist of padding alone.
            rows[rows > 0] = np.maximum(rows[rows > 0], window.top - window.extent + 2)
            rows[(rows > 0) & (window.first_read(rows) >= window.height)] = heights[output]
            if window.scale > 1:  # The layer writes all that the rows it reads give, so none is thrown away.
                read = window.stop_read(rows)
                given = (read * window.scale + window.top - window.extent + 1) * (read > 0)
                rows = np.where(read < window.height, given, heights[output])
            done[output] = rows
            fraction = window.reach(np.minimum(wanted[output], rows[-1]))
            reach = np.where(rows > 0, np.maximum(fraction, window.stop_read(rows)), fraction)
            for tensor in layer.by_rows:
                wanted[tensor] = np.maximum(wanted.get(tensor, reach), reach)
        inputs = self.last_reader.keys() - done.keys()
        return done | {tensor: np.full(len(points), heights[tensor]) for tensor in sorted(inputs)}

    def _rows_needed_from(self) -> dict[int, Ints]:
        needed = dict(self.done)
        for layer, window in zip(self.layers, self.windows, strict=True):
            rows = self.done[layer.outputs[0]]
            for tensor in layer.by_rows:
                start = np.where(rows < rows[-1], window.first_read(rows), window.height)
                needed[tensor] = np.minimum(needed[tensor], start)
        return {t: rows * (self.graph.last_use[t] < self.stop) for t, rows in needed.items()}

    def _is_aligned(self, tensor: int) -> bool:
        return self.graph.row_size(tensor) % self.graph.alignment == 0

    def load_of_joining(self) -> int:
        """Return the load when the results are joined. Parts that are not aligned must really be copied."""
        copied = [self.graph.sizes[tensor] for tensor in self.results if not self._is_aligned(tensor)]
        return self.graph.cuts[self.stop] + max(copied, default=0)

    def tables(self, forms: Sequence[Sequence[Form]]) -> list[list[Tables]]:
        """Follow the live bytes through a stripe, layer by layer."""
        graph, tables = self.graph, []
        inputs = [tensor for tensor in self.last_reader if graph.born[tensor] < self.first]
        others = graph.cuts[self.first] - sum(graph.sizes[tensor] for tensor in inputs)
        kept = sum((self.done[t] - self.needed_from[t]) * graph.row_size(t) for t in self.done)
        live = np.add.outer(others + kept, np.zeros(len(self.needed_from[self.results[0]])))
        for at, layer in enumerate(self.layers):
            tables.append([self._call(at, form, live) for form in forms[at]])
            output = layer.outputs[0]
            live = live + _growth(self.done[output]) * graph.row_size(output)
            for tensor in layer.by_rows:
                if self.last_reader[tensor] == at:
                    live = live - _growth(self.needed_from[tensor]) * graph.row_size(tensor)
        return tables

    def _call(self, at: int, form: Form, live: Floats) -> Tables:
        """Describe a layer's call, with the copies that it needs, given the bytes that are live before it."""
        graph, layer, window = self.graph, self.layers[at], self.windows[at]
        output = layer.outputs[0]
        new = _growth(self.done[output])
        starts = window.first_read(self.done[output])
        read = window.stop_read(self.done[output]) - starts[:, None]
        written = -(-read * window.scale // window.stride) if window.pads_itself else new
        tail, work = np.full(new.shape, form.cost.tail), form.cost.per_call + form.cost.per_row * written
        copies = [(graph.slicing[output], written > new, new, output)]
        staged: Ints | int = 0
        for tensor in layer.by_rows:
            if graph.born[tensor] < self.first:
                copies.append((graph.slicing[tensor], np.array(True), read, tensor))
            else:
                carried = (self.done[tensor] - starts)[:, None]
                copies += [(graph.slicing[tensor], carried > 0, carried, tensor)]
                copies += [(graph.joining, carried > 0, read, tensor)]
            if not self._is_aligned(tensor) and (graph.born[tensor] < self.first or window.extent > 1):
                staged = read * graph.row_size(tensor)
        if output in self.results:
            copies.append((graph.joining._replace(tail=0, per_call=0), np.array(True), new, output))
        for cost, is_needed, rows, tensor in copies:
            tail = tail + is_needed * cost.tail
            work = work + is_needed * _copy_work(cost, rows, graph.row_size(tensor))
        extra = np.maximum(self._room(at, form, read, written) + form.scratch_for(written), staged)
        return Tables(*((new > 0) * np.array([live + extra, work, tail], float)))

    def _room(self, at: int, form: Form, read: Ints, written: Ints) -> Ints:
        """Return the bytes that a call needs beyond those that are live before it."""
        graph, layer, window = self.graph, self.layers[at], self.windows[at]
        made = written * graph.row_size(layer.outputs[0])
        sources = [t for t in layer.by_rows if t in layer.donors or form.padded_row] or layer.by_rows
        source = max(sources, key=lambda t: (self.last_reader[t] == at, graph.born[t]))
        given = read * graph.row_size(source)
        is_last = self.last_reader[source] == at
        freed = _growth(self.needed_from[source]) * graph.row_size(source) * is_last
        # Rows that a later stripe reads are copied out of the way, unless they belong to the run's input.
        moves_rest = is_last and graph.born[source] >= self.first and graph.last_use[source] < self.stop

        def beyond(size: Ints, slack: int | None) -> Ints:
            if slack is None:
                return size
            lead = np.maximum(size - given, 0) + slack
            rest = np.maximum(given - freed, 0)
            room: Ints = (
                np.minimum(size, lead) + rest
                if moves_rest
                else np.minimum(size, np.maximum(size - freed, lead))
            )
            return room

        if form.padded_row is None:
            return beyond(made, form.slack if source in layer.donors else None)
        padded = ((written - 1) * window.stride + window.extent) * form.padded_row
        after = made if form.slack is None else np.minimum(made, np.maximum(made - padded, 0) + form.slack)
        return np.maximum(beyond(padded, 0 if form.pads_in_place else None), padded - freed + after)


def _growth(rows: Ints) -> Ints:
    """Return the table of how many rows are added between two points."""
    return rows - rows[:, None]


def _copy_work(cost: Cost, rows: Ints, row_size: int) -> Floats:
    return cost.per_call + rows * float(cost.per_row + cost.per_byte * row_size)
