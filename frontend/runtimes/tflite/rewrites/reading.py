"""Works out whether an operator can run on a few rows at a time, and which rows it then reads."""

from memplan.runtimes.splitting.graph import Window
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor
from memplan.runtimes.tflite.kernels.windows import Axis, window_axes
from memplan.runtimes.tflite.rewrites.operators import height, row_axis
from memplan.runtimes.tflite.self_copies import COPIED_TYPES, integers

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
# SOFTMAX is missing because ESP-NN sizes its scratch buffer by the height, which a stripe would shrink.
_ELEMENTWISE = (
    "ABS ADD DEQUANTIZE DIV ELU EXP HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MINIMUM MUL NEG PRELU QUANTIZE "
    "RELU RELU6 RSQRT SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"
)
# The kernels hold a scale's inverse as a float or in ten bits. These are exact, so every row rounds alike.
_EXACT_SCALES = (2, 4, 8, 16, 32)


def has_rows(model: Model, tensor: Tensor) -> bool:
    """Tell whether a tensor can be cut. LiteRT could resize one of open height, and stripes would not."""
    signature = model.flat.subgraphs[0].tensors[tensor.index].shapeSignature
    is_fixed = signature is None or min(signature[1:], default=1) > 0
    is_copyable = tensor.type in COPIED_TYPES and tensor.scales <= 1
    return tensor.in_head and height(tensor) > 1 and is_copyable and is_fixed


def reading(model: Model, operator: Operator) -> tuple[list[Tensor], Window] | None:
    """Return the inputs that the operator reads row by row, and how. None means that it does not."""
    inputs, options = operator.given_inputs, operator.flat.builtinOptions
    if not operator.is_builtin or not inputs or len(operator.outputs) != 1:
        return None
    output = operator.outputs[0]
    if not has_rows(model, output) or any(tensor.is_variable for tensor in inputs):
        return None
    is_joining = isinstance(options, schema.ConcatenationOptionsT)
    joins_within_rows = is_joining and options.axis % len(output.shape) > row_axis(output)
    if operator.kind in _ELEMENTWISE.split() or joins_within_rows:
        # An input with one row is broadcast, so every stripe reads it whole.
        by_rows = [tensor for tensor in inputs if _spans(tensor, output)]
        are_alike = all(has_rows(model, t) and height(t) == height(output) for t in by_rows)
        return (by_rows, Window(height(output))) if by_rows and are_alike else None
    varying = [tensor for tensor in inputs if not tensor.is_constant]
    position = 2 if operator.kind == "TRANSPOSE_CONV" else 0
    if not varying or varying != inputs[position : position + 1] or not has_rows(model, varying[0]):
        return None
    window = _window(model, operator, varying[0], output)
    return (varying, window) if window else None


def _spans(operand: Tensor, output: Tensor) -> bool:
    """Tell whether an operand has more than one of the output's rows. Shapes line up at their ends."""
    axis = row_axis(output) - len(output.shape)
    return operand.shape[axis : axis + 1] not in ((), (1,))


def _window(model: Model, operator: Operator, source: Tensor, output: Tensor) -> Window | None:
    row_for_row = Window(height(source)) if height(source) == height(output) else None
    if operator.kind in ("RESHAPE", "EXPAND_DIMS"):
        return row_for_row if source.size == output.size else None
    if (len(source.shape), row_axis(source)) != (len(output.shape), row_axis(output)):
        return None
    if "CONV" in operator.kind and operator.weights and source.type == "float32" != operator.weights.type:
        return None  # LiteRT quantises the input of such a layer by its range, which a stripe changes.
    match operator.kind:
        case "SLICE" | "STRIDED_SLICE":
            return row_for_row if _slices_within_rows(model, operator, source) else None
        case "PAD" | "PADV2":
            return _padding_window(integers(model, operator.weights), source, output)
        case "RESIZE_NEAREST_NEIGHBOR" | "RESIZE_BILINEAR":
            return _enlarging_window(model, operator, source, output)
        case "TRANSPOSE_CONV":
            return _transposed_window(operator, source, output)
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            return _sliding_window(operator, source, output)
    return None


def _slices_within_rows(model: Model, operator: Operator, source: Tensor) -> bool:
    """Tell whether a slice that keeps the number of rows also keeps their order."""
    bounds = [integers(model, tensor) or [] for tensor in operator.inputs[1:]]
    if {len(each) for each in bounds} != {len(source.shape)}:
        return False
    options = operator.flat.builtinOptions
    if operator.kind == "SLICE" or not isinstance(options, schema.StridedSliceOptionsT):
        return operator.kind == "SLICE" and len(bounds) == 2
    is_plain = not (options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask or options.offset)
    return is_plain and len(bounds) == 3 and bounds[2][row_axis(source)] == 1


def _padding_window(pads: list[int] | None, source: Tensor, output: Tensor) -> Window | None:
    if not pads or len(pads) != 2 * len(source.shape) or min(pads) < 0:
        return None
    top, bottom = pads[2 * row_axis(source) :][:2]
    return Window(height(source), top=top) if top + height(source) + bottom == height(output) else None


def _enlarging_window(model: Model, operator: Operator, source: Tensor, output: Tensor) -> Window | None:
    options, scale = operator.flat.builtinOptions, height(output) / height(source)
    is_image = len(source.shape) == 4 and row_axis(source) == 1
    if not is_image or integers(model, operator.weights) != list(output.shape[1:3]):
        return None
    if scale not in _EXACT_SCALES or getattr(options, "alignCorners", True):
        return None
    window = Window(height(source), pads_itself=True, scale=int(scale))
    if operator.kind == "RESIZE_NEAREST_NEIGHBOR":
        return window
    # Each row is a blend of the two input rows around it.
    if options.halfPixelCenters:
        return window._replace(extent=window.scale + 1, top=window.scale // 2)
    return window._replace(extent=window.scale)


def _transposed_window(operator: Operator, source: Tensor, output: Tensor) -> Window | None:
    """Only a filter as high as its stride is split. Each output row then comes from one input row."""
    filters, scale = operator.weights, getattr(operator.flat.builtinOptions, "strideH", 0)
    if not filters or len(filters.shape) != 4 or len(source.shape) != 4 or row_axis(source) != 1:
        return None
    fits = filters.shape[1] == scale and height(output) == scale * height(source)
    return Window(height(source), pads_itself=True, scale=scale) if fits else None


def _sliding_window(operator: Operator, source: Tensor, output: Tensor) -> Window | None:
    filters, axes = operator.weights, window_axes(operator, source, output)
    if not axes or (row_axis(source) == 2 and axes[0].taps > 1):
        return None
    is_1xn = axes[0].taps == 1 < axes[1].taps and source.type == "int8" and filters is not None
    has_one_channel = operator.kind == "DEPTHWISE_CONV_2D" and source.shape[3] == 1
    if is_1xn and (axes[1].stride > 1 or has_one_channel):
        return None  # A stripe of one row would select Helium's 1xN kernel, which can be wrong here.
    rows, _ = rows_and_columns(operator)
    is_same = operator.flat.builtinOptions.padding == schema.Padding.SAME and rows.extent > 1
    return Window(rows.inputs, rows.extent, rows.stride, rows.padding, pads_itself=is_same)


def rows_and_columns(operator: Operator) -> tuple[Axis, Axis]:
    """Return the axis of a convolution or pool that stripes cut, and the other one."""
    source = operator.given_inputs[0]
    axes = window_axes(operator, source, operator.outputs[0])
    assert axes is not None
    return axes if row_axis(source) == 1 else (axes[1], axes[0])
