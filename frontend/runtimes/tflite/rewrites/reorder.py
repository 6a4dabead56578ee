"""Reorders a model's operators with the IR's reordering pass."""

from dataclasses import replace

from memplan import ir
from memplan.ir.passes.reorder import reorder
from memplan.runtimes.tflite.arena.compatibility import IoRules
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.lowering import function_name, to_program

# This entry lists operators by position, so it would go stale.
ORDER_METADATA = "model_control_dependencies"


def reordered(model: Model, profile: Profile, io: IoRules | None) -> Model:
    """Return the model with its operators in an order that needs less memory, or as they were."""
    if model.metadata(ORDER_METADATA) is not None:
        return model
    program = reorder(to_program(model, profile, io=io))
    bodies = {function.name: function.body for function in program.functions}
    subgraphs = []
    for index, subgraph in enumerate(model.subgraphs):
        tags = (step.tag for step in bodies[function_name(index)] if isinstance(step, ir.Instruction))
        operators = tuple(subgraph.operators[tag] for tag in tags if tag is not None)
        subgraphs.append(replace(subgraph, operators=operators))
    return model if tuple(subgraphs) == model.subgraphs else replace(model, subgraphs=tuple(subgraphs))
