"""Spells a run out as steps: the calls of its layers, and the copies that hand rows from one to the next."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from memplan.runtimes.splitting.graph import Call, Graph, Run, Window


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """A part is a new tensor that stands for the rows `[first, stop)` of one of the model's."""

    tensor: int
    first: int
    stop: int
    is_whole: bool = False
    """The part is the model's own tensor."""
    is_carried: bool = False
    """It keeps a few rows for a later stripe, so it should lie apart from the tensors around it."""


class Slice(NamedTuple):
    source: Part
    output: Part


class Join(NamedTuple):
    sources: list[Part]
    output: Part


class Compute(NamedTuple):
    call: Call
    sources: list[Part]
    output: Part
    padding: tuple[int, int]
    """The windows reach this many rows above and below the sources."""


Step: TypeAlias = Slice | Join | Compute


class _Rows(NamedTuple):
    """These are rows of a part that are right, and may still be read."""

    part: Part
    first: int
    stop: int


def steps_of(graph: Graph, run: Run) -> list[Step]:
    """Return steps that compute every tensor of the run that is needed after it. No row is made twice."""
    return _Writer(graph, run).write()


def _reads(graph: Graph, call: Call) -> tuple[int, int]:
    window = _window(graph, call)
    return int(window.first_read(np.array(call.first))), int(window.stop_read(np.array(call.stop)))


def _window(graph: Graph, call: Call) -> Window:
    return call.form.window or Window(graph.rows_made(graph.layers[call.layer]))


class _Writer:
    def __init__(self, graph: Graph, run: Run) -> None:
        self._graph, self._run = graph, run
        self._steps: list[Step] = []
        self._held: dict[int, list[_Rows]] = defaultdict(list)  # By tensor of the run, from the top down.
        self._results: dict[int, list[Part]] = defaultdict(list)
        self._cut: dict[tuple[int, int, int], Part] = {}
        # By tensor: the stripe and the rows of each read that is still to come.
        self._pending: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for stripe, calls in enumerate(run.stripes):
            for call in calls:
                for tensor in graph.layers[call.layer].by_rows:
                    self._pending[tensor].append((stripe, *_reads(graph, call)))

    def write(self) -> list[Step]:
        self._cut_inputs()
        for stripe, calls in enumerate(self._run.stripes):
            for call in calls:
                self._compute(stripe, call)
        for tensor, parts in self._results.items():
            self._join(parts, self._whole(tensor))
        return self._steps

    def _whole(self, tensor: int) -> Part:
        return Part(tensor, 0, self._graph.heights[tensor], is_whole=True)

    def _cut_inputs(self) -> None:
        """Cut up each input that dies in the run, so that its rows are freed as they are used."""
        graph = self._graph
        for tensor, reads in self._pending.items():
            if graph.born[tensor] < self._run.first:
                whole, dies = self._whole(tensor), graph.last_use[tensor] < self._run.stop
                pitch = graph.alignment // int(np.gcd(graph.alignment, graph.row_size(tensor)))
                for first, stop in dict.fromkeys(read[1:] for read in reads):
                    piece = self._slice(whole, first - first % pitch, stop) if dies else whole
                    self._cut[tensor, first, stop] = piece

    def _compute(self, stripe: int, call: Call) -> None:
        layer, window = self._graph.layers[call.layer], _window(self._graph, call)
        first, stop = _reads(self._graph, call)
        sources = [self._read(tensor, first, stop) for tensor in layer.by_rows]
        tensor, written = layer.outputs[0], (call.first, call.stop)
        if window.pads_itself:
            written = first * window.scale // window.stride, -(-stop * window.scale // window.stride)
        # An input that the call may overwrite gives up its rows for later stripes beforehand.
        form = call.form
        overwrites = form.pads_in_place if form.padded_row else form.slack is not None
        for source in layer.by_rows:
            self._pending[source].pop(0)
            if overwrites:
                self._carry(source, stripe)
        is_whole = written == (call.first, call.stop) == (0, self._graph.heights[tensor])
        output = Part(tensor, *written, is_whole=is_whole)
        above = first - (call.first * window.stride - window.top)
        below = (call.stop - 1) * window.stride - window.top + window.extent - stop
        self._steps.append(Compute(call, sources, output, (above, below)))
        for source in layer.by_rows:
            self._carry(source, stripe)
        if self._graph.last_use[tensor] >= self._run.stop and not is_whole:
            output = self._slice(output, call.first, call.stop)
            self._results[tensor].append(output)
        self._held[tensor].append(_Rows(output, call.first, call.stop))

    def _read(self, tensor: int, first: int, stop: int) -> Part:
        """Return a part with exactly these rows."""
        if (tensor, first, stop) in self._cut:
            return self._slice(self._cut[tensor, first, stop], first, stop)
        held = self._held[tensor]
        parts = [self._slice(rows.part, rows.first, rows.stop) for rows in _within(held, first, stop)]
        if len(parts) == 1:
            return parts[0]
        joined = self._join(parts, Part(tensor, first, stop))
        below = _within(held, stop, self._graph.heights[tensor])
        self._held[tensor] = [*_within(held, 0, first), _Rows(joined, first, stop), *below]
        return joined

    def _carry(self, tensor: int, stripe: int) -> None:
        """Once a stripe has finished with a tensor, keep only the rows that later stripes read."""
        pending, height = self._pending[tensor], self._graph.heights[tensor]
        if pending and pending[0][0] == stripe:
            return
        kept = _within(self._held[tensor], min((read[1] for read in pending), default=height), height)
        self._held[tensor] = [
            rows._replace(part=self._slice(rows.part, rows.first, rows.stop, is_carried=True))
            for rows in kept
        ]

    def _slice(self, source: Part, first: int, stop: int, *, is_carried: bool = False) -> Part:
        if (source.first, source.stop) == (first, stop):
            return source
        self._steps.append(Slice(source, output := Part(source.tensor, first, stop, is_carried=is_carried)))
        return output

    def _join(self, parts: list[Part], output: Part) -> Part:
        most = self._graph.most_joined
        while len(parts) > most:
            leading = Part(output.tensor, output.first, parts[most - 1].stop)
            parts = [self._join(parts[:most], leading), *parts[most:]]
        self._steps.append(Join(parts, output))
        return output


def _within(held: list[_Rows], first: int, stop: int) -> list[_Rows]:
    clipped = (_Rows(rows.part, max(rows.first, first), min(rows.stop, stop)) for rows in held)
    return [rows for rows in clipped if rows.first < rows.stop]
