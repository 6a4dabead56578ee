"""Puts a planned model's heads, kernel profile and verification into rows of text, by label."""

from memplan.common.text import counted
from memplan.runtimes.tflite.checking import Verification
from memplan.runtimes.tflite.kernels.profile import BUILT_IN, load_profile
from memplan.runtimes.tflite.planning import PlannedModel
from memplan.solver.model.units import format_bytes

_OWN_PROFILE = "correct only with the kernels that this profile describes"


def planned_rows(planned: PlannedModel, kernels: str) -> dict[str, str]:
    """Describe a model that was planned with the profile `kernels`."""
    rows = head_rows(planned.head, planned.stock_head)
    if planned.savings:
        rows["Saved by"] = "\n".join(f"{by}: {format_bytes(size)}" for by, size in planned.savings.items())
    rows |= profile_rows(kernels, needed=planned.kernels)
    if planned.io_cost:
        rows["Inputs, outputs"] = (
            f"keeping them intact and apart as stock does costs {format_bytes(planned.io_cost)}\n"
            "--reuse-io gives that up"
        )
    if planned.head == planned.stock_head:
        fate = "is unchanged" if planned.unchanged else "loses the plan that it held"
        rows["Model"] = f"no plan saves anything, so the model {fate}"
    return rows


def head_rows(head: int, stock: int) -> dict[str, str]:
    return {"Stock head": format_bytes(stock), "Planned head": _against_stock(head, stock)}


def profile_rows(given: str, needed: str | None = None) -> dict[str, str]:
    """Say which kernels the plan is right for. It may have `needed` less than the `given` profile allows."""
    needed = needed or given
    warning = load_profile(needed).description if needed in BUILT_IN else _OWN_PROFILE
    has_reference_scratch = given in BUILT_IN and load_profile(given).scratch == load_profile("any").scratch
    scratch = "the reference kernels'" if has_reference_scratch else "your profile's"
    return {
        "Kernel profile": f"{needed}: {warning}",
        "Note": "The head is the non-persistent part of the arena: the tail comes on top.\n"
        f"It is worked out with {scratch} scratch sizes.",
    }


def verification_rows(verification: Verification) -> dict[str, str]:
    stock, planned = verification.stock, verification.planned
    verdict = (
        f"the same outputs in tflite-micro, bit for bit, over {len(planned.outputs)} invocations\n"
        f"and the same values in {counted(verification.tensors, 'tensor')} along the way"
    )
    if not verification.tensors_vary:
        verdict += "\nweak evidence: they were also the same for every random input"
    return {
        "Verified": verdict,
        "Measured head": f"{format_bytes(planned.head)}; stock {format_bytes(stock.head)}",
        "Smallest arena": (
            f"{_against_stock(planned.smallest_arena, stock.smallest_arena)}\n"
            f"head and tail on this host; stock {format_bytes(stock.smallest_arena)}"
        ),
    }


def _against_stock(size: int, stock: int) -> str:
    if size == stock:
        return f"{format_bytes(size)}, the same as stock"
    change = f"{abs(size - stock) / stock:.1%} {'less' if size < stock else 'more'}"
    return f"{format_bytes(size)}, {change} than stock"
