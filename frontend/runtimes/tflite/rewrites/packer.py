"""Finds offsets for a model whose copies of rows may lie on their sources."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from memplan.heuristics.arrays import UNLIMITED, Ints
from memplan.heuristics.packing import Separations
from memplan.runtimes.splitting.blocks import Blocks
from memplan.runtimes.splitting.offsets import dropped, lower
from memplan.runtimes.tflite.arena.builds import Build, device_arenas
from memplan.runtimes.tflite.arena.compatibility import Baseline, kept_apart, owners
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.placement import Variant, with_intact_inputs_on_top
from memplan.runtimes.tflite.rewrites.operators import CARRIED, is_part
from memplan.runtimes.tflite.self_copies import layout_as_plan, row_copies
from memplan.solver.model.plan import Plan
from memplan.solver.verifier.checks import verify

ENGINE = "CP-SAT, on blocks of tensors"
QUICK_WORK, FULL_WORK = 0.04, 0.3  # A unit takes about 5 s.


class Packed(NamedTuple):
    """This is a model with offsets that suit every build."""

    variant: Variant
    offsets: Offsets
    arena: int
    """This is the largest in the builds that the search aims at."""
    largest: int
    """This is enough on every device."""

    @classmethod
    def judge(cls, variant: Variant, offsets: Offsets, baseline: Baseline) -> "Packed | None":
        """Return None if the offsets are worse than stock in some build."""
        if not baseline.improved_layout(variant.model, offsets, reuse_io=variant.io is None):
            return None
        arenas = device_arenas(variant.model, baseline.builds, offsets)
        return cls(
            variant, offsets, aimed_size(arenas, baseline), max(arena.size for arena in arenas.values())
        )

    def verified_plan(self, baseline: Baseline) -> Plan:
        """Check the layout by the rules, as `check_model` will, and return its plan.

        It has no lower bound, since that of one rewrite says nothing about another.
        """
        model, build = self.variant.model, baseline.builds[0]
        plan = layout_as_plan(model, build.profile, build.layout(model, self.offsets))
        verify(plan.problem, plan)
        return replace(plan, engine=ENGINE)


def aimed_builds(baseline: Baseline) -> list[Build]:
    """Return the builds whose arena is to be least. Any other must only not exceed stock.

    Without a named device, they are GCC's for the Cortex-M. The ESP32-S3's scratch buffers are so large
    that holes for them would undo the saving on every other device.
    """
    first, *others = baseline.builds
    usual = (build for build in others if not (build.arm_compiler or build.decodes_elsewhere))
    return [first, *(build for build in usual if all(device.is_arm for device in build.devices))]


def scratch_profiles(baseline: Baseline) -> list[Profile]:
    """Return the profiles whose scratch buffers get holes."""
    return [build.profile for build in aimed_builds(baseline)]


def aimed_size(arenas: Mapping[str, Arena], baseline: Baseline) -> int:
    return max(arenas[device.name].size for build in aimed_builds(baseline) for device in build.devices)


class _Arrangement(NamedTuple):
    """These are blocks with places that keep their separations, in units of the alignment."""

    blocks: Blocks
    separations: Separations
    places: Ints

    @property
    def top(self) -> int:
        return int((self.places + self.blocks.sizes).max())


class Packer:
    """This packs one model, a little better each time that it is asked.

    It starts with the largest blocks. Once those cannot be packed any lower, it lets some copies move their
    bytes. That takes no more time, for a copy onto itself is carried out too.
    """

    def __init__(self, variant: Variant, baseline: Baseline) -> None:
        self._variant, self._baseline, io = variant, baseline, variant.io
        self._problem = kept_apart(variant.with_room_for(scratch_profiles(baseline)), io.shared if io else ())
        self._copies = row_copies(variant.model)
        self._untried = self._loose_sets()
        self._top = UNLIMITED  # This is that of the best layout, in units of the alignment.
        self._current: _Arrangement | None = None
        self.best: Packed | None = None

    @property
    def arena(self) -> float:
        return self.best.arena if self.best else float("inf")

    @property
    def largest(self) -> float:
        return self.best.largest if self.best else float("inf")

    def improve(self, work: float) -> float:
        """Spend some more work on the layout, and return the arena."""
        while work > 0 and (self._current or self._untried):
            current = self._current or self._arranged(self._untried.pop(0))
            top = min(current.top, self._top)
            found = lower(current.blocks.sizes, current.separations, current.places, top, work)
            self._current = current if found.offsets is None else current._replace(places=found.offsets)
            self._offer(self._current)
            if not found.is_exhausted:
                break
            work, self._current = work - found.work, None
        return self.arena

    def _loose_sets(self) -> list[frozenset[str]]:
        """List the sets of tensors whose copies may move bytes, from the most promising."""
        # Nothing lies on an input that must stay intact, so that it can move to the top of the head.
        intact, owner = self._variant.io.intact if self._variant.io else (), owners(self._problem)
        sources, targets = {copy.source for copy in self._copies}, {copy.target for copy in self._copies}
        always = frozenset(n for n in sources | targets if owner[n] in intact or n.startswith(CARRIED))
        inputs, results = ({name for name in ends if not is_part(name)} for ends in (sources, targets))
        return list(dict.fromkeys([always, always | results, always | inputs, always | sources | targets]))

    def _arranged(self, loose: frozenset[str]) -> _Arrangement:
        blocks = Blocks(self._problem, self._copies, loose)
        separations = blocks.separations()
        return _Arrangement(blocks, separations, dropped(separations))

    def _offer(self, arrangement: _Arrangement) -> None:
        """Replay a layout as the runtime will complete it, and keep it if it is the best."""
        if arrangement.top >= self._top:
            return
        by_name = arrangement.blocks.offsets(arrangement.places)
        proposal = Plan.from_offsets(self._problem, [by_name[name] for name in self._problem.names])
        offsets = with_intact_inputs_on_top(self._variant, proposal)
        if (packed := Packed.judge(self._variant, offsets, self._baseline)) and packed.arena < self.arena:
            self.best, self._top = packed, arrangement.top
