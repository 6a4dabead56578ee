"""Works out the output shapes that kernels set for themselves while the model loads.

The runtime sizes a tensor after its kernel has done so, whatever shape the file declares.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from memplan.runtimes.tflite.file.flatbuffer import Flat, schema

Shape: TypeAlias = tuple[int, ...]


def _reshape(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    if declared == (0,) and len(inputs) == 1:  # Old converters wrote a scalar this way.
        return ()
    if declared.count(-1) != 1:
        return declared
    stretched = math.prod(inputs[0]) // -math.prod(declared)
    return tuple(stretched if extent == -1 else extent for extent in declared)


def _gather(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    values, indices = inputs
    options = options or schema.GatherOptionsT()
    axis = options.axis % len(values)
    return values[:axis] + indices[options.batchDims :] + values[axis + 1 :]


def _gather_nd(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    values, indices = inputs
    return indices[:-1] + values[indices[-1] :]


def _embedding_lookup(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    indices, values = inputs
    return (indices[0], *values[1:], *declared[len(values) :])


def _space_to_depth(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    (batch, height, width, depth), block = inputs[0], options.blockSize
    return (batch, height // block, width // block, depth * block**2, *declared[4:])


def _depth_to_space(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    (batch, height, width, depth), block = inputs[0], options.blockSize
    return (batch, height * block, width * block, depth // block**2, *declared[4:])


def _l2_pool(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    batch, height, width, depth = inputs[0]
    if options.padding == schema.Padding.VALID:
        height, width = height - options.filterHeight + 1, width - options.filterWidth + 1
    return (batch, -(-height // options.strideH), -(-width // options.strideW), depth)


def _batch_matmul(inputs: Sequence[Shape], declared: Shape, options: Flat) -> Shape:
    left, right = inputs
    options = options or schema.BatchMatMulOptionsT()
    rows, columns = left[-1 if options.adjX else -2], right[-2 if options.adjY else -1]
    return (*np.broadcast_shapes(left[:-2], right[:-2]), rows, columns)


RESIZING_KERNELS: dict[str, Callable[[Sequence[Shape], Shape, Flat], Shape]] = {
    "RESHAPE": _reshape,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "L2_POOL_2D": _l2_pool,
    "BATCH_MATMUL": _batch_matmul,
}
"""By operator: its output's shape, given its inputs' shapes, the declared shape and its options."""
