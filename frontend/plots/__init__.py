"""Pictures of plans and comparisons. Each function returns a matplotlib `Figure`, and takes an `ax`."""

from memplan.plots.charts import plot_comparison, plot_profile
from memplan.plots.moves import plot_moves
from memplan.plots.packing import plot, plot_side_by_side
from memplan.plots.timeline import plot_timeline
from memplan.plots.trade_off import plot_trade_off

__all__ = [
    "plot",
    "plot_comparison",
    "plot_moves",
    "plot_profile",
    "plot_side_by_side",
    "plot_timeline",
    "plot_trade_off",
]
