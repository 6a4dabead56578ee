"""One graph of element-wise operators, as a file for each front end."""

from collections.abc import Callable, Iterator

import numpy as np

SHAPE = 1, 16, 16, 8


def _additions(tensors: int, seed: int) -> Iterator[tuple[int, int, int]]:
    """Each tensor after the first is the sum of the one before it and a recent one."""
    back = np.random.default_rng(seed).integers(1, 12, tensors).tolist()
    return ((tensor, tensor - 1, max(tensor - back[tensor], 0)) for tensor in range(1, tensors))


def ir_file(tensors: int, seed: int) -> bytes:
    from memplan import ir

    builder, kind = ir.Builder(), ir.TensorType("f32", SHAPE)
    builder.input("t0", kind)
    for result, *operands in _additions(tensors, seed):
        declare = builder.output if result == tensors - 1 else builder.tensor
        builder.op("add", outs=[declare(f"t{result}", kind)], ins=[f"t{operand}" for operand in operands])
    return ir.to_text(builder.build()).encode()


def onnx_file(tensors: int, seed: int) -> bytes:
    from onnx import TensorProto, helper

    nodes = [helper.make_node("Add", [f"t{a}", f"t{b}"], [f"t{c}"]) for c, a, b in _additions(tensors, seed)]
    first, last = (helper.make_tensor_value_info(f"t{t}", TensorProto.FLOAT, SHAPE) for t in (0, tensors - 1))
    return helper.make_model(helper.make_graph(nodes, "sums", [first], [last])).SerializeToString()


def tflite_file(tensors: int, seed: int) -> bytes:
    from memplan.runtimes.tflite.file.builder import ModelBuilder, schema

    builder = ModelBuilder(seed)
    made = [builder.input(SHAPE)]
    for _, *operands in _additions(tensors, seed):
        made.append(builder.apply("ADD", [made[operand] for operand in operands], schema.AddOptionsT()))
    builder.output(made[-1])
    return builder.finish()


MODEL_FILES: dict[str, Callable[[int, int], bytes]] = {
    ".ir": ir_file,
    ".onnx": onnx_file,
    ".tflite": tflite_file,
}
