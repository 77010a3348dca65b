"""Why a pair or a frame is rejected, and what to try."""

from dataclasses import replace
from typing import get_args

from congeal.geometry.families import TransformChoice
from congeal.geometry.mapping import Mapping
from congeal.image.pyramid import SMALLEST_SIDE
from congeal.verdict import Verdict

_REASONS = {
    "too_small": (
        f"the image is under {SMALLEST_SIDE} pixels a side, too small for a match to be verified",
        "use a larger crop",
    ),
    "blank": ("the image shows nothing but noise", "average several frames, or choose a brighter --channel"),
    "no_match": (
        "no transform aligns it with the reference",
        "check that both show the same place; if they do, --mask what differs; "
        "if they are aligned already, give --max-shift 0",
    ),
    "camera_marks": (
        "only what stays fixed in the image matches, such as a border, dust or a caption, and the rest does not",
        "check that both show the same place; if the camera did stand still, add --max-shift 0",
    ),
    "partial_match": (
        "only part of it can be aligned with the reference",
        "--mask what differs",
    ),
    "small_overlap": ("it barely overlaps the reference", "choose a reference that shows more of it"),
    "ambiguous": (
        "several different transforms fit equally well, as with a repeating or symmetric pattern",
        "if the motion is small, give --max-shift, --max-step or --max-angle, under half of the pattern's period",
    ),
    "imprecise": (
        "what matches is too little or too faint to determine the transform",
        "use images that show more detail",
    ),
    "inconsistent": (
        "its matches with the neighbouring frames contradict each other",
        "give --max-shift, or --mask what moves by itself",
    ),
    "no_depth": (
        "its projection matches, but its planes fit the reference's at no clear shift along Z",
        "choose a --channel whose structure changes with depth, or keep the planes in place with --planar",
    ),
    "other_axes": (
        "its header says that its axes are stored in another order or direction, which no motion within planes undoes",
        "register it first as a volume, without --planar, --z-drift or nonrigid, and then give that output",
    ),
    "out_of_range": (
        "it fits only with a larger motion than was allowed",
        "raise --max-shift or --max-angle, or leave them out",
    ),
}
_FOR_TILES = {
    "no_match": (
        "it matches no other tile",
        "if it is empty, give --positions to draw it in its place; if it is of another specimen, take it out",
    ),
    "detached": (
        "it belongs to a group of tiles that nothing joins to the mosaic",
        "give --positions; if the group is of another specimen, stitch it by itself",
    ),
    "ambiguous": (
        "it fits its neighbours at several shifts, as with a repeating pattern",
        "give --positions, or choose a --channel without the pattern",
    ),
    "inconsistent": (
        "its matches with other tiles contradict each other",
        "check whether the specimen moved during the scan",
    ),
    "imprecise": (
        "one of its seams stays open, whatever its place",
        "if the tiles are rotated or tilted against each other, give --transform rigid or homography",
    ),
}


def rejection(code: str, score: float = 0.0, best_guess: Mapping | None = None, *, of_tile: bool = False) -> Verdict:
    return Verdict.rejected(code, *(_FOR_TILES if of_tile else _REASONS)[code], score, best_guess)


def mirror_rejection(axis: str, score: float) -> Verdict:
    """For a volume that matches once it is reversed along that axis."""
    how = "reverse the order of its planes, along Z" if axis == "Z" else f"flip it along {axis}"
    return Verdict.rejected("mirrored", "it is a mirror image of the reference, which no motion can give", how, score)


def with_other_transform(verdict: Verdict, used: TransformChoice, freest: TransformChoice = "nonrigid") -> Verdict:
    """A rejection whose remedy also names the transform that was used, and the next one that may do better."""
    order = get_args(TransformChoice)[: get_args(TransformChoice).index(freest) + 1]
    used = used if used in order else freest
    step = {"no_match": 1, "partial_match": 1, "imprecise": -1}.get(verdict.code or "")
    if (
        step is None
        or verdict.remedy != _REASONS[str(verdict.code)][1]
        or not 0 <= order.index(used) + step < len(order)
    ):
        return verdict
    others = order[order.index(used) + 1 :] if step > 0 else order[: order.index(used)][::-1]
    choices = " or ".join(dict.fromkeys([others[0], others[-1]]))
    return replace(verdict, remedy=f"{verdict.remedy}; or try --transform {choices} in place of {used}")
