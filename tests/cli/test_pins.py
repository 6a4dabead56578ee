"""The summary speaks of pins only where the user's file has some."""

import pytest

from tests.cli.running import run

PROGRAM = "input x: i32[4]\noutput y: i32[4]\nfunction main { op out:y in:x }\n"
PROBLEM = "id,lower,upper,size,offset\na,0,2,16,32\nb,1,3,16,\n"


@pytest.mark.parametrize("options", [[], ["--replan"]])
@pytest.mark.parametrize(("name", "text", "has_pins"), [("a.ir", PROGRAM, False), ("a.csv", PROBLEM, True)])
def test_only_the_files_own_pins_are_reported(tmp_path, name, text, has_pins, options):
    (path := tmp_path / name).write_text(text)
    result = run("plan", path, *options)
    assert (result.status, "Pinned" in result.out) == (0, has_pins)
