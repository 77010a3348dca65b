"""The protocol of a method that estimates poses, and what all such methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.thumbnails import Thumbnails
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array

if TYPE_CHECKING:
    from torch import nn

Settings = dict[str, Any]
Arrays = dict[str, Array]

# For each code, the reason and the remedy.
REASONS = {
    "no_match": (
        "does not resemble the collection",
        "if the folder holds several kinds of subject, give their number with --groups; if some face the other way, "
        "add --flips; if it does not belong, leave it out",
    ),
    "ambiguous": (
        "fits the collection about equally well at two different angles",
        "if the images are roughly upright, give --max-angle",
    ),
    "unconfirmed": ("the quick estimate does not match the collection", "leave out --fast, and it gets a full search"),
    "no_datum": ("its datum does not match the collection's", "check that the datum is in view and undamaged"),
    "unstable": ("rotated copies of it do not align to the same pose", "fit on more images like it"),
    "unsure": (
        "it is not clear which way up it is",
        "if it is rotated by less, lower --max-angle; otherwise fit on more upright images like it",
    ),
    "out_of_range": ("it fits only with a larger rotation than was allowed", "raise --max-angle"),
}


class Estimates(NamedTuple):
    """For each image: its pose, its score, and the code of its rejection or None."""

    poses: Matrix
    scores: Array
    codes: list[str | None]
    facings: Array | None = None  # Higher for an image that faces as the collection does than for its mirror image.

    @classmethod
    def checked(cls, poses: Matrix, scores: Array, good: Mask, code: str) -> Estimates:
        """The images that are not `good` are rejected with `code`."""
        return cls(poses, scores, [None if ok else code for ok in good.tolist()])


class Packed(NamedTuple):
    """An estimator as a model file stores it. docs/formats.md lists the names, which must not change."""

    settings: Settings
    arrays: Arrays


class PoseEstimator(Protocol):
    """Finds the poses of one group's images. `storage.py` lists the implementations."""

    tag: ClassVar[str]  # Names the type in a model file.

    @property
    def features(self) -> str | None:
        """The name of the features that it compares, if any."""

    @property
    def symmetry(self) -> float | None:
        """The degrees between poses that fit equally well: 0 if every angle does, and None if only one does."""

    @property
    def thumbnail_side(self) -> int:
        """The size of the thumbnails that `estimate` takes."""

    @property
    def colour(self) -> bool:
        """Whether it uses their colours."""

    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        """Each image's pose, within the thumbnails' limits."""

    def faster(self) -> PoseEstimator:
        """The variant that `--fast` uses."""

    def extent(self) -> Array:
        """Points (P, 2) of the base that the subject covers."""

    def network(self) -> nn.Module:
        """The fast variant as an `EncoderNetwork`. Raises InputError if it cannot be expressed as one."""

    def pack(self) -> Packed: ...

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> PoseEstimator: ...


def minority(sides: Mask) -> Mask:
    """The images on the rarer of two sides. In a tie, the first image is not among them."""
    return ~sides if 2 * int(sides.sum()) + int(sides[0]) > len(sides) else sides


def prefixed(arrays: Arrays, prefix: str) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names have the prefix, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
