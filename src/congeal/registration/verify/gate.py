"""The one gate. A pair, a frame, a deformation or a slide is `ok` only if its claim passes here.

Each route measures its own evidence, since that differs: ranks of cells, held-out cells, or links to neighbouring
frames. What follows from the evidence, and in which order, is decided in this module alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from congeal.geometry.arrays import Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.mapping import Mapping
from congeal.geometry.volume import as_guess
from congeal.hints import Hints
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

Support = Literal["none", "partial", "whole"]
"""How much of what both images show agrees beyond chance."""

_LEAST_OVERLAP = 0.15  # Of the smaller image. With less, the rest of it would be placed by extrapolation.
_MOST_UNCERTAINTY = 0.005  # Of the reference's longer side.


@dataclass(frozen=True)
class Claim:
    """An answer for a moving image of `size`, and the evidence for and against it."""

    mapping: Mapping
    size: Size
    score: float
    support: Support = "whole"
    rival: bool = False  # Another answer fits as well.
    contradicted: bool = False  # Most of a frame's links to its neighbours disagree with it.
    in_range: bool = True  # For a motion that `Hints` cannot judge, such as one in three dimensions.
    on_marks: bool = False  # Only the camera's marks agree.
    overlap: float = 1.0  # The share of the smaller image that the other shows.
    uncertainty: float = 0.0  # A standard error, as a share of the reference's longer side.
    errors: ErrorMap | None = None  # What the fit itself knows of its error.


def fault_of(claim: Claim, hints: Hints) -> str | None:
    """The code with which a claim is rejected, or None if it passes."""
    faults = {
        "no_match": claim.support == "none",
        "ambiguous": claim.rival,
        "partial_match": claim.support == "partial",
        "inconsistent": claim.contradicted,
        "out_of_range": not (claim.in_range and hints.allow(claim.mapping, claim.size)),
        "camera_marks": claim.on_marks,
        "small_overlap": claim.overlap < _LEAST_OVERLAP,
        "imprecise": claim.uncertainty > _MOST_UNCERTAINTY,
    }
    return next((code for code, applies in faults.items() if applies), None)


def judge(claim: Claim, hints: Hints) -> Verdict:
    """The verdict on a claim. `min_score` and `max_error` are left to `final`, so weak matches can guide others."""
    if (code := fault_of(claim, hints)) is None:
        return Verdict(claim.score, claim.mapping, errors=claim.errors)
    return rejection(code, claim.score, as_guess(claim.mapping))


def final(verdict: Verdict, size: Size, hints: Hints) -> Verdict:
    """The last step of every route: the user's limits, on the answer as later refinements have left it."""
    if verdict.transform is None:
        return verdict
    judged = judge(Claim(verdict.transform, size, verdict.score), hints)
    return hints.scored(verdict) if judged.ok else judged
