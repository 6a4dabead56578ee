"""Keeps tensors and ties states, and checks both in the runtime."""

import numpy as np
import pytest

import memplan as mp
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.model import parse_model
from memplan.solver.model.errors import InvalidInput
from tests.cli.running import run
from tests.runtimes.tflite.graphs import add, random_graph, reshape

SIZE = 64


def interpreter(data):
    runtime = pytest.importorskip("tflite_micro").runtime
    return runtime.Interpreter.from_bytes(data, arena_size=1 << 20)


def recurrent(update):
    """Build a model with the inputs t0 and t1, the state, and the outputs `result` and `next`."""
    builder = ModelBuilder()
    frame, state = builder.input((SIZE,)), builder.input((SIZE,))
    for name, tensor in zip(("result", "next"), update(builder, frame, state), strict=True):
        builder.graph.tensors[tensor].name = name
        builder.output(tensor)
    return builder.finish()


def state_dies_early(builder, frame, state):
    mixed = builder.apply("SIN", [add(builder, frame, state)])
    return builder.apply("COS", [mixed]), builder.apply("TANH", [mixed])


def state_leaves_by_a_reshape(builder, frame, state):
    result, updated = state_dies_early(builder, frame, reshape(builder, state, (SIZE,)))
    return result, reshape(builder, updated, (SIZE,))


def state_is_updated_in_place(builder, frame, state):
    updated = add(builder, frame, state)
    return builder.apply("SIN", [updated]), updated


def state_is_read_late(builder, frame, state):
    updated = builder.apply("SIN", [frame])
    return add(builder, updated, state), updated


def results(data, *, copy_state):
    model, random, found = interpreter(data), np.random.default_rng(0), []
    model.set_input(np.zeros(SIZE, np.float32), 1)
    for _ in range(4):
        model.set_input(random.standard_normal(SIZE, np.float32), 0)
        model.invoke()
        found.append(model.get_output(0).tobytes())
        if copy_state:
            model.set_input(model.get_output(1).copy(), 1)
    return found


@pytest.mark.parametrize("reuse_io", [False, True])
@pytest.mark.parametrize(
    ("update", "kernels"),
    [
        (state_dies_early, "any"),
        (state_dies_early, "reference"),
        (state_leaves_by_a_reshape, "any"),
        (state_leaves_by_a_reshape, "reference"),
        (state_is_updated_in_place, "reference"),
    ],
)
def test_a_tied_state_carries_over_without_a_copy(update, kernels, reuse_io):
    data = recurrent(update)
    planned = tflite.plan_model(data, kernels=kernels, tie={"next": "t1"}, reuse_io=reuse_io)
    assert planned.plan["next"].offset == planned.plan["t1"].offset
    assert tflite.check_model(planned.data).peak == planned.head
    assert results(planned.data, copy_state=False) == results(data, copy_state=True)


def test_a_tie_in_place_records_that_it_needs_those_kernels():
    planned = tflite.plan_model(recurrent(state_is_updated_in_place), device="m4", tie={"next": "t1"})
    assert planned.kernels == "cmsis-nn-dsp"


@pytest.mark.parametrize(
    ("update", "options", "reason"),
    [
        (state_is_updated_in_place, {}, "operator 0 ADD reads the one while it writes the other"),
        (state_is_read_late, {"kernels": "reference"}, "1 ADD reads the input after 0 SIN writes the output"),
        (state_dies_early, {"keep": ["t1"]}, "must also stay intact"),
        (lambda b, frame, _: (frame, b.apply("Mine", [frame], shape=(4,))), {}, "16 bytes of float32"),
    ],
)
def test_a_tie_that_cannot_be_says_why(update, options, reason):
    with pytest.raises(InvalidInput, match=f"cannot put 'next' on 't1': .*{reason}"):
        tflite.plan_model(recurrent(update), tie={"next": "t1"}, **options)


@pytest.mark.parametrize("seed", range(4))
def test_kept_tensors_hold_their_values_after_an_inference(seed):
    pytest.importorskip("tflite_micro")
    data = random_graph(seed)
    main = parse_model(data).subgraphs[0]
    names = [main.inputs[0].name, next(t.name for op in main.operators[1:] for t in op.outputs if t.in_head)]
    planned = tflite.plan_model(data, kernels="reference", keep=names, reuse_io=True)
    outputs = [tensor.name for tensor in parse_model(planned.data).subgraphs[0].outputs]
    assert outputs[: len(main.outputs)] == [tensor.name for tensor in main.outputs]
    assert [outputs[at] for at in planned.kept.values()] == names
    assert tflite.verify_model(data, planned.data).planned.head == planned.head


def test_a_kept_input_is_intact_where_stock_overwrites_it(shared):
    path = shared / "cases/faults/keep_input.tflite"
    source = parse_model(path.read_bytes()).subgraphs[0].inputs[0]
    planned = tflite.plan_model(path, keep=[source.name])
    assert planned.head == 576
    model = interpreter(planned.data)
    values = np.arange(source.elements).astype(source.type).reshape(source.shape)
    model.set_input(values, 0)
    model.invoke()
    assert np.array_equal(model.get_output(planned.kept[source.name]), values)


def test_the_command_keeps_and_ties_by_pattern(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(recurrent(state_dies_early))
    options = "--keep", "t[3]", "--tie", "ne*=t1"
    result = run("plan", model, "-o", tmp_path / "planned.tflite", *options)
    assert "'t3' is output 2" in result.out
    assert "'next' lies on 't1'" in result.out
    assert run("plan", model, "-o", tmp_path / "plan.json", *options).status == 0
    assert run("check", model, tmp_path / "plan.json", *options).status == 0
    plan = mp.read_plan(tmp_path / "plan.json", mp.read(model, keep=["t3"], tie={"next": "t1"}))
    assert plan["next"].offset == plan["t1"].offset
    assert "nearest names" in run("plan", model, "--keep", "t33").err
