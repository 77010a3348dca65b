"""Whether a sequence's frames are better deformed onto their neighbours than onto one template. A few of them tell."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.pyramid import Pyramid
from congeal.parallel import in_parallel, workers_for
from congeal.progress import log
from congeal.registration.refine.grid import Field
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.template import PROBES, Template, first_grid, validated
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import motion_between
from congeal.registration.sequence.solver import Prepared

_BETTER = 1.5  # Neighbours are used if their signal-to-noise ratio is ever this many times that of the template.
_MOST_R_SQUARED = 0.95  # Beyond this, a better match is no more use.
_MOST_CORRELATION = 0.75  # Of the errors of two steps in a row.


class Steps(NamedTuple):
    template: Template  # With the grid and the stiffness for a step. Its image is the reference.
    persistence: float  # The factor by which the steps' errors add up faster than independent ones would.


def probed_steps(sequence: Prepared, template: Template, length: float | None) -> Steps | None:
    """None unless neighbours match clearly better than the `template` does."""
    frames, plain = sequence.frames, Template(sequence.first, first_grid(sequence.first.size, length))

    def fitted(index: int, gap: int = 1) -> tuple[Field, list[Shifts]] | None:
        before, frame = frames.usable(index - gap), frames.usable(index)
        if before is None or frame is None or not before.size == frame.size == plain.mean.size:
            return None
        start = start_between(frames, before, frame, frames.most_between(0, gap))
        return None if start is None else replace(plain, mean=before).fit(frame, Field.flat(start, plain.grid))

    def direct(index: int) -> float:
        start = start_between(frames, template.mean, frame := frames(index), frames.hints.max_shift)
        return template.fit(frame, Field.flat(np.eye(3) if start is None else start, template.grid))[1][-1].r_squared

    rng, workers = np.random.default_rng(0), workers_for(plain.mean.size)
    others = [index for index in range(1, frames.count) if index != sequence.anchor]

    def probed(count: int) -> dict[int, tuple[Field, list[Shifts]]]:
        """Evenly spaced frames could all have one phase of a heartbeat, so each is drawn from its own stretch."""
        indices = [int(rng.choice(each)) for each in np.array_split(others, count) if len(each)]
        return {index: fit for index, fit in zip(indices, in_parallel(fitted, indices, workers), strict=True) if fit}

    if 2 * len(fits := probed(PROBES + 1)) <= min(PROBES + 1, len(others)):
        return None
    near = {index: measured[-1].r_squared for index, (_, measured) in fits.items()}
    r_squared = np.minimum([list(near.values()), list(in_parallel(direct, near, workers))], _MOST_R_SQUARED)
    log.debug("R squared of neighbours, and against the template: %s", r_squared.round(2).tolist())
    ratios = r_squared / (1 - r_squared)
    if not (ratios[0] > _BETTER * ratios[1]).any():
        return None
    # A texture that changes steadily misleads each step alike. Its residual over two steps is then more than doubled.
    wider = ((index, fitted(index, 2)) for index in near if index > 1)
    growths = [(1 - fit[1][-1].r_squared) / (1 - near[index] + 1e-9) for index, fit in wider if fit]
    correlation = np.clip(np.median(growths or [0]) / 2 - 1, 0, _MOST_CORRELATION)
    # The stiffness must let the largest steps through. Those of a resting heart would choose a stiff one.
    largest = sorted((fits | probed(4 * PROBES)).values(), key=lambda fit: -fit[0].controls.std(axis=(1, 2)).sum())
    return Steps(validated(plain, largest[:PROBES], length), float((1 + correlation) / (1 - correlation)))


def start_between(frames: Frames, first: Pyramid, second: Pyramid, most: float | None) -> Matrix | None:
    """The backward matrix between two frames: a verified rigid motion, or else a shift."""
    if frames.hints.already_aligned:
        return np.eye(3)
    motion = motion_between(first, second, "rigid", most) or motion_between(first, second, "translation", most)
    return None if motion is None else motion.transform.inverse().matrix
