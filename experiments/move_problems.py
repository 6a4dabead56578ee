"""Makes problems with a backed pool: from generators of our own, and from the public sets' files."""

import json
from collections import defaultdict
from functools import cache
from itertools import count
from pathlib import Path
from random import Random

from msgspec.structs import replace

import memplan as mp
from memplan.heuristics.jit import stop_interpreting


def _pools(capacity: int, direct: bool = False) -> list[mp.Pool]:
    return [mp.Pool("fast", capacity, backing="slow", direct=direct), mp.Pool("slow")]


def training(uses: int, seed: int) -> mp.Problem:
    """Train 100 layers for as many steps as give about that many uses, with room for a third of them."""
    random, clock = Random(seed), count()
    layers = [
        (4096 * random.randint(1, 64), 4096 * random.randint(1, 64)) for _ in range(min(100, uses // 10))
    ]
    touched, written, buffers = defaultdict(list), defaultdict(list), []
    for number in range(uses // (10 * len(layers))):
        forward = [next(clock) for _ in layers]
        backward = {layer: (next(clock), next(clock)) for layer in reversed(range(len(layers)))}
        for layer, (activation, weight) in enumerate(layers):
            gradient, update = backward[layer]
            last, first = min(layer + 1, len(layers) - 1), max(layer - 1, 0)
            buffers += [
                mp.Buffer(f"a{number}_{layer}", activation, uses=[forward[layer], forward[last], gradient]),
                mp.Buffer(f"da{number}_{layer}", activation, uses=[gradient, backward[first][0]]),
                mp.Buffer(f"dw{number}_{layer}", weight, uses=[gradient, update]),
            ]
            touched[layer] += forward[layer], gradient, update
            written[layer].append(update)
    buffers += [
        mp.Buffer(f"w{n}", size, uses=touched[n], writes=written[n], starts_slow=True, ends_slow=True)
        for n, (_, size) in enumerate(layers)
    ]
    return mp.Problem(buffers, _pools(max(sum(map(sum, layers)) // 3, 2 << 20)))


def scattered(uses: int, seed: int) -> mp.Problem:
    """Use each buffer four times, at distances of every scale. Thousands are resident at once."""
    random, total = Random(seed), uses // 4
    buffers = [
        mp.Buffer(
            str(row),
            random.randint(16, 1024),
            alignment=16,
            uses=[row, *(row + gap + int((total / 4) ** random.random()) for gap in range(3))],
            starts_slow=row % 3 == 0,
        )
        for row in range(total)
    ]
    return mp.Problem(buffers, _pools(16_384 + 8 * total))


GENERATORS = {"training": training, "scattered": scattered}


@cache
def load_engines() -> None:
    """Imports and compilation are not the subject."""
    stop_interpreting()
    mp.solve_moves(training(600, seed=0), effort=0.05)


def read_case(path: Path, capacity: int, direct: bool) -> mp.Problem:
    """Under the contest's rule, every use of a buffer that does not start slow counts as a write."""
    data = json.loads(path.read_text())
    buffers = [mp.Buffer(str(row), **fields) for row, fields in enumerate(data["buffers"])]
    problem = mp.Problem(buffers, _pools(capacity, direct))
    return under_contest_rule(problem) if data["rule"] == "contest" else problem


def under_contest_rule(problem: mp.Problem) -> mp.Problem:
    """The contest charges a store for every eviction of a buffer that does not start slow."""
    buffers = [b if b.starts_slow else replace(b, writes=b.uses) for b in problem.buffers]
    return problem.replace(buffers=buffers)


def compulsory(problem: mp.Problem) -> int:
    """Count the first loads and last stores, which no plan avoids."""
    return sum(
        buffer.size
        * (buffer.starts_slow + (buffer.ends_slow and (bool(buffer.writes) or not buffer.starts_slow)))
        for buffer in problem.buffers
    )
