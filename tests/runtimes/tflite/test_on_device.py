"""Holds the predicted arenas against those measured on an emulated Cortex-M4 and Cortex-M55."""

import csv
import statistics
from functools import cache

import pytest

from memplan.runtimes import tflite

DEVICES = ("cortex-m4", "cortex-m55")
# Its branches' tensors are left to the runtime, since runtimes of 2022 would misread their offsets.
COST_OF_OLDER_RUNTIMES = {"tflite/if_synthetic": 256}


def margin(size):
    return max(64, size // 200)


def is_in_cnn_set(row):
    return int(row["head"]) >= 32 * 1024 and row["model"] != "tflite/transpose_conv3"


@cache
def measured_and_planned(models, device):
    with (models / "on-device.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["device"] == device]
    assert len(rows) > 30
    return [(row, tflite.plan_model(models / f"{row['model']}.tflite", device=device)) for row in rows]


@pytest.mark.parametrize("device", DEVICES)
def test_the_stock_head_tail_and_arena_are_those_measured(shared, device):
    for row, planned in measured_and_planned(shared / "models", device):
        predicted = planned.stock_head, planned.stock_arenas[device].tail, planned.stock_arena
        assert predicted == (int(row["head"]), int(row["tail"]), int(row["arena"])), row["model"]
        assert planned.unknown_operators == ()


@pytest.mark.parametrize("device", DEVICES)
def test_each_planned_arena_is_as_small_as_the_best_known(shared, device):
    for row, planned in measured_and_planned(shared / "models", device):
        best = int(row["arena_same_speed"])
        allowed = margin(best) + planned.io_cost + COST_OF_OLDER_RUNTIMES.get(row["model"], 0)
        assert planned.arena <= min(best + allowed, planned.stock_arena), row["model"]


@pytest.mark.parametrize(("device", "share"), [("cortex-m4", 0.74), ("cortex-m55", 0.68)])
def test_the_cnns_need_this_share_of_stock(shared, device, share):
    cnns = [p for row, p in measured_and_planned(shared / "models", device) if is_in_cnn_set(row)]
    assert len(cnns) == 14
    assert round(statistics.geometric_mean(p.arena / p.stock_arena for p in cnns), 2) <= share
