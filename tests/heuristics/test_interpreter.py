"""An interpreted kernel must do exactly what the compiled one does, or the cache would change plans."""

import copy
import sys
from collections import Counter
from contextlib import suppress
from random import Random

import numpy as np
import pytest

import memplan as mp
from memplan.heuristics import jit
from memplan.heuristics.interpreter import GaveUpError, Interpreter, _arrays_in
from tests.cli.running import run
from tests.solver.random_problems import build, mixed, tight


@jit.inline_kernel
def add_one(counts):
    counts[0] += 1


@jit.kernel
def count_to(counts, limit):
    while counts[0] < limit:
        add_one(counts)
    return counts[0]


def test_a_call_that_takes_too_long_is_undone():
    interpreter, counts = Interpreter(0.05), np.zeros(1, np.int64)
    assert interpreter.run(count_to, (counts, 3)) == 3
    with pytest.raises(GaveUpError):
        interpreter.run(count_to, (counts, 2**60))
    assert counts[0] == 3


def test_every_kernel_gives_the_same_results_and_arrays_either_way(monkeypatch):
    assert run("warmup").status == 0  # This imports every kernel.
    compared = Counter()

    def both_ways(kernel):
        def call(*arguments):
            twins = copy.deepcopy(arguments)
            result = kernel(*arguments)
            with suppress(GaveUpError):
                interpreted = Interpreter(0.1 if compared[kernel] < 150 else 0).run(kernel, twins)
                assert repr(interpreted) == repr(result)
                for ours, theirs in zip(_arrays_in(twins), _arrays_in(arguments), strict=True):
                    assert ours.tobytes() == theirs.tobytes(), kernel
                compared[kernel] += 1
            return result

        return call

    kernels = [kernel for kernel in jit.KERNELS if kernel.__module__.startswith("memplan.")]
    for module in [module for name, module in sys.modules.items() if name.startswith("memplan.")]:
        for name, value in list(vars(module).items()):
            if any(value is kernel for kernel in kernels):
                monkeypatch.setattr(module, name, both_ways(value))
    assert run("warmup").status == 0
    for seed in range(60):
        problem = build(mixed(Random(seed)) if seed % 2 else tight(Random(seed)))
        with suppress(mp.Infeasible, mp.Undecided):
            mp.solve(problem, effort=0.001, workers=1)
    assert [kernel for kernel in kernels if not compared[kernel]] == []
