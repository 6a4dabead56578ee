"""Lists what each reference kernel keeps in the tail of the arena, on a 32-bit processor.

The sizes are those of the structures in TFLite Micro 90b983c2 (August 2026), built without compression.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from memplan.runtimes.tflite.file.model import Operator, Tensor, aligned
from memplan.runtimes.tflite.file.shapes import RESIZING_KERNELS
from memplan.runtimes.tflite.kernels.formulas import option

WORD = 4  # The size of a pointer, and of an int.
QUANTISED = ("int8", "int16")


class Persistent(NamedTuple):
    """The sizes of the buffers that a kernel takes for good, in the runtime's two passes over a model."""

    init: Sequence[int] = ()
    prepare: Sequence[int] = ()


def by_operator(table: dict[int, str]) -> dict[str, int]:
    """Turn a table that lists operators under each size into one that gives each operator's size."""
    return {kind: size for size, kinds in table.items() for kind in kinds.split()}


# Every operator that the runtime has, under the size of the record that its kernel makes first.
_RECORD_SIZES = by_operator(
    {
        0: "ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CAST "
        "CEIL COS CUMSUM DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXP EXPAND_DIMS FILL FLOOR "
        "FLOOR_DIV FLOOR_MOD GATHER GATHER_ND L2_POOL_2D LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR "
        "LOG_SOFTMAX MAXIMUM MINIMUM NEG PACK READ_VARIABLE RESHAPE RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND SHAPE SIN SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQRT "
        "SQUARE SQUEEZE TRANSPOSE UNPACK ZEROS_LIKE TFLM_DECODE SignalFftAutoScale "
        "SignalFilterBankSquareRoot",
        1: "SELECT_V2",
        4: "L2_NORMALIZATION SPACE_TO_BATCH_ND VAR_HANDLE SignalPCAN",
        8: "CALL_ONCE IF RELU6 WHILE CIRCULAR_BUFFER SignalEnergy SignalFilterBankLog SignalWindow",
        16: "BATCH_MATMUL LOGISTIC TANH",
        20: "HARD_SWISH MIRROR_PAD SignalDelay",
        24: "CONCATENATION LEAKY_RELU SignalIrfft SignalOverlapAdd",
        28: "ABS DIV PRELU RELU RSQRT SignalFramer",
        32: "AVERAGE_POOL_2D DEQUANTIZE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL MAX_POOL_2D NOT_EQUAL "
        "QUANTIZE SignalRfft",
        36: "MUL SVDF SignalFilterBank SignalStacker",
        44: "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SignalFilterBankSpectralSubtraction",
        48: "FULLY_CONNECTED",
        52: "SUB",
        56: "CONV_2D DEPTHWISE_CONV_2D PAD PADV2 SOFTMAX",
        60: "ADD",
        72: "TRANSPOSE_CONV",
        84: "STRIDED_SLICE",
        112: "SQUARED_DIFFERENCE TFLite_Detection_PostProcess",
        256: "ELU",
        688: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }
)
OPERATORS = frozenset(_RECORD_SIZES)
_INT8_RECORD_SIZES = {"ADD_N": 40, "CUMSUM": 36, "LOG_SOFTMAX": 28}
_INT16_TABLE_SIZE = 2 * 513
_EVAL_TENSOR_SIZE = 12
_DECODER_SIZE = 48  # This covers each of the three kinds of decoder.


def reference_persistent(operator: Operator) -> Persistent | None:
    """Return what the operator's reference kernel keeps, or None if the runtime has no such kernel."""
    if operator.kind not in _RECORD_SIZES:
        return None
    record = [size] if (size := _RECORD_SIZES[operator.kind]) else []
    init = _INIT_BUFFERS[operator.kind](operator) if operator.kind in _INIT_BUFFERS else []
    prepare = _PREPARE_BUFFERS[operator.kind](operator) if operator.kind in _PREPARE_BUFFERS else []
    return Persistent(record + init, _resized_shapes(operator) + prepare)


def _shape_size(tensor: Tensor) -> int:
    return WORD * (1 + len(tensor.shape))


def _resized_shapes(operator: Operator) -> list[int]:
    """Return the copy of its output's shape that a kernel makes in order to change it."""
    if operator.kind not in RESIZING_KERNELS:
        return []
    output = operator.outputs[0]
    return [_shape_size(output)] if operator.kind != "RESHAPE" or output.is_resized else []


def _channel_scales(operator: Operator) -> list[int]:
    """Return a multiplier and a shift for each output channel."""
    return [WORD * operator.outputs[0].shape[-1]] * 2


def _dense_scales(operator: Operator) -> list[int]:
    scales = operator.given_inputs[1].scales
    return [WORD * scales] * 2 if scales > 1 and operator.given_inputs[0].type != "float32" else []


def _int8_record(operator: Operator) -> list[int]:
    return [_INT8_RECORD_SIZES[operator.kind]] if operator.given_inputs[0].type == "int8" else []


def _softmax_tables(operator: Operator) -> list[int]:
    return [_INT16_TABLE_SIZE] * 2 if operator.given_inputs[0].type == "int16" else []


def _transposed_operands(operator: Operator) -> list[int]:
    """Return BATCH_MATMUL's quantisation, and a whole copy of each operand that it transposes."""
    left, right = operator.given_inputs
    sizes = [28] if left.type in QUANTISED else []
    for tensor, transposed in (left, option(operator, "adj_x")), (right, not option(operator, "adj_y")):
        if transposed:
            sizes += [_EVAL_TENSOR_SIZE, _shape_size(tensor), tensor.size]
    return sizes


def _decoders(operator: Operator) -> list[int]:
    """Return a decoder for each output. One for pruned weights may keep each channel's zero point."""
    zero_points = [output.scales for output in operator.outputs if output.scales > 1]
    return [WORD * len(operator.outputs), *[_DECODER_SIZE] * len(operator.outputs), *zero_points]


def _ring_size(samples: int) -> int:
    """Return the size of the signal library's circular buffer, which holds each sample twice."""
    return 24 + 4 * samples


def _rings(source: Tensor, samples: int) -> list[int]:
    """Return two tables of pointers, and a circular buffer for each row of `source`."""
    rows = source.elements // source.shape[-1]
    return [WORD * rows, WORD * rows, rows * aligned(_ring_size(samples))]


def _delay_lines(operator: Operator) -> list[int]:
    source = operator.given_inputs[0]
    return _rings(source, source.shape[-1] + option(operator, "delay_length"))


def _frames(operator: Operator) -> list[int]:
    size, step = option(operator, "frame_size"), option(operator, "frame_step")
    return _rings(operator.given_inputs[0], size + -size % step)


def _overlapped_frames(operator: Operator) -> list[int]:
    source = operator.given_inputs[0]
    rows, frame = source.elements // (source.shape[-1] * source.shape[-2]), source.shape[-1] * source.width
    return [WORD * rows, rows * aligned(frame)]


def _stacked_frames(operator: Operator) -> list[int]:
    frames = option(operator, "stacker_left_context") + option(operator, "stacker_right_context") + 1
    return [_ring_size(option(operator, "num_channels") * frames)]


def _fft_state(operator: Operator) -> list[int]:
    """Return the size of KISS FFT's state: two headers, and five complex numbers for every four samples."""
    length, complex_size = option(operator, "fft_length"), 2 * operator.outputs[0].width
    is_float_inverse = operator.kind == "SignalIrfft" and operator.outputs[0].type == "float32"
    return [(284 if is_float_inverse else 276) + complex_size * (length // 2 + length // 2 * 3 // 2)]


_Buffers = dict[str, Callable[[Operator], list[int]]]
_INIT_BUFFERS: _Buffers = {
    "SignalFilterBank": lambda operator: [8 * (option(operator, "num_channels") + 1)],
    "SignalFilterBankSpectralSubtraction": lambda operator: [WORD * option(operator, "num_channels")],
    "SignalIrfft": _fft_state,
    "SignalRfft": _fft_state,
    "SignalStacker": _stacked_frames,
}
_PREPARE_BUFFERS: _Buffers = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), _channel_scales),
    **dict.fromkeys(_INT8_RECORD_SIZES, _int8_record),
    "BATCH_MATMUL": _transposed_operands,
    "EMBEDDING_LOOKUP": lambda _: [8],
    "FULLY_CONNECTED": _dense_scales,
    "SOFTMAX": _softmax_tables,
    "TFLM_DECODE": _decoders,
    "SignalDelay": _delay_lines,
    "SignalFramer": _frames,
    "SignalOverlapAdd": _overlapped_frames,
}
