"""Plans the tensors of ONNX models, for code generators and custom runtimes."""

from memplan.common.extras import needs_extra

with needs_extra("onnx"):
    import onnx  # noqa: F401

from memplan.runtimes.onnx.checking import read_plan
from memplan.runtimes.onnx.planning import PlannedModel, plan_model, read_problem

__all__ = ["PlannedModel", "plan_model", "read_plan", "read_problem"]
