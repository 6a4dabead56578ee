"""Builds random CNNs, and splits them at random places."""

import numpy as np

from memplan.runtimes.splitting.choice import may_join
from memplan.runtimes.splitting.estimates import RunEstimate
from memplan.runtimes.tflite.arena.builds import builds_for
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import write_model
from memplan.runtimes.tflite.placement import Variant
from memplan.runtimes.tflite.rewrites.layers import layers_of
from memplan.runtimes.tflite.rewrites.packer import Packer, scratch_profiles
from memplan.runtimes.tflite.rewrites.split import split

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


class RandomCnn(ModelBuilder):
    """Its outputs are whole images, so a wrong byte anywhere is likely to show."""

    def pick(self, *values):
        return values[self.random.integers(len(values))]

    def window(self, source, kind=None, channels=None, keep_size=False):
        _, height, width, depth = self.shape(source)
        kind = kind or self.pick("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
        taps = self.pick((1, 1), (1, 1), (3, 3), (3, 3), (2, 2), (5, 3), (4, 1), (1, 3))
        strides = (1, 1) if keep_size or height < 8 else self.pick((1, 1), (1, 1), (2, 2), (2, 1), (3, 2))
        if height == 1:
            taps = self.pick((1, 1), (1, 2), (1, 3), (1, 8), (3, 3))
            strides = (1, 1 if keep_size or width < 8 else self.pick(1, 1, 2, 3))
        dilation = 1 if "POOL" in kind or strides != (1, 1) else self.pick(1, 1, 2)
        extents = [(each - 1) * dilation + 1 for each in taps]
        fits = not keep_size and (height > extents[0] + 3 or height == taps[0] == 1) and width > extents[1]
        padding = self.pick(SAME, VALID) if fits else SAME
        lengths = [n if padding == SAME else n - e + 1 for n, e in zip((height, width), extents, strict=True)]
        size = [-(-length // stride) for length, stride in zip(lengths, strides, strict=True)]
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        if "POOL" in kind:
            pool = schema.Pool2DOptionsT(**options, filterHeight=taps[0], filterWidth=taps[1])
            return self.apply(kind, [source], pool, (1, *size, depth))
        options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        if kind == "CONV_2D":
            channels = channels or self.pick(3, 4, 8, 16, 16)
            weights = self.weights((channels, *taps, depth), self.dtype(source), taps[0] * taps[1] * depth)
            return self.apply(
                kind, [source, *weights], schema.Conv2DOptionsT(**options), (1, *size, channels)
            )
        times = self.pick(1, 1, 1, 2)
        weights = self.weights((1, *taps, times * depth), self.dtype(source), taps[0] * taps[1])
        depthwise = schema.DepthwiseConv2DOptionsT(**options, depthMultiplier=times)
        return self.apply(kind, [source, *weights], depthwise, (1, *size, times * depth))

    def residual(self, source):
        inner = self.window(source, keep_size=True)
        branch = self.window(inner, "CONV_2D", self.shape(source)[3], keep_size=True)
        return self.apply("ADD", self.pick([source, branch], [branch, source]), schema.AddOptionsT(0, False))

    def branches(self, source):
        parts = [self.window(source, keep_size=True), self.pick(source, self.window(source, keep_size=True))]
        shape = (*self.shape(source)[:3], sum(self.shape(part)[3] for part in parts))
        return self.apply("CONCATENATION", parts, schema.ConcatenationOptionsT(axis=3), shape)

    def pad(self, source):
        pads = np.array([[0, 0], *self.random.integers(0, 4, (2, 2)), [0, 0]])
        pads[1] *= self.shape(source)[1] > 1
        shape = (self.shape(source) + pads.sum(axis=1)).tolist()
        return self.apply("PAD", [source, self.constant(pads)], schema.PadOptionsT(), shape)

    def relu(self, source):
        return self.apply("RELU", [source])

    def broadcast(self, source):
        depth, dtype = self.shape(source)[3], self.dtype(source)
        shifts = self.constant(self.random.integers(-9, 9, depth), dtype)
        return self.apply("ADD", [source, shifts], schema.AddOptionsT(0, False))

    def gate(self, source):
        """As in squeeze-and-excitation, an operand of one row is made from the whole image."""
        _, height, width, depth = self.shape(source)
        pool = schema.Pool2DOptionsT(VALID, 1, 1, filterWidth=width, filterHeight=height)
        means = self.apply("AVERAGE_POOL_2D", [source], pool, (1, 1, 1, depth))
        return self.apply("ADD", [self.relu(source), means], schema.AddOptionsT(0, False))

    def twice(self, source):
        """This reads one tensor as both operands, and joins columns or rows."""
        axis, shape = self.pick(1, 2, -2), list(self.shape(source))
        shape[axis] *= 2
        return self.apply("CONCATENATION", [source, source], schema.ConcatenationOptionsT(axis=axis), shape)

    def reshape(self, source):
        """This goes through three dimensions, as Keras's layers for one dimension do."""
        _, height, width, depth = shape = self.shape(source)
        flat = (1, height * width, depth) if height == 1 else (1, height, width * depth)
        inner = self.relu(self.apply("RESHAPE", [source, self.constant(flat)], shape=flat))
        if height == 1:
            return self.apply("EXPAND_DIMS", [inner, self.constant(1)], shape=shape)
        return self.apply("RESHAPE", [inner, self.constant(shape)], shape=shape)

    def resize(self, source):
        """A scale of 3 or aligned corners cannot be split, and end a run."""
        _, height, width, depth = self.shape(source)
        size = height * (self.pick(2, 2, 4, 3) if 1 < height < 40 else 1), self.pick(width, width + 3)
        corners, centres = self.pick((False, False), (False, True), (False, True), (True, False))
        options = {"alignCorners": corners, "halfPixelCenters": centres}
        kinds = [("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT(**options))]
        if self.dtype(source) != "int16":
            kinds.append(("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT(**options)))
        kind, chosen = self.pick(*kinds)
        return self.apply(kind, [source, self.constant(size)], chosen, (1, *size, depth))

    def transposed(self, source):
        """A filter that is higher than its stride ends a run."""
        _, height, width, depth = self.shape(source)
        stride, across = self.pick(2, 2, 3) if height < 40 else 1, self.pick(1, 2)
        taps, channels = (self.pick(stride, stride, stride + 1), self.pick(2, 3)), self.pick(3, 8, 20)
        shape = (1, height * stride, width * across, channels)
        filters, bias = self.weights((channels, *taps, depth), self.dtype(source), taps[0] * taps[1] * depth)
        output, options = (
            self.tensor(shape, self.dtype(source)),
            schema.TransposeConvOptionsT(SAME, across, stride),
        )
        self.operator("TRANSPOSE_CONV", [self.constant(shape), filters, source, bias], [output], options)
        return output

    def channels(self, source):
        """This takes the later channels. Where it also turns the image over, it ends a run."""
        shape = self.shape(source)
        begin, taken = [0, 0, 0, shape[3] // 2], [*shape[:3], shape[3] - shape[3] // 2]
        if self.pick(True, False):
            return self.apply(
                "SLICE", [source, *map(self.constant, (begin, taken))], schema.SliceOptionsT(), taken
            )
        step, mask = self.pick((1, 0), (1, 2), (-1, 2))
        bounds = map(self.constant, (begin, shape, [1, step, 1, 1]))
        return self.apply("STRIDED_SLICE", [source, *bounds], schema.StridedSliceOptionsT(mask, mask), taken)


def random_cnn(seed, dtype):
    """Every fifth has images of one row, as for audio."""
    cnn = RandomCnn(seed)
    length = int(cnn.random.integers(9, 34))
    size = (1, 2 * length) if seed % 5 == 4 else (length, cnn.pick(5, 7, 8, 12))
    tensor = cnn.input((1, *size, cnn.pick(1, 3, 4, 8)), dtype)
    blocks = [cnn.window] * 5 + [cnn.residual, cnn.residual, cnn.branches, cnn.pad, cnn.relu, cnn.broadcast]
    for _ in range(cnn.random.integers(2, 6)):
        tensor = cnn.pick(
            *blocks, cnn.gate, cnn.twice, cnn.reshape, cnn.resize, cnn.transposed, cnn.channels
        )(tensor)
        if cnn.random.random() < 0.15:
            cnn.output(tensor)
    cnn.output(cnn.window(tensor, "CONV_2D"))
    # Padding must stand for zero, not for the byte 0.
    for flat in cnn.graph.tensors:
        if dtype == "int8" and not flat.buffer:
            flat.quantization.zeroPoint = [seed % 7 - 3]
    return cnn.finish()


def forced_splits(data, seed, counts, kernels=None, device=None):
    """Yield the model with random runs in each number of stripes: its file with a plan, and without."""
    random, model, builds = np.random.default_rng(seed), parse_model(data), builds_for(kernels, device)
    # No split is refused for being larger than stock.
    baseline = Baseline(model, builds)
    baseline.improved_layout = lambda *_, **__: True
    layers = layers_of(model, scratch_profiles(baseline), frozenset())
    for count in counts:
        runs = list(random_runs(layers.graph, random, count))
        rewritten, profile = split(model, layers, runs), builds[0].profile
        packer = Packer(Variant(rewritten, profile, profile, None), baseline)
        packer.improve(0.002)
        yield write_model(rewritten, packer.best.offsets), write_model(rewritten, None)


def random_runs(graph, random, count):
    first = 0
    while first < len(graph.layers):
        stop = first
        while stop < len(graph.layers) and may_join(graph, first, stop) and random.random() < 0.9:
            stop += 1
        if stop > first:
            forms = [[layer.forms[random.integers(len(layer.forms))]] for layer in graph.layers[first:stop]]
            estimate = RunEstimate(graph, first, forms)
            inner = random.permutation(np.arange(1, estimate.points - 1))[: count - 1]
            yield estimate.option(np.array([0, *sorted(inner), estimate.points - 1])).as_run()
        first = max(stop, first + 1)
