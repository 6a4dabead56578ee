"""Describes a plan at a glance, as a title and rows of labels and values."""

from memplan.common.text import counted, format_gap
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


def size_rows(plan: Plan) -> dict[str, str]:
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


def proof_rows(plan: Plan) -> dict[str, str]:
    """Say how far the plan may be from the best. Size only counts among the plans of least cost."""
    rows = {"Lower bound": format_bytes(plan.lower_bound)}
    if plan.cost:
        rows["Cost"] = f"{plan.cost:,} (lower bound {plan.cost_bound:,})"
    if plan.cost > plan.cost_bound:
        rows["Gap"] = f"{_excess(plan.cost, plan.cost_bound)} in cost"
    else:
        rows["Gap"] = _excess(plan.peak, plan.lower_bound)
    return rows


def _excess(value: int, bound: int) -> str:
    if value == bound:
        return format_gap(0)
    return format_gap(value / bound - 1) if bound else f"+{value:,}"
