"""Plans memory for ML compilers and embedded runtimes.

State a `Problem` or `read` one from a file, `solve` it, then `write` or `plot` the verified `Plan`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS = {
    "memplan.comparison": ["Comparison", "compare"],
    "memplan.inputs": ["read", "read_placements", "read_plan", "write"],
    "memplan.formats.header": ["c_header"],
    "memplan.plots": [
        "plot",
        "plot_comparison",
        "plot_moves",
        "plot_profile",
        "plot_side_by_side",
        "plot_timeline",
        "plot_trade_off",
    ],
    "memplan.reports.html": ["Report", "report"],
    "memplan.common.extras": ["MissingExtra"],
    "memplan.solver.model.buffers": ["Buffer", "Gap"],
    "memplan.solver.model.pools": ["Pool"],
    "memplan.solver.model.rules": ["InPlace", "Overlap", "View"],
    "memplan.solver.model.errors": [
        "Infeasible",
        "Interrupted",
        "InvalidInput",
        "InvalidPlan",
        "Refused",
        "Undecided",
        "Explanation",
        "BadPin",
        "Fragmentation",
        "NoReachablePool",
        "Overload",
    ],
    "memplan.solver.model.peaks": ["Peak"],
    "memplan.solver.solve": ["method_names", "solve"],
    "memplan.solver.model.plan": ["Placement", "Plan"],
    "memplan.solver.model.problem": ["Problem"],
    "memplan.solver.model.moves": ["Move", "MovePlan", "Segment"],
    "memplan.solver.moves.solve": ["solve_moves"],
    "memplan.solver.budget": ["Progress"],
    "memplan.solver.verifier.checks": ["verify"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

# Names load on first use, so that `import memplan` costs nothing.
# Type checkers see plain imports, in which `as` marks a name as exported.
if TYPE_CHECKING:
    from memplan import ir as ir
    from memplan.common.extras import MissingExtra as MissingExtra
    from memplan.comparison import Comparison as Comparison
    from memplan.comparison import compare as compare
    from memplan.formats.header import c_header as c_header
    from memplan.inputs import read as read
    from memplan.inputs import read_placements as read_placements
    from memplan.inputs import read_plan as read_plan
    from memplan.inputs import write as write
    from memplan.plots import plot as plot
    from memplan.plots import plot_comparison as plot_comparison
    from memplan.plots import plot_moves as plot_moves
    from memplan.plots import plot_profile as plot_profile
    from memplan.plots import plot_side_by_side as plot_side_by_side
    from memplan.plots import plot_timeline as plot_timeline
    from memplan.plots import plot_trade_off as plot_trade_off
    from memplan.reports.html import Report as Report
    from memplan.reports.html import report as report
    from memplan.solver.budget import Progress as Progress
    from memplan.solver.model.buffers import Buffer as Buffer
    from memplan.solver.model.buffers import Gap as Gap
    from memplan.solver.model.errors import BadPin as BadPin
    from memplan.solver.model.errors import Explanation as Explanation
    from memplan.solver.model.errors import Fragmentation as Fragmentation
    from memplan.solver.model.errors import Infeasible as Infeasible
    from memplan.solver.model.errors import Interrupted as Interrupted
    from memplan.solver.model.errors import InvalidInput as InvalidInput
    from memplan.solver.model.errors import InvalidPlan as InvalidPlan
    from memplan.solver.model.errors import NoReachablePool as NoReachablePool
    from memplan.solver.model.errors import Overload as Overload
    from memplan.solver.model.errors import Refused as Refused
    from memplan.solver.model.errors import Undecided as Undecided
    from memplan.solver.model.moves import Move as Move
    from memplan.solver.model.moves import MovePlan as MovePlan
    from memplan.solver.model.moves import Segment as Segment
    from memplan.solver.model.peaks import Peak as Peak
    from memplan.solver.model.plan import Placement as Placement
    from memplan.solver.model.plan import Plan as Plan
    from memplan.solver.model.pools import Pool as Pool
    from memplan.solver.model.problem import Problem as Problem
    from memplan.solver.model.rules import InPlace as InPlace
    from memplan.solver.model.rules import Overlap as Overlap
    from memplan.solver.model.rules import View as View
    from memplan.solver.moves.solve import solve_moves as solve_moves
    from memplan.solver.solve import method_names as method_names
    from memplan.solver.solve import solve as solve
    from memplan.solver.verifier.checks import verify as verify

    __version__: str
else:
    __all__ = sorted([*_HOMES, "ir"])

    def __getattr__(name: str) -> object:
        if name == "ir":
            return import_module("memplan.ir")
        if name == "__version__":
            return import_module("importlib.metadata").version("memplan")
        if name not in _HOMES:
            raise AttributeError(f"module 'memplan' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
