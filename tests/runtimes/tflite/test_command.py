"""The command, on .tflite files."""

import json

import pytest

import memplan as mp
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from tests.cli.running import run
from tests.runtimes.tflite.graphs import all_at_zero

EXAMPLE = tflite.example_model()


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(EXAMPLE)
    yield path
    assert path.read_bytes() == EXAMPLE


@pytest.fixture
def output(tmp_path):
    return tmp_path / "planned.tflite"


def words(result):
    return " ".join(result.out.split())


def test_planning_writes_a_model_that_passes_the_check(model, output):
    result = run("plan", model, "-o", output)
    planned = tflite.plan_model(model)
    assert (result.status, output.read_bytes()) == (0, planned.data)
    for text in (
        f"{planned.stock_head:,}",
        f"{planned.head:,}",
        "reordering",
        "non-persistent",
        "every kernel",
    ):
        assert text in words(result)
    assert run("check", output).status == 0
    output.write_bytes(all_at_zero(planned.data))
    assert run("check", output).status == 1
    assert run("check", model).status == 0


def test_a_reference_plan_says_what_it_needs(model, output):
    assert "ONLY with TFLite Micro's reference" in words(
        run("plan", model, "-o", output, "--kernels", "reference")
    )
    assert run("check", output, "--kernels", "reference").status == 0
    assert "ONLY with TFLite Micro's reference" in words(run("check", output))
    assert run("check", output, "--kernels", "any").status == 1


def test_operators_move_only_in_a_model_that_is_written(model, output):
    kept = f"Planned head {tflite.plan_model(model, reorder=False).head:,}"
    assert kept in words(run("plan", model)).replace(":", "")
    assert kept in words(run("plan", model, "-o", output, "--no-reorder")).replace(":", "")


@pytest.mark.parametrize("kernels", ["any", "reference"])
def test_a_json_plan_is_for_the_model_as_given(model, tmp_path, kernels):
    assert run("plan", model, "-o", tmp_path / "plan.json", "--kernels", kernels).status == 0
    assert run("check", model, tmp_path / "plan.json", "--kernels", kernels).status == 0
    assert (
        json.loads((tmp_path / "plan.json").read_text())["peak"]
        == mp.solve(mp.read(model, kernels=kernels)).peak
    )


def test_verify_reports_the_smallest_arena(model, output):
    pytest.importorskip("tflite_micro")
    result = run("plan", model, "-o", output, "--verify")
    assert f"{tflite.verify_model(model, output).planned.smallest_arena:,} bytes" in words(result)


def test_verify_catches_a_profile_that_promises_too_much(output, tmp_path):
    pytest.importorskip("tflite_micro")
    builder = ModelBuilder()
    builder.output(builder.convolution(builder.input((1, 8, 8, 4)), channels=4, taps=3))
    (model := tmp_path / "convolution.tflite").write_bytes(builder.finish())
    rules = {"version": 1, "in_place": [{"operators": ["CONV_2D"]}]}
    (profile := tmp_path / "wrong.json").write_text(json.dumps(rules))
    assert run("plan", model, "-o", output, "--kernels", profile, "--reuse-io", "--verify").status == 1
    assert not output.exists()


@pytest.mark.parametrize(
    ("options", "status"), [(["--capacity", "1KiB"], 1), (["--alignment", "64"], 2), (["--kernels", "x"], 2)]
)
def test_nothing_is_written_on_failure(model, output, options, status):
    assert run("plan", model, "-o", output, *options).status == status
    assert not output.exists()


def test_the_input_is_never_overwritten(model):
    assert run("plan", model, "-o", model).status == 2
