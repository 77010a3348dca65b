"""The answer for one image: a verdict and, only when that is good, a transform."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from congeal.api.arguments import held, open_held
from congeal.api.axes import image_axes
from congeal.errors import AlignmentError
from congeal.geometry import fields
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.deformation import Deformation
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, global_part
from congeal.geometry.warp import Fill, Interpolation, check_resampling
from congeal.image.picture import Picture
from congeal.image.depth import plane_numbers, shifted_along_z
from congeal.verdict import Verdict


@dataclass(frozen=True)
class Rendering:
    """How to draw a picture on the output's canvas, and hand it back as the caller's kind of image."""

    image: Any  # For `open_held`: a copy that the caller cannot change, or where to read the image.
    size: Size
    interpolation: Interpolation
    fill: Fill
    axes: str | None = None
    depth: int | None = None  # The output's planes, if they need not be the input's.
    kept: bool = True  # Whether the result keeps its image once it is drawn.


@dataclass(frozen=True, eq=False)
class Alignment:
    """One image's result. Check `ok` first: without it, asking for the map or the image raises `AlignmentError`.

    Examples:
        >>> result = congeal.register(data.camera(), np.zeros((512, 512), np.uint8))
        >>> result.ok, result.code
        (False, 'blank')
    """

    _verdict: Verdict
    _rendering: Rendering = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether the alignment passed verification."""
        return self._verdict.ok

    @property
    def score(self) -> float:
        """How good the match is, from 0 to 1."""
        return self._verdict.score

    @property
    def code(self) -> str | None:
        """A stable word for why the image was rejected, or None."""
        return self._verdict.code

    @property
    def reason(self) -> str | None:
        """Why the image was rejected, for people, or None."""
        return self._verdict.reason

    @property
    def remedy(self) -> str | None:
        """What to try if the image was rejected, or None."""
        return self._verdict.remedy

    @property
    def best_guess(self) -> Transform | None:
        """The likeliest transform of a rejected image, if there is one. It failed verification, and may be wrong."""
        return None if self._verdict.best_guess is None else global_part(self._verdict.best_guess)

    @property
    def note(self) -> str | None:
        """Something to know about the result, such as a second motion in the picture, or None."""
        return self._verdict.note

    @property
    def symmetry(self) -> float | None:
        """For a symmetric subject, the degrees between poses that fit equally; 0 if every angle does."""
        return self._verdict.symmetry

    @property
    def group(self) -> int | None:
        """Which kind the image is of, from 0, if the fit was given `groups`."""
        return self._verdict.group

    @property
    def mirrored(self) -> bool:
        """Whether the transform mirrors the image, which only a fit with `flips` does."""
        return self._verdict.mirrored

    @property
    def transform(self) -> Transform | Deformation:
        """The map from the input's pixels to the output's. It is a `Deformation` only if "nonrigid" was asked for."""
        return self._mapping if isinstance(self._mapping, Deformation) else global_part(self._mapping)

    @property
    def shift_z(self) -> float | None:
        """With `z_drift`, what is added to an input plane's number to reach its place in the output. Otherwise None."""
        return self._verdict.shift_z

    @property
    def displacement(self) -> NDArray[np.float32]:
        """A NumPy array (H, W, 2): what to add to an output pixel's (x, y) to reach its place in the input."""
        return fields.displacement(self._mapping, self._rendering.size)

    @property
    def jacobian(self) -> NDArray[np.float32]:
        """That map's Jacobian determinant (H, W): how many of the input's pixels each output pixel covers."""
        return fields.jacobian_determinant(self.displacement)

    @property
    def image(self) -> Any:
        """The aligned image, as the kind of array that went in. It is resampled on first use."""
        return self._rendered[0]

    @property
    def valid(self) -> Mask:
        """A boolean NumPy array (H, W), True where `image` shows the input."""
        return self._rendered[1]

    def warp(self, image: Any, *, axes: str | None = None, interpolation: Interpolation | None = None) -> Any:
        """Move another image as this one was moved, such as another channel or a mask of labels.

        Args:
            image: An image of the same width and height as the input.
            axes: Its axes, such as "ZYX", if it is an array with planes. With `z_drift`, those move along Z too.
            interpolation: By default that of the call that gave this result. "nearest" keeps labels as they are.

        Returns:
            The image on the output's canvas.

        Raises:
            AlignmentError: This result is not ok.

        Examples:
            >>> photo = data.camera()
            >>> result = congeal.register(photo, photo[30:, 50:], transform="translation")
            >>> result.warp(photo[30:, 50:] // 128, interpolation="nearest").shape
            (512, 512)
        """
        how = replace(self._rendering, image=held(image), axes=image_axes(axes))
        check_resampling(chosen := interpolation or how.interpolation, how.fill)
        return self._render(replace(how, interpolation=chosen))[0]

    @property
    def _mapping(self) -> Mapping:
        if self._verdict.transform is None:
            raise AlignmentError(f"this image was rejected ({self.code}): {self.reason}")
        return self._verdict.transform

    @property
    def _rendered(self) -> tuple[Any, Mask]:
        return self._kept if self._rendering.kept else self._render(self._rendering)

    @cached_property
    def _kept(self) -> tuple[Any, Mask]:
        return self._render(self._rendering)

    def _render(self, how: Rendering) -> tuple[Any, Mask]:
        mapping = self._mapping
        picture, rewrap = open_held(how.image, how.axes)
        if self.shift_z is not None:
            named = picture.metadata.tiff is not None and "Z" in picture.metadata.tiff.axes
            depth = how.depth if how.depth and named else plane_numbers(picture).shape[1]
            picture = shifted_along_z(picture, self.shift_z, depth, how.interpolation, how.fill)
            rewrap = open_held(picture)[1] if isinstance(how.image, Picture) else rewrap
        moved, valid = picture.warped(mapping, how.size, how.interpolation, how.fill)
        return rewrap(moved.pixels), valid

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        outcome = "ok" if self.ok else f"rejected: {self.reason}"
        return f"<Alignment {outcome}, score {self.score:.2f}>"


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the results share that are built on an alignment."""

    alignment: Alignment
    """The picture, laid on the earlier one or in the good parts' pose."""

    @property
    def ok(self) -> bool:
        """Whether the picture could be examined. Finding a change or a fault is ok."""
        return self.alignment.ok

    @property
    def code(self) -> str | None:
        """A stable word for why the picture was rejected, or None."""
        return self.alignment.code

    @property
    def reason(self) -> str | None:
        """Why the picture was rejected, for people, or None."""
        return self.alignment.reason

    @property
    def remedy(self) -> str | None:
        """What to try if the picture was rejected, or None."""
        return self.alignment.remedy

    @property
    def note(self) -> str | None:
        """Something to know about the result, or None."""
        return self.alignment.note
