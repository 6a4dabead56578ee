"""Runs split models in the real runtimes, and tests that the check catches a wrong plan of one."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from memplan import InvalidPlan
from memplan.runtimes import tflite
from memplan.runtimes.splitting.estimates import MOST_STRIPES
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import read_offsets, write_model
from memplan.runtimes.tflite.host.execution import run_models
from tests.runtimes.tflite.striped_models import forced_splits, random_cnn

TARGETS = [{"kernels": "reference"}, {"device": "cortex-m4"}, {"device": "cortex-m55"}, {"kernels": "any"}]


def litert_outputs(data, resolver=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for given in interpreter.get_input_details():
        spread = {np.int8: 40, np.int16: 8000}.get(given["dtype"], 1)
        values = np.random.default_rng(0).uniform(-spread, spread, given["shape"])
        interpreter.set_tensor(given["index"], values.astype(given["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]).tolist() for each in interpreter.get_output_details()]


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_every_stripe_count_gives_the_same_tensors(dtype):
    counts, groups = list(range(1, MOST_STRIPES + 1)), []
    for seed in range(12):
        data, target = random_cnn(seed, dtype), TARGETS[seed % len(TARGETS)]
        expected, planned = litert_outputs(data), []
        for with_plan, _ in forced_splits(data, seed, counts[seed % 6 :: 6], **target):
            tflite.check_model(with_plan, **target)
            assert litert_outputs(with_plan) == expected, seed
            planned.append(with_plan)
        groups.append([data, *planned])
    runs = iter(run_models([data for group in groups for data in group], 2**21, invocations=2))
    for seed, group in enumerate(groups):
        stock, *others = (next(runs) for _ in group)
        assert stock.outputs_vary, seed
        assert [run.failure or run.outputs for run in others] == [stock.outputs] * len(others), seed


def test_a_plan_that_passes_the_check_is_right_however_its_tensors_were_moved():
    random, accepted, refused = np.random.default_rng(0), [], 0
    for seed in range(6):
        data = random_cnn(seed, "int8")
        model = parse_model(next(forced_splits(data, seed, [3], kernels="reference"))[0])
        offsets = dict(read_offsets(model))
        for _ in range(25):
            one, other = random.choice(list(offsets), 2)
            place = random.choice([offsets[other], offsets[one] + 16, max(0, offsets[one] - 32)])
            moved = write_model(model, offsets | {one: int(place)})
            try:
                tflite.check_model(moved, kernels="reference")
                accepted += [data, moved]
            except InvalidPlan:
                refused += 1
    assert min(refused, len(accepted)) > 30
    outputs = [run.outputs for run in run_models(accepted, 2**21, invocations=1)]
    assert all(outputs)
    assert outputs[1::2] == outputs[::2]
