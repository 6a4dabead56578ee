"""Describes a plan at a glance, as a title and rows of labels and values."""

from collections import Counter

from memplan.common.text import counted, format_gap
from memplan.solver.model.moves import MOVE_KINDS, MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes


def title(name: object, problem: Problem) -> str:
    counts = [counted(len(problem), "buffer")]
    if problem.views:
        counts.append(counted(len(problem.views), "view"))
    if len(problem.pools) > 1:
        counts.append(counted(len(problem.pools), "pool"))
    return f"{name}: {', '.join(counts)}"


def size_rows(plan: Plan | MovePlan) -> dict[str, str]:
    """Give the total, and each pool's share of it and of its capacity."""
    pools = {}
    for pool in plan.problem.pools:
        size = plan.pool_sizes[pool.name]
        # Rounded down, so that only a full pool reads as full.
        full = f", {100 * size // pool.capacity}% of {format_bytes(pool.capacity)}" if pool.capacity else ""
        pools[f"  {pool.name}"] = format_bytes(size) + full
    if len(pools) == 1:
        return {"Size": pools.popitem()[1]}
    return {"Size": format_bytes(plan.peak), **pools}


def proof_rows(plan: Plan | MovePlan) -> dict[str, str]:
    """Say how far the plan may be from the best, if known. Size only counts among the plans of least cost."""
    if isinstance(plan, MovePlan):
        gap = _excess(plan.traffic, plan.traffic_bound)
        return traffic_rows(plan) | {"Lower bound": format_bytes(plan.traffic_bound), "Gap": gap}
    if not plan.lower_bound and plan.status != "optimal":
        return {}
    rows = {"Lower bound": format_bytes(plan.lower_bound)}
    if plan.cost:
        rows["Cost"] = f"{plan.cost:,} (lower bound {plan.cost_bound:,})"
    if plan.cost > plan.cost_bound:
        rows["Gap"] = f"{_excess(plan.cost, plan.cost_bound)} in cost"
    else:
        rows["Gap"] = _excess(plan.peak, plan.lower_bound)
    return rows


def traffic_rows(plan: MovePlan) -> dict[str, str]:
    """Give the bytes moved, and the number of moves of each kind."""
    counts = Counter(move.kind for move in plan.moves)
    moves = ", ".join(counted(counts[kind], kind) for kind in MOVE_KINDS if counts[kind])
    return {"Traffic": format_bytes(plan.traffic), "Moves": moves or "none"}


def _excess(value: int, bound: int) -> str:
    if value == bound:
        return format_gap(0)
    return format_gap(value / bound - 1) if bound else f"+{value:,}"
