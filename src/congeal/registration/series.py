"""One series onto another, whatever their size and depth: on overviews, then along Z, then on tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from congeal.geometry.arrays import Mask
from congeal.geometry.families import TransformChoice
from congeal.hints import Hints
from congeal.image.views import PictureSeries
from congeal.image.description import ChannelChoice
from congeal.image.pyramid import Pyramid
from congeal.image.lazy import Series, step_for
from congeal.progress import Progress
from congeal.registration.engine import frame_family, register_images
from congeal.registration.tiles import Slide, reducing, refined_on_tiles
from congeal.registration.volume.pair import Stack, spacing_ratio, with_depth, with_z_note
from congeal.verdict import Verdict

_OVERVIEW_PIXELS, _OVERVIEW_SIDE = 2048**2, 16_000


@dataclass(frozen=True)
class View:
    """What is matched of a series: one channel or all, without what is masked."""

    series: Series
    channel: ChannelChoice
    ignored: Mask | None

    @property
    def step(self) -> int:
        """By which its overview is reduced. An image that is in memory, or that would fit, is not."""
        header = self.series.header
        whole = isinstance(self.series, PictureSeries) or not (header.is_large or max(header.size) > _OVERVIEW_SIDE)
        return 1 if whole else step_for(header.size, _OVERVIEW_PIXELS, _OVERVIEW_SIDE)

    def overview(self, step: int) -> Pyramid:
        return Pyramid.of(self.series.look(self.channel, step), self.ignored)

    def stack(self, step: int) -> Stack:
        return Stack(self.series.volume(self.channel, step), partial(Pyramid.of, ignored=self.ignored))

    def slide(self, overview: Pyramid, step: int) -> Slide:
        return Slide(self.series.header.size, partial(self.series.look, self.channel), overview, step)


@dataclass(frozen=True)
class Matching:
    """What the user asked of a pair."""

    transform: TransformChoice
    stiffness: float | None
    hints: Hints
    z_drift: bool = False

    def register(self, reference: View, prepared: Pyramid, moving: View, progress: Progress) -> Verdict:
        """`prepared` is the reference's overview at its own step."""
        steps = reference.step, moving.step
        if self.transform in ("translation", "rigid") or self.hints.max_shift is not None or _alike(*steps):
            steps = max(steps), max(steps)  # So that the motion between the overviews is of the same kind.
        ours, theirs = steps
        first, second = prepared if ours == reference.step else reference.overview(ours), moving.overview(theirs)
        hints = replace(self.hints, max_shift=self.hints.max_shift and self.hints.max_shift / ours)
        verdict = register_images(first, second, self.transform, self.stiffness and self.stiffness / ours, hints)
        stacks = reference.stack(ours), moving.stack(theirs)
        if self.z_drift:
            family = None if hints.already_aligned else frame_family(self.transform)
            verdict = with_depth(verdict, *stacks, family)
        else:
            verdict = with_z_note(verdict, *stacks)
        if steps == (1, 1):
            return verdict
        back, forth = reducing(ours).inverse(), reducing(theirs)
        mapping, guess = (each and back @ each @ forth for each in (verdict.transform, verdict.best_guess))
        verdict = replace(verdict, transform=mapping, best_guess=guess)
        if hints.already_aligned and self.transform != "nonrigid":
            return verdict
        slides = reference.slide(first, ours), moving.slide(second, theirs)
        return refined_on_tiles(verdict, *slides, self.transform, self.stiffness, progress)


def output_depth(reference: Series, moving: Series) -> int:
    """How many of the moving stack's planes span the reference's."""
    ratio = spacing_ratio(reference.volume(None), moving.volume(None))
    return math.floor((reference.header.counts.z - 1) * ratio + 0.5) + 1


def _alike(first: int, second: int) -> bool:
    return max(first, second) <= 2 * min(first, second)
