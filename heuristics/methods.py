"""This module lists the heuristics that users can ask for by name, and defines the simplest ones."""

from collections.abc import Mapping

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.baselines.glow import glow, glow_by_lifetime, glow_by_size, glow_in_order
from memplan.heuristics.baselines.tflite_micro import tflite_micro
from memplan.heuristics.baselines.tvm import greedy_by_conflicts, greedy_by_size, hill_climb
from memplan.heuristics.first_fit import Fit, place_in_order
from memplan.heuristics.reweighting import largest_first, skyline_runs
from memplan.heuristics.skyline import place_on_skyline
from memplan.heuristics.task import Heuristic, Task

_SKYLINE_RUNS = 32


def first_fit(task: Task, fit: Fit = Fit.FIRST) -> Ints:
    """Runs first-fit decreasing: the largest buffer goes first, and ties keep the problem's order."""
    by_row = np.argsort(task.row)
    order = by_row[largest_first(task.packing.size[by_row])]
    return place_in_order(task.packing, order, fit, task.capacity).offsets


def best_fit(task: Task) -> Ints:
    """Runs best-fit decreasing: the largest buffer goes first, into the tightest gap that fits."""
    return first_fit(task, Fit.BEST)


def skyline(task: Task) -> Ints:
    """Returns the best of a few reweighted skyline runs or, if none fits, places what does, largest first."""
    packing = task.packing
    runs = skyline_runs(packing, task.bound, task.seed)
    best = next(runs).offsets
    for _ in range(_SKYLINE_RUNS - 1 if task.bound <= task.capacity else 0):
        if packing.top(best) <= task.bound or task.expired():
            break
        best = min(best, next(runs).offsets, key=packing.top)
    if packing.top(best) <= task.capacity:
        return best
    return place_on_skyline(packing, packing.padded_size.astype(float), task.capacity).offsets


HEURISTICS: Mapping[str, Heuristic] = {
    "first_fit": first_fit,
    "best_fit": best_fit,
    "skyline": skyline,
    "greedy_by_size": greedy_by_size,
    "greedy_by_conflicts": greedy_by_conflicts,
    "hill_climb": hill_climb,
    "glow": glow,
    "glow_by_size": glow_by_size,
    "glow_by_lifetime": glow_by_lifetime,
    "glow_in_order": glow_in_order,
    "tflite_micro": tflite_micro,
}
