"""How much of an activation is in use at once, and where its earlier contents stop mattering.

A footprint gives, by axis, the width of a window that holds every element still needed. Any window
maps one-to-one onto the subscripts modulo its width, so a buffer of that shape is enough.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from memplan.heuristics.intervals import merged_ranges
from memplan.ir.analysis import ranges
from memplan.ir.analysis.accesses import Access, Site, common_scope
from memplan.ir.analysis.subscripts import (
    Linear,
    is_dense,
    is_parallel,
    separated_loops,
    subscripts,
    trip_count,
)
from memplan.ir.statements import Instruction
from memplan.ir.tensors import TensorType

Footprint: TypeAlias = tuple[int, ...]


def footprints(type: TensorType, accesses: Sequence[Access]) -> Iterator[Footprint]:
    """Every footprint that is shown to be enough. The whole shape always is."""
    loops = common_scope(accesses[0].site, accesses[-1].site).loops
    serial = next((depth for depth, loop in enumerate(loops) if is_parallel(loop)), len(loops))
    # Each worker of a parallel loop has its own registers, but not its own memory.
    if (swept := _swept(type, accesses)) and (serial == len(loops) or max(swept[1], default=1) == 1):
        yield swept[1]
    forms = [subscripts(access, len(type.shape)) for access in accesses]
    for depth in range(serial, -1, -1):
        if (footprint := _per_iteration(type.shape, forms, loops[:depth])) is not None:
            yield footprint


def renewal(type: TensorType, accesses: Sequence[Access]) -> Site | None:
    """The statement from which partial writes replace all that is read later, if there is one."""
    if accesses[0].indices is not None:
        swept = _swept(type, accesses)
        return swept[0] if swept else None
    first, written = accesses[0].site, []
    for access in accesses:
        statement = access.site.statement
        certain = access.exact and not (isinstance(statement, Instruction) and statement.predicated)
        if access.reads or not certain or access.site.scope is not first.scope:
            break
        written.append(access)
    # An instruction reads before it writes, whatever the order of its operands.
    reader = accesses[len(written)].site if len(written) < len(accesses) else None
    spans = merged_ranges((access.low, access.high) for access in written if access.site is not reader)
    return first if ranges.covers(spans, 0, type.nbytes) else None


def _swept(type: TensorType, accesses: Sequence[Access]) -> tuple[Site, Footprint] | None:
    """The loop nest that first fills a window which no later access leaves, and that window."""
    producer = accesses[0]
    scope = common_scope(producer.site, accesses[-1].site)
    nest = scope.ancestor_of(producer.site)
    own_loops = producer.site.scope.loops[len(scope.loops) :]
    unconditional = producer.site.scope.depth - scope.depth == len(own_loops)
    if producer.reads or producer.indices is None or producer.value != producer.origin or not unconditional:
        return None
    if any((trip_count(loop) or 0) < 1 for loop in own_loops) or any(
        nest.holds(a.site) for a in accesses[1:2]
    ):
        return None
    widths, sweeping = [], []
    by_axis = zip(*(subscripts(access, len(type.shape)) for access in accesses), strict=True)
    for extent, (stored, *others) in zip(type.shape, by_axis, strict=True):
        if stored is None or not is_dense(stored.over(own_loops)) or not (span := stored.span(scope.loops)):
            return None
        sweeping += stored.over(own_loops)
        fills_axis = span == (0, extent) and not stored.over(scope.loops)
        if not fills_axis and _joint_span([stored, *others], scope.loops) != span:
            return None
        widths.append(min(span[1] - span[0], extent))
    # A loop that runs along two axes fills only their diagonal.
    return (nest, tuple(widths)) if len(set(sweeping)) == len(sweeping) else None


def _per_iteration(
    shape: tuple[int, ...], forms: list[list[Linear | None]], loops: tuple[Site, ...]
) -> Footprint | None:
    """The window of one iteration of `loops`, if no two iterations touch the same element."""
    widths, separated = [], set[Site]()
    for extent, axis_forms in zip(shape, zip(*forms, strict=True), strict=True):
        span = _joint_span(axis_forms, loops)
        widths.append(min(span[1] - span[0], extent) if span else extent)
        if span:
            separated.update(separated_loops(axis_forms[0].over(loops), span[1] - span[0]))
    return tuple(widths) if len(separated) == len(loops) else None


def _joint_span(forms: Sequence[Linear | None], fixed: tuple[Site, ...]) -> tuple[int, int] | None:
    """The window that holds all these subscripts, if they all move alike with the `fixed` loops."""
    spans = []
    for form in forms:
        if form is None or forms[0] is None or form.over(fixed) != forms[0].over(fixed):
            return None
        if (span := form.span(fixed)) is None:
            return None
        spans.append(span)
    return min(low for low, _ in spans), max(high for _, high in spans)
