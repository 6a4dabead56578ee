"""Finds the bytes that every run writes. Unlike the verifier, it gives no write the benefit of the doubt."""

from collections import defaultdict

from memplan.ir.analysis import ranges
from memplan.ir.analysis.accesses import Access, Scope, Site
from memplan.ir.analysis.ranges import Range, Ranges
from memplan.ir.analysis.subscripts import Linear, is_dense, linear, trip_count
from memplan.ir.program import Program
from memplan.ir.statements import Branch, Instruction
from memplan.ir.tensors import element_bits


def surely_written(program: Program, scope: Scope) -> dict[str, Ranges]:
    """Return, by tensor, bytes that each run of the block overwrites. It may overwrite more."""
    written: dict[str, Ranges] = defaultdict(list)
    waiting = list(scope.sites)
    while waiting:
        site = waiting.pop()
        statement = site.statement
        if isinstance(statement, Branch):
            then, otherwise = (surely_written(program, arm) for arm in site.scopes)
            for name in then.keys() & otherwise.keys():
                for both in ranges.intersection(then[name], otherwise[name]):
                    ranges.add(written[name], *both)
        elif (trip_count(site) or 0) > 0:
            waiting += site.scopes[0].sites
        elif not (isinstance(statement, Instruction) and statement.predicated):
            for access in site.accesses:
                if access.writes and not access.reads and (filled := _filled(program, access, scope)):
                    ranges.add(written[access.origin], *filled)
    return written


def _filled(program: Program, access: Access, scope: Scope) -> Range | None:
    """Return the bytes of a write, over all its loops inside `scope`, if they are known and have no holes."""
    if access.indices is None:
        return (access.low, access.high) if access.exact else None
    window, type = program.windows[access.value], program.values[access.value].type
    if not (window.exact and type.is_dense) or element_bits(type.element) % 8:
        return None
    terms: dict[Site, int] = {}
    constant = 0
    for index, extent in zip(access.indices, type.shape, strict=True):
        if (form := linear(index, access.site)) is None:
            return None
        terms = {loop: extent * terms.get(loop, 0) + form.terms.get(loop, 0) for loop in terms | form.terms}
        constant = extent * constant + form.constant
    span, width = Linear(terms, constant).span(), element_bits(type.element) // 8
    if span is None or terms.keys() & scope.loops or not is_dense(terms):
        return None
    return window.low + span[0] * width, window.low + span[1] * width
