"""Searches for the rewrite with the least whole arena, or for the fastest that fits a capacity.

Estimates pick a few promising rewrites. Each is then written and packed, and judged by its real arena.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from memplan.runtimes.splitting.choice import Choice, choices
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.kernels.instructions import model_instructions
from memplan.runtimes.tflite.placement import Variant
from memplan.runtimes.tflite.rewrites.layers import Layers, layers_of
from memplan.runtimes.tflite.rewrites.operators import is_split
from memplan.runtimes.tflite.rewrites.packer import FULL_WORK, QUICK_WORK, Packer, scratch_profiles
from memplan.runtimes.tflite.rewrites.reorder import ORDER_METADATA
from memplan.runtimes.tflite.rewrites.split import split

_SHARE_SPENT = 0.9  # Of the allowed slowdown. The rest is a margin for the error of the estimate.
_MOST_OPERATORS = 1_500
_MOST_CALLS = 400  # Each comes with about two copies.
_MOST_PACKED = 8
_LEAST_GAIN = 0.01  # A rewrite must save this share of the arena to be worth its operators.
USUAL_SLOWDOWN = 0.1
_ADVISED_BELOW = 0.9
_PACKING_LOSS = 1.04  # A packed arena is typically this much above its estimate.


class Candidate(NamedTuple):
    """A candidate is a choice that has been written as a model."""

    choice: Choice
    slowdown: float
    packer: Packer


class Search:
    """This holds the choices for one model, and packs them on demand."""

    def __init__(self, variant: Variant, baseline: Baseline) -> None:
        self.variant, self.baseline = replace(variant, allowed=variant.profile), baseline

    @cached_property
    def obstacle(self) -> str | None:
        """Say why no operator of the model can be rewritten, if that is so."""
        model = self.variant.model
        if len(model.subgraphs) > 1:
            return "the model has several subgraphs"
        if model.metadata(ORDER_METADATA) is not None:
            return "the model's metadata lists its operators by position"
        if is_split(model):
            return "the model runs in stripes already"
        if len(model.operators) > _MOST_OPERATORS:
            return f"the model has more than {_MOST_OPERATORS:,} operators"
        return "outputs are tied to inputs" if self.variant.ties else None

    @cached_property
    def layers(self) -> Layers:
        io = self.variant.io
        return layers_of(
            self.variant.model, scratch_profiles(self.baseline), io.intact if io else frozenset()
        )

    @cached_property
    def choices(self) -> list[Choice]:
        """List the choices that change the model, smallest first."""
        found = [] if self.obstacle else choices(self.layers.graph)
        return [each for each in found if 0 < sum(option.calls for option in each.options) <= _MOST_CALLS]

    def estimate(self, slowdown: float) -> int | None:
        """Estimate the least arena within a slowdown, without packing anything."""
        within = (choice for choice in self.choices if choice.slowdown <= slowdown * _SHARE_SPENT)
        return next(map(self._estimated_arena, within), None)

    def advice(self, arena: int) -> str | None:
        """Say what the usual slowdown would save, if that is clearly more than an estimate's error."""
        estimate = self.estimate(USUAL_SLOWDOWN)
        if estimate is None or estimate * _PACKING_LOSS > arena * _ADVISED_BELOW:
            return None
        about = int(float(f"{estimate * _PACKING_LOSS:.2g}"))
        return (
            f"--slowdown {USUAL_SLOWDOWN:.0%}: rewriting some layers gives an arena of about {about:,} bytes"
        )

    def smallest(self, slowdown: float, below: int) -> Candidate | None:
        """Return the rewrite with the least arena within the slowdown, if that is clearly `below` a size."""
        best, limit = None, below * (1 - _LEAST_GAIN)

        def may_win(choice: Choice) -> bool:
            return self._estimated_arena(choice) < min(limit, best.packer.arena if best else limit)

        for candidate in islice(self._written(filter(may_win, self.choices), slowdown), _MOST_PACKED):
            if candidate.packer.improve(QUICK_WORK) < (best.packer.arena if best else float("inf")):
                best = candidate
        return best if best and best.packer.improve(FULL_WORK) < limit else None

    def fastest(self, slowdown: float, capacity: int) -> Candidate | None:
        """Return the fastest rewrite that was found to fit, within the slowdown."""
        fitting = self._frontier(below=capacity + 1, step=_LEAST_GAIN)
        for candidate in islice(self._written(fitting, slowdown), _MOST_PACKED):
            if candidate.packer.improve(2 * QUICK_WORK) <= capacity:
                return candidate
        return None

    def samples(self, slowdown: float, below: int) -> list[Candidate]:
        """Pack a few rewrites, from the fastest to the smallest."""
        least = self.estimate(slowdown) or below
        step = max(1 - (least / below) ** (1 / _MOST_PACKED), _LEAST_GAIN)
        written = self._written(self._frontier(below=below * (1 - step), step=step), slowdown)
        return [candidate for candidate in written if candidate.packer.improve(QUICK_WORK) < below]

    def _frontier(self, *, below: float, step: float) -> Iterator[Choice]:
        """Yield ever slower choices, each a `step` smaller than the last."""
        for choice in sorted(
            self.choices, key=lambda choice: (round(max(choice.slowdown, 0), 3), -choice.size)
        ):
            if (arena := self._estimated_arena(choice)) < below:
                below = arena * (1 - step)
                yield choice

    def _written(self, candidates: Iterable[Choice], slowdown: float) -> Iterator[Candidate]:
        """Write the choices in turn, and yield those that are within the slowdown on every device."""
        allowed = promised = slowdown * _SHARE_SPENT
        seen = set()
        for choice in candidates:
            outline = tuple((option.first, option.stop, option.stripes) for option in choice.options)
            if choice.slowdown > promised or outline in seen:
                continue
            seen.add(outline)
            model = split(self.variant.model, self.layers, choice.runs())
            if (actual := self._slowdown(model)) <= allowed:
                yield Candidate(choice, actual, Packer(replace(self.variant, model=model), self.baseline))
            else:  # Similar choices are probably as much slower than they promise.
                promised = min(promised, choice.slowdown - (actual - allowed) / 2)

    def _slowdown(self, model: Model) -> float:
        profiles = (
            build.profile for build in self.baseline.builds if build.devices and not build.arm_compiler
        )
        return max(
            model_instructions(model, profile) / model_instructions(self.variant.model, profile) - 1
            for profile in profiles
        )

    @cached_property
    def _given_tail(self) -> int:
        builds = (build for build in self.baseline.builds if not build.arm_compiler)
        return max(build.arena(self.variant.model, 0).tail for build in builds)

    def _estimated_arena(self, choice: Choice) -> int:
        return round(self._given_tail + choice.size)
