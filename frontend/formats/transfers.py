"""Writes the segments and transfers of a plan with moves as C tables, for its header."""

from collections.abc import Mapping, Sequence

from memplan.solver.model.errors import MAX_STEP, MIN_STEP
from memplan.solver.model.moves import MovePlan

_TYPES = """
#include <stdint.h>

/* A buffer is at `offset` in `pool` from step `start` up to, but not including, step `stop`. */
typedef struct {{
    {signed} start, stop;
    {unsigned} offset;
    uint32_t buffer;
    uint8_t pool;
}} {prefix}_segment;

/* Before `step` runs, copy `size` bytes from `backing` to `pool`, or the other way if `is_store` is set.
 * Keep the table's order: a step's stores must be complete before its loads begin. */
typedef struct {{
    {signed} step;
    {unsigned} offset, backing_offset, size;
    uint32_t buffer;
    uint8_t pool, backing, is_store;
}} {prefix}_transfer;"""


def transfer_tables(plan: MovePlan, prefix: str, pools: Mapping[str, str], buffers: Mapping[str, str]) -> str:
    """Return the types and the tables. The two mappings give the stem of each name's macros."""
    steps = {step for segment in plan.segments for step in (segment.start, segment.stop)} - {
        MIN_STEP,
        MAX_STEP,
    }
    bits = 32 if max(map(abs, [*steps, *plan.pool_sizes.values()])) < 2**31 - 1 else 64
    open_ends = {MIN_STEP: f"INT{bits}_MIN", MAX_STEP: f"INT{bits}_MAX"}
    segments = [
        f"{open_ends.get(start, start)}, {open_ends.get(stop, stop)}, {offset}, "
        f"{buffers[name]}_ID, {pools[pool]}_ID"
        for name, start, stop, pool, offset in plan.segments
    ]
    transfers = [
        f"{move.step}, {move.offset}, {move.backing_offset}, {move.size}, {buffers[move.buffer]}_ID, "
        f"{pools[move.pool]}_ID, {pools[move.backing]}_ID, {move.kind == 'store':d}"
        for move in plan.moves
        if move.offset is not None  # A direct access is the operator's own.
    ]
    types = _TYPES.format(prefix=prefix.lower(), signed=f"int{bits}_t", unsigned=f"uint{bits}_t")
    tables = _table(prefix, "segment", segments, 5), _table(prefix, "transfer", transfers, 8)
    return "\n".join([types, *tables])


def _table(prefix: str, kind: str, rows: Sequence[str], fields: int) -> str:
    """C has no empty arrays, so a table without rows gets one of zeros, which its count leaves out."""
    body = "".join(f"    {{{row}}},\n" for row in rows or [", ".join("0" * fields)])
    name = f"{prefix.lower()}_{kind}"
    return (
        f"\n#define {prefix}_{kind.upper()}_COUNT {len(rows)}\nstatic const {name} {name}s[] = {{\n{body}}};"
    )
