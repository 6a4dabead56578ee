"""Reorders statements, so that fewer bytes are live at once or, with a backed pool, fewer bytes move."""

from memplan.ir.program import Program

__all__ = ["reorder"]


def reorder(program: Program, *, io_in_workspace: bool = False, effort: float = 1) -> Program:
    """Return the program in the best order found, or the program itself if no order is better.

    `effort` scales the search for less traffic; 1 is a few seconds. Both searches leave addresses aside,
    so placement decides: solve both orders to be sure, as `ir.plan(program, reorder=True)` does.
    """
    # The searches load networkx and numba, which programs that keep their order do not need.
    if program.has_moves:
        from memplan.ir.passes.reorder.traffic import reorder_for_traffic

        return reorder_for_traffic(program, effort)
    from memplan.ir.passes.reorder.peak import reorder_for_peak

    return reorder_for_peak(program, io_in_workspace)
