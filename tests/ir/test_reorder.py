import dataclasses
import random
from itertools import permutations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memplan import ir
from memplan.ir.analysis.accesses import trace
from memplan.ir.analysis.lifetimes import lifetimes
from memplan.ir.passes.reorder import reorder
from memplan.ir.passes.reorder.dataflow import Dataflow, Task, segments
from memplan.ir.passes.reorder.schedule import WINDOW_STEPS, schedule
from memplan.solver.solve import solve
from tests.ir.random_programs import valid_programs

WORK = 200_000


def dataflow(reads, sizes, *, scratch=None, in_place=(), after=(), outputs=None):
    """Task i writes buffer i + 1 and reads the buffers `reads[i]`. Buffer 0 is the input."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(reads)))
    graph.add_edges_from((buffer - 1, task) for task, read in enumerate(reads) for buffer in read if buffer)
    graph.add_edges_from(after)
    tasks = [
        Task(
            frozenset({task + 1, *read}),
            scratch[task] if scratch else 0,
            {b: min(sizes[b], sizes[task + 1]) for b in read if task in in_place},
        )
        for task, read in enumerate(reads)
    ]
    return Dataflow(tasks, graph, sizes, frozenset({0}), frozenset(outputs or {len(reads)}))


def random_dataflow(rng, count, reach=100):
    reads = [
        {rng.randint(max(0, task - reach), task) for _ in range(rng.choice([0, 1, 1, 2, 2]))}
        for task in range(count)
    ]
    return dataflow(
        reads,
        [rng.choice([0, 1, 2, 3, 5, 20, 50]) for _ in range(count + 1)],
        scratch=[rng.choice([0, 0, 0, 9]) for _ in range(count)],
        in_place={task for task in range(count) if rng.random() < 0.3},
        after=[sorted(rng.sample(range(count), 2)) for _ in range(count // 4)],
        outputs={count, rng.randint(0, count)},
    )


def peak_of(flow, order):
    """Count the live buffers afresh at every step."""
    used = [flow.tasks[task].uses for task in order]
    peak = 0
    for step, task in enumerate(flow.tasks[number] for number in order):
        started = flow.inputs.union(*used[: step + 1])
        needed_later = flow.outputs.union(*used[step + 1 :])
        live = sum(flow.sizes[buffer] for buffer in started & (needed_later | task.uses))
        saving = max((saved for b, saved in task.savings.items() if b not in needed_later), default=0)
        peak = max(peak, live + task.scratch - saving)
    return peak


def assert_valid(flow, order):
    position = {task: step for step, task in enumerate(order)}
    assert sorted(order) == list(range(len(flow.tasks)))
    assert all(position[earlier] < position[later] for earlier, later in flow.precedence.edges)


def branches(count, depth=3):
    """Parallel branches that swell and then shrink, given breadth first, which is the worst order."""
    reads = [{0}] * count + [{task + 1} for task in range(count * (depth - 1))]
    sizes = [8] + [100] * (count * (depth - 1)) + [1] * count + [1]
    return dataflow([*reads, set(range(len(reads) - count + 1, len(reads) + 1))], sizes)


def test_the_peak_is_the_least_over_all_valid_orders():
    improved = 0
    for seed in range(500):
        flow = random_dataflow(random.Random(seed), 2 + seed % 6)
        result = schedule(flow, WORK)
        assert_valid(flow, result.order)
        least = min(peak_of(flow, order) for order in nx.all_topological_sorts(flow.precedence))
        assert (result.peak, peak_of(flow, result.order), result.optimal) == (least, least, True), seed
        improved += result.order != sorted(result.order)
    assert improved > 100


def test_an_order_that_cannot_be_bettered_is_left_alone():
    for seed in range(100):
        flow = random_dataflow(random.Random(seed), 8)
        result = schedule(flow, WORK)
        given_order = list(range(8))
        assert (result.order == given_order) == (result.peak == peak_of(flow, given_order))


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(2, 12))
def test_segments_end_at_exactly_the_tasks_ordered_against_all_others(seed, count):
    graph = random_dataflow(random.Random(seed), count, reach=1).precedence
    cuts = {
        task for task in graph if len(nx.ancestors(graph, task) | nx.descendants(graph, task)) == count - 1
    }
    parts = segments(graph)
    assert [task for part in parts for task in part] == list(range(count))
    assert {part.start for part in parts} == {0} | cuts | ({cut + 1 for cut in cuts} - {count})


def test_a_segment_too_long_to_search_is_run_branch_by_branch():
    flow = branches(WINDOW_STEPS)
    result = schedule(flow, WORK)
    assert_valid(flow, result.order)
    # The last branch but one: the input, two large buffers, and the finished branches' results.
    assert result.peak == 8 + 200 + WINDOW_STEPS - 2


@pytest.mark.parametrize("work", [0, 2000, WORK])
def test_a_spent_budget_gives_a_valid_repeatable_order_and_no_proof(work):
    flow = random_dataflow(random.Random(1), 500, reach=40)
    result = schedule(flow, work)
    assert_valid(flow, result.order)
    assert result.peak == peak_of(flow, result.order) < peak_of(flow, range(500))
    assert not result.optimal
    assert schedule(flow, work) == result


def block(size):
    return ir.TensorType("u8", (16 * size,))


def tags(statements):
    return [statement.tag for statement in statements]


def workspace(program, **options):
    return solve(ir.lower(program, **options)).pool_sizes["workspace"]


def random_program(rng, count):
    """Operators with views, scratch space, effects, overwrites and a variable."""
    b = ir.Builder()
    values, variable = [b.input("x", block(3))], b.state("variable", block(1))
    for tag in range(count):
        ins = rng.sample(values, min(len(values), rng.randint(0, 2)))
        spare = [value for value in values[1:] if not ins and isinstance(value, ir.Tensor)]
        declare = b.output if tag == count - 1 else b.tensor
        out = declare(f"t{tag}", block(rng.choice([1, 2, 9])))
        out = rng.choice([out, *spare[:1]]) if tag < count - 1 else out
        touches = rng.choice(["", "", "", "reads", "writes"])
        b.op(
            "custom",
            out,
            ins + [variable] * (touches == "reads"),
            inouts=[variable] * (touches == "writes"),
            scratch=[b.tensor(f"s{tag}", block(4))] if rng.random() < 0.2 else [],
            effects=0 < tag < count - 1 and rng.random() < 0.2,
            tag=tag,
        )
        values.append(b.view(f"v{tag}", out, out.type) if rng.random() < 0.3 else out)
    return b.build()


def meaning(program, statements):
    """For each operator, whose results it sees; and the last writer of everything."""
    last, seen = {}, {}
    for op in statements:
        touched = {program.windows[operand.value].origin: operand.mode for operand in op.operands}
        if op.effects:
            touched["world"] = ir.Mode.INOUT
        elif any(program.tensors[name].kind in ("state", "output") for name in touched):
            touched["world"] = ir.Mode.IN
        seen[op.tag] = {name: last.get(name) for name in touched}
        last |= {name: op.tag for name, mode in touched.items() if mode is not ir.Mode.IN}
    return seen, last


def in_order(program, statements):
    return dataclasses.replace(program, functions=(ir.Function("main", tuple(statements)),))


def test_a_program_gets_the_best_of_all_orders_that_mean_the_same():
    def peak(program):
        return lifetimes(program, trace(program), io_in_workspace=True).peak_bytes

    improved = 0
    for seed in range(120):
        program = random_program(random.Random(seed), 5)
        body = program.functions[0].body
        equal = [order for order in permutations(body) if meaning(program, order) == meaning(program, body)]
        result = reorder(program, io_in_workspace=True)
        assert result.functions[0].body in equal, seed
        assert peak(result) == min(peak(in_order(program, order)) for order in equal), seed
        assert (result is program) == (peak(result) == peak(program)), seed
        improved += result is not program
    assert improved > 20


@pytest.mark.parametrize(("lead", "size"), [(None, 11), (16, 12)])
def test_the_reader_that_can_take_over_its_input_goes_last(lead, size):
    b = ir.Builder()
    shared, same, small = (
        b.tensor("shared", block(10)),
        b.tensor("same", block(10)),
        b.tensor("small", block(1)),
    )
    b.op("fill", shared, tag=0)
    flat = b.view("flat", shared, block(10))
    b.op("scale", same, flat, handovers=[ir.Handover("same", "flat", lead)], tag=1)
    b.op("shrink", small, shared, tag=2)
    b.op("join", b.output("y", block(1)), [same, small], tag=3)
    program = reorder(b.build())
    assert tags(program.functions[0].body) == [0, 2, 1, 3]
    assert workspace(program) == 16 * size


def fork(b, name, source, between=lambda: None):
    """Two branches, both started before either is finished."""
    wide = [b.tensor(f"{name}wide{i}", block(10)) for i in range(2)]
    narrow = [b.tensor(f"{name}narrow{i}", block(1)) for i in range(2)]
    for tensor in wide:
        b.op("swell", tensor, source)
    between()
    for small, large in zip(narrow, wide, strict=True):
        b.op("shrink", small, large)
    return narrow


def test_statements_with_effects_stay_at_the_ends_of_their_block():
    b = ir.Builder()
    b.op("call_once", b.tensor("handle", block(1)), effects=True, tag=0)
    narrow = fork(b, "", b.input("x", block(1)))
    b.op("use", ins="handle")
    b.op("return", ins=narrow[0], effects=True, tag=1)
    program = b.build()
    assert workspace(reorder(program)) < workspace(program)
    assert tags(reorder(program).functions[0].body) == [0, *[None] * 5, 1]


def test_loop_bodies_and_callees_are_reordered():
    b = ir.Builder()
    x, y = b.input("x", block(1)), b.output("y", block(1))
    with b.function("callee"):
        source, result = b.parameter("source", block(1)), b.parameter("result", block(1), "out")
        b.op("join", result, fork(b, "inner ", source))
    with b.loop("i", 3):
        b.op("join", y, fork(b, "looped ", x))
    b.call("callee", y, x)
    program = b.build()
    assert (workspace(program), workspace(reorder(program))) == (16 * 21, 16 * 12)


def test_lets_and_allocs_keep_their_scopes():
    b = ir.Builder()
    x, y = b.input("x", block(1)), b.output("y", block(1))
    b.alloc(held := b.tensor("held", block(1)))

    def between():
        with b.branch(x[0] > 0):
            b.store(y[0], b.let("v", x[1]))
        b.op("fill", held)
        b.store(held[0], b.let("v", x[2]))

    b.op("join", y, [*fork(b, "", x, between), held])
    b.dealloc(held)
    program = b.build()
    assert workspace(reorder(program)) < workspace(program)  # Lowering verifies the scopes.


def test_random_programs_with_loops_and_calls_compute_the_same_after_reordering():
    changed = 0
    for seed, original in valid_programs(range(150)):
        shared_io = seed % 2 == 0
        given_program = ir.optimise(original)[0] if seed % 3 == 0 else original
        program = reorder(given_program, io_in_workspace=shared_io)
        if program is not given_program:
            changed += 1
            plan = solve(ir.lower(program, io_in_workspace=shared_io), method="greedy")
            ir.prove(program, plan, original=original, seed=seed)
    assert changed > 20


def test_a_proof_accepts_kept_instructions_in_another_order():
    original = ir.parse("""
        output y: u8[1]; activation a: u8[64]; activation b: u8[64]; activation c: u8[1]; activation d: u8[1]
        function main {
          f out:a @keep; g out:b @keep; h out:c in:a @keep; k out:d in:b @keep; join out:y in:c in:d
        }""")
    moved = reorder(original)
    assert moved is not original
    ir.prove(moved, ir.plan(moved, ()).plan, original=original)


def test_a_tensor_stays_after_the_let_that_holds_its_extent():
    program = ir.parse("""
        input x: i32[4]; output y: i32[4]
        activation a: i32[50]; activation t: i32[99] extents=[n]; activation d: i32[4]
        function main { f out:a in:x; let n = a[0]; f out:t in:x; g out:d in:t; h out:y in:a in:d }
    """)
    assert reorder(program) is program
