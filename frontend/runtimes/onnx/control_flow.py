"""The shapes inside and after If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from memplan.runtimes.onnx.dimensions import axis_name, checked
from memplan.runtimes.onnx.graph import Graph, Partial, Tensor, describe
from memplan.runtimes.onnx.sizes import Dimension, Shape, Varying, combine, least, most, up_to
from memplan.solver.model.errors import InvalidInput

if TYPE_CHECKING:
    from memplan.runtimes.onnx.inference import Scope

OPERATORS = ("If", "Loop", "Scan")


def infer(scope: Scope, node: onnx.NodeProto, version: int) -> tuple[list[Tensor], list[Graph]]:
    """The node's outputs, omitted ones aside, and the bodies that can run."""
    if node.op_type == "Scan" and version < 9:
        raise InvalidInput(f"{describe(node)} is of operator set 8. Convert the model to set 9 or later.")
    outputs, bodies = {"If": _if, "Loop": _loop, "Scan": _scan}[node.op_type](scope, node)
    return [checked(tensor) for name, tensor in zip(node.output, outputs, strict=True) if name], bodies


def _if(scope: Scope, node: onnx.NodeProto) -> tuple[list[Tensor], list[Graph]]:
    _require(node, len(node.input) == 1, "needs one input")
    condition = _scalar(scope.find(node.input[0], describe(node)))
    # Exporters test shapes with If, and the branch not taken may make no sense for these shapes.
    branches = ["then_branch", "else_branch"]
    bodies = []
    for branch in branches if condition is None else [branches[not condition]]:
        inner = scope.body(node, branch)
        matches = not inner.graph.input and len(inner.graph.output) == len(node.output)
        _require(node, matches, f"does not match the inputs and outputs of its {branch}")
        bodies.append(inner.infer([], []))
    outputs = [
        _either(node, scope.name(name), bodies[0].outputs[index], bodies[-1].outputs[index])
        for index, name in enumerate(node.output)
    ]
    return outputs, bodies


def _either(node: onnx.NodeProto, name: str, first: Tensor, second: Tensor) -> Tensor:
    """A tensor with room for whichever of the two is computed."""
    _require(node, first.element_type == second.element_type, "has branches of different types")
    shape: Shape | None = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(
            a if a == b else up_to(axis_name(name, axis), max(most(a), most(b)))
            for axis, (a, b) in enumerate(zip(first.shape, second.shape, strict=True))
        )
    value = first.value if first is second else None
    return Tensor(name, first.element_type, shape, max(first.elements, second.elements), value=value)


def _loop(scope: Scope, node: onnx.NodeProto) -> tuple[list[Tensor], list[Graph]]:
    _require(node, len(node.input) >= 2, "needs a trip count and a condition, which may be empty names")
    limit, condition = (scope.find(name, describe(node)) if name else None for name in node.input[:2])
    initial = [scope.find(name, describe(node)) for name in node.input[2:]]
    counter = Tensor.shaped("", onnx.TensorProto.INT64, ())
    going = Tensor.shaped("", onnx.TensorProto.BOOL, ())
    going.value = None if condition is None else np.array(True)  # or else the body would not run
    body = _iterate(scope, node, [counter, going], initial, [], first_carried_output=1)

    trips: Dimension | None = None if limit is None else _scalar(limit)
    if (
        limit
        and limit.value is not None
        and limit.value.size == 1
        and isinstance(limit.value.item(), Varying)
    ):
        trips = combine(np.maximum, limit.value.item(), 0)
    if trips is not None:
        trips = max(trips, 0) if isinstance(trips, int) else trips
        if condition is not None and not (_scalar(condition) and _scalar(body.outputs[0])):
            trips = up_to(axis_name(scope.name(node.output[-1]), 0), most(trips))  # It may stop early.
    outputs = _final_values(scope, node, body.inputs[2:])
    for name, part in zip(node.output[len(initial) :], body.outputs[1 + len(initial) :], strict=True):
        outputs.append(_stacked(scope, node, name, part, trips, axis=0))
    return outputs, [body]


def _scan(scope: Scope, node: onnx.NodeProto) -> tuple[list[Tensor], list[Graph]]:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    scanned = attributes["num_scan_inputs"].i if "num_scan_inputs" in attributes else 0
    _require(node, 0 < scanned <= len(node.input), "has a wrong num_scan_inputs")
    inputs = [scope.find(name, describe(node)) for name in node.input]
    states = len(inputs) - scanned

    def axes(name: str, count: int) -> Sequence[int]:
        listed = attributes[name].ints if name in attributes else [0] * count
        _require(node, len(listed) == count, f"has a wrong number of {name}")
        return listed

    slices, lengths = [], []
    for tensor, axis in zip(inputs[states:], axes("scan_input_axes", scanned), strict=True):
        shape = list(_shape(node, tensor))
        _require(node, -len(shape) <= axis < len(shape), f"scans an axis that {tensor.name!r} lacks")
        lengths.append(shape.pop(axis))
        slices.append(Tensor.shaped("", tensor.element_type, tuple(shape)))
    body = _iterate(scope, node, [], inputs[:states], slices, first_carried_output=0)
    outputs = _final_values(scope, node, body.inputs[:states])
    output_axes = axes("scan_output_axes", len(node.output) - states)
    for name, part, axis in zip(node.output[states:], body.outputs[states:], output_axes, strict=True):
        outputs.append(_stacked(scope, node, name, part, max(lengths, key=most), axis))
    return outputs, [body]


def _iterate(
    scope: Scope,
    node: onnx.NodeProto,
    leading: Sequence[Tensor],
    initial: Sequence[Tensor],
    trailing: Sequence[Tensor],
    first_carried_output: int,
) -> Graph:
    """Infer a loop's body, again with bounds for any carried value that an iteration reshapes."""
    carried = [Tensor.shaped("", tensor.element_type, _shape(node, tensor)) for tensor in initial]
    while True:
        inner = scope.body(node, "body")
        formals, actuals = inner.graph.input, [*leading, *carried, *trailing]
        matches = len(formals) == len(actuals) and len(node.output) >= len(carried)
        matches = matches and 0 < len(node.output) == len(inner.graph.output) - first_carried_output
        _require(node, matches, "does not match the inputs and outputs of its body")
        named = [replace(a, name=inner.name(formal.name)) for formal, a in zip(formals, actuals, strict=True)]
        body = inner.infer(named, formals)
        steps = zip(formals[len(leading) :], named[len(leading) :], strict=True)
        widened = [
            _carry(inner, node, formal.name, before, after)
            for _, (formal, before), after in zip(
                carried, steps, body.outputs[first_carried_output:], strict=False
            )
        ]
        if [tensor.shape for tensor in widened] == [tensor.shape for tensor in carried]:
            return body
        carried = widened


def _carry(inner: Scope, node: onnx.NodeProto, formal: str, before: Tensor, after: Tensor) -> Tensor:
    """A carried value with room for what enters an iteration and for what leaves it."""
    old, new = _shape(node, before), _shape(node, after)
    same_kind = before.element_type == after.element_type and len(old) == len(new)
    _require(node, same_kind, f"changes the type or rank of {before.name!r} between iterations")
    shape = list(old)
    for axis, sizes in enumerate(zip(old, new, strict=True)):
        if sizes[0] != sizes[1]:
            reason = f"{describe(node)} changes it between iterations"
            shape[axis] = bound = inner.dimensions.bound(before.name, axis, inner.declared(formal), reason)
            # What derives from the bound may pass it, but the run has promised to stop before then.
            certain = [least(s) if isinstance(s, Varying) and s.from_data else most(s) for s in sizes]
            if (needed := max(certain)) > most(bound):
                raise InvalidInput(
                    f"axis {axis} of tensor {before.name!r} can reach {needed}, which is past its bound. "
                    "Raise its --dim value."
                )
    return Tensor.shaped("", before.element_type, tuple(shape))


def _final_values(scope: Scope, node: onnx.NodeProto, carried: Sequence[Tensor]) -> list[Tensor]:
    return [
        replace(tensor, name=scope.name(name)) for name, tensor in zip(node.output, carried, strict=False)
    ]


def _stacked(
    scope: Scope, node: onnx.NodeProto, name: str, part: Tensor, length: Dimension | None, axis: int
) -> Tensor:
    """The output that collects `part` from every iteration."""
    shape: list[Dimension | None] = list(_shape(node, part))
    _require(node, -len(shape) - 1 <= axis <= len(shape), f"stacks {part.name!r} on an axis that it lacks")
    shape.insert(axis % (len(shape) + 1), length)
    if not name:
        return part
    stacked = Partial(part.element_type, shape)
    return scope.dimensions.settle(scope.name(name), stacked, scope.declared(name), describe(node))


def _scalar(tensor: Tensor) -> int | None:
    value = tensor.value
    return int(value.item()) if value is not None and value.size == 1 and value.dtype.kind in "biu" else None


def _shape(node: onnx.NodeProto, tensor: Tensor) -> Shape:
    if tensor.shape is None:
        raise InvalidInput(
            f"{describe(node)} needs the rank of {tensor.name!r}, on which the branches of an If disagree. "
            "Reshape it in the model."
        )
    return tensor.shape


def _require(node: onnx.NodeProto, holds: bool, fault: str) -> None:
    if not holds:
        raise InvalidInput(f"{describe(node)} {fault}. Correct the model or export it again.")
