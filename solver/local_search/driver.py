"""Drives the local search, which aims ever lower for as long as it succeeds."""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import UNLIMITED, Ints
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.local_search.kernel import REGISTERS, Repair, repair
from memplan.solver.local_search.neighbours import new_neighbours
from memplan.solver.local_search.queue import LENGTH, queue_of

STYLES = [(0.05, 0.0, 2.0), (0.3, 0.0, 0.1), (0.002, 2.0, 0.1)]
"""Each is a restlessness, a pull and a noise for `repair`. The search takes the next whenever it stalls.

Restlessness frees buffers that are wedged between pins, and lets a conflict graph rearrange itself. A pull
sorts large buffers to the bottom and small ones to the top, where they break up no large gaps.
"""

_WORK_PER_CALL, _WORK_PER_AIM, _WORK_TO_INDEX_BOX = 20_000, 10, 100  # The last two are per buffer and box.


class LocalSearch:
    """Keeps the state of one pool's local search, so that a later stage goes on where the last stopped."""

    def __init__(self, packing: Packing, context: SolveContext, budget: Budget) -> None:
        self.packing = packing
        self.tuning = context.tuning
        self.table = table = new_neighbours(packing, self.tuning.neighbour_entries)
        registers = np.zeros(1, REGISTERS)
        registers["random"] = context.seed % UNLIMITED
        self.state = Repair(
            registers=registers,
            offset=np.zeros(len(packing.size) + 1, np.int64),
            gained=np.zeros(2 << len(table.entries).bit_length(), np.int64),
            pull=np.minimum(packing.size / packing.size.mean() - 1, 2),
            edge_order=np.empty(2 * len(table.entries), np.int64),
            edge=np.empty(2 * table.longest, np.int64),
            change=np.empty(2 * table.longest, np.int64),
        )
        self.offsets = self.state.offset[:-1]
        self.suspects = queue_of(np.zeros(len(packing.size), bool))
        self.best = self.offsets.copy()  # This is the last valid plan.
        self.top = UNLIMITED
        self.refuted = packing.top(packing.pin) - 1
        self.caution = 1  # The search aims to close one part in two to this power of the gap to the goal.
        self.stalls = 0
        self.stalls_in_a_row = 0
        self.patience = self.tuning.first_patience
        budget.spend(_WORK_TO_INDEX_BOX * len(table.boxes))

    def lower_plans(self, offsets: Ints, goal: int, budget: Budget) -> Iterator[Ints | None]:
        """Yields ever lower plans than `offsets`, down to `goal`, and None after a slice that found none."""
        if self.table.longest > self.tuning.longest_list:
            return
        if self.packing.top(offsets) < self.top:
            self._go_on_from(offsets)
        while self.top > (goal := max(goal, self.refuted + 1)) and not budget.is_spent:
            yield from self._aim_at(self.top - max(1, (self.top - goal) >> self.caution), budget)

    def _aim_at(self, top: int, budget: Budget) -> Iterator[Ints | None]:
        """Searches until a plan is under `top`, or until the suspects have not become fewer for a while."""
        packing, registers = self.packing, self.state.registers
        self.suspects = queue_of(self.suspects.is_waiting | (self.offsets + packing.size > top))
        budget.spend(_WORK_PER_CALL + _WORK_PER_AIM * len(self.offsets))
        style = STYLES[self.stalls % len(STYLES)]
        registers["fewest_waiting"], idle = UNLIMITED, 0
        while idle < self.patience and not budget.is_spent:
            fewest = registers["fewest_waiting"].item()
            most = int(min(self.patience / 2, self.tuning.longest_slice, budget.work)) + 1
            has_room, work = repair(packing, self.table, self.state, self.suspects, top, *style, most)
            budget.spend(work + _WORK_PER_CALL)
            if not has_room:
                self.refuted = top
                return
            if not self.suspects.ends[LENGTH]:
                self._go_on_from(self.offsets)
                self.caution = max(1, self.caution - (fewest == UNLIMITED))
                yield self.offsets
                return
            idle = 0 if registers["fewest_waiting"].item() < fewest else idle + work
            yield None
        if idle >= self.patience:
            self._stall(top, budget)

    def _go_on_from(self, plan: Ints) -> None:
        self.offsets[:] = self.best[:] = plan
        self.top, self.stalls_in_a_row = self.packing.top(plan), 0
        self.suspects = queue_of(np.zeros(len(plan), bool))

    def _stall(self, top: int, budget: Budget) -> None:
        """Aims less far and waits longer. If that keeps failing, it restarts from the last valid plan.

        Among pins, the search can drift into a corner that it never leaves, and that a fresh one never meets.
        """
        self.stalls += 1
        self.stalls_in_a_row += 1
        self.caution += top < self.top - 1
        self.patience *= self.tuning.patience_growth
        if self.stalls_in_a_row >= self.tuning.stalls_per_restart:
            self._go_on_from(self.best)
            self.state.gained[:], self.caution = 0, 1
            budget.spend(len(self.state.gained))
