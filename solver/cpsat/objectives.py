"""Defines what the model minimises: bytes over capacity, then cost, then the summed pool sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from memplan.solver.cpsat.scaling import NARROW, divisor_to_narrow
from memplan.solver.cpsat.variables import PoolVariables

_FINE = 1024
"""A cost is multiplied by this, so that a small share of it is still a whole number."""


class Term(NamedTuple):
    coefficient: int
    variable: IntVar
    highest: int  # The variable ranges from 0 to this.


class Objective(NamedTuple):
    """The true quantity is `constant + factor * expression`, or no less than that if it is not exact."""

    terms: Sequence[Term]
    constant: int = 0
    factor: int = 1
    is_exact: bool = True
    tolerance: float = 0  # A solution within this fraction of the bound will do.

    @property
    def expression(self) -> LinearExpr:
        return LinearExpr.weighted_sum([t.variable for t in self.terms], [t.coefficient for t in self.terms])

    @property
    def highest(self) -> int:
        """Gives the most that the expression can be."""
        return sum(term.coefficient * term.highest for term in self.terms)

    def narrowed(self) -> "Objective":
        """Returns a narrow objective. Coefficients round down, so a bound on it is a bound on this one."""
        reduced = self._divided(math.gcd(*(term.coefficient for term in self.terms)) or 1)
        return reduced._divided(divisor_to_narrow(reduced.highest))

    def _divided(self, divisor: int) -> "Objective":
        return self._replace(
            terms=[term._replace(coefficient=term.coefficient // divisor) for term in self.terms],
            factor=self.factor * divisor,
            is_exact=self.is_exact and not any(term.coefficient % divisor for term in self.terms),
        )


def top(pool: PoolVariables) -> Objective:
    """Returns the top of one pool, in its units."""
    return Objective([Term(1, pool.top, pool.horizon)])


def overflow(model: CpModel, pools: Sequence[PoolVariables]) -> Objective:
    """Returns a measure of how far the pools are over capacity, which can be 0 for every plan that fits."""
    terms = []
    for pool in pools:
        excess = model.new_int_var(0, pool.horizon, "")
        model.add(excess >= pool.top - min(pool.reduction.capacity, pool.horizon))
        terms.append(Term(1, excess, pool.horizon))
    return Objective(terms)


def cost(pools: Sequence[PoolVariables], elsewhere: int) -> Objective:
    """Returns the cost of the buffers in the model, plus the cost `elsewhere` of those outside it."""
    terms, constant = [], elsewhere
    for pool in pools:
        problem = pool.reduction.problem
        price = problem.pool_costs[pool.reduction.pool_index]
        weights = (price * problem.columns.weight[pool.reduction.rows]).tolist()
        for weight, present in zip(weights, pool.present, strict=True):
            if present:
                terms.append(Term(weight, present[0], 1))
            else:
                constant += weight
    return Objective(terms, constant).narrowed()


def cost_with_rent(pools: Sequence[PoolVariables], rent: float) -> Objective:
    """Returns the cost, plus a rent for the time that each buffer spends in a limited pool.

    Many choices cost the same. Those that spill the longest lifetimes leave slack, and so pack far sooner.
    The longest lifetime pays the share `rent` of what its buffer saves by not spilling.
    """
    terms = []
    for pool in pools:
        reduction, length = pool.reduction, pool.packing.stop - pool.packing.first
        prices = np.array(reduction.problem.pool_costs, float)
        price = prices[reduction.pool_index] - prices.min()
        saving = 0 if reduction.pool.capacity is None else prices.max() - prices[reduction.pool_index]
        weight = reduction.problem.columns.weight[reduction.rows]
        costs = _FINE * (price + rent * saving * length / length.max()) * weight
        for each, present in zip(costs.tolist(), pool.present, strict=True):
            terms += [Term(int(each), literal, 1) for literal in present]
    return Objective(terms, is_exact=False, tolerance=rent / 20).narrowed()


def peak(model: CpModel, pools: Sequence[PoolVariables]) -> Objective:
    """Returns the summed sizes of the pools, in bytes."""
    terms, is_exact = [], True
    for pool in pools:
        unit, alignment = pool.reduction.unit, pool.reduction.pool.alignment
        common, size = math.gcd(unit, alignment), pool.reduction.pool_size(pool.horizon)
        if common == alignment or size // common > NARROW:
            # Leaving out the rounding up to the pool's alignment can only lower the objective.
            terms.append(Term(unit, pool.top, pool.horizon))
            is_exact &= common == alignment
        else:
            blocks = model.new_int_var(0, size // alignment, "")
            model.add(alignment // common * blocks >= unit // common * pool.top)
            terms.append(Term(alignment, blocks, size // alignment))
    return Objective(terms, is_exact=is_exact).narrowed()
