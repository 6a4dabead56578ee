"""Finds offsets for a model whose copies of rows may lie on their sources."""

from dataclasses import replace
from typing import NamedTuple

from memplan.heuristics.arrays import Ints
from memplan.runtimes.splitting.blocks import Blocks
from memplan.runtimes.splitting.guided_search import pack
from memplan.runtimes.tflite.arena.builds import device_arenas
from memplan.runtimes.tflite.arena.compatibility import Baseline, kept_apart, owners
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.placement import Variant, with_intact_inputs_on_top
from memplan.runtimes.tflite.rewrites.operators import CARRIED
from memplan.runtimes.tflite.self_copies import layout_as_plan, row_copies
from memplan.solver.model.plan import Plan
from memplan.solver.verifier.checks import verify

QUICK_WORK, FULL_WORK = 30_000_000, 300_000_000  # A unit takes about 3 ns.


class Packed(NamedTuple):
    """This is a model with offsets that suit every build, and the largest arena that it needs in any."""

    variant: Variant
    offsets: Offsets
    arena: int

    @classmethod
    def judge(cls, variant: Variant, offsets: Offsets, baseline: Baseline) -> "Packed | None":
        """Return None if the offsets are worse than stock in some build."""
        if not baseline.improved_layout(variant.model, offsets, reuse_io=variant.io is None):
            return None
        arenas = device_arenas(variant.model, baseline.builds, offsets)
        return cls(variant, offsets, max(arena.size for arena in arenas.values()))

    def verified_plan(self, baseline: Baseline) -> Plan:
        """Check the layout by the rules, as `check_model` will, and return its plan."""
        model, build = self.variant.model, baseline.builds[0]
        plan = layout_as_plan(model, build.profile, build.layout(model, self.offsets))
        verify(plan.problem, plan)
        return replace(plan, engine="guided local search", lower_bound=least_head(self.variant))


def least_head(variant: Variant) -> int:
    """Return a head that no rewrite gets below: all the inputs must be there at once."""
    return sum(tensor.size for tensor in set(variant.model.subgraphs[0].inputs) if tensor.in_head)


def scratch_profiles(baseline: Baseline) -> list[Profile]:
    """Return the profiles whose scratch buffers get holes. Any other build must only not exceed stock."""
    return [build.profile for build in baseline.builds if not (build.arm_compiler or build.decodes_elsewhere)]


class Packer:
    """This packs one model, a little better each time that it is asked."""

    def __init__(self, variant: Variant, baseline: Baseline) -> None:
        self._variant, self._baseline, io = variant, baseline, variant.io
        self._problem = kept_apart(variant.with_room_for(scratch_profiles(baseline)), io.shared if io else ())
        # Nothing lies on an input that must stay intact, so that it can move to the top of the head.
        intact = io.intact if io else frozenset()
        loose = {
            name for name, of in owners(self._problem).items() if of in intact or name.startswith(CARRIED)
        }
        self._blocks = Blocks(self._problem, row_copies(variant.model), loose)
        self._separations = self._blocks.separations()
        self._places: Ints | None = None
        self.best: Packed | None = None

    @property
    def arena(self) -> float:
        return self.best.arena if self.best else float("inf")

    def improve(self, work: int) -> float:
        """Spend some more work on the layout, and return the arena."""
        self._places = pack(self._blocks.sizes, self._separations, work, self._places)
        by_name = self._blocks.offsets(self._places)
        proposal = Plan.from_offsets(self._problem, [by_name[name] for name in self._problem.names])
        packed = Packed.judge(
            self._variant, with_intact_inputs_on_top(self._variant, proposal), self._baseline
        )
        if packed and packed.arena < self.arena:
            self.best = packed
        return self.arena
