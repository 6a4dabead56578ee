"""Searches for the rewrite with the least whole arena, or for the fastest that fits a capacity.

Estimates pick a few promising rewrites. Each is then written and packed, and judged by its real arena.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from memplan.runtimes.splitting.choice import Choice, choices
from memplan.runtimes.tflite.arena.builds import device_arenas
from memplan.runtimes.tflite.arena.compatibility import Baseline
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.kernels.instructions import model_instructions
from memplan.runtimes.tflite.placement import Variant
from memplan.runtimes.tflite.rewrites.layers import Layers, layers_of
from memplan.runtimes.tflite.rewrites.operators import is_split
from memplan.runtimes.tflite.rewrites.packer import (
    FULL_WORK,
    QUICK_WORK,
    Packer,
    aimed_builds,
    aimed_size,
    scratch_profiles,
)
from memplan.runtimes.tflite.rewrites.reorder import ORDER_METADATA
from memplan.runtimes.tflite.rewrites.split import split

_SHARE_SPENT = 0.9  # Of the allowed slowdown. The rest is a margin for the error of the estimate.
_MOST_OPERATORS = 1_500
_MOST_CALLS = 400  # Each comes with about two copies.
_MOST_PACKED, _MOST_OPERATORS_PACKED = 8, 1_600  # In one search. Packing takes about 1 ms for each operator.
_FULL_BUDGET, _ADVICE_BUDGET = 4_000, 600  # Every summary gives the advice, so that must be quick.
_LEAST_GAIN = 0.01  # A rewrite must save this share of the arena to be worth its operators.
USUAL_SLOWDOWN = 0.1
_ADVISED_BELOW = 0.9
_PACKING_LOSS = 1.07  # A packed arena is typically this much above its estimate.


class Candidate(NamedTuple):
    """A candidate is a choice that has been written as a model."""

    choice: Choice
    slowdown: float
    operators: int
    packer: Packer


def _first_few(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Yield as many candidates as there is time to pack."""
    operators = 0
    for count, candidate in enumerate(candidates, start=1):
        yield candidate
        operators += candidate.operators
        if count == _MOST_PACKED or operators >= _MOST_OPERATORS_PACKED:
            return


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
        return self._choices(_FULL_BUDGET)

    def _choices(self, budget: int) -> list[Choice]:
        found = [] if self.obstacle else choices(self.layers.graph, budget)
        return [each for each in found if 0 < sum(option.calls for option in each.options) <= _MOST_CALLS]

    @cached_property
    def input_bytes(self) -> int:
        """No rewrite gets the head below this, for all the inputs must be there at once."""
        return sum(tensor.size for tensor in set(self.variant.model.subgraphs[0].inputs) if tensor.in_head)

    def least_arena(self, device: str) -> int:
        """Return an arena that no rewrite gets below. One only adds to the tail and to the loading floor."""
        return replace(self._unplanned_arenas[device], head=self.input_bytes).size

    @cached_property
    def _unplanned_arenas(self) -> Mapping[str, Arena]:
        return device_arenas(self.variant.model, self.baseline.builds, {})

    def estimate(self, slowdown: float) -> int | None:
        """Estimate the least arena within a slowdown, without packing anything."""
        return self._least(self.choices, slowdown)

    def _least(self, among: Iterable[Choice], slowdown: float) -> int | None:
        within = (choice for choice in among if choice.slowdown <= slowdown * _SHARE_SPENT)
        return next(map(self._estimated_arena, within), None)

    def advice(self, arenas: Mapping[str, Arena]) -> str | None:
        """Say what the usual slowdown would save, if that is clearly more than an estimate's error."""
        estimate = self._least(self._choices(_ADVICE_BUDGET), USUAL_SLOWDOWN)
        if estimate is None or estimate * _PACKING_LOSS > aimed_size(arenas, self.baseline) * _ADVISED_BELOW:
            return None
        about = int(float(f"{estimate * _PACKING_LOSS:.2g}"))
        # Without a device, the ESP32-S3 may rule the rewrite out.
        device = " and a Cortex-M --device" if len(arenas) > 1 else ""
        return f"--slowdown {USUAL_SLOWDOWN:.0%}{device}: rewrites give an arena of about {about:,} bytes"

    def smallest(self, slowdown: float, below: int) -> Candidate | None:
        """Return the rewrite with the least arena within the slowdown, if that is clearly `below` a size."""
        best, limit = None, below * (1 - _LEAST_GAIN)

        def may_win(choice: Choice) -> bool:
            return self._estimated_arena(choice) < min(limit, best.packer.arena if best else limit)

        def candidates() -> Iterator[Candidate]:
            yield from _first_few(self._written(filter(may_win, self.choices), slowdown))
            # Choices of about one slowdown are alike, so if one packs badly, they all do. Try faster ones.
            spent = best.slowdown if best else 0
            for share in (0.5, 0.25) if spent > 0 else ():
                yield from islice(self._written(filter(may_win, self.choices), share * spent), 1)

        for candidate in candidates():
            if candidate.packer.improve(QUICK_WORK) < (best.packer.arena if best else float("inf")):
                best = candidate
        return best if best and best.packer.improve(FULL_WORK) < limit else None

    def fastest(self, slowdown: float, capacity: int) -> Candidate | None:
        """Return the fastest rewrite that was found to fit, within the slowdown."""
        limit = float(capacity)
        fitting = (choice for choice in self._fastest_first() if self._estimated_arena(choice) <= limit)
        for candidate in _first_few(self._written(fitting, slowdown)):
            candidate.packer.improve(QUICK_WORK)
            if (arena := candidate.packer.largest) <= capacity:
                return candidate
            # The next choice will probably lose something in packing too, so it must promise more.
            miss = min(1 - capacity / arena, _PACKING_LOSS - 1)
            limit = self._estimated_arena(candidate.choice) * (1 - max(miss / 2, _LEAST_GAIN))
        return None

    def samples(self, slowdown: float, below: int) -> list[Candidate]:
        """Pack a few rewrites, from the fastest to the smallest."""
        least = self.estimate(slowdown) or below
        step = max(1 - (least / below) ** (1 / _MOST_PACKED), _LEAST_GAIN)
        written = self._written(self._frontier(below=below * (1 - step), step=step), slowdown)
        return [candidate for candidate in written if candidate.packer.improve(QUICK_WORK) < below]

    def _fastest_first(self) -> list[Choice]:
        """Sort the choices by speed. Of those that are about as fast, the mildest comes first."""
        return sorted(self.choices, key=lambda choice: (round(max(choice.slowdown, 0), 3), -choice.size))

    def _frontier(self, *, below: float, step: float) -> Iterator[Choice]:
        """Yield ever slower choices, each a `step` smaller than the last."""
        for choice in self._fastest_first():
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
                packer = Packer(replace(self.variant, model=model), self.baseline)
                yield Candidate(choice, actual, len(model.operators), packer)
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
        return max(build.arena(self.variant.model, 0).tail for build in aimed_builds(self.baseline))

    def _estimated_arena(self, choice: Choice) -> int:
        return round(self._given_tail + choice.size)
