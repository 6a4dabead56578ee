"""Programs come with groups and step names."""

from memplan import ir


def test_a_program_is_grouped_by_opcode_and_its_steps_are_named():
    builder = ir.Builder()
    x, y, hidden = (
        builder.input("x", "f32[64]"),
        builder.output("y", "f32[64]"),
        builder.tensor("h", "f32[64]"),
    )
    builder.op("relu", hidden, [x])
    builder.op("add", y, [hidden, x])
    problem = ir.lower(builder.build())
    assert {buffer.name: buffer.group for buffer in problem.buffers} == {
        "x": "input",
        "y": "output",
        "h": "relu",
    }
    assert problem.step_names == {1: "relu", 2: "add"}
