"""Subscripts as linear functions of the loops around them."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from memplan.ir.analysis.accesses import Access, Site
from memplan.ir.expressions import Binary, Expression, Variable
from memplan.ir.statements import Loop


class Linear(Struct, gc=False):
    """`constant` plus, for each loop in `terms`, its index times the coefficient."""

    terms: dict[Site, int]
    constant: int

    def over(self, loops: Collection[Site]) -> dict[Site, int]:
        return {loop: coefficient for loop, coefficient in self.terms.items() if loop in loops}

    def span(self, fixed: Collection[Site] = ()) -> tuple[int, int] | None:
        """The `[low, high)` it ranges over with the `fixed` loops at 0; None if a count is not known."""
        low = high = self.constant
        for loop, coefficient in self.terms.items():
            if loop not in fixed:
                if (count := trip_count(loop)) is None:
                    return None
                reach = coefficient * max(count - 1, 0)
                low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high + 1


def trip_count(site: Site) -> int | None:
    """How often a loop with a constant count runs; None for any other statement."""
    loop = site.statement
    return loop.count if isinstance(loop, Loop) and isinstance(loop.count, int) else None


def is_parallel(site: Site) -> bool:
    return isinstance(site.statement, Loop) and site.statement.parallel


def linear(expression: Expression, site: Site) -> Linear | None:
    if isinstance(expression, int):
        return Linear({}, expression)
    if isinstance(expression, Variable):
        for loop in site.scope.loops:
            if isinstance(loop.statement, Loop) and loop.statement.index == expression.name:
                return Linear({loop: 1}, 0)
    elif isinstance(expression, Binary) and expression.operator in ("+", "-", "*"):
        first, second = linear(expression.left, site), linear(expression.right, site)
        if first is None or second is None:
            return None
        if expression.operator != "*":
            return _weighted_sum((first, 1), (second, 1 if expression.operator == "+" else -1))
        if not second.terms:
            return _weighted_sum((first, second.constant))
        if not first.terms:
            return _weighted_sum((second, first.constant))
    return None


def _weighted_sum(*parts: tuple[Linear, int]) -> Linear:
    terms: dict[Site, int] = {}
    for form, weight in parts:
        for loop, coefficient in form.terms.items():
            terms[loop] = terms.get(loop, 0) + coefficient * weight
    constant = sum(form.constant * weight for form, weight in parts)
    return Linear({loop: coefficient for loop, coefficient in terms.items() if coefficient}, constant)


def subscripts(access: Access, rank: int) -> list[Linear | None]:
    """By axis of the origin. None where the access may touch any position."""
    if access.indices is None or access.value != access.origin:
        return [None] * rank
    return [linear(index, access.site) for index in access.indices]


def separated_loops(terms: dict[Site, int], width: int) -> Iterable[Site]:
    """The loops of `terms` if no two of their iterations bring a window of `width` onto one position."""
    reach: int | None = width
    for loop, coefficient in sorted(terms.items(), key=lambda term: abs(term[1])):
        if reach is None or abs(coefficient) < reach:
            return ()
        count = trip_count(loop)
        reach = None if count is None else reach + abs(coefficient) * (count - 1)
    return terms


def is_dense(terms: dict[Site, int]) -> bool:
    """Whether these loops, all with constant counts, reach every position in their span."""
    reach = 1
    for loop, coefficient in sorted(terms.items(), key=lambda term: abs(term[1])):
        if abs(coefficient) > reach:
            return False
        reach += abs(coefficient) * ((trip_count(loop) or 1) - 1)
    return True
