from itertools import combinations
from random import Random

import numpy as np
import pytest

from memplan.solver.verifier import sweep
from memplan.solver.verifier.sweep import Rectangles, first_collision

OWNERS = 9


def collide(a, b):
    return a[0] != b[0] and max(a[1], b[1]) < min(a[2], b[2]) and max(a[3], b[3]) < min(a[4], b[4])


@pytest.mark.parametrize("births_per_piece", [1, 3, 100])
def test_the_sweep_finds_the_one_collision_that_is_not_excused(monkeypatch, births_per_piece):
    monkeypatch.setattr(sweep, "_BIRTHS_PER_PIECE", births_per_piece)
    for seed in range(150):
        random, rows = Random(seed), []
        for _ in range(random.randint(2, 20)):
            owner, lo, start = random.randrange(OWNERS), random.randrange(12), random.randrange(6)
            rows.append((owner, lo, lo + random.randint(1, 5), start, start + random.randint(1, 3)))
        rectangles = Rectangles(*map(np.array, zip(*rows, strict=True)))
        pairs = sorted({tuple(sorted((a[0], b[0]))) for a, b in combinations(rows, 2) if collide(a, b)})
        for forbidden in None, *random.sample(pairs, min(3, len(pairs))):
            excused = [random.sample(pair, 2) for pair in pairs if pair != forbidden]
            random.shuffle(excused)
            found = first_collision(rectangles, np.array(excused, np.int64).reshape(-1, 2).T, OWNERS)
            if forbidden is None:
                assert found is None, seed
            else:
                a, b = (rows[index] for index in found)
                assert collide(a, b), seed
                assert {a[0], b[0]} == set(forbidden), seed
