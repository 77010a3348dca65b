"""Registering one image to another: the choice of route, real units, overviews and tiles."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.volume import z_part
from congeal.geometry.warp import MAX_PIXELS
from congeal.image.lazy import reduced_size
from congeal.image.volume import grid_of
from congeal.progress import SILENT, Progress
from congeal.registration.pair.matrix import check_reference
from congeal.registration.results import Result
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject
from congeal.registration.tiles import reducing, refined_on_tiles
from congeal.registration.units import Stretch, converted, pixel_sizes, stretches
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import rejection, with_other_transform
from congeal.registration.volume.pair import must_follow_z, output_depth, require_depth, with_depth
from congeal.registration.volume.spatial import register_volumes
from congeal.verdict import Verdict

_LEAST_OVERVIEW = 256  # To match a large image, a small one is reduced to no fewer pixels than this on a side.


def register(reference: Subject, moving: Subject, settings: Settings, progress: Progress = SILENT) -> Result:
    """Register one image to another, whatever their size and depth, in real units where their files give those.

    Raises ImageError if an image cannot be read, or lacks the channel or the planes that are asked for.
    """
    if not settings.moves_in_space(reference.image.header, moving.image.header):
        if grid_of(reference.image.header).has_other_axes(grid_of(moving.image.header)):
            return Result(rejection("other_axes"), moving.image.header.size)
        return _register_planes(reference, moving, settings, progress)
    verdict, size = register_in_space(reference, moving, settings), moving.image.header.size
    if not verdict.ok:
        return Result(with_other_transform(verdict, settings.transform, freest="affine"), size)
    verdict = verdict.without_note("first_time_point").without_note("first_image")
    return Result(verdict.with_notes(moving.image.header.unused()), size)


def register_in_space(reference: Subject, moving: Subject, settings: Settings, *, trusted: bool = False) -> Verdict:
    """Two volumes, by a matrix in three dimensions. With `trusted`, they lie nearly as their files say."""
    transform: Any = "affine" if settings.transform == "homography" else settings.transform
    flat = replace(settings, transform=transform, hints=replace(settings.hints, min_score=None, max_error=None))

    def in_planes() -> Verdict:
        return _register_planes(reference, moving, flat, SILENT).verdict

    verdict = register_volumes(
        reference.volume(), moving.volume(), transform, settings.hints, in_planes, trusted=trusted
    )
    return gate.final(verdict, moving.image.header.size, replace(settings.hints, max_shift=None, max_angle=None))


def _register_planes(reference: Subject, moving: Subject, settings: Settings, progress: Progress) -> Result:
    """Move every plane alike, and perhaps the stack along Z."""
    factors = stretches(reference.image.header, moving.image.header, settings.model)
    sizes = pixel_sizes(reference.image.header, moving.image.header)
    if settings.hints.already_aligned or not any(factors):
        return _register(reference, moving, settings, progress).in_units(sizes)
    subjects = factors[0].subject(reference), factors[1].subject(moving)
    found = _register(*subjects, stretched_settings(settings, factors[0]), progress)
    result = unstretched(found, factors, moving.image.header.size, settings)
    if not found.verdict.ok or result.verdict.code == "out_of_range":
        plain = _register(reference, moving, settings, progress)
        return replace(plain, verdict=plain.verdict.noting("in_pixels")) if plain.verdict.ok else result
    return result.in_units(sizes)


def _register(reference: Subject, moving: Subject, settings: Settings, progress: Progress) -> Result:
    """On overviews, then along Z, then on tiles."""
    ours, theirs = reference.image.header, moving.image.header
    if settings.z_drift:
        require_depth(ours, "the reference")
        require_depth(theirs, "the moving image")
    (step, own_step), model = _steps(reference, moving, settings), settings.model
    hints = replace(settings.hints, max_shift=settings.hints.max_shift and settings.hints.max_shift / step)
    verdict = model.reduced(step).fit_pair(reference.overview(step), moving.overview(own_step), hints)
    planes = reference.planes(step), moving.planes(own_step)
    if settings.follows_z(ours, theirs):
        found = with_depth(verdict, *planes, None if hints.already_aligned else model.family)
        verdict = (
            found
            if found.code != "no_depth" or settings.z_drift or must_follow_z(verdict, *planes)
            else verdict.noting("no_z")
        )
    elif verdict.ok and settings.takes_as_volumes(ours, theirs):
        verdict = verdict.noting("thin")
    if (step, own_step) != (1, 1):
        verdict = converted(verdict, reducing(step).inverse(), reducing(own_step))
        if model.deforms or not hints.already_aligned:
            slides = reference.slide(step), moving.slide(own_step)
            verdict = refined_on_tiles(verdict, *slides, model.fit_tiles, model.tiles, model.family, progress)
    if not (verdict := gate.final(verdict, theirs.size, settings.hints)).ok:
        return Result(with_other_transform(verdict, settings.transform), theirs.size)
    depths = (theirs.counts.z, output_depth(ours, theirs)) if z_part(verdict.transform) is not None else None
    return Result(verdict.with_notes(theirs.unused()), theirs.size, depths)


def require_reference(reference: Subject, settings: Settings, name: object) -> None:
    """Refuse a reference to which nothing could be registered, before any work is done. Raises InputError."""
    try:
        if settings.z_drift:
            require_depth(reference.image.header, "it")
        if settings.moves_in_space(reference.image.header, reference.image.header) and not reference.volume().is_blank:
            return  # Its projection may be small, or show nothing.
        overview = reference.overview(reference.step)
    except ImageError as error:
        raise InputError(f"{name}: {error}") from error
    check_reference(overview, name)


def _steps(reference: Subject, moving: Subject, settings: Settings) -> tuple[int, int]:
    """The reduction factor of each image. They are equal unless the transform's zoom can absorb the difference."""
    step, own = reference.step, moving.step
    if settings.model.can_zoom and settings.hints.max_shift is None and max(step, own) > 2 * min(step, own):
        return step, own
    step = max(step, own)
    smaller = min(reference.image.header.size, moving.image.header.size, key=min)
    while step > 1 and min(reduced_size(smaller, step)) < _LEAST_OVERVIEW:
        if not all(each.fits(MAX_PIXELS * (step // 2) ** 2) for each in (reference, moving)):
            break
        step //= 2
    return step, step


def stretched_settings(settings: Settings, stretch: Stretch) -> Settings:
    """With the lengths in stretched pixels. A limit stays wide enough for both axes, and is checked again later."""
    factor, hints = max(stretch.x, stretch.y), settings.hints
    lengths = {name: getattr(hints, name) and getattr(hints, name) * factor for name in ("max_shift", "max_step")}
    hints = replace(hints, max_error=None, **lengths)
    return replace(settings, hints=hints, stiffness=settings.stiffness and settings.stiffness * factor)


def unstretched(result: Result, stretches: tuple[Stretch, Stretch], size: Size, settings: Settings) -> Result:
    """A result in the images' own pixels, for a moving image of `size`. An angle holds only in square pixels."""
    verdict = converted(result.verdict, stretches[0].transform.inverse(), stretches[1].transform)
    hints = replace(settings.hints, max_angle=None)
    return replace(result, verdict=gate.final(verdict, size, hints), input_size=size)
