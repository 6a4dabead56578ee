"""A memory planning algorithm for ExecuTorch's `MemoryPlanningPass`."""

from memplan.common.extras import needs_extra

with needs_extra("executorch"):
    import executorch.exir  # noqa: F401

from memplan.runtimes.executorch.planning import algorithm

__all__ = ["algorithm"]
