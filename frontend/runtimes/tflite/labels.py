"""Names a problem's steps after a model's operators, and groups its buffers, for reports and plots."""

from memplan.runtimes.tflite.file.model import Model
from memplan.solver.model.problem import Problem


def labelled(problem: Problem, model: Model) -> Problem:
    """Return the problem of `model` with each step named like `3 CONV_2D`, and each buffer in a group."""
    starts = dict(zip(problem.names, problem.columns.start.tolist(), strict=True))
    labels, step_names = model.operator_labels, {}
    groups: dict[str, str] = {}
    for subgraph in model.subgraphs:
        groups |= {tensor.name: "inputs" for tensor in subgraph.inputs}
        step = None
        for operator in subgraph.operators:
            groups |= {tensor.name: _scope(tensor.name) or operator.kind for tensor in operator.outputs}
            # An operator that writes no buffer of its own is one step after the operator before it.
            born = [starts[tensor.name] for tensor in operator.outputs if tensor.name in starts]
            step = born[0] if born else None if step is None else step + 1
            if step is not None:
                step_names[step] = labels[operator]
            if operator.callees:
                step = None
    others = ("scratch" if " scratch#" in name else "unused" for name in problem.names)
    return problem.replace(groups=list(map(groups.get, problem.names, others)), step_names=step_names)


def _scope(name: str) -> str:
    """Return the layer that a tensor's name tells of. Fused operators' names follow it, after a `;`."""
    return name.partition(";")[0].rpartition("/")[0]
