"""Real models, planned under both profiles and run in the real runtime."""

import pytest

from memplan.runtimes import tflite
from memplan.runtimes.tflite.host.execution import require_same_outputs, run_models
from memplan.runtimes.tflite.kernels.devices import DEVICES
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from tests.runtimes.tflite.graphs import all_at_zero

# The most that the head may be under "any" and under "reference".
TARGETS = {
    "vww_96_int8": (55_296, 36_896),
    "person_detect": (55_296, 36_896),
    "kws_ref_model": (16_000, 10_048),
    "micro_speech_quantized": (5_968, 4_176),
    "pretrainedResnet_quant": (49_152, 33_312),
    "pretrainedResnet": (196_608, 133_248),
    "ssd_slim_120x160x1_v1_int8": (316_288, 162_736),
    "hand_recrop": (1_572_864, 1_048_640),
    "torchaudio_conformer": (38_069_408, 22_257_408),
    "dtln_stage1_float": (9_216, 7_680),
    "mww_v1_okay_nabu": (14_864, 14_864),
    "mww_v2_okay_nabu": (4_032, 2_944),
    "mww_v2_vad": (1_456, 1_248),
    "dtln_noise_suppression": (1_424, 1_424),
    "trained_lstm": (5_696, 5_696),
    "trained_lstm_int8": (1_536, 1_536),
    "keyword_scrambled": (672, 672),
    "audio_preprocessor_int8": (3_040, 3_040),
    "transpose_conv3": (55_056, 55_056),
    "ad01_int8": (768, 768),
    "hello_world_int8": (32, 32),
    "multi_subgraphs_while": (128, 128),
    "multi_signatures": (32, 32),
    "if_synthetic": (1_552, 1_552),
}
CNNS = [
    "mcunet_vww",
    "mlonmcu_micro_kws_m",
    "mltk_kws_mobilenetv2",
    "mltk_rock_paper_scissors",
    "tinymaix_mbnet128",
]
NOT_RUNNABLE = [
    "face_detection_short_range",
    "selfie_segmentation",
    "deeplabv3_mnv2_dm05_pascal_quant",
    "split_concat",
]
REFUSED = {"person_detect_vela": "Vela compiled", "while_op_with_forwarding_input": "string.*no fixed size"}
# Each runs one operator, which reads its input before it overwrites it.
RUN_WITH_ANY_PLAN = "transpose_conv3", "multi_signatures"
PROFILES = "any", "reference"
ARENA = 1 << 26


@pytest.fixture
def folder(shared):
    return shared / "models" / "tflite"


def test_every_model_is_accounted_for(folder):
    assert {path.stem for path in folder.glob("*.tflite")} == {*TARGETS, *NOT_RUNNABLE, *REFUSED}


@pytest.mark.parametrize("name", TARGETS)
def test_a_planned_model_gives_the_same_outputs_in_a_head_within_the_target(folder, name):
    pytest.importorskip("tflite_micro")
    path = folder / f"{name}.tflite"
    plans = [tflite.plan_model(path, kernels=kernels) for kernels in PROFILES]
    files = [path.read_bytes(), *(planned.data for planned in plans)]
    stock, *runs = run_models(files, ARENA)
    for kernels, planned, run, target in zip(PROFILES, plans, runs, TARGETS[name], strict=True):
        require_same_outputs(stock, run)
        assert (planned.stock_head, planned.head) == (stock.head, run.head)
        assert run.head <= min(target, stock.head)
        assert sum(planned.savings.values()) == stock.head - run.head
        assert tflite.check_model(planned.data, kernels=planned.kernels).peak == run.head
        assert planned.kernels in ("any", kernels)
        assert (planned.data == files[0]) == (run.head == stock.head)

    assert stock.outputs_vary == (name != "keyword_scrambled")


@pytest.mark.parametrize("name", [*TARGETS, *CNNS])
def test_the_default_plan_needs_no_more_than_stock_on_any_device(shared, name):
    (path,) = (shared / "models").glob(f"*/{name}.tflite")
    planned, stock = (tflite.predict_arenas(model) for model in (tflite.plan_model(path).data, path))
    assert planned.keys() == DEVICES.keys()
    assert [device for device in DEVICES if planned[device].size > stock[device].size] == []


@pytest.mark.parametrize("name", [*TARGETS, *CNNS])
def test_an_all_zero_plan_is_caught(shared, name):
    pytest.importorskip("tflite_micro")
    (path,) = (shared / "models").glob(f"*/{name}.tflite")
    broken = all_at_zero(path.read_bytes())
    with pytest.raises((InvalidPlan, InvalidInput), match="overlap"):
        tflite.check_model(broken)
    if name in RUN_WITH_ANY_PLAN:
        verification = tflite.verify_model(path, broken)
        assert (verification.tensors, verification.tensors_vary) == (1, True)
    else:
        with pytest.raises(InvalidPlan):
            tflite.verify_model(path, broken)


@pytest.mark.parametrize("kernels", PROFILES)
@pytest.mark.parametrize("name", NOT_RUNNABLE)
def test_a_model_that_the_runtime_rejects_is_planned_all_the_same(folder, name, kernels):
    planned = tflite.plan_model(folder / f"{name}.tflite", kernels=kernels)
    assert tflite.check_model(planned.data, kernels=kernels).peak == planned.head <= planned.stock_head


@pytest.mark.parametrize("function", [tflite.plan_model, tflite.check_model, tflite.read_problem])
@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_cannot_be_planned_is_refused_with_the_reason(folder, name, function):
    with pytest.raises(InvalidInput, match=rf"{name}\.tflite: .*{REFUSED[name]}"):
        function(folder / f"{name}.tflite")
