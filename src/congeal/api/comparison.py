"""The Python call for inspection visits: `compare`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from congeal.api.alignment import Alignment, Outcome
from congeal.api.arguments import deferred
from congeal.api.rendering import Rendering
from congeal.errors import AlignmentError, InputError
from congeal.geometry.arrays import Mask
from congeal.geometry.families import TransformChoice
from congeal.image.region import Region
from congeal.inspection.compare import Changes, CompareSettings, compare_pair
from congeal.inspection.tracking import track_regions
from congeal.io.arrays import as_mask, as_picture
from congeal.progress import CallbackProgress, ProgressCallback

if TYPE_CHECKING:
    from congeal.api.aligner import Aligner


@dataclass(frozen=True, eq=False)
class Comparison(Outcome):
    """What changed in one later picture. Check `ok` first: a pair that was not compared has no `regions`.

    It is neither true nor false, so that a rejected pair cannot be mistaken for "no change".

    Examples:
        >>> congeal.compare(data.camera(), data.camera()).regions
        []
    """

    _changes: Changes | None = field(repr=False)

    @property
    def regions(self) -> list[Region]:
        """The changes, clearest first."""
        return self._found.regions

    @property
    def changed(self) -> Mask:
        """A boolean NumPy array (H, W) in the earlier picture's frame, True where it changed."""
        return self._found.changed

    @property
    def compared(self) -> Mask:
        """A boolean NumPy array (H, W), True where both pictures could be compared. Its mean is the share compared."""
        return self._found.compared

    @property
    def _found(self) -> Changes:
        if self._changes is None:
            raise AlignmentError(f"this pair was not compared ({self.code}): {self.reason}")
        return self._changes

    def __bool__(self) -> bool:
        raise TypeError("a Comparison is neither true nor false: ask for .ok, or for .regions")

    def __repr__(self) -> str:
        return f"<Comparison, regions: {len(self.regions)}>" if self.ok else f"<Comparison rejected: {self.reason}>"


def compare(
    before: Any,
    after: Any,
    *,
    transform: TransformChoice = "homography",
    sensitivity: float = 1.0,
    mask: Any = None,
    pixel_size: float | None = None,
    aligner: Aligner | None = None,
    min_area: float | None = None,
    max_shift: float | None = None,
    max_angle: float | None = None,
    stiffness: float | None = None,
    progress: ProgressCallback | None = None,
    max_error: float | None = None,
) -> Any:
    """Find what changed between an earlier picture and one or more later ones.

    Args:
        before: The earlier picture: a path, NumPy array, PIL image or tensor.
        after: The later picture, or a list of them, oldest first. A region then keeps its `id` from visit to visit.
        transform: The camera's motion: "translation", "rigid", "similarity", "affine" or "homography".
            "nonrigid" also follows a subject that deforms.
        sensitivity: From 0.1 to 10. At 2, it finds changes half as strong as at 1, and more that are false.
        mask: An image that is white where `before` is to be ignored.
        pixel_size: The width of a pixel of `before`, in any unit, for the regions' `real_` sizes.
        aligner: Bring both pictures to its common pose first. Use it to compare two copies of one part.
        min_area: Leave out regions of fewer changed pixels.
        max_shift: The largest shift of the picture's centre, in pixels. 0 takes the pair as already aligned.
        max_angle: The largest rotation, in degrees.
        stiffness: For "nonrigid", the length in pixels of the shortest deformation to follow. By default from the data.
        progress: Called with the name of the current task, the steps done and the most steps that there will be.
            An exception that it raises cancels the call.
        max_error: Reject a pair whose `error_px` is over this many pixels.

    Returns:
        A `Comparison`, or a list of them if `after` is a list. A pair that cannot be compared is rejected.

    Raises:
        InputError: A picture cannot be read, or an argument is wrong.

    Examples:
        >>> before = data.camera()
        >>> after = before.copy()
        >>> after[50:70, 400:430] = 0
        >>> congeal.compare(before, after)
        <Comparison, regions: 1>
    """
    settings = CompareSettings(transform, sensitivity, pixel_size, min_area, max_shift, max_angle, stiffness, max_error)
    several = isinstance(after, list | tuple)
    if several and not after:
        raise InputError("there is no visit to compare")
    if aligner is not None and not hasattr(aligner, "_model"):
        raise InputError(f"the aligner must come from congeal.fit or congeal.load, and is {aligner!r}")
    earlier, ignored = as_picture(before), None if mask is None else as_mask(mask)
    model, listener = None if aligner is None else aligner._model, CallbackProgress(progress)

    def visit(image: Any) -> tuple[Alignment, Changes | None]:
        later = (opener := deferred(image))().picture()
        verdict, changes = compare_pair(earlier, later, ignored, model, settings)
        listener.advance()
        return Alignment(verdict, Rendering(opener, later.size, earlier.size)), changes

    listener.begin("Comparing", len(after) if several else 1)
    visits = [visit(image) for image in (after if several else [after])]
    tracked = track_regions([None if changes is None else changes.regions for _, changes in visits], pixel_size)
    results = [
        Comparison(alignment, changes and replace(changes, regions=list(regions or ())))
        for (alignment, changes), regions in zip(visits, tracked, strict=True)
    ]
    return results if several else results[0]
