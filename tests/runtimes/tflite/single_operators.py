"""Random models of one operator. Each maker adds the operator to a builder and returns its output."""

import math

import numpy as np

from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import flexbuffers, schema


def single_operator(kind, dtype, seed, **settings):
    builder = ModelBuilder(seed)
    builder.output(MAKERS[kind](builder, kind, dtype, **settings))
    return builder


def draw(builder, low, high, count=None):
    return np.asarray(builder.random.integers(low, high + 1, count)).tolist()


def any_shape(builder):
    return [*draw(builder, 1, 4, draw(builder, 1, 3)), draw(builder, 5, 40)]


def requantize(builder, tensor, scale, zero_point):
    if quantization := builder.graph.tensors[tensor].quantization:
        quantization.scale, quantization.zeroPoint = [scale], [zero_point]


def window(builder, kind, dtype):
    taps, stride = draw(builder, 1, 4, 2), draw(builder, 1, 3, 2)
    dilation = draw(builder, 1, 3, 2) if "CONV" in kind else [1, 1]
    padding, batch, depth = draw(builder, 0, 1), draw(builder, 1, 3), draw(builder, 1, 20)
    lost = [(t - 1) * d * (padding == schema.Padding.VALID) for t, d in zip(taps, dilation, strict=True)]
    starts = draw(builder, 1, 12, 2)
    source = builder.input([batch, starts[0] + lost[0], starts[1] + lost[1], depth], dtype)
    common = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
    dilated = {**common, "dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    if kind == "CONV_2D":
        groups = 2 if depth % 2 == 0 and draw(builder, 0, 3) == 0 else 1
        channels, options = groups * draw(builder, 1, 20), schema.Conv2DOptionsT(**dilated)
        weights = builder.weights(
            [channels, *taps, depth // groups], dtype, math.prod(taps) * depth // groups
        )
    elif kind == "DEPTHWISE_CONV_2D":
        channels = depth * draw(builder, 1, 3)
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=channels // depth, **dilated)
        weights = builder.weights([1, *taps, channels], dtype, math.prod(taps))
    else:
        channels, weights = depth, []
        options = schema.Pool2DOptionsT(filterHeight=taps[0], filterWidth=taps[1], **common)
    shape = [batch, math.ceil(starts[0] / stride[0]), math.ceil(starts[1] / stride[1]), channels]
    return builder.apply(kind, [source, *weights], options, shape)


def fully_connected(builder, kind, dtype):
    *rows, depth = any_shape(builder)
    units, keep = draw(builder, 2, 40), bool(draw(builder, 0, 1))
    inputs = [builder.input([*rows, depth], dtype), *builder.weights([units, depth], dtype, depth)]
    shape = [*rows, units] if keep else [math.prod(rows), units]
    return builder.apply(kind, inputs, schema.FullyConnectedOptionsT(keepNumDims=keep), shape)


def pad(builder, kind, dtype):
    shape = any_shape(builder)
    margins = np.array(draw(builder, 0, 2, (len(shape), 2))) * (builder.random.random((len(shape), 1)) < 0.6)
    options = None
    if kind == "MIRROR_PAD":
        margins, options = margins.clip(0, 1), schema.MirrorPadOptionsT(mode=schema.MirrorPadMode.SYMMETRIC)
    inputs = [builder.input(shape, dtype), builder.constant(margins)]
    if kind == "PADV2":
        inputs.append(builder.constant([3], dtype))
    return builder.apply(kind, inputs, options, (shape + margins.sum(axis=1)).tolist())


def conversion(builder, kind, dtype, to):
    shape = any_shape(builder)
    source, output = builder.input(shape, dtype), builder.tensor(shape, to, 0.05 if to != "float32" else None)
    builder.operator(kind, [source], [output])
    return output


def unary(builder, kind, dtype):
    options = {
        "SOFTMAX": schema.SoftmaxOptionsT(beta=1.0),
        "LEAKY_RELU": schema.LeakyReluOptionsT(alpha=0.2),
        "L2_NORMALIZATION": schema.L2NormOptionsT(),
    }
    source = builder.input(any_shape(builder), dtype)
    output = builder.apply(kind, [source], options.get(kind))
    # Some kernels prescribe the output's quantisation, and roots need inputs above the zero point.
    if dtype == "int16" and kind in ("SOFTMAX", "LOGISTIC", "TANH"):
        requantize(builder, output, 1 / 32768, 0)
    elif kind in ("SOFTMAX", "LOGISTIC"):
        requantize(builder, output, 1 / 256, -128)
    elif kind in ("TANH", "L2_NORMALIZATION"):
        requantize(builder, output, 1 / 128, 0)
    elif kind == "LOG_SOFTMAX":
        requantize(builder, output, 1 / 16, 127)
    elif kind == "RSQRT":
        requantize(builder, source, 1 / 32, -128)
    return output


def binary(builder, kind, dtype):
    """One operand has the output's shape; the other may be broadcast."""
    options = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
    shape = any_shape(builder)
    broadcast = [extent if draw(builder, 0, 1) else 1 for extent in shape][draw(builder, 0, 1) :]
    shapes = [shape, shape if kind == "ADD_N" or draw(builder, 0, 1) else broadcast]
    if kind != "PRELU" and draw(builder, 0, 1):
        shapes.reverse()
    inputs = [builder.input(operand, dtype) for operand in shapes + [shape] * (kind == "ADD_N")]
    chosen = getattr(schema, f"{options[kind]}OptionsT")() if kind in options else None
    if kind in ("ADD", "SUB"):
        chosen.potScaleInt16 = False
    return builder.apply(kind, inputs, chosen, shape)


def reshape(builder, kind, dtype):
    shape = [extent + 1 for extent in any_shape(builder)][-3:]
    if kind == "SQUEEZE":
        return builder.apply(kind, [builder.input([1, *shape], dtype)], schema.SqueezeOptionsT(), shape)
    operand, result = ([0], [1, *shape]) if kind == "EXPAND_DIMS" else (shape[::-1], shape[::-1])
    return builder.apply(kind, [builder.input(shape, dtype), builder.constant(operand)], shape=result)


def reduction(builder, kind, dtype):
    shape = draw(builder, 2, 6, 5)
    axes = sorted(builder.random.choice(5, draw(builder, 1, 5), replace=False).tolist())
    result = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
    inputs = [builder.input(shape, dtype), builder.constant(axes)]
    return builder.apply(kind, inputs, schema.ReducerOptionsT(keepDims=True), result)


def transpose_conv(builder, kind, dtype):
    height, width, depth, channels = draw(builder, 1, 6, 4)
    shape = [1, 2 * height, 2 * width, channels]
    source, output = builder.input([1, height, width, depth], dtype), builder.tensor(shape, dtype)
    weights, bias = builder.weights([channels, 3, 3, depth], dtype, 9 * depth)
    if dtype == "int16" and channels % 2:  # The kernel widens such a bias in a scratch buffer.
        bias = builder.constant([0] * channels, "int16")
    options = schema.TransposeConvOptionsT(strideW=2, strideH=2)
    builder.operator(kind, [builder.constant(shape), weights, source, bias], [output], options)
    return output


def batch_matmul(builder, kind, dtype):
    batch, rows, depth, columns = draw(builder, 2, 9, 4)
    flip_left, flip_right = map(bool, draw(builder, 0, 1, 2))
    left = builder.input([batch, depth, rows] if flip_left else [batch, rows, depth], dtype)
    right = builder.input([batch, columns, depth] if flip_right else [batch, depth, columns], dtype)
    options = schema.BatchMatMulOptionsT(adjX=flip_left, adjY=flip_right)
    return builder.apply(kind, [left, right], options, [batch, rows, columns])


def rfft(builder, kind, dtype):
    length = 2 ** draw(builder, 4, 8)
    options = flexbuffers.Dumps({"T": getattr(schema.TensorType, dtype.upper()), "fft_length": length})
    return builder.apply(kind, [builder.input([2, length - 3], dtype)], options, [2, length + 2])


def detection(builder, kind, dtype):
    boxes, classes, found = draw(builder, 30, 90), draw(builder, 2, 20), draw(builder, 2, 12)
    options = {"max_detections": found, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "use_regular_nms": False}
    options |= {f"{axis}_scale": 10.0 for axis in "yxhw"}
    anchors = builder.constant(builder.random.random((boxes, 4)), dtype)
    inputs = [builder.input([1, boxes, 4]), builder.input([1, boxes, classes + 1]), anchors]
    outputs = [builder.tensor(shape) for shape in ([1, found, 4], [1, found], [1, found], [1])]
    builder.operator(kind, inputs, outputs, flexbuffers.Dumps(options))
    return outputs[0]


def narrow_weights(builder):
    """Declare the weights to be int4. Half of their bytes then go unread."""
    builder.graph.tensors[builder.graph.operators[0].inputs[1]].type = schema.TensorType.INT4
    return builder


MAKERS = {
    kind: maker
    for maker, kinds in {
        window: "CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        fully_connected: "FULLY_CONNECTED",
        pad: "PAD PADV2 MIRROR_PAD",
        conversion: "QUANTIZE DEQUANTIZE CAST",
        unary: "RELU RELU6 LEAKY_RELU ELU HARD_SWISH LOGISTIC TANH ABS NEG EXP LOG SQRT RSQRT SQUARE SIN COS "
        "FLOOR CEIL ROUND SOFTMAX LOG_SOFTMAX L2_NORMALIZATION",
        binary: "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ADD_N",
        reshape: "RESHAPE SQUEEZE EXPAND_DIMS",
        reduction: "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL",
        transpose_conv: "TRANSPOSE_CONV",
        batch_matmul: "BATCH_MATMUL",
        rfft: "SignalRfft",
        detection: "TFLite_Detection_PostProcess",
    }.items()
    for kind in kinds.split()
}
