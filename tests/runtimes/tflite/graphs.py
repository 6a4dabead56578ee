"""Whole models: random ones, and ones that pose a single difficulty."""

from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import read_offsets, write_model


def with_offsets(data, **changes):
    """The planned model `data`, with the named tensors moved."""
    model = parse_model(data)
    moved = {tensor: changes[tensor.name] for tensor in model.tensors if tensor.name in changes}
    return write_model(model, {**read_offsets(model), **moved})


def all_at_zero(data):
    model = parse_model(data)
    return write_model(model, {tensor: 0 for tensor in model.tensors if tensor.in_head})


def add(builder, left, right):
    return builder.apply("ADD", [left, right], schema.AddOptionsT())


def reshape(builder, source, shape):
    return builder.apply("RESHAPE", [source, builder.constant(shape)], shape=shape)


def random_graph(seed):
    """Branches, views, scratch, resource variables and dead ends, with any tensor liable to be an output."""
    builder = ModelBuilder(seed)
    random = builder.random
    tensors = [builder.input((1, 6, 4, 4)), builder.input((1, 6, 4, 4))]
    for _ in range(random.integers(5, 14)):
        source = tensors[-random.integers(1, min(4, len(tensors)) + 1)]
        _, height, width, depth = shape = builder.shape(source)
        peer = random.choice([tensor for tensor in tensors if builder.shape(tensor) == shape]).item()
        match random.integers(9):
            case 0 | 1:
                result = builder.convolution(
                    source, random.choice([4, 12]).item(), random.choice([1, 3]).item()
                )
            case 2:
                result = builder.apply("SIN", [source])
            case 3:
                result = add(builder, source, peer)
            case 4:
                result = reshape(builder, source, random.choice([shape, [1, width, height, depth]]).tolist())
            case 5:
                margins = builder.constant([[0, 0], [1, 1], [0, 0], [0, 0]])
                result = builder.apply("PAD", [source, margins], shape=(1, height + 2, width, depth))
            case 6:
                axes, options = builder.constant([1, 2]), schema.ReducerOptionsT(keepDims=True)
                result = add(
                    builder, source, builder.apply("MEAN", [source, axes], options, (1, 1, 1, depth))
                )
            case 7:
                result = builder.apply("ADD_N", [source, peer, source])
            case _:
                result = exchange_with_variable(builder, source, name=str(shape))
        tensors.append(result)
    builder.output(*(tensor for tensor in tensors[:-1] if random.random() < 0.2), tensors[-1])
    return builder.finish()


def exchange_with_variable(builder, source, name):
    """Return what the variable held plus `source`, which it then holds. No data flows from read to write."""
    handles = [builder.tensor((), "resource") for _ in range(2)]
    for handle in handles:
        builder.operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT(container="", sharedName=name))
    before = builder.tensor(builder.shape(source))
    builder.operator("READ_VARIABLE", handles[:1], [before])
    builder.operator("ASSIGN_VARIABLE", [handles[1], source], [])
    return add(builder, before, source)


def _begin_branch(builder, size=64):
    builder.begin_subgraph()
    return builder.input((1, size))


def _branch(builder, condition, source, then, otherwise):
    output = builder.tensor(builder.shape(source))
    options = schema.IfOptionsT(thenSubgraphIndex=then, elseSubgraphIndex=otherwise)
    builder.operator("IF", [condition, source], [output], options)
    return output


def subgraph_called_twice():
    builder = ModelBuilder()
    source, condition = builder.input((1, 64)), builder.input((1,), "bool")
    first = _branch(builder, condition, builder.apply("TANH", [source]), 1, 2)
    between = builder.apply("ADD_N", [first, builder.apply("COS", [first])])
    builder.output(add(builder, source, _branch(builder, condition, between, 2, 1)))
    for kind in "SIN", "ABS":
        inner = _begin_branch(builder)
        builder.output(add(builder, inner, builder.apply(kind, [reshape(builder, inner, (1, 64))])))
    return builder.finish()


def loop_that_swaps_its_values():
    builder = ModelBuilder()
    types = [((1,), "int32"), ((1, 32), "float32"), ((1, 32), "float32")]
    carried = [builder.constant([0]), builder.input((1, 32)), builder.input((1, 32))]
    results = [builder.tensor(*each) for each in types]
    builder.operator(
        "WHILE", carried, results, schema.WhileOptionsT(condSubgraphIndex=1, bodySubgraphIndex=2)
    )
    builder.output(
        builder.apply("MUL", [results[1], add(builder, carried[1], results[2])], schema.MulOptionsT())
    )
    builder.begin_subgraph()
    count, *_ = [builder.input(*each) for each in types]
    builder.output(goes_on := builder.tensor((1,), "bool"))
    builder.operator("LESS", [count, builder.constant([3])], [goes_on])
    builder.begin_subgraph()
    count, left, right = [builder.input(*each) for each in types]
    swapped = reshape(builder, right, (1, 32)), builder.apply("SIN", [add(builder, left, right)])
    builder.output(add(builder, count, builder.constant([1])), *swapped)
    return builder.finish()


def variable_in_a_later_subgraph():
    """The variable has index 1 in its subgraph, where the main one has an activation."""
    builder = ModelBuilder()
    source = builder.input((1, 64))
    before = builder.apply("TANH", [source])
    builder.output(builder.apply("SIN", [_branch(builder, builder.constant([True], "bool"), before, 1, 2)]))
    inner = _begin_branch(builder)
    state = builder.tensor((1, 64 * 3))
    builder.graph.tensors[state].isVariable = True
    features, bias = builder.weights((64, 64), "float32", 64)
    taps, _ = builder.weights((64, 3), "float32", 3)
    builder.output(builder.apply("SVDF", [inner, features, taps, bias, state], schema.SVDFOptionsT(rank=1)))
    builder.output(builder.apply("NEG", [_begin_branch(builder)]))
    return builder.finish()


def weights_that_are_the_input():
    builder = ModelBuilder()
    source = builder.apply("SIN", [builder.input((24, 24))])
    weights = reshape(builder, source, (24, 24))
    builder.output(builder.apply("FULLY_CONNECTED", [source, weights, -1], schema.FullyConnectedOptionsT()))
    return builder.finish()


def unused_tensors_and_subgraph():
    builder = ModelBuilder()
    builder.input((1, 8))
    builder.output(builder.apply("SIN", [builder.input((1, 16))]))
    builder.tensor((100,))
    builder.tensor((200,))
    builder.output(builder.apply("COS", [builder.apply("SIN", [_begin_branch(builder, 96)])]))
    return builder.finish()


HARD_CASES = [
    subgraph_called_twice,
    loop_that_swaps_its_values,
    variable_in_a_later_subgraph,
    weights_that_are_the_input,
    unused_tensors_and_subgraph,
]
