"""Finds the operators that only copy rows, and the plan that a layout with such copies stands for.

A plan may put a slice on its source, and the parts of a concatenation in their destination. The operator
then copies each byte onto itself, which every kernel library survives.
"""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from memplan.runtimes.splitting.copies import Copy, plan_with_copies
from memplan.runtimes.tflite.arena.greedy import Layout
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.labels import labelled
from memplan.runtimes.tflite.lowering import to_problem, to_program
from memplan.solver.model.plan import Plan

COPIED_TYPES = ("int8", "int16", "float32")


def layout_as_plan(model: Model, profile: Profile, layout: Layout) -> Plan:
    """Return the unverified plan that a layout stands for."""
    problem = labelled(to_problem(to_program(model, profile, layout=layout)), model)
    return plan_with_copies(problem, layout.offsets, layout.sizes, row_copies(model))


def row_copies(model: Model) -> list[Copy]:
    """List the main subgraph's copies of whole rows, in the order they run."""
    return [copy for operator in model.subgraphs[0].operators for copy in _copies(model, operator)]


def integers(model: Model, tensor: Tensor | None) -> list[int] | None:
    """Return the values of a main subgraph's constant of 32-bit integers, or None if it is not one."""
    if tensor is None or not tensor.is_constant or tensor.type != "int32":
        return None
    data = model.flat.buffers[model.flat.subgraphs[0].tensors[tensor.index].buffer].data
    return list(np.frombuffer(data, "<i4").tolist()) if len(data) == tensor.size else None


def _copies(model: Model, operator: Operator) -> Iterator[Copy]:
    if operator.kind not in ("GATHER", "SLICE", "CONCATENATION") or len(operator.outputs) != 1:
        return
    output, options = operator.outputs[0], operator.flat.builtinOptions
    sources = operator.given_inputs if operator.kind == "CONCATENATION" else operator.given_inputs[:1]
    if not all(_have_like_rows(model, source, output) for source in sources):
        return
    if isinstance(options, schema.ConcatenationOptionsT):
        starts = list(accumulate((source.size for source in sources), initial=0))
        if options.axis == 1 and not options.fusedActivationFunction and starts[-1] == output.size:
            yield from (
                Copy(s.name, 0, output.name, at, s.size) for s, at in zip(sources, starts, strict=False)
            )
        return
    first = _first_row(model, operator)
    if first is not None and first + output.shape[1] <= sources[0].shape[1]:
        start = first * math.prod(output.shape[2:]) * output.width
        yield Copy(sources[0].name, start, output.name, 0, output.size)


def _have_like_rows(model: Model, source: Tensor, output: Tensor) -> bool:
    """Tell whether a row of one image is a row of the other, byte for byte."""
    forms = []
    for tensor in source, output:
        if not tensor.in_head or len(tensor.shape) != 4 or tensor.shape[0] != 1:
            return False
        given = model.flat.subgraphs[0].tensors[tensor.index].quantization
        quantisation = (
            [np.ravel(given.scale).tolist(), np.ravel(given.zeroPoint).tolist()] if tensor.scales else []
        )
        forms.append((tensor.type, tensor.shape[2:], quantisation))
    return forms[0] == forms[1] and output.type in COPIED_TYPES


def _first_row(model: Model, operator: Operator) -> int | None:
    """Return the row at which a GATHER or SLICE starts, if it takes consecutive whole rows."""
    output, options = operator.outputs[0], operator.flat.builtinOptions
    match operator.kind, [integers(model, tensor) for tensor in operator.inputs[1:]]:
        case "GATHER", [[int(first), *_] as rows] if isinstance(options, schema.GatherOptionsT):
            is_range = rows == list(range(first, first + output.shape[1]))
            return first if is_range and first >= 0 and (options.axis, options.batchDims) == (1, 0) else None
        case "SLICE", [[0, int(first), 0, 0], [-1, int(count), -1, -1]]:
            return first if count == output.shape[1] and first >= 0 else None
    return None
