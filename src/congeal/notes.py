"""Things that a user should know about a result. Code acts on a note's `code`, and only people read its text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ACROSS_SENSORS = "sensors", "blobs"  # The codes of results whose intensities do not correspond.
_TEXTS = {
    # About the motion.
    "camera_marks": "a part of the image that stays still while the rest moves was ignored, as a mark of the camera",
    "border": "a border that moves differently from the picture inside it was ignored",
    "other_motion": "another part of the image {motion}; to follow that part, --mask the rest",
    "chained": (
        "the frame no longer matches the reference and was placed through its neighbours, so small errors may add up"
    ),
    "nearest_repeat": "the pattern repeats, so the frame was put on the repeat that is nearest to the frame before",
    "sensors": "the intensities do not correspond, so it was matched by its edges, with the {family} transform",
    "blobs": "one image shows only blobs, so it was matched by mutual information, with the {family} transform",
    "simplest": "the {family} transform was chosen, since no freer one fits better than noise explains",
    "simpler": "only a {family} transform could be verified, so any further motion is not corrected",
    "deformed": "the error that remains varies smoothly across the image; --transform nonrigid would correct it",
    "matrix_only": "no deformation could be verified, so it is moved by its matrix alone",
    "stripes": "the pictures show only parallel lines, so they were aligned across those and not along them",
    "coarse": "the finest levels do not match, so it is aligned at 1/{step} of the full resolution",
    "thin": "the stack is too thin to measure a shift along Z, so it was moved within its planes only",
    "no_z": "its planes show too little to measure a shift along Z, so it was moved within its planes only",
    "inexact": "the fine detail does not match the collection's, so the pose is less exact than the others",
    "weak_copy": (
        "under half of the edges match, so it is covered or differs in detail; --min-score leaves such copies out"
    ),
    "resized": "the size or the shape differs slightly from the part's, so the pose is that of its middle",
    "other_angle": "another angle fits as well, since what tells them apart is faint or hidden",
    "no_pose": "the good parts share no exact pose, so it was inspected without alignment",
    "no_backbone": "it was judged on pixels and gradients, which suit only rigid parts in steady light",
    "by_stage": "the place follows from {source} alone",
    "group_by_stage": "no seam joins its group to the rest, so the group's place follows from {source}",
    # About the input.
    "in_pixels": "the images do not match at the pixel sizes that their files state, so those sizes were ignored",
    "no_spacing": "a volume's spacing is not fully known, so its voxels were taken {taken}",
    "other_unit": "the files' voxel sizes seem to be in different units, so this one's was multiplied by {factor:g}",
    "first_time_point": "the motion was measured on the first time point, and every time point is moved by it",
    "first_image": "only the first of its {count} images was used",
    "frames_are": "the file has no time points, so its {axis} are the frames",
    # About the output.
    "copied": "the motion is unknown, so the {what} was copied unmoved",
    "left_blank": "the motion is unknown, so the frame was left blank",
    "interpolated": "the motion is unknown, so the frame was moved as its neighbours suggest",
    "guessed": "the match failed verification, and the output follows the best guess, which may be wrong",
    "not_kept": "the output lacks these parts of the input: {parts}",
    "location": "the GPS position, serial numbers and maker notes were left out; --keep-location keeps them",
    "streams_copied": "only the main video stream was moved, and the others were copied unmoved",
    "partner": "the transform is that of {file}, {why}",
    "output_kept": "its earlier output is kept",
    "input_gone": "the input is no longer among those given, and its earlier output is kept",
}


@dataclass(frozen=True)
class Note:
    """A code from the table above, and the values that its text names."""

    code: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return _TEXTS[self.code].format(**self.values)


@dataclass(frozen=True)
class OtherMotion:
    """The shift in pixels and the rotation in degrees of an image's centre that would follow another part of it."""

    x: float
    y: float
    angle: float

    def scaled(self, x: float, y: float) -> OtherMotion:
        return OtherMotion(self.x * x, self.y * y, self.angle)

    def __str__(self) -> str:
        x, y, angle = round(self.x), round(self.y), round(self.angle)
        rotation = f" and a rotation of {angle} degrees" if angle else ""
        return f"needs a shift of ({x}, {y}) pixels{rotation}" if x or y or angle else "hardly moves"
