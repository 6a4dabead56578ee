"""Describes a model as the choice of stripes sees it: layers, rows, sizes and costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Floats, Ints


class Window(NamedTuple):
    """A window says which of its `height` input rows a layer reads for each output row."""

    height: int
    extent: int = 1
    stride: int = 1
    top: int = 0
    """This many rows of padding lie above the input."""
    pads_itself: bool = False
    """The layer pads whatever it is given, so at the edge of a stripe it writes rows that are wrong.

    It pads a stripe as it pads the whole if both ends of the stripe keep their phase in the stride.
    """
    scale: int = 1
    """The layer enlarges each row to this many. `extent` and `top` count the enlarged rows."""

    def first_read(self, first: Ints) -> Ints:
        """Return the first input row that the layer needs, to make the rows from `first` on."""
        row: Ints = np.minimum(np.maximum(first * self.stride - self.top, 0) // self.scale, self.height)
        return row - row % self.stride if self.pads_itself else row

    def reach(self, stop: Ints | Floats) -> Floats:
        """Return how far down the input the windows before `stop` reach, padding included."""
        return np.divide((stop - 1) * self.stride - self.top + self.extent, self.scale)

    def stop_read(self, stop: Ints) -> Ints:
        """Return the end of the input rows that the layer needs, to make the rows before `stop`."""
        row = np.minimum(np.ceil(self.reach(stop)).astype(np.int64), self.height)
        return np.where(stop > 0, row + (self.height - row) % self.stride * self.pads_itself, 0)


class Cost(NamedTuple):
    """This is what one operator costs. Work is in instructions."""

    tail: int
    """The runtime keeps this many bytes for the operator and its output, beside the planned memory."""
    per_call: float
    per_row: float
    per_byte: float = 0


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """A form is one of the ways in which the runtime can compute a layer."""

    cost: Cost
    """Its rows are those of the output."""
    window: Window | None = None
    """Without one, the layer cannot be split."""
    scratch: Sequence[tuple[int, int]] = ((1, 0),)
    """These are samples of rows written and bytes of scratch, by rising rows. The last is the whole layer."""
    slack: int | None = None
    """The output may overwrite a dying input, given this many bytes beyond the larger of the two."""
    padded_row: int | None = None
    """If set, a stripe is first copied into rows of this size, with its padding around it."""
    pads_in_place: bool = False
    """That copy may overwrite the stripe."""

    def scratch_for(self, rows: Ints) -> Floats | int:
        """Estimate the scratch of calls that write these many rows."""
        heights, sizes = zip(*self.scratch, strict=True)
        return np.interp(rows, heights, sizes) if len(sizes) > 1 else int(sizes[0])


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """A layer is an operator. Tensors are numbers, and constants are left out."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    forms: tuple[Form, ...]
    """The first is the operator as it stands."""
    by_rows: tuple[int, ...] = ()
    """It reads these inputs through its window, and the others whole."""
    donors: tuple[int, ...] = ()
    """Its output may overwrite any of these inputs, in a form that has a `slack`."""


@dataclass(frozen=True)
class Graph:
    """A graph is a model's layers, in the order in which they run."""

    layers: Sequence[Layer]
    sizes: Mapping[int, int]
    heights: Mapping[int, int]
    """Each tensor is this many rows, which lie one after another."""
    kept: frozenset[int]
    """These tensors must be whole when the model ends."""
    slicing: Mapping[int, Cost]
    """This is the cost of copying some rows out of each tensor."""
    joining: Cost
    most_joined: int
    """One operator joins at most this many parts."""
    alignment: int
    """A part can lie within its tensor only at a multiple of this."""

    def row_size(self, tensor: int) -> int:
        return self.sizes[tensor] // self.heights[tensor]

    def rows_made(self, layer: Layer) -> int:
        return self.heights[layer.outputs[0]] if layer.outputs else 0

    @cached_property
    def born(self) -> dict[int, int]:
        """Map each tensor to the layer that writes it, or to -1."""
        written = {tensor: at for at, layer in enumerate(self.layers) for tensor in layer.outputs}
        return dict.fromkeys(self.sizes, -1) | written

    @cached_property
    def last_use(self) -> dict[int, int]:
        read = {tensor: at for at, layer in enumerate(self.layers) for tensor in layer.inputs}
        return self.born | read | dict.fromkeys(self.kept, len(self.layers))

    @cached_property
    def cuts(self) -> list[int]:
        """Return the bytes that are live just before each layer, and after the last."""
        changes = np.zeros(len(self.layers) + 2, np.int64)
        for tensor, size in self.sizes.items():
            changes[self.born[tensor] + 1] += size
            changes[self.last_use[tensor] + 1] -= size
        return list(changes.cumsum()[:-1].tolist())

    def load(self, position: int, form: Form) -> int:
        """Return the bytes that are live while a layer runs whole."""
        layer = self.layers[position]
        made = sum(self.sizes[tensor] for tensor in layer.outputs)
        dying = [self.sizes[tensor] for tensor in layer.donors if self.last_use[tensor] == position]
        if dying and form.slack is not None:
            made = min(made, max(made - dying[0], 0) + form.slack)
        return self.cuts[position] + made + form.scratch[-1][1]

    def work(self, layer: Layer, form: Form) -> float:
        """Return the instructions that a layer takes to run whole."""
        return form.cost.per_call + form.cost.per_row * self.rows_made(layer)


class Call(NamedTuple):
    """In a call, the layer at this position makes the rows `[first, stop)` of its output."""

    layer: int
    form: Form
    first: int
    stop: int


class Run(NamedTuple):
    """A run replaces the layers `[first, stop)` with stripes, each of which is a series of calls."""

    first: int
    stop: int
    stripes: Sequence[Sequence[Call]]
