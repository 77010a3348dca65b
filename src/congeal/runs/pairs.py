"""Matching the series of each moving file with those of the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Size
from congeal.image.views import PictureSeries
from congeal.image.pyramid import Pyramid
from congeal.image.lazy import Series
from congeal.io.formats.pillow import warn_of_pages
from congeal.io.formats.axes import unknown_axes_error
from congeal.io.reading import ImageFile
from congeal.io.results.records import Record
from congeal.progress import SILENT, Progress
from congeal.registration.engine import register_images
from congeal.registration.framing import Framing
from congeal.registration.pair.matrix import check_reference
from congeal.registration.series import Matching, View, output_depth
from congeal.registration.volume.sequence import require_depth
from congeal.runs.output import record_of
from congeal.runs.register_settings import RegisterSettings
from congeal.verdict import Verdict

_FIRST_TIME_POINT = "every time point is moved as the first one is"


@dataclass(frozen=True)
class Estimate:
    """What was found for one series, in the pixels of its reference."""

    verdict: Verdict
    input_size: Size
    size: Size
    series: int | None
    depths: tuple[int, int] | None  # The input's planes and the output's, if it moves along Z.

    def record(self, name: str, framing: Framing | None = None) -> Record:
        verdict, size = (self.verdict, self.size) if framing is None else (framing.placed(self.verdict), framing.size)
        input_depth, depth = self.depths if self.depths and verdict.ok else (None, None)
        record = record_of(name, verdict, self.input_size, size)
        return replace(record, series=self.series, input_depth=input_depth, depth=depth)


@dataclass(frozen=True)
class PairMatcher:
    """A prepared reference. Its own pixels are read again only where its first overview is not enough."""

    reference: ImageFile
    settings: RegisterSettings
    masks: tuple[Mask | None, Mask | None]  # Of the reference, and of the moving images.
    whole: bool  # Whether every page of a file is needed.
    first: Pyramid
    sizes: list[Size]
    has_slides: bool
    is_flat: bool  # The reference is one plane, and `first` is all of it.
    progress: Progress = SILENT

    @classmethod
    def on(cls, path: Path, settings: RegisterSettings, moving_mask: Mask | None, *, whole: bool) -> PairMatcher:
        """Raises InputError if nothing could be laid on the file."""
        file, mask = ImageFile(path, settings.axes, all_pages=settings.z_drift), settings.ignored()
        try:
            series = _checked(file.series, settings, whole=whole)
            view = View(series[0], settings.channel(0), mask)
            first = view.overview(view.step)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if len(series) == 1:
            check_reference(first, path)
        if isinstance(series[0], PictureSeries) and (pages := series[0].whole.metadata.pages) > 1:
            warn_of_pages(str(path), pages)
        flat = len(series) == series[0].header.counts.z == view.step == 1
        sizes, masks = [each.header.size for each in series], (mask, moving_mask)
        return cls(replace(file) if flat else file, settings, masks, whole, first, sizes, view.step > 1, flat)

    def open(self, path: Path) -> list[Series]:
        """A moving file's series. Raises ImageError."""
        series = replace(self.reference, path=path).series
        if len(self.sizes) not in (1, len(series)):
            counts = f"it has {len(series)} positions, and the reference has {len(self.sizes)}"
            raise ImageError(counts, "size_mismatch")
        return _checked(series, self.settings, whole=self.whole)

    def match(self, series: Sequence[Series], place: int) -> list[Estimate]:
        """For the series of the input in that place among the arguments. Raises ImageError."""
        try:
            views = [View(each, self.settings.channel(place), self.masks[1]) for each in series]
            return [self._estimate(view, number if len(views) > 1 else None) for number, view in enumerate(views)]
        except ImageError:
            raise
        except InputError as error:
            raise ImageError(str(error), "no_channel") from error

    def _estimate(self, moving: View, number: int | None) -> Estimate:
        settings, header, depths = self.settings, moving.series.header, None
        own = (number or 0) if len(self.sizes) > 1 else 0
        if self.is_flat and moving.step == 1:
            verdict = register_images(
                self.first, moving.overview(1), settings.transform, settings.stiffness, settings.hints
            )
        else:
            reference = View(self.reference.series[own], settings.channel(0), self.masks[0])
            matching = Matching(settings.transform, settings.stiffness, settings.hints, settings.z_drift)
            prepared = reference.overview(reference.step) if own else self.first
            verdict = matching.register(reference, prepared, moving, self.progress)
            depths = (header.counts.z, output_depth(reference.series, moving.series)) if settings.z_drift else None
        verdict = verdict.noting(_FIRST_TIME_POINT) if verdict.ok and header.counts.time > 1 else verdict
        return Estimate(verdict, header.size, self.sizes[own], number, depths)


def _checked(series: list[Series], settings: RegisterSettings, *, whole: bool) -> list[Series]:
    for each in series:
        if whole and isinstance(each, PictureSeries) and (pages := each.whole.metadata.pages) > 1:
            raise unknown_axes_error([pages])
        if settings.z_drift:
            require_depth(each.volume(None), "it")
    return series
