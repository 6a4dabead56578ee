"""The model that the manual and the experiments use."""

from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import schema


def example_model(seed: int = 0) -> bytes:
    """A small int8 CNN whose two branches are interleaved, as a breadth-first order leaves them."""
    builder = ModelBuilder(seed)
    stem = builder.convolution(builder.input((1, 48, 48, 3), "int8"), channels=8, taps=3, stride=2)
    wide = [builder.convolution(stem, int(channels)) for channels in builder.random.choice([24, 32, 40], 2)]
    active = [builder.apply("RELU", [tensor]) for tensor in wide]
    narrow = [builder.convolution(tensor, channels=8, taps=3) for tensor in active]
    features = builder.convolution(builder.apply("ADD", narrow, schema.AddOptionsT()), 4, taps=3, stride=2)
    builder.output(builder.apply("RESHAPE", [features, builder.constant([1, 576])], shape=(1, 576)))
    return builder.finish()
