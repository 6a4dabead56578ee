import pytest

from memplan.runtimes.patterns import pair, select
from memplan.solver.model.errors import InvalidInput

OUTPUTS = ["logits", "present.0.key", "present.0.value", "present.10.key"]
INPUTS = ["ids", "past.0.key", "past.0.value", "past.10.key"]


def test_a_name_stands_for_itself_and_a_pattern_for_its_matches():
    names = ["x[0]", "x0", "x1", "y"]
    assert select(["x[0]"], names, "--keep") == ["x[0]"]
    assert select(["x?", "x1"], names, "--keep") == ["x0", "x1"]
    assert select("x[1-5]", names, "--keep") == ["x1"]
    with pytest.raises(InvalidInput, match=r"--keep 'Y' matches no tensor. The nearest names are"):
        select(["Y"], names, "--keep")


def test_wildcards_stand_for_the_same_text_on_both_sides():
    assert pair({"present.*": "past.*"}, OUTPUTS, INPUTS) == dict(zip(OUTPUTS[1:], INPUTS[1:], strict=True))
    assert pair({"present.?.k*": "past.?.k*", "log*": "ids"}, OUTPUTS, INPUTS) == {
        "present.0.key": "past.0.key",
        "logits": "ids",
    }


@pytest.mark.parametrize(
    ("ties", "message"),
    [
        ({"past.*": "present.*"}, "matches no output"),
        ({"present.*": "pest.*"}, "'pest.0.key', which is no input. The nearest names are: 'past.0.key'"),
        ({"present.*": "ids"}, "in two pairs"),
        ({"present.*": "past.*.*"}, "as many wildcards"),
        (["logits=ids"], "Give a dict"),
    ],
)
def test_wrong_ties_are_refused(ties, message):
    with pytest.raises(InvalidInput, match=message):
        pair(ties, OUTPUTS, INPUTS)
