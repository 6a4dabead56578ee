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
from memplan.runtimes.tflite.kernels.windows import Axis, window_axes
from memplan.runtimes.tflite.rewrites.operators import padding, slicing, with_rows
from memplan.runtimes.tflite.self_copies import COPIED_TYPES, integers

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_ELEMENTWISE = (
    "ABS ADD DEQUANTIZE DIV ELU EXP HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MINIMUM MUL NEG PRELU QUANTIZE "
    "RELU RELU6 RSQRT SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"
)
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
            heights={tensor.index: _height(tensor) for tensor in tensors},
            kept=frozenset(t.index for t in tensors if t in main.outputs or t.name in intact),
            slicing={t.index: self._slicing_cost(t) for t in tensors if self._has_rows(t)},
            joining=_JOINING,
            most_joined=_MOST_JOINED,
            alignment=ALIGNMENT,
        )
        return Layers(graph, self._recipes)

    def _layer(self, operator: Operator) -> Layer:
        by_rows, window = self._reading(operator) or ([], None)
        forms = [self._form(Recipe(operator), window)]
        if window and operator.kind in _CONVOLUTIONS:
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

    def _has_rows(self, tensor: Tensor) -> bool:
        """Tell whether a tensor can be cut. LiteRT could resize one of open height, and stripes would not."""
        signature = self._model.flat.subgraphs[0].tensors[tensor.index].shapeSignature
        is_fixed = signature is None or min(signature[1:], default=1) > 0
        is_copyable = tensor.type in COPIED_TYPES and tensor.scales <= 1
        return tensor.in_head and _height(tensor) > 1 and is_copyable and is_fixed

    def _reading(self, operator: Operator) -> tuple[list[Tensor], Window] | None:
        """Return the inputs that the operator reads row by row, and how. None means that it does not."""
        inputs, options = operator.given_inputs, operator.flat.builtinOptions
        if not operator.is_builtin or not inputs or len(operator.outputs) != 1:
            return None
        output = operator.outputs[0]
        if not self._has_rows(output) or any(tensor.is_variable for tensor in inputs):
            return None
        joins_within_rows = isinstance(options, schema.ConcatenationOptionsT) and options.axis % 4 > 1
        if operator.kind in _ELEMENTWISE.split() or joins_within_rows:
            # An input with one row is broadcast, so every stripe reads it whole.
            by_rows = [tensor for tensor in inputs if tensor.shape[-3:-2] not in ((), (1,))]
            are_alike = all(self._has_rows(t) and _height(t) == _height(output) for t in by_rows)
            return (by_rows, Window(_height(output))) if by_rows and are_alike else None
        if not self._has_rows(inputs[0]) or not all(tensor.is_constant for tensor in inputs[1:]):
            return None
        window = self._padding_window(operator) or self._sliding_window(operator)
        return (inputs[:1], window) if window else None

    def _padding_window(self, operator: Operator) -> Window | None:
        pads = integers(self._model, operator.weights) if operator.kind in ("PAD", "PADV2") else None
        height = _height(operator.given_inputs[0])
        if (
            not pads
            or len(pads) != 8
            or min(pads) < 0
            or height + sum(pads[2:4]) != _height(operator.outputs[0])
        ):
            return None
        return Window(height, top=pads[2])

    def _sliding_window(self, operator: Operator) -> Window | None:
        source, filters = operator.given_inputs[0], operator.weights
        axes = window_axes(operator, source, operator.outputs[0])
        if operator.kind not in (*_CONVOLUTIONS, *_POOLS) or not axes:
            return None
        if filters and source.type == "float32" != filters.type:
            return None  # LiteRT quantises the input of such a layer by its range, which a stripe changes.
        rows, columns = axes
        is_1xn = rows.taps == 1 < columns.taps and source.type == "int8" and filters is not None
        if is_1xn and (columns.stride > 1 or source.shape[3] == 1):
            return None  # A stripe of one row would select Helium's 1xN kernel, which can be wrong here.
        is_same = operator.flat.builtinOptions.padding == schema.Padding.SAME and _extent(rows) > 1
        return Window(rows.inputs, _extent(rows), rows.stride, rows.padding, pads_itself=is_same)

    def _other_forms(self, operator: Operator, window: Window, given: Form) -> list[Form]:
        rows, columns = window_axes(operator, operator.given_inputs[0], operator.outputs[0]) or (Axis(0),) * 2
        if window.pads_itself:
            total = max(0, (columns.outputs - 1) * columns.stride + _extent(columns) - columns.inputs)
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
        if recipe.columns and window:
            source, made = operator.given_inputs[0], _height(operator.outputs[0])
            below = max(0, (made - 1) * window.stride + window.extent - window.top - window.height)
            pad = padding(self._editor, source, (window.top, below), recipe.columns)
            operator = replace(operator, inputs=(pad.outputs[0], *operator.inputs[1:]))
        form = Form(
            self._cost([pad, operator] if pad else [operator]),
            window,
            scratch=self._scratch_by_rows(operator, window),
            slack=self._slack(operator),
            padded_row=pad.outputs[0].size // _height(pad.outputs[0]) if pad else None,
            pads_in_place=pad is not None and self._slack(pad) is not None,
        )
        self._recipes[form] = recipe
        return form

    def _scratch_by_rows(self, operator: Operator, window: Window | None) -> list[tuple[int, int]]:
        """Sample an operator's scratch at several heights, for some kernels copy their whole input there."""
        if not window or operator.kind not in _CONVOLUTIONS:
            return [(1, self._scratch(operator))]
        height = _height(operator.outputs[0])
        heights = [3**power for power in range(height.bit_length()) if 3**power < height]
        samples = [(rows, self._scratch(_stripe_of(operator, window, rows))) for rows in heights]
        samples.append((height, self._scratch(operator)))
        return samples if len({size for _, size in samples}) > 1 else samples[-1:]

    def _scratch(self, operator: Operator) -> int:
        return max(sum(profile.scratch_sizes(operator)) for profile in self._profiles)

    def _slack(self, operator: Operator) -> int | None:
        if self._profile.in_place_inputs(operator) or self._profile.viewed_input(operator):
            return 0
        if overlap := self._profile.overlap(operator):
            return overlap[1] - max(0, operator.outputs[0].size - overlap[0].size)
        return None

    def _cost(self, operators: list[Operator]) -> Cost:
        """Return the cost of operators that run one after another, by the rows of the last."""
        profile = self._profile if self._profile.library else self._profiles[-1]
        kept = [profile.persistent(operator) or Persistent() for operator in operators]
        tail = sum(_OPERATOR_TAIL + sum(map(aligned, (*each.init, *each.prepare))) for each in kept)
        per_call = sum(instructions_per_call(operator, profile) for operator in operators)
        total = sum(instructions(operator, profile) for operator in operators)
        rows = _height(operators[-1].outputs[0]) if operators[-1].outputs else 1
        return Cost(tail, per_call, (total - per_call) / rows)

    def _slicing_cost(self, tensor: Tensor) -> Cost:
        return self._cost([slicing(self._editor, tensor, 0, with_rows(self._editor, tensor, 0, 1))])


def _stripe_of(operator: Operator, window: Window, rows: int) -> Operator:
    """Return a sample of a convolution that writes only so many rows."""
    read = rows * window.stride if window.pads_itself else (rows - 1) * window.stride + window.extent
    source, output = (
        replace(tensor, shape=(1, height, *tensor.shape[2:]))
        for tensor, height in ((operator.given_inputs[0], read), (operator.outputs[0], rows))
    )
    return replace(operator, inputs=(source, *operator.inputs[1:]), outputs=(output,))


def _height(tensor: Tensor) -> int:
    return tensor.shape[1] if len(tensor.shape) == 4 and tensor.shape[0] == 1 and tensor.elements else 1


def _extent(axis: Axis) -> int:
    return (axis.taps - 1) * axis.dilation + 1


def _numbers(tensors: list[Tensor]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(tensor.index for tensor in tensors if tensor.in_head))
