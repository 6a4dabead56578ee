"""Finds the operators that only copy rows, and the plan that a layout with such copies stands for.

A plan may put a slice on its source, and the parts of a concatenation in their destination. The operator
then copies each byte onto itself, which every kernel library survives.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from memplan.runtimes.splitting.copies import Copy, plan_with_copies
from memplan.runtimes.tflite.arena.greedy import Layout
from memplan.runtimes.tflite.file.flatbuffer import Flat, schema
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
    if operator.kind not in ("GATHER", "STRIDED_SLICE", "CONCATENATION") or len(operator.outputs) != 1:
        return
    output, options, sources = operator.outputs[0], operator.flat.builtinOptions, operator.given_inputs
    if operator.kind == "CONCATENATION" and isinstance(options, schema.ConcatenationOptionsT):
        starts = list(accumulate((source.size for source in sources), initial=0))
        are_alike = all(_have_like_rows(model, source, output, options.axis) for source in sources)
        if are_alike and not options.fusedActivationFunction and starts[-1] == output.size:
            yield from (
                Copy(s.name, 0, output.name, at, s.size) for s, at in zip(sources, starts, strict=False)
            )
    elif sources and (taken := _rows_taken(model, operator)):
        axis, first, stop = taken
        if _have_like_rows(model, sources[0], output, axis) and (
            0 <= first < stop == first + output.shape[axis] <= sources[0].shape[axis]
        ):
            yield Copy(sources[0].name, first * output.size // (stop - first), output.name, 0, output.size)


def _have_like_rows(model: Model, source: Tensor, output: Tensor, axis: int) -> bool:
    """Tell whether both are rows along the axis, one after another, that mean the same byte for byte."""
    forms = []
    for tensor in source, output:
        if not tensor.in_head or not 0 < axis < len(tensor.shape) - 1 or set(tensor.shape[:axis]) != {1}:
            return False
        given = model.flat.subgraphs[0].tensors[tensor.index].quantization
        quantisation = (
            [np.ravel(given.scale).tolist(), np.ravel(given.zeroPoint).tolist()] if tensor.scales else []
        )
        forms.append((tensor.type, tensor.shape[axis + 1 :], quantisation))
    return forms[0] == forms[1] and output.type in COPIED_TYPES


def _rows_taken(model: Model, operator: Operator) -> tuple[int, int, int] | None:
    """Return the axis and the range of a GATHER or STRIDED_SLICE, if it takes consecutive whole rows."""
    options = operator.flat.builtinOptions
    match operator.kind, [integers(model, tensor) for tensor in operator.inputs[1:]]:
        case "GATHER", [[int(first), *_] as rows] if isinstance(options, schema.GatherOptionsT):
            if rows == list(range(first, first + len(rows))) and not options.batchDims:
                return options.axis, first, first + len(rows)
        case "STRIDED_SLICE", [list(begin), list(end), list(strides)] if options is not None:
            rank = len(operator.outputs[0].shape)
            for axis in range(rank if len(begin) == len(end) == rank and strides == [1] * rank else 0):
                if vars(options) == vars(whole_but_for(axis, rank)):
                    return axis, begin[axis], end[axis]
    return None


def whole_but_for(axis: int, rank: int) -> Flat:
    """Return the options with which a STRIDED_SLICE takes all of every other axis."""
    others = 2**rank - 1 - 2**axis
    return schema.StridedSliceOptionsT(beginMask=others, endMask=others)
