"""Builds the one-layer models that the rows of the files in measurements/ describe."""

import csv
import math
from pathlib import Path
from typing import NamedTuple

from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import schema


class Layer(NamedTuple):
    """One operator. A dense layer has `height` rows, and keeps three dimensions if `width` is above 1."""

    kind: str
    type: str
    batch: int
    height: int
    width: int
    channels: int
    output_channels: int
    taps_h: int = 1
    taps_w: int = 1
    stride_h: int = 1
    stride_w: int = 1
    dilation: int = 1
    same_padding: int = 0
    groups: int = 1
    per_channel: int = 0


def measurements(name):
    """Yield each row of a file as its layer and its other columns."""
    with (Path(__file__).parent / "measurements" / name).open(newline="") as file:
        for row in csv.DictReader(file):
            kind, dtype, *numbers = (row.pop(field) for field in Layer._fields)
            yield Layer(kind, dtype, *map(int, numbers)), row


def layer_model(layer):
    builder = ModelBuilder()
    maker = {"FULLY_CONNECTED": _dense, "PAD": _pad, "SOFTMAX": _softmax, "TRANSPOSE_CONV": _transposed}
    builder.output(maker.get(layer.kind, _window)(builder, layer))
    return builder.finish()


def _image(builder, layer):
    return builder.input([layer.batch, layer.height, layer.width, layer.channels], layer.type)


def _weights(builder, layer, shape, axis=0):
    weights, bias = builder.weights(shape, layer.type, math.prod(shape) // layer.output_channels)
    if layer.per_channel and layer.type != "float32":
        for tensor, dimension in (weights, axis), (bias, 0):
            scales = builder.graph.tensors[tensor].quantization
            scales.scale, scales.zeroPoint = scales.scale * shape[axis], [0] * shape[axis]
            scales.quantizedDimension = dimension
    return weights, bias


def _window(builder, layer):
    source, taps, strides = _image(builder, layer), layer[7:9], layer[9:11]
    padding = schema.Padding.SAME if layer.same_padding else schema.Padding.VALID
    common = {"padding": padding, "strideH": layer.stride_h, "strideW": layer.stride_w}
    dilated = {**common, "dilationHFactor": layer.dilation, "dilationWFactor": layer.dilation}
    if layer.kind == "CONV_2D":
        options = schema.Conv2DOptionsT(**dilated)
        weights = _weights(builder, layer, [layer.output_channels, *taps, layer.channels // layer.groups])
    elif layer.kind == "DEPTHWISE_CONV_2D":
        multiplier = layer.output_channels // layer.channels
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **dilated)
        weights = _weights(builder, layer, [1, *taps, layer.output_channels], axis=3)
    else:
        options, weights = schema.Pool2DOptionsT(filterHeight=taps[0], filterWidth=taps[1], **common), []
    extents = [
        math.ceil((extent - (0 if layer.same_padding else (count - 1) * layer.dilation)) / stride)
        for extent, count, stride in zip((layer.height, layer.width), taps, strides, strict=True)
    ]
    shape = [layer.batch, *extents, layer.output_channels]
    return builder.apply(layer.kind, [source, *weights], options, shape)


def _dense(builder, layer):
    rows = [layer.height, layer.width] if layer.width > 1 else [layer.height]
    source = builder.input([*rows, layer.channels], layer.type)
    weights = _weights(builder, layer, [layer.output_channels, layer.channels])
    options = schema.FullyConnectedOptionsT(keepNumDims=True)
    return builder.apply(layer.kind, [source, *weights], options, [*rows, layer.output_channels])


def _pad(builder, layer):
    """Pad as a filter of the layer's taps would need, and add channels at the end."""
    source = _image(builder, layer)
    spatial = [[(taps - 1) // 2, taps // 2] for taps in (layer.taps_h, layer.taps_w)]
    margins = [[0, 0], *spatial, [0, layer.output_channels - layer.channels]]
    shape = [extent + sum(margin) for extent, margin in zip(builder.shape(source), margins, strict=True)]
    return builder.apply("PAD", [source, builder.constant(margins)], shape=shape)


def _softmax(builder, layer):
    source = builder.input([layer.height, layer.channels], layer.type)
    output = builder.apply("SOFTMAX", [source], schema.SoftmaxOptionsT(beta=1.0))
    scales = builder.graph.tensors[output].quantization
    scales.scale, scales.zeroPoint = ([1 / 256], [-128]) if layer.type == "int8" else ([1 / 32768], [0])
    return output


def _transposed(builder, layer):
    source = _image(builder, layer)
    shape = [layer.batch, layer.height * layer.stride_h, layer.width * layer.stride_w, layer.output_channels]
    weights, bias = _weights(builder, layer, [shape[3], layer.taps_h, layer.taps_w, layer.channels])
    output = builder.tensor(shape, layer.type)
    options = schema.TransposeConvOptionsT(strideH=layer.stride_h, strideW=layer.stride_w)
    builder.operator(layer.kind, [builder.constant(shape), weights, source, bias], [output], options)
    return output
