"""Plans memory for ML compilers and embedded runtimes.

State a `Problem` or `read` one from a file, `solve` it, then `write` or `plot` the verified `Plan`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS = {
    "memplan.comparison": ["Comparison", "compare"],
    "memplan.inputs": ["read", "read_plan", "write"],
    "memplan.formats.header": ["c_header"],
    "memplan.plots": ["plot", "plot_comparison", "plot_side_by_side", "plot_timeline"],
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
    "memplan.solver.budget": ["Progress"],
    "memplan.solver.verifier.checks": ["verify"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "BadPin",
    "Buffer",
    "Comparison",
    "Explanation",
    "Fragmentation",
    "Gap",
    "InPlace",
    "Infeasible",
    "Interrupted",
    "InvalidInput",
    "InvalidPlan",
    "MissingExtra",
    "NoReachablePool",
    "Overlap",
    "Overload",
    "Peak",
    "Placement",
    "Plan",
    "Pool",
    "Problem",
    "Progress",
    "Refused",
    "Undecided",
    "View",
    "c_header",
    "compare",
    "ir",
    "method_names",
    "plot",
    "plot_comparison",
    "plot_side_by_side",
    "plot_timeline",
    "read",
    "read_plan",
    "solve",
    "verify",
    "write",
]

# Names load on first use, so that `import memplan` costs nothing. Type checkers see plain imports.
if TYPE_CHECKING:
    from memplan import ir
    from memplan.common.extras import MissingExtra
    from memplan.comparison import Comparison, compare
    from memplan.formats.header import c_header
    from memplan.inputs import read, read_plan, write
    from memplan.plots import plot, plot_comparison, plot_side_by_side, plot_timeline
    from memplan.solver.budget import Progress
    from memplan.solver.model.buffers import Buffer, Gap
    from memplan.solver.model.errors import (
        BadPin,
        Explanation,
        Fragmentation,
        Infeasible,
        Interrupted,
        InvalidInput,
        InvalidPlan,
        NoReachablePool,
        Overload,
        Refused,
        Undecided,
    )
    from memplan.solver.model.peaks import Peak
    from memplan.solver.model.plan import Placement, Plan
    from memplan.solver.model.pools import Pool
    from memplan.solver.model.problem import Problem
    from memplan.solver.model.rules import InPlace, Overlap, View
    from memplan.solver.solve import method_names, solve
    from memplan.solver.verifier.checks import verify

    __version__: str
else:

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
