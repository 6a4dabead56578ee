"""The summary speaks of pins, and --replan frees them, only where they are the user's."""

import json

import pytest

from tests.cli.running import run

PROGRAM = "input x: i32[4]\noutput y: i32[4]\nfunction main { op out:y in:x }\n"
UNEVEN_PROGRAM = "input x: i32[16]\noutput y: i32[64]\nfunction main { op out:y in:x }\n"
PROBLEM = "id,lower,upper,size,offset\na,0,2,16,32\nb,1,3,16,\n"


@pytest.mark.parametrize("options", [[], ["--replan"]])
@pytest.mark.parametrize(("name", "text", "has_pins"), [("a.ir", PROGRAM, False), ("a.csv", PROBLEM, True)])
def test_only_the_files_own_pins_are_reported(tmp_path, name, text, has_pins, options):
    (path := tmp_path / name).write_text(text)
    result = run("plan", path, *options)
    assert (result.status, "Pinned" in result.out) == (0, has_pins)


def test_replan_keeps_our_own_layout_of_a_programs_inputs_and_outputs(tmp_path):
    """The pool of inputs and outputs is laid out in declared order, on which the caller relies."""
    program, plan = tmp_path / "a.ir", tmp_path / "plan.json"
    program.write_text(UNEVEN_PROGRAM)
    assert run("plan", program, "--replan", "-o", plan).status == 0
    written = json.loads(plan.read_text())
    x, y = written["buffers"]["x"], written["buffers"]["y"]
    assert (x["offset"], y["offset"]) == (0, 64)

    x["offset"], y["offset"] = 256, 0
    plan.write_text(json.dumps(written))
    result = run("check", program, plan, "--replan")
    assert (result.status, "pinned" in result.err) == (1, True)
