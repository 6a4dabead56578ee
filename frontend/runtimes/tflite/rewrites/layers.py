"""Describes a model's operators as layers, for the choice of stripes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from memplan.runtimes.splitting.graph import Cost, Form, Graph, Layer, Window
from memplan.runtimes.tflite.file.editor import ModelEditor, with_options
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import ALIGNMENT, Model, Operator, Tensor, aligned
from memplan.runtimes.tflite.kernels.instructions import instructions, instructions_per_call
from memplan.runtimes.tflite.kernels.persistent import Persistent
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.rewrites.operators import (
    height,
    padding,
    row_axis,
    shape_with_rows,
    slicing,
    with_rows,
)
from memplan.runtimes.tflite.rewrites.reading import CONVOLUTIONS, has_rows, reading, rows_and_columns

_MOST_JOINED = 10  # TFLite Micro's CONCATENATION takes no more inputs.
_OPERATOR_TAIL = 64  # This is about what an operator's node, its options and its output take.
_JOINING = Cost(tail=_OPERATOR_TAIL + 24, per_call=860, per_row=0, per_byte=0.53)


class Recipe(NamedTuple):
    """A recipe says how to write one form of a layer."""

    operator: Operator
    """This has the form's options, and the operands of the layer as it stands."""
    columns: tuple[int, int] | None = None
    """If set, a PAD comes first, which adds this many columns on the left and on the right."""
    is_dilated: bool = False


@dataclass(frozen=True)
class Layers:
    """This is a model as a graph whose tensors are numbered as in the file."""

    graph: Graph
    recipes: dict[Form, Recipe]


def layers_of(model: Model, profiles: list[Profile], intact: frozenset[str]) -> Layers:
    """Describe the model under the first profile, with room for the scratch buffers of them all."""
    return _Describer(model, profiles).describe(intact)


class _Describer:
    def __init__(self, model: Model, profiles: list[Profile]) -> None:
        self._model, self._profiles, self._profile = model, profiles, profiles[0]
        self._editor = ModelEditor(model)  # Its operators serve only as samples to measure.
        self._recipes: dict[Form, Recipe] = {}

    def describe(self, intact: frozenset[str]) -> Layers:
        main = self._model.subgraphs[0]
        layers = [self._layer(operator) for operator in main.operators]
        used = {tensor for layer in layers for tensor in (*layer.inputs, *layer.outputs)}
        tensors = [tensor for tensor in main.tensors if tensor.index in used]
        graph = Graph(
            layers,
            sizes={tensor.index: tensor.size for tensor in tensors},
            heights={tensor.index: height(tensor) for tensor in tensors},
            kept=frozenset(t.index for t in tensors if t in main.outputs or t.name in intact),
            slicing={t.index: self._slicing_cost(t) for t in tensors if has_rows(self._model, t)},
            joining=_JOINING,
            most_joined=_MOST_JOINED,
            alignment=ALIGNMENT,
        )
        return Layers(graph, self._recipes)

    def _layer(self, operator: Operator) -> Layer:
        by_rows, window = reading(self._model, operator) or ([], None)
        forms = [self._form(Recipe(operator), window)]
        if window and operator.kind in CONVOLUTIONS:
            forms += self._other_forms(operator, window, forms[0])
        overlap, viewed = self._profile.overlap(operator), self._profile.viewed_input(operator)
        donors = self._profile.in_place_inputs(operator) or operator.given_inputs[:1]
        shares = overlap or viewed or any(form.slack is not None for form in forms)
        return Layer(
            inputs=_numbers(operator.given_inputs),
            outputs=_numbers(list(operator.outputs)),
            forms=tuple(forms),
            by_rows=_numbers(by_rows),
            donors=_numbers(donors) if shares else (),
        )

    def _other_forms(self, operator: Operator, window: Window, given: Form) -> list[Form]:
        rows, columns = rows_and_columns(operator)
        if window.pads_itself:
            total = max(0, (columns.outputs - 1) * columns.stride + columns.extent - columns.inputs)
            recipe = Recipe(
                with_options(operator, padding=schema.Padding.VALID), (total // 2, total - total // 2)
            )
            return [self._form(recipe, window._replace(pads_itself=False))]
        if operator.kind == "CONV_2D" and rows.taps == columns.taps == 1 and given.slack is None:
            # Dilation changes nothing for a 1x1 filter, but may select a kernel that tolerates an overlap.
            recipe = Recipe(with_options(operator, dilationHFactor=2, dilationWFactor=2), is_dilated=True)
            dilated = self._form(recipe, window)
            return [dilated] if dilated.slack is not None else []
        return []

    def _form(self, recipe: Recipe, window: Window | None) -> Form:
        operator, pad = recipe.operator, None
        made = height(operator.outputs[0]) if operator.outputs else 1
        if recipe.columns and window:
            source = operator.given_inputs[0]
            below = max(0, (made - 1) * window.stride + window.extent - window.top - window.height)
            pad = padding(self._editor, source, row_axis(source), (window.top, below), recipe.columns)
            operator = replace(operator, inputs=(pad.outputs[0], *operator.inputs[1:]))
        cost = self._cost([pad, operator] if pad else [operator], made)
        if pad and window:  # Neighbouring stripes both pad the rows that they share.
            again = self._cost([pad], height(pad.outputs[0])).per_row * max(window.extent - window.stride, 0)
            cost = cost._replace(per_call=cost.per_call + again, per_row=cost.per_row - again / made)
        form = Form(
            cost,
            window,
            scratch=self._scratch_by_rows(operator, window),
            slack=self._slack(operator),
            padded_row=pad.outputs[0].size // height(pad.outputs[0]) if pad else None,
            pads_in_place=pad is not None and self._slack(pad) is not None,
        )
        self._recipes[form] = recipe
        return form

    def _scratch_by_rows(self, operator: Operator, window: Window | None) -> list[tuple[int, int]]:
        """Sample an operator's scratch at several heights, for some kernels copy their whole input there."""
        if not window or operator.kind not in (*CONVOLUTIONS, "TRANSPOSE_CONV"):
            return [(1, self._scratch(operator))]
        made = height(operator.outputs[0])
        heights = [3**power for power in range(made.bit_length()) if 3**power < made]
        samples = [(rows, self._scratch(_stripe_of(operator, window, rows))) for rows in heights]
        samples.append((made, self._scratch(operator)))
        return samples if len({size for _, size in samples}) > 1 else samples[-1:]

    def _scratch(self, operator: Operator) -> int:
        return max(sum(profile.scratch_sizes(operator)) for profile in self._profiles)

    def _slack(self, operator: Operator) -> int | None:
        if self._profile.in_place_inputs(operator) or self._profile.viewed_input(operator):
            return 0
        if overlap := self._profile.overlap(operator):
            return overlap[1] - max(0, operator.outputs[0].size - overlap[0].size)
        return None

    def _cost(self, operators: list[Operator], rows: int) -> Cost:
        """Return the cost of operators that run one after another, and make so many rows."""
        profile = self._profile if self._profile.library else self._profiles[-1]
        kept = [profile.persistent(operator) or Persistent() for operator in operators]
        tail = sum(_OPERATOR_TAIL + sum(map(aligned, (*each.init, *each.prepare))) for each in kept)
        per_call = sum(instructions_per_call(operator, profile) for operator in operators)
        total = sum(instructions(operator, profile) for operator in operators)
        return Cost(tail, per_call, (total - per_call) / rows)

    def _slicing_cost(self, tensor: Tensor) -> Cost:
        row = with_rows(self._editor, tensor, 0, 1)
        return self._cost([slicing(self._editor, tensor, row_axis(tensor), 0, row)], 1)


def _stripe_of(operator: Operator, window: Window, rows: int) -> Operator:
    """Return a sample of a convolution that writes only so many rows."""
    read = rows * window.stride if window.pads_itself else (rows - 1) * window.stride + window.extent

    def cut(tensor: Tensor, count: int) -> Tensor:
        return replace(tensor, shape=shape_with_rows(tensor, count)) if tensor.in_head else tensor

    inputs = tuple(tensor and cut(tensor, -(-read // window.scale)) for tensor in operator.inputs)
    return replace(operator, inputs=inputs, outputs=(cut(operator.outputs[0], rows),))


def _numbers(tensors: list[Tensor]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(tensor.index for tensor in tensors if tensor.in_head))
