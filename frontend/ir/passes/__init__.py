"""Passes: each is a function from a verified program to one that computes the same."""

from collections.abc import Callable
from typing import TypeAlias

from memplan.ir.passes.concatenations_to_views import concatenations_to_views
from memplan.ir.passes.contract_arrays import contract_arrays
from memplan.ir.passes.inline_lets import inline_lets
from memplan.ir.passes.lift_allocations import lift_allocations
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.passes.remove_dead_code import remove_dead_code
from memplan.ir.passes.reorder import reorder
from memplan.ir.passes.share_in_place import share_in_place
from memplan.ir.passes.slices_to_views import slices_to_views
from memplan.ir.passes.split_lifetimes import split_lifetimes
from memplan.ir.passes.tighten_lifetimes import tighten_lifetimes
from memplan.ir.program import Program

Pass: TypeAlias = Callable[[Program], Program]

DEFAULT_PASSES: tuple[Pass, ...] = (
    remove_dead_code,
    tighten_lifetimes,
    inline_lets,
    split_lifetimes,
    contract_arrays,
    concatenations_to_views,
    slices_to_views,
    share_in_place,
)

MOVE_PASSES: tuple[Pass, ...] = (remove_dead_code, inline_lets, split_lifetimes, contract_arrays)
"""These are the default with a backed pool. Tensors that were merged would have to move together."""

__all__ = [
    "DEFAULT_PASSES",
    "MOVE_PASSES",
    "Pass",
    "concatenations_to_views",
    "contract_arrays",
    "inline_lets",
    "lift_allocations",
    "propagate_storage",
    "remove_dead_code",
    "reorder",
    "share_in_place",
    "slices_to_views",
    "split_lifetimes",
    "tighten_lifetimes",
]
