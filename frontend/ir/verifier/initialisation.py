"""Bytes are written before they are read, on every path.

A loop, a region and a predicated instruction count as running. A store counts for every byte between the
first and last that its subscripts reach. What that leaves open, the interpreter finds.
"""

from collections import ChainMap
from collections.abc import MutableMapping

from memplan.ir.analysis import ranges
from memplan.ir.analysis.accesses import Access, Scope, Site, Trace
from memplan.ir.analysis.ranges import Range, Ranges
from memplan.ir.analysis.subscripts import linear
from memplan.ir.errors import InvalidProgram
from memplan.ir.program import Program
from memplan.ir.statements import Branch, Mode
from memplan.ir.tensors import Kind, element_bits


def check_initialisation(program: Program, trace: Trace) -> None:
    kinds = (Kind.ACTIVATION, Kind.OUTPUT) if trace.is_entry else (Kind.ACTIVATION,)
    promised = [parameter.value for parameter in trace.function.parameters if parameter.mode is Mode.OUT]
    undefined = [name for name in trace.accesses if program.tensors[name].kind in kinds] + promised
    written: dict[str, Ranges] = {name: [] for name in undefined}
    _Walk(program, trace).scope(trace.body, written, written)
    for name in promised:
        if not ranges.covers(written[name], 0, program.tensors[name].type.nbytes):
            fault = "is `out`, but is not wholly written on every path. Write it, or make it `inout`."
            raise InvalidProgram(fault, program.tensors[name], trace.function.name)


class _Walk:
    def __init__(self, program: Program, trace: Trace) -> None:
        self.program = program
        self.trace = trace

    def scope(self, scope: Scope, written: MutableMapping[str, Ranges], own: dict[str, Ranges]) -> None:
        """`own` is the top layer of `written`: the entries that this path may change in place."""
        for site in scope.sites:
            for access in site.accesses:
                if access.reads and access.origin in written:
                    self._check_read(access, written[access.origin])
            for access in site.accesses:
                if access.writes and access.origin in written:
                    if access.origin not in own:
                        own[access.origin] = list(written[access.origin])
                    ranges.add(own[access.origin], *self._reach(access))
            if isinstance(site.statement, Branch):
                self._branch(site, written, own)
            else:
                for inner in site.scopes:
                    self.scope(inner, written, own)

    def _branch(self, site: Site, written: MutableMapping[str, Ranges], own: dict[str, Ranges]) -> None:
        then: dict[str, Ranges] = {}
        otherwise: dict[str, Ranges] = {}
        for arm, changes in zip(site.scopes, (then, otherwise), strict=True):
            self.scope(arm, ChainMap(changes, written), changes)
        for name in then.keys() & otherwise.keys():
            own[name] = ranges.intersection(then[name], otherwise[name])

    def _check_read(self, access: Access, written: Ranges) -> None:
        if ranges.covers(written, access.low, access.high):
            return
        if self.program.tensors[access.origin].kind is Kind.OUTPUT:
            by_callee = access.writes and not access.exact
            if not written and not by_callee:
                self.trace.fail(
                    access.site, f"reads the output {access.label} before any write. Make it state."
                )
        elif not (ranges.covers if access.exact else ranges.intersects)(written, *self._reach(access)):
            fault = "all of it is" if written else "it is"
            remedy = "Write it first, on every path; `touch out:...` will do if the contents do not matter."
            self.trace.fail(access.site, f"reads {access.label} before {fault} written. {remedy}")

    def _reach(self, access: Access) -> Range:
        type = self.program.values[access.value].type
        if access.indices is None or not type.is_dense or not self.program.windows[access.value].exact:
            return access.low, access.high
        first, last = [], []
        for index, extent in zip(access.indices, type.shape, strict=True):
            form = linear(index, access.site)
            low, high = (form and form.span()) or (0, extent)
            first.append(min(max(low, 0), extent - 1))
            last.append(max(min(high, extent) - 1, 0))
        stop = type.byte_offset(tuple(last)) + element_bits(type.element) // 8
        return access.low + type.byte_offset(tuple(first)), access.low + stop
