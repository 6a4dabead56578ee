"""Our plans for ONNX models beside onnxruntime's own, each proved by a run inside its arena."""

import os
import re
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from experiments.onnx_arena import Array, run_in_arena
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.runtimes.onnx import plan_model

KERNELS = ("any", "in-place")
DIMS = {"batch_size": 1, "sequence_length": 128, "seq": 1, "past": 127, "total": 128}
EXAMPLE = """<ir_version: 10, opset_import: ["": 18]> g (float[64, 64] x) => (float[64, 64] y) {
    a = MatMul(x, x)  b = Relu(a)  c = Add(b, x)  y = Softmax(c)
}"""


def cases(settings: Settings) -> list[Row]:
    if settings.folder is None:
        return [{"model": "example"}]
    paths = sorted(settings.folder.glob("*.onnx"))
    return grid(model=[str(path) for path in (paths[:1] if settings.quick else paths)])


def measure(model: str) -> Row:
    proto = onnx.parser.parse_model(EXAMPLE) if model == "example" else onnx.load(model)
    feeds = _feeds(proto)
    named = {axis.dim_param for info in proto.graph.input for axis in info.type.tensor_type.shape.dim}
    dims = {name: size for name, size in DIMS.items() if name in named}
    row = _onnxruntime_bytes(proto, feeds)
    plan_model(onnx.parser.parse_model(EXAMPLE), kernels="in-place")  # Loads the kernels, off the clock.
    for kernels in KERNELS:
        began = time.process_time()
        planned = plan_model(proto, dims=dims, kernels=kernels)
        row |= {kernels: planned.plan.pool_sizes["workspace"], "seconds": time.process_time() - began}
        run = run_in_arena(planned.model, planned.plan, feeds)
        if run.wrong:
            raise RuntimeError(f"{model} goes wrong at {run.wrong[0]!r} when planned for {kernels!r}")
        row["shared"] = run.shared
    return row


def _feeds(model: onnx.ModelProto) -> dict[str, Array]:
    rng, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [axis.dim_value or DIMS[axis.dim_param] for axis in kind.shape.dim]
        is_real = kind.elem_type == onnx.TensorProto.FLOAT
        values = (
            rng.normal(size=shape) if is_real else rng.integers(1, 999 if "input" in info.name else 2, shape)
        )
        feeds[info.name] = values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feeds


@cache
def _register_exact_arena() -> None:
    """This arena grows by exactly what is asked of it, and logs each request."""
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1}))


def _onnxruntime_bytes(model: onnx.ModelProto, feeds: dict[str, Array]) -> Row:
    """From its second run on, onnxruntime begins by asking its arena for one block, which is its plan."""
    _register_exact_arena()
    options, shrinking = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    for entry in "session.use_env_allocators", "session.use_device_allocator_for_initializers":
        options.add_session_config_entry(entry, "1")
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    running = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = [array.copy() for array in running.run(None, feeds)]
    binding = running.io_binding()  # With the outputs in our own memory, a run leaves the arena empty.
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for info, array in zip(model.graph.output, outputs, strict=True):
        binding.bind_output(info.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    running.run_with_iobinding(binding, shrinking)
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            onnxruntime.set_default_logger_severity(1)
            running.run_with_iobinding(binding, shrinking)
        finally:
            onnxruntime.set_default_logger_severity(2)
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        requests = re.findall(rb"Extending BFCArena.*?num_bytes: (\d+)", log.read())
    return {"onnxruntime": int(requests[0]), "io": sum(array.nbytes for array in (*feeds.values(), *outputs))}


def report(frame: pd.DataFrame) -> str:
    table = []
    for _, row in frame.iterrows():
        theirs = row["onnxruntime"] + row["io"]
        table.append(
            {"model": Path(row["model"]).stem, "onnxruntime": f"{row['onnxruntime']:,}"}
            | {"with inputs and outputs": f"{theirs:,}"}
            | {kernels: f"{row[kernels]:,} ({row[kernels] / theirs - 1:+.0%})" for kernels in KERNELS}
            | {"nodes run in place": str(row["shared"]), "CPU seconds": f"{row['seconds']:.1f}"}
        )
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="onnx_savings", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
