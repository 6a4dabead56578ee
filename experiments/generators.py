"""Seeded problems of our own making. Each generator takes a number of buffers and a seed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.solver.model.problem import Problem

Ints = NDArray[np.int64]

PACKING_UNITS = 1024  # Perfect packings fill this many units of ...
PACKING_UNIT = 1024  # ... this many bytes: 1 MiB, like MiniMalloc's hard problems.


class Trace(NamedTuple):
    """Lifetimes and sizes alone, which any planner can take."""

    start: Ints
    stop: Ints
    size: Ints

    def problem(self, **rules: Any) -> Problem:
        """The trace as a problem; `rules` go to `Problem.from_arrays`."""
        return Problem.from_arrays(start=self.start, stop=self.stop, size=self.size, **rules)

    def load(self) -> int:
        """The most bytes live at once: a lower bound, and the optimum of a perfect packing."""
        change = np.r_[-self.size, self.size]
        # Stable, so that within a step the buffers that stop go first.
        order = np.argsort(np.r_[self.stop, self.start], kind="stable")
        return int(np.cumsum(change[order]).max(initial=0))

    def take(self, rows: Ints) -> "Trace":
        return Trace(self.start[rows], self.stop[rows], self.size[rows])

    def disguised(self, seed: int) -> "Trace":
        """The same problem with its rows shuffled and, for odd seeds, time reversed."""
        shuffled = self.take(np.random.default_rng(seed).permutation(len(self.size)))
        if seed % 2 == 0:
            return shuffled
        end = self.stop.max()
        return Trace(end - shuffled.stop, end - shuffled.start, shuffled.size)


def random_lifetimes(buffers: int, seed: int = 0) -> Trace:
    """Uniform starts, lifetimes and sizes, with about 20 buffers live at once."""
    rng = np.random.default_rng(seed)
    start = rng.integers(0, buffers, buffers)
    return Trace(start, start + rng.integers(1, 40, buffers), 64 * rng.integers(1, 1025, buffers))


def heavy_tailed(buffers: int, seed: int = 0, shape: float = 0.7, scale: float = 4) -> Trace:
    """Most buffers die within a few steps and a few live for most of the program, as in large graphs."""
    rng = np.random.default_rng(seed)
    start = rng.integers(0, buffers, buffers)
    lifetime = np.minimum(1 + scale * rng.pareto(shape, buffers), buffers).astype(np.int64)
    size = np.ceil(rng.lognormal(9, 1.2, buffers)).astype(np.int64)
    return Trace(start, np.minimum(start + lifetime, buffers), size)


@dataclass
class _Schedule:
    """Operators in the order they run. Each makes one tensor, named by the operator's step."""

    stop: list[int] = field(default_factory=list)
    size: list[int] = field(default_factory=list)

    def run(self, size: int, *inputs: int) -> int:
        step = len(self.size)
        for tensor in inputs:
            self.stop[tensor] = step + 1
        self.stop.append(step + 1)
        self.size.append(int(size))
        return step

    def trace(self, buffers: int) -> Trace:
        """The first `buffers` steps."""
        stop = np.minimum(self.stop[:buffers], buffers)
        return Trace(np.arange(buffers), stop, np.array(self.size[:buffers]))


def cnn(buffers: int, seed: int = 0) -> Trace:
    """Residual, inception and dense blocks on shrinking images, then a decoder fed by skip connections."""
    rng = np.random.default_rng(seed)
    net = _Schedule()
    tensor = net.run(3 * 128 * 128)
    skips = []
    stages = [64, 32, 16, 8, 16, 32]  # The image's side.
    for stage, side in enumerate(stages):
        channel = side * side * 8  # Channels come in eights.
        width = int(rng.integers(3, 6) * (64 / side) ** 1.5)
        skip = [skips[stages.index(side)]] if side in stages[:stage] else []
        tensor = net.run(width * channel, tensor, *skip)
        while len(net.size) < buffers * (stage + 1) / len(stages):
            block = (_residual_block, _inception_block, _dense_block)[rng.integers(3)]
            tensor = block(net, tensor, channel * rng.integers(1, 2 * width, 4))
        skips.append(tensor)
    return net.trace(buffers)


def _residual_block(net: _Schedule, source: int, sizes: Ints) -> int:
    filtered = net.run(sizes[1], net.run(sizes[0], source))
    return net.run(net.size[source], source, net.run(net.size[source], filtered))


def _inception_block(net: _Schedule, source: int, sizes: Ints) -> int:
    branches = [net.run(size // 2, net.run(size, source)) for size in sizes]
    return net.run(net.size[source], *branches)


def _dense_block(net: _Schedule, source: int, sizes: Ints) -> int:
    layers = [source]
    for size in sizes:
        layers.append(net.run(size // 2, net.run(size, *layers)))
    return net.run(net.size[source], *layers)


def transformer(buffers: int, seed: int = 0) -> Trace:
    """A decoder reading its prompt: attention and a gated feed-forward per layer, keys and values kept."""
    rng = np.random.default_rng(seed)
    tokens, heads = 32 * int(rng.integers(3, 12)), int(rng.choice([4, 6, 8, 12]))
    hidden, scores = tokens * heads * 64 * 2, heads * tokens * tokens * 2
    net = _Schedule()
    stream, mask = net.run(hidden), net.run(tokens * tokens)
    cache: list[int] = []
    while len(net.size) < buffers:
        normed = net.run(hidden, stream)
        query, key, value = (net.run(size, normed) for size in (hidden, hidden // 2, hidden // 2))
        cache += [key, value]
        weights = net.run(scores, net.run(scores, query, key, mask))
        stream = net.run(hidden, stream, net.run(hidden, net.run(hidden, weights, value)))
        normed = net.run(hidden, stream)
        wide = hidden * int(rng.integers(8, 17)) // 4
        gated = net.run(wide, net.run(wide, normed), net.run(wide, normed))
        stream = net.run(hidden, stream, net.run(hidden, gated))
    net.run(hidden, *cache)
    return net.trace(buffers)


def training_step(buffers: int, seed: int = 0) -> Trace:
    """Forward, backward and update: activations wait for their gradients, and those for the optimiser."""
    rng = np.random.default_rng(seed)
    layers = -(-buffers // 7)
    activation, weight, scratch = 1024 * np.ceil(rng.lognormal([[4], [3], [4]], 0.8, (3, layers))).astype(int)
    net = _Schedule()
    saved = [net.run(activation[0])]
    for layer in range(layers):
        saved.append(net.run(activation[layer], net.run(scratch[layer], saved[-1]), *saved[-2:]))
    gradient = saved[-1]
    waiting: list[int] = []
    for layer in reversed(range(layers)):
        local = net.run(activation[layer], gradient, saved[layer + 1])
        waiting.append(net.run(weight[layer], net.run(scratch[layer], local), saved[layer]))
        gradient = net.run(net.size[saved[layer]], local)
        if layer == 0 or rng.random() < 0.15:  # The optimiser takes gradients a bucket at a time.
            while waiting:
                net.run(net.size[waiting[0]], waiting.pop(0))
    return net.trace(buffers)


def perfect_packing(buffers: int, seed: int = 0, removed: float = 0.0) -> Trace:
    """Brickwork that fills 1 MiB at every step, so the optimum is 1 MiB.

    At each step a few neighbouring buffers stop and new ones divide their bytes afresh. The pieces
    interlock: unlike in a sliced packing, no straight cut takes them apart. With `removed`, that share of
    the `buffers` is left out, which leaves the optimum as it is.
    """
    rng = np.random.default_rng(seed)
    depth = max(1, min(round(buffers**0.5), 64))  # About this many are live at once.
    live = [(0, size) for size in _divide(PACKING_UNITS, depth, rng)]  # (start, size), bottom to top
    done: list[tuple[int, int, int]] = []
    step = 0
    while len(done) + len(live) < buffers:
        step += 1
        stopping = min(int(rng.integers(1, 5)), len(live))
        first = int(rng.integers(len(live) - stopping + 1))
        freed = live[first : first + stopping]
        units = sum(size for _, size in freed)
        starting = int(rng.integers(1, 4) if len(live) > depth else rng.integers(2, 5))
        starting = min(starting, units, buffers - len(done) - len(live))
        done += [(start, step, size) for start, size in freed]
        live[first : first + stopping] = [(step, size) for size in _divide(units, starting, rng)]
    done += [(start, step + 1, size) for start, size in live]
    return _packing(done, removed, rng)


def sliced_packing(buffers: int, seed: int = 0, removed: float = 0.0) -> Trace:
    """A full rectangle of 1 MiB, cut again and again in two or into a pinwheel of five."""
    rng = np.random.default_rng(seed)
    pieces = [(0, max(PACKING_UNITS, buffers), PACKING_UNITS)]  # (start, stop, size)
    while len(pieces) < buffers:
        # The largest of a few is cut, so that pieces vary without turning to dust.
        drawn = rng.integers(len(pieces), size=3)
        start, stop, size = pieces.pop(max(drawn, key=lambda i: (pieces[i][1] - pieces[i][0]) * pieces[i][2]))
        steps = stop - start
        if min(steps, size) >= 3 and len(pieces) + 5 <= buffers and rng.random() < 0.3:
            before, during, _ = _divide(steps, 3, rng)
            low, middle, high = _divide(size, 3, rng)
            left, right = start + before, start + before + during
            pieces += [(start, right, low), (right, stop, low + middle), (left, stop, high)]
            pieces += [(start, left, middle + high), (left, right, middle)]
        elif steps > 1 and rng.random() * (steps + size - 2) < steps - 1:
            cut = int(rng.integers(start + 1, stop))
            pieces += [(start, cut, size), (cut, stop, size)]
        else:
            pieces += [(start, stop, part) for part in _divide(size, min(size, 2), rng)]
    return _packing(pieces, removed, rng)


def _divide(total: int, parts: int, rng: np.random.Generator) -> list[int]:
    """`parts` positive integers that add up to `total`."""
    cuts = np.sort(rng.choice(total - 1, parts - 1, replace=False)) + 1
    return [int(part) for part in np.diff(cuts, prepend=0, append=total)]


def _packing(pieces: list[tuple[int, int, int]], removed: float, rng: np.random.Generator) -> Trace:
    """Shuffle the pieces, so that their order gives nothing away, and drop a share of them."""
    start, stop, units = rng.permutation(np.array(pieces, dtype=np.int64)).T
    # One step stays full, which keeps the optimum known.
    full_step = start[0]
    spare = np.flatnonzero((start > full_step) | (stop <= full_step))
    kept = np.delete(np.arange(len(pieces)), spare[: round(removed * len(pieces))])
    return Trace(start, stop, units * PACKING_UNIT).take(kept)


GENERATORS: dict[str, Callable[[int, int], Trace]] = {
    "cnn": cnn,
    "transformer": transformer,
    "training_step": training_step,
    "random": random_lifetimes,
    "heavy_tailed": heavy_tailed,
    "short_lived": partial(heavy_tailed, shape=1.2, scale=10),
    "perfect": perfect_packing,
    "perfect_holed": partial(perfect_packing, removed=0.1),
    "sliced": sliced_packing,
    "sliced_holed": partial(sliced_packing, removed=0.1),
}
