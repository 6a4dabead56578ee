"""Holds every size threshold and budget share of the solver, each with its reason.

These only decide which engines run and for how long, so no value can make a plan or a proof wrong. They are
not a public option. Tests lower them, so that brute force reaches the stages meant for large problems.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """A share is a fraction of the budget that is left when its stage begins."""

    # The sizes at which one pool changes engines.
    tiny_boxes: int = 40  # CP-SAT settles this many outright.
    small_boxes: int = 600  # Up to here the exact engines do best, and skyline reruns are wasted time.
    cpsat_boxes: int = 3_000  # Past this, CP-SAT cannot even load its model within a usual budget.
    rerun_boxes: int = 300_000  # Past this, a second skyline run seldom spares the search near the peak.
    search_buffers: int = 6_000  # Past this, one dive of the search takes longer than many skyline runs.
    skyline_pins: int = 1_000  # The skyline must climb around each pin, and first-fit does better.
    handover_pairs: int = 50_000  # Hand-overs that meet are compared pairwise. Past this, small ones go.
    threaded_buffers: int = 2_000  # Shorter greedy runs are mostly Python, where threads hinder each other.
    one_stream_buffers: int = 500_000  # First-fit holds 400 bytes for each, too much to have twice.

    # The stages of one pool, in the order in which they run.
    greedy_runs: int = 32  # Later runs rarely find a better plan.
    clique_share: float = 0.1  # The heaviest clique is found early, and the rest only shows that it is.
    clique_work: int = 200_000_000  # More budget would not change that.
    tied_share: float = 0.05  # With more buffers pinned or in conflicts, the local search does better.
    near_peak_share: float = 0.2  # The later stages can still do better.
    large_near_peak_share: float = 0.9  # Past `cpsat_boxes`, they seldom can.
    settling_share: float = 0.3  # Settled skyline plans are the best start for the search.
    shaped_settling_share: float = 0.15  # Other rules than rectangles leave more to the exact shapes.
    section_bound_share: float = 0.1  # Single sections are proved quickly or not at all.
    section_bound_work: int = 20_000_000  # More budget would not change that.
    first_search_share: float = 0.5  # A first search ends most problems before OR-Tools is loaded.
    first_search_work: int = 100_000_000  # It is kept shorter than that loading takes.
    stacking_share: float = 0.15  # It succeeds only where a single section is full.
    tiny_cpsat_share: float = 0.5  # CP-SAT is likely to finish the proof.
    small_cpsat_share: float = 0.15  # It finishes only if alignments or pins force the waste.
    greedy_share: float = 0.1  # Greedy runs are only a start for an exact engine.
    shaped_search_share: float = 0.2  # The search sees only bounding boxes, so it may never reach the bound.
    shaped_work_per_box: int = 1_000_000  # For the same reason, it ends early on a small problem.
    first_local_share: float = 0.3  # The local search ends most problems at once, before any proof is tried.
    local_work_per_box: int = 50_000  # If it does not, the bound is probably too low.
    propagation_share: float = 0.1  # It usually ends after a few passes over the buffers.
    plain_local_share: float = 0.1  # On bare rectangles the exact search is mostly the better one.
    local_share: float = 0.5  # The other half goes to an engine that can prove, or to greedy runs.
    shaped_cpsat_share: float = 0.5  # If CP-SAT has no proof by then, the local search finds better plans.
    wide_model_share: float = 0.5  # The other half goes to its narrow relaxation, which can prove.

    # The exact search, in units of work.
    shortest_slice: int = 300_000  # Most problems end in one slice, so the first is short.
    longest_slice: int = 20_000_000  # Ctrl-C and the clock are only noticed between slices.
    threaded_work: int = 5_000_000  # Waking a second thread takes longer than many problems do.
    at_goal_work: int = 40_000_000  # Most problems that can meet their bound do so within this.

    # The local search.
    neighbour_entries: int = 1_000_000  # Each takes about 60 bytes, and forgotten ones are soon listed again.
    longest_list: int = 300_000  # One list is made without a pause, and a longer one overruns the budget.
    first_patience: float = 1_000_000  # It aims less far, in another style, after this much work in vain.
    patience_growth: float = 1.3  # The last units of a plan are by far the hardest to save.
    stalls_per_restart: int = 6  # By then each style has failed twice.

    # The search near the peak.
    tight_load: float = 0.98  # A section with less of the peak load has enough slack for a greedy plan.
    bulky_buffers: int = 1_500  # More would leave the search no room for those of the tight sections.
    least_bulk: float = 0.2  # Each pin slows the first plan, and less bulky buffers mostly find a gap anyway.
    greedy_core_buffers: int = 500  # The skyline alone seldom packs a larger core without waste.
    near_peak_attempts: int = 8  # Each adds the sections that overflowed, so later ones are ever slower.
    sections_alone: int = 8  # Only the heaviest sections can raise the bound.
    buffers_alone: int = 16  # A section with more is rarely proved.
    section_share: float = 0.5  # One hard section must not starve the others.

    # The choice of pools, in the order in which its stages run.
    whole_model_boxes: int = 120  # One model of pools and offsets together is weak beyond this.
    load_model_boxes: int = 6_000  # Past this, the model of loads cannot be solved within a usual budget.
    swapping_boxes: int = 800  # Each swap packs the whole pool again, which past this seldom succeeds.
    work_per_load_term: int = 2_000  # CP-SAT reads and presolves a model before it heeds any limit.
    cheapest_pools_share: float = 0.5  # If everything fits in its cheapest pool, no choice is needed.
    banks_share: float = 0.3  # Banks that can hold everything are mostly filled at once.
    first_chains_share: float = 0.3  # Ejection chains usually find a fit long before OR-Tools is loaded.
    chain_patience: int = 200_000_000  # If this much work gains nothing, the other stages should have a turn.
    no_spill_share: float = 0.8  # If something must spill after all, the rest goes to making that little.
    chain_heat: float = 0.2  # Setbacks of more than this share of a typical gain never heal.
    chain_settling_share: float = 0.2  # Chains need time to fill the room that settling their plan has made.
    load_model_share: float = 0.95  # With the swaps, it does best on a few hundred buffers.
    large_load_model_share: float = 0.6  # On more, ejection chains win back much of what its packing loses.
    small_load_model_share: float = 0.6  # A small problem keeps a part for the whole model.
    cheaper_chains_share: float = 0.9  # The peak only breaks ties in the cost.
    shrinking_share: float = 0.3  # Another choice of pools may lower the peak more than packing this one.
    first_chain_patience: int = 3_000_000  # Most steps down of the peak succeed at once.
    chain_patience_growth: float = 1.2  # The last steps are the hardest.
    fitting_choice_share: float = 0.3  # Any choice whose loads fit is usually found at once.
    fitting_packing_share: float = 0.5  # Nothing else matters until some plan fits.
    cheaper_choices_share: float = 0.65  # The rest goes to packing those choices, and to swaps.
    first_choice_share: float = 0.8  # Only the choice without a margin gives a bound.
    later_choice_share: float = 0.4  # Several margins may have to be tried.
    choice_packing_share: float = 0.07  # A choice packs at once or not at all, so short tries do best.
    repairs: int = 8  # By then the margin costs more than the greedy choice does.
    margin_step: float = 0.025  # A margin that grows faster would spill more than it needs to.
    rent: float = 0.1  # This breaks ties between choices, and more would spill bytes for nothing.
    windows_share: float = 0.8  # Swaps seldom add to what the windows find.
    window_buffers: int = 70  # CP-SAT seldom finishes a wider window.
    window_work: int = 60_000_000  # A window that takes longer is better left for another.
    peak_choice_share: float = 0.5  # The other half packs the choice with the least peak.

    # Keeping buffers at their hints, or where an earlier plan had them.
    before_replanning_share: float = 0.75  # The best plan sets the limits, so it needs most of the budget.
    replanning_attempt_share: float = 0.6  # A later attempt mostly keeps fewer buffers in place.
    few_moves: int = 30  # If more buffers move, a later attempt may well do better.
    replanning_patience: int = 60_000_000  # A small change should not take the whole budget.

    # The moves of a backed pool, in the order in which its stages run.
    allocators_share: float = 0.25  # On a large pool, further allocators gain less than the LP does.
    relaxation_share: float = 0.7  # Its choice must still be packed.
    segment_packing_work: int = 40_000_000  # A choice packs at once or not at all.
    work_per_segment: int = 20_000  # A long one needs a few greedy runs besides.
    segment_margins: tuple[float, ...] = 0.002, 0.005, 0.01, 0.02, 0.04  # A repair beats a wider one.
    covering_entries: int = 400_000  # Past this, CP-SAT cannot even load the covering model.
    covering_share: float = 0.4  # Its choice must still be packed, and it seldom finishes a hard proof.
    layout_uses: int = 120  # The model with offsets compares the uses pairwise.
    backing_work: int = 50_000_000  # A smaller backing pool is worth only a short search.

    # The explanation of a problem that has no plan.
    explaining_work: int = 500_000_000  # The user already has the verdict, and should not wait long.
    advising_share: float = 0.4  # Any capacity that is known to do is already good advice.
    subproblem_share: float = 0.1  # Each explanation asks many small questions.


TUNING = Tuning()
