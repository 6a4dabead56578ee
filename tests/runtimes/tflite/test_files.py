"""What writing keeps, and what reading refuses."""

import contextlib
import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from memplan.runtimes import tflite
from memplan.runtimes.tflite.file import flatbuffer
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import write_model
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from memplan.solver.solve import solve
from tests.runtimes.tflite import graphs

EXAMPLE = tflite.example_model()


def plain(value):
    """Schema objects as lists and dicts, which compare."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return {key: plain(item) for key, item in vars(value).items()} if hasattr(value, "__dict__") else value


def with_labels(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog\n" * 20, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def zip_contents(data):
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return None
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_only_the_plan_is_new(original):
    data = write_model(parse_model(original), {})
    before, after = unpack(original), unpack(data)
    start = np.frombuffer(after.buffers[-1].data.base, np.uint8).ctypes.data
    assert all(
        (b.data.ctypes.data - start) % 16 == 0 for b in after.buffers if b.data is not None and b.data.size
    )
    entry, words = after.metadata.pop(), after.buffers.pop().data.view("<i4")
    tensors = sum(len(graph.tensors) for graph in before.subgraphs)
    assert (entry.name, entry.buffer) == (b"OfflineMemoryAllocation", len(before.buffers))
    assert (*words[:3], len(words)) == (0, len(before.subgraphs), tensors, 3 + tensors)
    before.metadata = before.metadata or []
    assert plain(after) == plain(before)
    assert zip_contents(data) == zip_contents(original)


def test_writing_aligns_weights_and_keeps_everything_else():
    flat = unpack(EXAMPLE)
    flat.buffers.append(schema.BufferT(data=list(b"1.5.0")))
    flat.metadata = [schema.MetadataT(name="min_runtime_version", buffer=len(flat.buffers) - 1)]
    assert_only_the_plan_is_new(with_labels(pack(flat)))


@pytest.mark.parametrize("name", ["face_detection_short_range", "mww_v2_vad", "audio_preprocessor_int8"])
def test_writing_keeps_everything_in_real_models(shared, name):
    assert_only_the_plan_is_new((shared / "models" / "tflite" / f"{name}.tflite").read_bytes())


def test_a_zip_among_the_weights_is_no_attachment():
    builder = ModelBuilder()
    builder.output(builder.constant(np.frombuffer(with_labels(b""), np.uint8), "uint8"))
    assert parse_model(builder.finish()).attachments is None


def test_replanning_replaces_the_plan():
    once = tflite.plan_model(EXAMPLE, kernels="reference", reorder=False).data
    assert tflite.plan_model(graphs.all_at_zero(once), kernels="reference", reorder=False).data == once


def test_ordinary_litert_runs_a_planned_model():
    from ai_edge_litert.interpreter import Interpreter

    def output(data):
        interpreter = Interpreter(model_content=data)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.random.default_rng(0).integers(-128, 128, (1, 48, 48, 3), np.int8))
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()

    assert output(tflite.plan_model(with_labels(EXAMPLE), kernels="reference").data) == output(EXAMPLE)


def test_names_of_any_kind_survive_and_stay_apart():
    names = [
        b"*/ $x [red] <b>\n",
        b"=1+1",
        b"",
        b"twin",
        b"twin",
        b"twin#3",
        b"#world",
        b"\xff",
        b"subgraph 0",
    ]
    builder = ModelBuilder()
    tensor = builder.input((4,))
    for _ in names[1:]:
        tensor = builder.apply("SIN", [tensor])
    builder.output(tensor)
    for source, name in zip(builder.graph.tensors, names, strict=True):
        source.name = name
    planned = tflite.plan_model(builder.finish(), kernels="reference", reuse_io=True)
    assert [tensor.name for tensor in unpack(planned.data).subgraphs[0].tensors] == names
    assert list(planned.plan)[:6] == ["*/ $x [red] <b>\n", "=1+1", "#2", "twin#3", "twin#4", "twin#3#5"]


@pytest.mark.parametrize("content", [b"", b"TFL3", b"id,lower,upper,size\n", b"\x89PNG\r\n\x1a\n" * 9])
def test_a_foreign_file_is_refused_by_name(tmp_path, content):
    (path := tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(InvalidInput, match=r"model\.tflite: not a TensorFlow Lite model"):
        tflite.plan_model(path)


def test_a_truncated_file_is_refused():
    data = with_labels(EXAMPLE)
    for length in [*range(8, len(EXAMPLE) - 4, 97), *range(len(EXAMPLE) + 4, len(data), 7)]:
        with pytest.raises(InvalidInput, match="truncated or damaged"):
            tflite.read_problem(data[:length])


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        at = random.integers(len(data) - 4)
        if random.random() < 0.4:
            data[at] = random.integers(256)
        else:
            struct.pack_into(
                "<i", data, at - at % 4, random.choice([0, 1, 2, 3, -1, -2, 2**20, 2**31 - 1, -(2**31)])
            )
    return bytes(data)


def test_a_mutated_file_gives_a_valid_plan_or_a_refusal():
    random, outcomes = np.random.default_rng(0), []
    originals = [graphs.subgraph_called_twice(), graphs.loop_that_swaps_its_values(), graphs.random_graph(3)]
    originals = [with_labels(tflite.plan_model(data, reuse_io=True).data) for data in originals]
    for attempt in range(300):
        data = mutated(originals[attempt % 3], random)
        try:
            with contextlib.suppress(InvalidPlan):
                tflite.check_model(data)
            planned = tflite.plan_model(
                data, kernels="reference", solve=lambda p: solve(p, method="first_fit")
            )
        except InvalidInput:
            outcomes.append("refused")
        else:
            assert tflite.check_model(planned.data, kernels="reference").peak == planned.head
            outcomes.append("planned")
    assert min(outcomes.count("refused"), outcomes.count("planned")) > 30


def edited(make, change):
    flat = unpack(make())
    change(flat, flat.subgraphs[0])
    return pack(flat)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, graph: setattr(graph.tensors[0], "shape", [-1, 64]), "'t0' .* no fixed size"),
        (lambda _, graph: setattr(graph.tensors[0], "type", schema.TensorType.STRING), "no fixed size"),
        (lambda _, graph: setattr(graph.tensors[0], "shape", [2**31 - 1] * 4), "limit is 2 GiB"),
        (lambda _, graph: [setattr(t, "shape", [2**28]) for t in graph.tensors], "needs a head of"),
        (lambda _, graph: setattr(graph.tensors[0], "shape", [1] * 33), "33 dimensions"),
        (lambda _, graph: setattr(graph.operators[0], "inputs", [99]), "tensor 99"),
        (
            lambda _, graph: setattr(graph.operators[0], "inputs", np.zeros(10**6, np.int32)),
            "1,000,000 operands",
        ),
        (lambda _, graph: setattr(graph.operators[0], "builtinOptionsType", 255), "upgrade ai-edge-litert"),
        (lambda _, graph: graph.operators.reverse(), "already in use"),
        (lambda _, graph: setattr(graph.operators[1].builtinOptions, "thenSubgraphIndex", 0), "in a circle"),
        (lambda flat, _: setattr(flat.buffers[1], "offset", 4096), "outside its flatbuffer"),
        (lambda flat, _: setattr(flat, "subgraphs", []), "no subgraph"),
    ],
)
def test_what_the_runtime_could_not_run_is_refused_with_the_reason(change, message):
    with pytest.raises(InvalidInput, match=message):
        tflite.plan_model(edited(graphs.subgraph_called_twice, change))


def nested_calls(depth, calls):
    builder = ModelBuilder()
    for level in range(depth):
        for _ in range(calls):
            builder.operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(initSubgraphIndex=level + 1))
        builder.begin_subgraph()
    builder.output(builder.apply("SIN", [builder.input((4,))]))
    return builder.finish()


def test_the_limits_on_calls():
    assert tflite.plan_model(nested_calls(32, 1)).head == 32
    with pytest.raises(InvalidInput, match="deeper than the limit of 32"):
        tflite.plan_model(nested_calls(33, 1))
    with pytest.raises(InvalidInput, match="unfold to more than the limit"):
        tflite.plan_model(nested_calls(30, 2))


class Shared:
    """A table that is written once, however many lists hold it."""

    def __init__(self, table):
        self.table, self.position = table, None

    def Pack(self, builder):  # noqa: N802
        self.position = self.position or self.table.Pack(builder)
        return self.position


@pytest.mark.parametrize(
    ("name", "tensors", "subgraphs", "message"),
    [("t", 10_000, 10_000, "limit of 100,000 tensors"), ("t" * 2**20, 10_000, 1, "names take more")],
    ids=["tables", "names"],
)
def test_a_small_file_that_unfolds_to_gigabytes_is_refused_in_little_memory(
    name, tensors, subgraphs, message
):
    graph = schema.SubGraphT(tensors=[Shared(schema.TensorT(name=name))] * tensors)
    data = pack(schema.ModelT(subgraphs=[Shared(graph)] * subgraphs))
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=message):
            tflite.read_problem(data)
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_the_limit_on_attachments(monkeypatch):
    monkeypatch.setattr(flatbuffer, "MAX_ATTACHMENT_BYTES", 100)
    with pytest.raises(InvalidInput, match="unpacks to more than"):
        tflite.read_problem(with_labels(EXAMPLE))
