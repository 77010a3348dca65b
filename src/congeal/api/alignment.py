"""The answer for one image: a verdict and, only when that is good, a transform."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from congeal.api.arguments import array_axes, held
from congeal.api.rendering import Rendering
from congeal.errors import AlignmentError, InputError
from congeal.geometry import fields
from congeal.geometry.arrays import Mask
from congeal.geometry.deformation import Deformation
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.fields import Strain
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, global_part
from congeal.geometry.volume import leaves_planes, planar_part, volume_matrix_of, z_part
from congeal.geometry.volume_transform import VolumeTransform, for_storage
from congeal.geometry.warp import Interpolation
from congeal.image.outlines import unmatched_regions
from congeal.image.region import Region
from congeal.image.volume import grid_of
from congeal.io.formats.table import Reading
from congeal.verdict import Verdict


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
    _reference_frame: int | None = None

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
        """A stable word for why the image was rejected or could not be read, or None."""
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
    def best_guess(self) -> Transform | VolumeTransform | None:
        """The likeliest transform of a rejected image, if there is one. It failed verification, and may be wrong."""
        guess = self._verdict.best_guess
        return guess if guess is None or leaves_planes(guess) else global_part(guess)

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
    def transform(self) -> Transform | Deformation | VolumeTransform:
        """The map from the input's pixels to the output's.

        It is a `Deformation` only if "nonrigid" was asked for, and a `VolumeTransform` only if it leaves the planes.
        """
        planar = planar_part(mapping := self._mapping)
        return mapping if leaves_planes(mapping) else planar if isinstance(planar, Deformation) else global_part(planar)

    @property
    def shift_z(self) -> float | None:
        """The planes by which a stack's middle moves along Z. None if planes stay in place."""
        return z_part(self._verdict.transform)

    @property
    def volume_matrix(self) -> NDArray[np.float64] | None:
        """The 4x4 matrix from the input's voxels (x, y, z) to the output's. None unless a matrix moves it along Z."""
        return volume_matrix_of(self._mapping)

    @property
    def displacement(self) -> NDArray[np.float32]:
        """A NumPy array (H, W, 2): what to add to an output pixel's (x, y) to reach its place in the input."""
        return fields.displacement(self._in_planes, self._rendering.size)

    @property
    def jacobian(self) -> NDArray[np.float32]:
        """That map's Jacobian determinant (H, W): how many of the input's pixels each output pixel covers."""
        return fields.jacobian_determinant(self.displacement)

    @property
    def error_px(self) -> float | None:
        """A bound on the map's root mean square error over the overlap, in output pixels. It holds 95 times in 100.

        It is None if the result is not ok, or if the subjects differ by nature and so have no true pose.
        """
        return None if self._verdict.errors is None else self._verdict.errors.rms

    @property
    def error_map(self) -> NDArray[np.float32]:
        """That bound for each output pixel (H, W). It is NaN where the input shows a part that belongs elsewhere."""
        known = self._errors.dense(self._rendering.dense_size)
        return np.where(known.unplaced, np.nan, known.error).astype(np.float32, copy=False)

    @property
    def unmatched(self) -> tuple[Region, ...]:
        """The regions of the output in which one image shows structure that the other does not, largest first."""
        return () if self._verdict.errors is None else unmatched_regions(self._verdict.errors, self._rendering.size)

    @property
    def strain(self) -> Strain:
        """The Green-Lagrange strain of the input against the reference, with its error."""
        own = self._rendering
        return fields.strain(self._in_planes, own.input_size, own.dense_size, self._errors, self._verdict.pixel_sizes)

    @property
    def reference_frame(self) -> int | None:
        """For a result of `stabilize`, the frame that the others were registered to, if it was a frame."""
        return self._reference_frame

    def error_at(self, points: ArrayLike) -> NDArray[np.float64]:
        """Give the error of `transform.apply(points)`.

        Args:
            points: Points (x, y) of the input, of shape (..., 2). For a `VolumeTransform`, (x, y, z).

        Returns:
            For each point, a bound in output pixels that holds 95 times in 100. It is NaN for a point on a part that
            the reference does not show there.

        Raises:
            AlignmentError: This result is not ok, or has no `error_px`.
            InputError: The last axis has another length.

        Examples:
            >>> photo = data.camera()
            >>> result = congeal.register(photo, photo[30:, 50:], transform="translation")
            >>> bool(result.error_at([100, 100]) < 0.1)
            True
        """
        known = self._errors.at(self.transform.apply(points)[..., :2])
        return np.where(known.unplaced, np.nan, known.error)

    @property
    def image(self) -> Any:
        """The aligned image, as the kind of array that went in. It is resampled on first use."""
        return self._rendered[0]

    @property
    def valid(self) -> Mask:
        """A boolean NumPy array (H, W), True where `image` shows the input and is not `unmatched`.

        For a `VolumeTransform`, it is (Z, H, W).
        """
        return self._rendered[1]

    def warp(self, image: Any, *, axes: str | None = None, interpolation: Interpolation | None = None) -> Any:
        """Move another image as this one was moved, such as another channel or a mask of labels.

        Args:
            image: An image of the same width and height as the input.
            axes: Its axes, such as "ZYX", if it is an array with planes. Those move along Z too.
            interpolation: By default that of the call that gave this result. "nearest" keeps labels as they are.

        Returns:
            The image on the output's canvas.

        Raises:
            AlignmentError: This result is not ok.
            InputError: The image cannot be read, or has another size than the input.

        Examples:
            >>> photo = data.camera()
            >>> result = congeal.register(photo, photo[30:, 50:], transform="translation")
            >>> result.warp(photo[30:, 50:] // 128, interpolation="nearest").shape
            (512, 512)
        """
        own, mapping, along_z = self._rendering, self._mapping, self.shift_z is not None
        how = Reading.guessing("Z" if along_z else "T", None, strict=along_z)
        given = held(image, array_axes(axes), how, own.series)
        if isinstance(mapping, VolumeTransform):
            mapping = for_storage(mapping, grid_of(given.image.header))
            own = replace(own, input_size=mapping.source.shape[:2])
        if (size := given.image.header.size) != own.input_size:
            sizes = f"{size[0]}x{size[1]}, and the transform is for {own.input_size[0]}x{own.input_size[1]}"
            raise InputError(f"the image is {sizes}; give one of the same size as the input")
        if leaves_planes(mapping) and (depth := given.image.header.counts.z) != mapping.source.shape[2]:
            raise InputError(
                f"the image has {depth} planes, and the transform is for {mapping.source.shape[2]}; give its axes"
            )
        resampling = replace(own.resampling, interpolation=interpolation or own.resampling.interpolation)
        return replace(own, source=given, resampling=resampling).drawn(mapping)[0]

    def save(self, path: str | os.PathLike[str], *, keep_location: bool = False) -> None:
        """Write the aligned image with its file's metadata, as the command does. A slide is written tile by tile.

        Args:
            path: A name that ends in .tif, .ome.tif, .zarr, .nii, .nii.gz, .mrc, .png, .jpg or .webp. An existing
                file is replaced, once the new one is complete. The log names whatever the format cannot keep.
            keep_location: Also write the input's GPS position and serial numbers.

        Raises:
            AlignmentError: This result is not ok.
            InputError: The format is unknown or cannot hold the image, or `path` is an existing folder.
            OSError: The file cannot be written.

        Examples:
            >>> photo = data.camera()
            >>> congeal.register(photo, photo[30:, 50:], transform="translation").save("aligned.tif")
            >>> io.imread("aligned.tif").shape
            (512, 512)
        """
        self._rendering.save(self._mapping, Path(path), keep_location=keep_location)

    @property
    def _mapping(self) -> Mapping:
        if self._verdict.transform is None:
            raise AlignmentError(f"this image was rejected ({self.code}): {self.reason}")
        return self._verdict.transform

    @property
    def _in_planes(self) -> Mapping:
        if leaves_planes(self._mapping):
            raise AlignmentError("the motion leaves the planes, so no flat map shows it; use volume_matrix")
        return self._mapping

    @property
    def _errors(self) -> ErrorMap:
        if self._verdict.errors is None:
            why = "it has no exact pose" if self.ok else f"it was rejected ({self.code})"
            raise AlignmentError(f"this image's error is not known, since {why}")
        return self._verdict.errors

    @property
    def _rendered(self) -> tuple[Any, Mask]:
        return self._kept if self._rendering.kept else self._rendering.drawn(self._mapping, self._verdict.errors)

    @cached_property
    def _kept(self) -> tuple[Any, Mask]:
        return self._rendering.drawn(self._mapping, self._verdict.errors)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        outcome = "ok" if self.ok else f"rejected: {self.reason}"
        error = "" if self.error_px is None else f", error {self.error_px:.2g} px"
        return f"<Alignment {outcome}, score {self.score:.2f}{error}>"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The base of results that are built on an alignment, such as a comparison or an inspection."""

    alignment: Alignment
    """The picture, aligned with the earlier one or in the good parts' pose."""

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
    def error_px(self) -> float | None:
        """The alignment's `error_px`."""
        return self.alignment.error_px

    @property
    def note(self) -> str | None:
        """Something to know about the result, or None."""
        return self.alignment.note
