"""Works out which bytes the names in a problem's rules stand for.

The model does the same for the engines, in `resolve_rules`. The verifier does it again by itself,
so that one mistake cannot both produce a wrong plan and approve it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.problem import Problem

Extent = tuple[int, int, int, int, int]
"""An extent is a buffer's row, the bytes `lo` and `hi` within it, and the steps `start` and `stop`."""


class Pairs(NamedTuple):
    """Each rule of one kind names two byte ranges. The arrays are indexed by side, then by rule."""

    owner: Ints  # the buffer's row
    lo: Ints  # bytes from the buffer's offset
    hi: Ints


class Statement(NamedTuple):
    """These are a problem's rules between buffers. In a hand-over, the output is side 0."""

    views: Mapping[str, Extent]
    conflicts: Pairs
    in_place: Pairs
    overlaps: Pairs
    leads: Ints  # by overlap


_NO_PAIRS = Pairs(*np.empty((3, 2, 0), np.int64))
_NO_RULES = Statement({}, _NO_PAIRS, _NO_PAIRS, _NO_PAIRS, np.empty(0, np.int64))
_KNOWN: WeakKeyDictionary[Problem, Statement] = WeakKeyDictionary()


def statement_of(problem: Problem) -> Statement:
    """Look up the names in a problem's rules, only once, since one solve verifies many plans."""
    if not any(problem.rules.by_kind().values()):
        return _NO_RULES
    if problem not in _KNOWN:
        views = _locate_views(problem)
        _KNOWN[problem] = Statement(
            views,
            conflicts=_locate_pairs(problem, views, problem.conflicts),
            in_place=_locate_pairs(problem, views, ((r.output, r.input) for r in problem.in_place)),
            overlaps=_locate_pairs(problem, views, ((r.output, r.input) for r in problem.overlaps)),
            leads=np.array([int(rule.lead) for rule in problem.overlaps], np.int64),
        )
    return _KNOWN[problem]


def _locate_views(problem: Problem) -> dict[str, Extent]:
    """Walk down from each buffer to its views, and from those to theirs, adding up the offsets."""
    children = defaultdict(list)
    for view in problem.views:
        children[view.of].append(view)
    rows = {name: problem.rows[name] for name in children if name in problem.rows}
    found = {
        name: (row, 0, problem.size.item(row), problem.start.item(row), problem.stop.item(row))
        for name, row in rows.items()
    }
    pending = [view for name in rows for view in children[name]]
    while pending:
        view = pending.pop()
        owner, parent_lo, _, start, stop = found[view.of]
        if view.start is not None and view.stop is not None:
            start, stop = int(view.start), int(view.stop)
        lo = parent_lo + int(view.offset)
        found[view.name] = owner, lo, lo + int(view.size), start, stop
        pending += children.get(view.name, ())
    return {view.name: found[view.name] for view in problem.views}


def _locate_pairs(problem: Problem, views: Mapping[str, Extent], pairs: Iterable[tuple[str, str]]) -> Pairs:
    names = list(chain.from_iterable(pairs))
    if not names:
        return _NO_PAIRS
    # The table has the owner, `lo` and `hi` of each buffer, and then of each view.
    buffers = np.column_stack([np.arange(len(problem)), np.zeros_like(problem.size), problem.size])
    table = np.vstack([buffers, np.array(list(views.values()), np.int64).reshape(-1, 5)[:, :3]])
    index = {**problem.rows, **{name: len(problem) + at for at, name in enumerate(views)}}
    return Pairs(*table[np.fromiter(map(index.__getitem__, names), np.int64)].reshape(-1, 2, 3).T)
