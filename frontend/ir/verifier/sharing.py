"""Declared storage is safe: layouts are large enough, and no value overwrites one still needed."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from memplan.ir.analysis.accesses import Access, Site, Trace
from memplan.ir.analysis.footprints import footprints
from memplan.ir.analysis.liveness import Liveness, read_tick, write_tick
from memplan.ir.analysis.ranges import Ranges, covers
from memplan.ir.analysis.subscripts import Linear, is_parallel, linear, separated_loops, trip_count
from memplan.ir.errors import InvalidProgram, describe
from memplan.ir.program import Program
from memplan.ir.statements import Store
from memplan.ir.storage import Home, all_axes, buffer_tensors, fills, forwarded, homes, moves_no_data, tenants
from memplan.ir.tensors import Kind, Tensor, View


def check_storage(program: Program, traces: dict[str, Trace]) -> None:
    placed = homes(program)
    _check_declarations(program, placed)
    buffers = buffer_tensors(program, placed)
    users = {name: trace for trace in traces.values() for name in trace.accesses}
    for name, home in placed.items():
        if name in users:
            buffer = None if home.buffer is None else buffers[home.buffer]
            _check_layout(users[name], program.tensors[name], home, buffer)
    shared: dict[Trace, dict[str, list[str]]] = {}
    for buffer_name, names in tenants(placed).items():
        host = buffers[buffer_name]
        values = (
            names if buffer_name in placed or buffer_name not in program.tensors else [*names, buffer_name]
        )
        owners = list(
            {users[n]: None for n in values if n in users and program.tensors[n].kind is Kind.ACTIVATION}
        )
        if len(owners) > 1 or (owners and host.kind is not Kind.ACTIVATION and not owners[0].is_entry):
            fault = f"is in buffer {buffer_name!r}, which more than one function can reach. Use one for each."
            raise InvalidProgram(fault, program.tensors[names[0]])
        if owners and len(values) > 1:
            shared.setdefault(owners[0], {})[buffer_name] = values
    for trace, values_by_buffer in shared.items():
        _Overwrites(program, trace, placed, values_by_buffer).check()


def _check_declarations(program: Program, placed: dict[str, Home]) -> None:
    for name, home in placed.items():
        tensor = program.tensors[name]
        host = program.tensors.get(home.buffer or name)
        if not tensor.type.is_dense or (host and not host.type.is_dense):
            raise InvalidProgram("has declared storage, which needs whole bytes and no padding.", tensor)
        if home.buffer in placed and placed[home.buffer].buffer != home.buffer:
            raise InvalidProgram(f"is stored in {home.buffer!r}, which is itself stored elsewhere.", tensor)
    for value in program.values.values():
        if isinstance(value, View) and value.source in placed:
            raise InvalidProgram(
                f"is of {value.source!r}, which has declared storage. View its buffer.", value
            )


def _check_layout(trace: Trace, tensor: Tensor, home: Home, buffer: Tensor | None) -> None:
    accesses, type = trace.accesses[tensor.name], tensor.type
    for access in accesses:
        usable_whole = fills(type, home, buffer) if buffer else type.count == 1 and forwarded(access.site)
        if access.indices is None and not usable_whole:
            fault = f"takes {tensor.name!r} as an operand, so it must fill a buffer, with its axes in order."
            trace.fail(access.site, fault)
    kept = {entry.axis: entry.fold or type.shape[entry.axis] for entry in home.layout if entry}
    widths = [kept.get(axis, 1) for axis in range(len(type.shape))]
    options = [type.shape, *footprints(type, accesses)]
    if not any(all(width >= need for width, need in zip(widths, each, strict=True)) for each in options):
        least = min(options, key=sum)
        fault = f"keeps {widths} elements by axis, but its producers and consumers share too few loops"
        raise InvalidProgram(f"{fault}: it needs {list(least)}.", tensor, trace.function.name)


class _Overwrites:
    def __init__(
        self, program: Program, trace: Trace, placed: dict[str, Home], values_by_buffer: dict[str, list[str]]
    ) -> None:
        self.program, self.trace, self.placed, self.values_by_buffer = (
            program,
            trace,
            placed,
            values_by_buffer,
        )
        # An external tensor that the function never writes is only imported: nobody reads it afterwards.
        exported = [
            name
            for name in values_by_buffer
            if (host := program.tensors.get(name))
            and host.kind is not Kind.ACTIVATION
            and (host.kind is not Kind.EXTERNAL or any(access.writes for access in self._accesses(name)))
        ]
        self.ticks = Liveness(program, trace, exported).run()

    def check(self) -> None:
        for buffer, values in self.values_by_buffer.items():
            writes = [
                access for name in values for access in self._accesses(name) if self._moves_data(access)
            ]
            writes.sort(key=lambda access: access.site.step)
            for write in writes:
                self._check_statement(write, buffer)
            self._check_workers(buffer, values, writes)
            write_ticks = [write_tick(write.site.step) for write in writes]
            for name in values:
                for start, stop in self.ticks.get(name, ()):
                    for write in writes[bisect_left(write_ticks, start) : bisect_left(write_ticks, stop)]:
                        if write.origin != name and not self._takes_turns(write, name):
                            self._report(write, name, buffer)

    def _accesses(self, name: str) -> Sequence[Access]:
        return self.trace.accesses.get(name, ())

    def _moves_data(self, access: Access) -> bool:
        ends = forwarded(access.site)
        return access.writes and not (ends and moves_no_data(ends, self.placed))

    def _home(self, name: str) -> Home:
        return self.placed.get(name) or Home(name, all_axes(self.program.tensors[name].type))

    def _check_statement(self, write: Access, buffer: str) -> None:
        for other in write.site.accesses:
            if other.origin == write.origin or self._home(other.origin).buffer != buffer:
                continue
            pair = f"{write.label} and {other.label}"
            if other.writes:
                self.trace.fail(write.site, f"puts both {pair} in buffer {buffer!r}. Move one of them.")
            if isinstance(write.site.statement, Store) and self._address(write) != self._address(other):
                self.trace.fail(
                    write.site, f"updates buffer {buffer!r} in place, so {pair} need the same layout."
                )

    def _check_workers(self, buffer: str, values: list[str], writes: list[Access]) -> None:
        """In a parallel loop, values take turns safely only where each worker keeps to one address."""
        loops = dict.fromkeys(
            loop for write in writes for loop in filter(is_parallel, write.site.scope.loops)
        )
        names = set(values)
        for loop in loops:
            inside = [access for site in loop.walk() for access in site.accesses if access.origin in names]
            if len({access.origin for access in inside}) == 1 or trip_count(loop) == 1:
                continue
            address = self._address(inside[0])
            is_own = address is not None and all(form for form, _ in address)
            is_own = is_own and all(self._address(access) == address for access in inside)
            if not is_own:
                fault = f"is parallel, and its workers would overwrite each other's values in {buffer!r}"
                self.trace.fail(loop, f"{fault}. Index them alike, or give each its own buffer.")

    def _address(self, access: Access) -> list[tuple[Linear | None, int | None]] | None:
        """By dimension of the buffer: the subscript, and what it is folded by."""
        if access.indices is None or access.value != access.origin:
            return None
        return [
            (linear(access.indices[entry.axis], access.site), entry.fold) if entry else (Linear({}, 0), None)
            for entry in self._home(access.origin).layout
        ]

    def _takes_turns(self, write: Access, name: str) -> bool:
        """Whether `write` sweeps the buffer in step with `name`, ahead of its writes or behind its reads."""
        ticks: Ranges = self.ticks[name]
        loops = write.site.scope.loops
        carried = [covers(ticks, read_tick(loop.stop) - 1, read_tick(loop.stop)) for loop in loops]
        address = self._address(write)
        if not any(carried) or address is None or any(form is None for form, _ in address):
            return False
        loops = loops[carried.index(True) :]
        separated = {
            loop
            for form, fold in address
            if form and fold is None
            for loop in separated_loops(form.over(loops), 1)
        }
        if not all(loop in separated or trip_count(loop) == 1 for loop in loops):
            return False
        nest, step = loops[0], write.site.step
        inside = [access for access in self._accesses(name) if nest.holds(access.site)]
        behind_reads = not covers(ticks, read_tick(nest.stop), write_tick(nest.stop)) and all(
            not access.writes and access.site.step <= step and self._address(access) == address
            for access in inside
        )
        is_new = self.program.tensors[name].kind is Kind.ACTIVATION and self._accesses(name)[0] in inside
        ahead_of_writes = is_new and all(
            access.site.step > step and self._address(access) == address for access in inside if access.writes
        )
        return behind_reads or ahead_of_writes

    def _report(self, write: Access, name: str, buffer: str) -> None:
        accesses = self._accesses(name)
        steps = [access.site.step for access in accesses]
        split = bisect_right(steps, write.site.step)
        earlier, later = accesses[:split], accesses[split:]
        is_activation = self.program.tensors[name].kind is Kind.ACTIVATION
        producers = [*reversed(earlier), *(later if is_activation else ())]
        producer = next((access.site for access in producers if access.writes), None)
        # A read before the write in the text comes after it in the next iteration.
        again = [a for a in earlier if any(loop.holds(a.site) for loop in write.site.scope.loops)]
        reader = next((access.site for access in (*later, *again) if access.reads), None)
        self.trace.fail(
            write.site,
            f"overwrites {name!r} in buffer {buffer!r} with {write.label}. {name!r} is produced by "
            f"{_who(producer)} and still to be read by {_who(reader)}. Give one of the two another buffer.",
        )


def _who(site: Site | None) -> str:
    return describe(site.statement) if site else "the caller"
