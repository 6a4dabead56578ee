"""This module follows the `GreedyMemoryPlanner` of TensorFlow Lite Micro."""

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.first_fit import Fit, place_in_order
from memplan.heuristics.task import Task


def tflite_micro(task: Task) -> Ints:
    """Runs first-fit decreasing. Of two buffers of one size, the later in the problem goes first."""
    order = np.lexsort((task.row, task.packing.padded_size))[::-1]
    return place_in_order(task.packing, order, Fit.FIRST, task.capacity).offsets
