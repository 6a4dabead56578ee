"""Finds the order of tasks with the fewest bytes live at its peak."""

from bisect import bisect_right
from typing import NamedTuple

import networkx as nx

from memplan.ir.passes.reorder.dataflow import Dataflow, postpone_producers, segments
from memplan.ir.passes.reorder.search import Budget, Window
from memplan.ir.passes.reorder.timeline import Timeline

# A longer segment is searched in windows of this many steps around its peak.
WINDOW_STEPS = 400
# The whole program is improved at one beam width before any part of it gets the next.
WIDTHS = (1, 8, 64, 512, 4096, 32768)


class Schedule(NamedTuple):
    order: list[int]
    peak: int
    optimal: bool


def schedule(flow: Dataflow, work: int) -> Schedule:
    """The best order found within the budget `work`. It is the given order unless that has a higher peak."""
    given = range(len(flow.tasks))
    if not given:
        return Schedule([], 0, optimal=True)
    merged, members = postpone_producers(flow)
    timeline = Timeline(merged)
    parts = segments(merged.precedence)
    for part in parts:
        if len(part) > 2:
            _try_depth_first(timeline, part)
    budget = Budget(work)
    optimal = any(_lower_peaks(timeline, parts, width, budget) for width in WIDTHS)

    peak = timeline.peak(range(len(members)))
    if peak == Timeline(flow).peak(given):
        return Schedule(list(given), peak, optimal)
    order = dict.fromkeys(task for group in timeline.order for task in members[group])
    return Schedule(list(order), peak, optimal)


def _try_depth_first(timeline: Timeline, part: range) -> None:
    """Keep the best of the given order and two that finish one branch before they start the next."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(part)
    graph.add_edges_from((a, b) for a, b in timeline.flow.precedence.out_edges(part) if b in part)
    pushed = list(nx.dfs_postorder_nodes(graph))[::-1]
    pulled = list(nx.dfs_postorder_nodes(_from_the_end(graph)))

    best, least = list(part), timeline.peak(part)
    for order in pulled, pushed:
        timeline.rewrite(part, order)
        if timeline.peak(part) < least:
            best, least = order, timeline.peak(part)
    timeline.rewrite(part, best)


def _from_the_end(graph: "nx.DiGraph[int]") -> "nx.DiGraph[int]":
    """The reversed graph, with its roots first, where a depth-first walk will start."""
    backwards: nx.DiGraph[int] = nx.DiGraph()
    backwards.add_nodes_from(task for task in graph if not graph.succ[task])
    backwards.add_edges_from((later, earlier) for earlier, later in graph.edges)
    return backwards


def _lower_peaks(timeline: Timeline, parts: list[range], width: int, budget: Budget) -> bool:
    """Reorder around the heaviest step until that fails. Returns whether the peak is proved least."""
    while budget.work > 0:
        heaviest = int(timeline.load.argmax())
        part = parts[bisect_right(parts, heaviest, key=lambda part: part.start) - 1]
        start = max(part.start, min(heaviest - WINDOW_STEPS // 2, part.stop - WINDOW_STEPS))
        steps = range(start, min(start + WINDOW_STEPS, part.stop))
        window = Window(timeline, steps)
        peak = timeline.peak(steps)
        if peak <= window.lower_bound:
            return steps == part
        outcome = window.find_order(peak - 1, width, budget)
        if outcome.order is None:
            return outcome.exhaustive and steps == part
        timeline.rewrite(steps, outcome.order)
        _bisect_peak(timeline, steps, window, width, budget)
    return False


def _bisect_peak(timeline: Timeline, steps: range, window: Window, width: int, budget: Budget) -> None:
    """Take long strides towards the bound, as a search settles for any order that meets its limit."""
    low = window.lower_bound
    # The last few percent are left to the caller, who needs them only if the peak is still here.
    while (peak := timeline.peak(steps)) - low > peak // 32:
        limit = (low + peak) // 2
        order = window.find_order(limit, width, budget).order
        if order is None:
            low = limit + 1
        else:
            timeline.rewrite(steps, order)
