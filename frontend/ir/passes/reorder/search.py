"""Reorders one window of a timeline, by dynamic programming over the sets of finished tasks.

The live bytes between two steps depend on which tasks have finished, not on their order, so one order per
set is enough. Keeping only the `width` lightest sets at each step turns the exact search into a beam search.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nsmallest
from typing import NamedTuple

from memplan.ir.passes.reorder.timeline import Timeline


@dataclass(slots=True)
class Budget:
    """Work left, in buffers and tasks looked at. Unlike a clock, it gives the same result on every run."""

    work: int


class Move(NamedTuple):
    """A task of the window. Sets of tasks are bit masks over their present positions in it."""

    task: int
    needs: int
    unlocks: list[int]
    scratch: int
    births: list[tuple[int, int]]  # size, and the tasks of which the first to run allocates it
    deaths: list[tuple[int, int, int]]  # size, saving, and the tasks of which the last to run frees it


class State(NamedTuple):
    live: int
    ready: tuple[int, ...]
    move: int
    parent: "State | None"


class Outcome(NamedTuple):
    order: list[int] | None
    exhaustive: bool  # No set was dropped, so finding no order proves that there is none.


class Window:
    """A window is a run of steps in a timeline, whose tasks can be reordered without regard to the rest."""

    def __init__(self, timeline: Timeline, steps: range) -> None:
        flow = timeline.flow
        tasks = timeline.order[steps.start : steps.stop]
        position = {task: index for index, task in enumerate(tasks)}
        openers: dict[int, int] = defaultdict(int)
        closers: dict[int, int] = defaultdict(int)
        for index, task in enumerate(flow.tasks[number] for number in tasks):
            for buffer in task.uses | task.opens:
                if timeline.first[buffer] in steps:
                    openers[buffer] |= 1 << index
            for buffer in task.uses:
                if timeline.last[buffer] in steps:
                    closers[buffer] |= 1 << index

        def move(number: int) -> Move:
            task = flow.tasks[number]
            return Move(
                task=number,
                needs=sum(1 << position[t] for t in flow.precedence.predecessors(number) if t in position),
                unlocks=sorted(position[t] for t in flow.precedence.successors(number) if t in position),
                scratch=task.scratch,
                births=[(flow.sizes[b], openers[b]) for b in task.uses | task.opens if b in openers],
                deaths=[
                    (flow.sizes[b], task.savings.get(b, 0), closers[b]) for b in task.uses if b in closers
                ],
            )

        def own_bytes(number: int) -> int:
            task = flow.tasks[number]
            held = sum(flow.sizes[b] for b in task.uses if b in openers or b in closers)
            return held + task.scratch - max(task.savings.values(), default=0)

        self.moves = [move(number) for number in tasks]
        self.live = timeline.before[steps.start]
        throughout = self.live - sum(flow.sizes[buffer] for buffer in closers if buffer not in openers)
        self.lower_bound = throughout + max(map(own_bytes, tasks))

    def find_order(self, limit: int, width: int, budget: Budget) -> Outcome:
        """Look for an order in which no step holds more than `limit` bytes."""
        ready = tuple(index for index, move in enumerate(self.moves) if not move.needs)
        states = {0: State(self.live, ready, -1, None)}
        exhaustive = True
        for _ in self.moves:
            reached: dict[int, tuple[int, int, State]] = {}
            for done, state in states.items():
                if budget.work <= 0:
                    return Outcome(None, exhaustive=False)
                for index, live in self._choices(done, state, limit, budget):
                    reached.setdefault(done | 1 << index, (live, index, state))
            if not reached:
                return Outcome(None, exhaustive)
            exhaustive &= len(reached) <= width
            lightest = nsmallest(width, reached, key=lambda done: reached[done][0])
            states = {done: self._advance(done, *reached[done]) for done in lightest}
        (final,) = states.values()
        return Outcome(list(self._tasks_backwards(final))[::-1], exhaustive)

    def _choices(self, done: int, state: State, limit: int, budget: Budget) -> list[tuple[int, int]]:
        """The moves worth trying next, each with the live bytes after it."""
        choices = []
        for index in state.ready:
            move = self.moves[index]
            budget.work -= 1 + len(move.births) + len(move.deaths)
            held = state.live
            for size, openers in move.births:
                if not openers & done:
                    held += size
            live, best_saving = held, 0
            for size, saving, closers in move.deaths:
                if closers & ~done == 1 << index:
                    live -= size
                    best_saving = max(best_saving, saving)
            if held + move.scratch - best_saving > limit:
                continue
            if live <= state.live:
                return [(index, live)]  # It fits and makes no later step heavier, so waiting gains nothing.
            choices.append((index, live))
        return choices

    def _advance(self, done: int, live: int, index: int, parent: State) -> State:
        unlocked = [later for later in self.moves[index].unlocks if not self.moves[later].needs & ~done]
        # Newest first, so that ties finish a branch before they start another.
        return State(live, (*unlocked, *(other for other in parent.ready if other != index)), index, parent)

    def _tasks_backwards(self, state: State) -> Iterator[int]:
        while state.parent is not None:
            yield self.moves[state.move].task
            state = state.parent
