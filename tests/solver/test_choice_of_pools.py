"""Among choices of pools that cost the same, the one that leaves the most room should be tried."""

import pytest

import memplan as mp
from memplan.solver.cpsat.models import Question, improve_plan
from memplan.solver.reduction.instance import Instance
from memplan.solver.solve import new_context


@pytest.mark.parametrize("longest", range(3))
def test_a_choice_to_pack_spills_the_longest_lifetime_and_claims_no_bound(longest):
    """One of three equal buffers must spill. Two small ones give the longest lifetime a further section."""
    buffers = [mp.Buffer(f"b{row}", 8, 0, 3 if row == longest else 1) for row in range(3)]
    buffers += [mp.Buffer(f"small{step}", 1, step, step + 1) for step in (1, 2)]
    problem = mp.Problem(buffers, [mp.Pool("sram", 16), mp.Pool("dram")])
    context = new_context(True, 1, None, 1, 0, None)
    instance = Instance(problem, context.tuning)
    question = Question(instance, mp.solve(problem, "first_fit"), "cost", with_offsets=False, margin=0)
    answer = improve_plan(question, instance.reductions(instance.candidates.T), 0, context, context.budget)
    context.close()
    assert (answer.bound, answer.pool_index.nonzero()[0].tolist()) == (0, [longest])
