"""Detecting a clear deformation that remains after a matrix, in order to suggest the non-rigid transform."""

from dataclasses import replace

import numpy as np

from congeal.geometry.mapping import Mapping
from congeal.image.filters import blur
from congeal.image.pyramid import Pyramid
from congeal.registration.refine.grid import ControlGrid, Field, chequerboard
from congeal.registration.refine.shifts import measure
from congeal.registration.sequence.solver import Prepared
from congeal.registration.sequence.tracking import Outcome
from congeal.verdict import Verdict

_PROBES = 5
_SIDE = 300  # Of the level that is looked at.
_SQUARE, _AROUND = 8, 3.0  # Pixels of that level, and blocks.
_VISIBLE = 0.4  # Pixels of that level, as a root mean square.
_SYSTEMATIC = 0.7  # The correlation between what the two halves of a chequerboard say.


def with_suggestion(verdict: Verdict, reference: Pyramid, moving: Pyramid) -> Verdict:
    """Add the note "deformed" to an ok verdict whose matrix leaves a deformation."""
    deformed = verdict.transform is not None and _leaves_deformation(reference, moving, verdict.transform)
    return verdict.noting("deformed") if deformed else verdict


def with_suggestions(outcomes: list[Outcome], sequence: Prepared) -> list[Outcome]:
    """Add the note "deformed" to a few sampled frames, if the matrices of most of them leave a deformation."""
    probes = {i: transform for i in sequence.frames.spread(_PROBES) if (transform := outcomes[i].verdict.transform)}
    deformed = [
        i for i, transform in probes.items() if _leaves_deformation(sequence.reference, sequence.frames(i), transform)
    ]
    noted = deformed if 2 * len(deformed) > len(probes) else []
    return [
        replace(each, verdict=each.verdict.noting("deformed")) if i in noted else each
        for i, each in enumerate(outcomes)
    ]


def _leaves_deformation(reference: Pyramid, moving: Pyramid, transform: Mapping) -> bool:
    """Whether two disjoint sets of blocks show the same smooth displacement, and that is large enough to see."""
    index = reference.index_within(_SIDE)
    step, flat = reference.levels[index].step, ControlGrid(reference.size, max(reference.size))
    shifts = measure(reference, moving, Field.flat(transform.inverse().matrix, flat), index)
    squares, halves = chequerboard(shifts.columns, shifts.rows, _SQUARE * step), []
    for half in shifts.weighted(squares), shifts.weighted(~squares):
        xx, xy, yy, x, y = (blur(plane, _AROUND) for plane in (*half.information, *half.rhs))
        damping = 0.05 * (xx + yy) + 1e-12
        xx, yy = xx + damping, yy + damping
        halves.append(np.array([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy))
    weights = np.sqrt(np.abs(blur(shifts.strength, _AROUND))) * (shifts.strength > 0)
    first, second = (half.reshape(2, -1) * np.sqrt(weights / (weights.sum() + 1e-12)).ravel() for half in halves)
    shared = float(np.vdot(first, second))
    return shared > max((_VISIBLE * step) ** 2, _SYSTEMATIC * float(np.linalg.norm(first) * np.linalg.norm(second)))
