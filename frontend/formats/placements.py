"""Between a plan's arrays and the named entries of a file."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.solver.model.errors import InvalidPlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem


def entries(plan: Plan) -> Iterator[tuple[str, str, int, int]]:
    """The name, pool, offset and size of each buffer, then of each view."""
    problem = plan.problem
    pools = [problem.pools[index].name for index in plan.pool_index.tolist()]
    yield from zip(problem.names, pools, plan.offsets.tolist(), problem.size.tolist(), strict=True)
    for view in problem.views:
        yield view.name, *plan[view.name], int(view.size)


def in_problem_order(names: Sequence[str], problem: Problem) -> Ints:
    """By buffer: its position in `names`, which must list each buffer once and nothing else."""
    if tuple(names) == tuple(problem.names):
        return np.arange(len(names))
    positions = dict(zip(names, range(len(names)), strict=True))
    if len(positions) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise InvalidPlan(f"The plan places {name!r} more than once.", "complete", (name,))
    try:
        order = np.fromiter(map(positions.pop, problem.names), np.int64, len(problem))
    except KeyError as error:
        raise InvalidPlan(
            f"The plan does not place buffer {error.args[0]!r}.", "complete", error.args
        ) from None
    for name in positions:
        raise InvalidPlan(f"The plan places {name!r}, which the problem does not have.", "complete", (name,))
    return order
