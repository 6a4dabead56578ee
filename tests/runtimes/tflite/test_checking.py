"""Checking the plan in a file, by the rules and by running it."""

import sys

import numpy as np
import pytest

from memplan.common.extras import MissingExtra
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import write_model
from memplan.runtimes.tflite.host import execution
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from tests.runtimes.tflite import graphs
from tests.runtimes.tflite.graphs import with_offsets

EXAMPLE = tflite.example_model()


@pytest.fixture
def runtime():
    pytest.importorskip("tflite_micro")


@pytest.mark.usefixtures("runtime")
def test_whatever_the_check_accepts_runs_correctly_in_the_head_that_it_states():
    """Tensors are moved at random, or left to the runtime."""
    random, accepted, refused = np.random.default_rng(0), [], 0
    for seed in range(8):
        data = tflite.plan_model(graphs.random_graph(seed), kernels="reference").data
        layout = tflite.check_model(data, kernels="reference")
        offsets = {t.name: layout[t.name].offset for t in parse_model(data).tensors if t.in_head}
        data = with_offsets(data, **offsets)  # A model that no plan improves comes back without one.
        for _ in range(12):
            name, other = random.choice(list(offsets), 2)
            offset = random.choice([-1, offsets[other], offsets[name] + 16, max(0, offsets[name] - 16)])
            moved = with_offsets(data, **{name: offset})
            try:
                accepted.append((seed, moved, tflite.check_model(moved, kernels="reference").peak))
            except InvalidPlan:
                refused += 1
    assert min(len(accepted), refused) > 20
    runs = execution.run_models(
        [*map(graphs.random_graph, range(8)), *(case[1] for case in accepted)], 1 << 20
    )
    for (seed, _, head), run in zip(accepted, runs[8:], strict=True):
        assert (run.outputs, run.head) == (runs[seed].outputs, head)


def test_a_plan_for_the_reference_kernels_fails_the_check_for_any_and_says_why():
    planned = tflite.plan_model(EXAMPLE, kernels="reference")
    assert tflite.check_model(planned.data).peak == planned.head
    with pytest.raises(InvalidPlan, match=r"overlap.*made for other kernels \(reference\)"):
        tflite.check_model(planned.data, kernels="any")
    with pytest.raises(InvalidPlan, match=r"overlap.*--kernels reference"):
        tflite.check_model(with_offsets(planned.data))  # This drops the record of what the plan needs.


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ({"t0": 1_000_004}, "alignment"),
        ({"t0": -16}, "outside any arena"),
        ({"t0": 2**31 - 16}, "outside any arena"),
        ({"t6": 4096}, "'t6' .* is a variable"),
        ({"t1": 4096}, "'t1' .* a later subgraph has a variable"),
    ],
)
def test_faulty_entries_are_named(moves, message):
    data = tflite.plan_model(graphs.variable_in_a_later_subgraph()).data
    with pytest.raises(InvalidPlan, match=message):
        tflite.check_model(with_offsets(data, **moves))


def test_a_model_without_a_plan_has_the_stock_layout():
    assert tflite.check_model(EXAMPLE).peak == tflite.stock_head(EXAMPLE)


def test_a_short_plan_is_bad_input():
    flat = unpack(tflite.plan_model(EXAMPLE).data)
    flat.buffers[flat.metadata[0].buffer].data = flat.buffers[flat.metadata[0].buffer].data[:-4]
    with pytest.raises(InvalidInput, match="one offset for each"):
        tflite.check_model(pack(flat))


@pytest.mark.usefixtures("runtime")
@pytest.mark.parametrize("original", [EXAMPLE, graphs.loop_that_swaps_its_values()], ids=["cnn", "loop"])
def test_verifying_finds_the_smallest_arena_that_loads(original):
    planned = tflite.plan_model(original, kernels="reference")
    verification = tflite.verify_model(original, planned.data)
    assert (verification.stock.head, verification.planned.head) == (planned.stock_head, planned.head)
    arena = verification.planned.smallest_arena
    assert execution.run_models([planned.data], arena)[0].outputs == verification.stock.outputs
    assert execution.run_models([planned.data], arena - 1)[0].failure


@pytest.mark.usefixtures("runtime")
def test_verifying_catches_a_broken_plan():
    with pytest.raises(InvalidPlan, match="output 0 of the planned model differs"):
        tflite.verify_model(EXAMPLE, graphs.all_at_zero(tflite.plan_model(EXAMPLE).data))


@pytest.mark.usefixtures("runtime")
def test_verifying_catches_a_corrupted_tensor_that_no_output_shows():
    builder = ModelBuilder()
    features = builder.convolution(builder.input((1, 8, 8, 4), "int8"), channels=4, taps=3)
    builder.output(builder.apply("SUB", [features, features], schema.SubOptionsT()))
    with pytest.raises(InvalidPlan, match="tensor 't3' of the planned model differs"):
        tflite.verify_model(builder.finish(), graphs.all_at_zero(builder.finish()))


@pytest.mark.usefixtures("runtime")
def test_a_crash_of_the_runtime_is_reported_and_survived():
    original = graphs.variable_in_a_later_subgraph()
    with pytest.raises(InvalidPlan, match="crashed"):
        tflite.verify_model(original, with_offsets(tflite.plan_model(original).data, t1=4096))


@pytest.mark.usefixtures("runtime")
def test_a_model_that_the_runtime_lacks_a_kernel_for_cannot_be_verified():
    builder = ModelBuilder()
    builder.output(builder.apply("MyOperator", [builder.input((4,))]))
    original = builder.finish()
    with pytest.raises(InvalidInput, match=r"cannot be verified.*CUSTOM"):
        tflite.verify_model(original, write_model(parse_model(original), {}))


def test_a_missing_runtime_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    with pytest.raises(MissingExtra, match=r"pip install .*\[tflite-micro\]"):
        execution.run_models([EXAMPLE], 1 << 20)
