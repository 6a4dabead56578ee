"""Holds an order of tasks and the live bytes at each step, kept current as its windows are reordered."""

from collections.abc import Sequence

import numpy as np

from memplan.heuristics.arrays import UNLIMITED
from memplan.ir.passes.reorder.dataflow import Dataflow


class Timeline:
    """Starts as the tasks' given order."""

    def __init__(self, flow: Dataflow) -> None:
        count = len(flow.tasks)
        self.flow = flow
        self.order = list(range(count))
        # By buffer: its first and last step. Inputs start at -1 and outputs end at `count`.
        self.first = dict.fromkeys(flow.inputs, -1)
        self.last = dict.fromkeys(flow.outputs, count)
        for step, task in enumerate(flow.tasks):
            for buffer in task.uses | task.opens:
                self.first.setdefault(buffer, step)
            for buffer in task.uses - flow.outputs:
                self.last[buffer] = step
        # By step: the bytes live just before it, and during it.
        self.before = [sum(flow.sizes[buffer] for buffer in flow.inputs if buffer in self.last)] * (count + 1)
        self.load = np.zeros(count, dtype=np.int64)
        self._measure(range(count))

    def peak(self, steps: range) -> int:
        """The most bytes that are live during any of `steps`."""
        return int(self.load[steps.start : steps.stop].max())

    def rewrite(self, steps: range, tasks: Sequence[int]) -> None:
        """Run the tasks of `steps` in the order `tasks`. No other step's load changes."""
        self.order[steps.start : steps.stop] = tasks
        for step in reversed(steps):
            task = self.flow.tasks[self.order[step]]
            for buffer in task.uses | task.opens:
                if self.first[buffer] in steps:
                    self.first[buffer] = step
        for step in steps:
            for buffer in self.flow.tasks[self.order[step]].uses:
                if self.last[buffer] in steps:
                    self.last[buffer] = step
        self._measure(steps)

    def _measure(self, steps: range) -> None:
        for step in steps:
            load, self.before[step + 1] = self._step(step)
            self.load[step] = min(load, UNLIMITED)  # Lowering will refuse it, but it must not overflow.

    def _step(self, step: int) -> tuple[int, int]:
        """The bytes live during `step`, and after it."""
        task, sizes = self.flow.tasks[self.order[step]], self.flow.sizes
        held = self.before[step] + sum(sizes[b] for b in task.uses | task.opens if self.first[b] == step)
        dying = [buffer for buffer in task.uses if self.last[buffer] == step]
        saving = max((task.savings.get(buffer, 0) for buffer in dying), default=0)
        return held + task.scratch - saving, held - sum(sizes[buffer] for buffer in dying)
