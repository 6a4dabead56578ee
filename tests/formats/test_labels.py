"""Groups and step names survive copies and files."""

import pickle

import numpy as np
import pytest

import memplan as mp
from memplan import Buffer, Pool

BUFFERS = [Buffer("a", 8, 0, 2, group="=stem"), Buffer("b", 8, 1, 3), Buffer("c", 4, 2, 3, group="head, 2")]
STEP_NAMES = {0: "conv", 2: 'say "add"'}
PROBLEM = mp.Problem(BUFFERS, step_names=STEP_NAMES)


def test_copies_keep_the_labels():
    assert PROBLEM.replace(size=[1, 2, 3]).columns.groups == ("=stem", None, "head, 2")
    part = PROBLEM.subset(np.array([2, 1]))
    assert (part.columns.groups, part.step_names) == (("head, 2", None), STEP_NAMES)
    assert PROBLEM.replace(groups=None, step_names=["x", "", "z"]).step_names == {0: "x", 2: "z"}


@pytest.mark.parametrize("name", ["problem.json", "problem.csv"])
def test_files_keep_the_labels(name, tmp_path):
    mp.write(PROBLEM, tmp_path / name)
    problem = mp.read(tmp_path / name).with_capacities({"workspace": 64})
    assert (list(problem.buffers), problem.step_names) == (BUFFERS, STEP_NAMES)


def test_label_columns_may_be_repeated_or_disagree(tmp_path):
    path = tmp_path / "problem.csv"
    path.write_text("id,lower,upper,size,Group,group,step name\na,0,1,8,1,x,\nb,0,1,8,,y,p\nc,0,1,8,2,z,q\n")
    problem = mp.read(path)
    assert (problem.columns.groups, problem.step_names) == (("1", None, "2"), {0: "p"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": ["x", 5, None]}, "group of buffer 'b' is 5"),
        ({"groups": "abc"}, "3 entries"),
        ({"step_names": {"first": "conv"}}, "step in step_names is 'first'"),
        ({"step_names": {1: 2}}, "Step 1 is named 2"),
        ({"pools": [Pool("sram", capacity="4KB")]}, "capacity '4KB' of pool 'sram' is ambiguous"),
    ],
)
def test_wrong_values_are_named(changes, message):
    with pytest.raises(mp.InvalidInput, match=message):
        PROBLEM.replace(**changes)


def test_pools_are_given_as_in_files_and_placements_know_their_address():
    pools = [Pool("sram", capacity="256KiB", base="0x1000", reserved=[(0, "16B")])]
    problem = mp.Problem.from_arrays([0], [1], [8], pools=pools)
    assert problem.pools[0].capacity == 262_144
    placement = pickle.loads(pickle.dumps(mp.solve(problem)["0"]))
    assert (tuple(placement), placement.address) == (("sram", 16), 0x1010)
    with pytest.raises(mp.InvalidInput, match="Put them in `pools`"):
        mp.Problem.from_arrays([0], [1], [8], capacity=8, pools=pools)
