"""The random sample of a collection, of limited size, that a fit uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from congeal.collection.features.background import BACKGROUND_FRAMES, Background, Grey, frame_of
from congeal.collection.features.marks import MARKS_SAMPLE, CameraMarks, camera_marks, hidden_in, reduced
from congeal.collection.features.thumbnails import (
    SMALL_ENCODER_SIDE,
    THUMBNAIL_SIDE,
    Thumbnail,
    make_thumbnail,
)
from congeal.collection.settings import FEWEST_IMAGES, FitSettings
from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Size
from congeal.image.picture import Picture
from congeal.progress import SILENT, Progress

Made = TypeVar("Made")

_SAMPLE = {"template": 200, "rate": 20_000}  # Each method gains little from more images than this.
_SIDES = {"template": THUMBNAIL_SIDE, "rate": SMALL_ENCODER_SIDE}
_FOR_EACH_GROUP = 50


@dataclass(frozen=True)
class Sample:
    """Thumbnails of usable images in the collection's order, and a way to read larger ones."""

    indices: list[int]
    thumbnails: list[Thumbnail]
    background: Background | None
    marks: CameraMarks | None
    load: Callable[[int], Picture]
    _again: Callable[[int, int], Thumbnail]

    @classmethod
    def draw(
        cls,
        count: int,
        load: Callable[[int], Picture],
        settings: FitSettings,
        ignored: Mask | None,
        progress: Progress,
    ) -> Sample:
        """Read a random sample. `load` may raise ImageError, which skips that image."""
        order = np.random.default_rng(settings.seed).permutation(count).tolist()
        camera = _background(order, load, ignored, progress) if settings.fixed_camera else None
        shrink = make_thumbnail if camera is None else camera.thumbnail
        marks = _marks(order, load, ignored) if camera is None and settings.method == "template" else None
        side = _SIDES[settings.method]

        def thumbnail(index: int, larger: int | None = None) -> Thumbnail:
            picture = load(index)
            colour = settings.features != "gradients" and (settings.method == "template" or larger is not None)
            if (
                made := shrink(picture, larger or side, colour=colour, ignored=hidden_in(picture, ignored, marks))
            ).blank:
                raise ImageError("others are blank")
            return made

        wanted = max(_SAMPLE[settings.method], _FOR_EACH_GROUP * settings.groups)
        progress.begin("Reading a sample", min(count, wanted))
        drawn = dict(islice(_usable(order, thumbnail, FEWEST_IMAGES * settings.groups, progress), wanted))
        return cls(sorted(drawn), [drawn[index] for index in sorted(drawn)], camera, marks, load, thumbnail)

    @property
    def median_side(self) -> float:
        return float(np.median([max(thumbnail.size) for thumbnail in self.thumbnails]))

    def picture(self, member: int) -> Picture:
        return self.load(self.indices[member])

    def larger(self, members: Sequence[int], side: int) -> list[Thumbnail]:
        return [self._again(self.indices[member], side) for member in members]


def _background(
    order: list[int], load: Callable[[int], Picture], ignored: Mask | None, progress: Progress
) -> Background:
    def frame(index: int) -> tuple[Size, Grey]:
        picture = load(index)
        return picture.size, frame_of(picture, picture.size)

    progress.begin("Learning the background", min(len(order), BACKGROUND_FRAMES))
    frames = [made for _, made in islice(_usable(order, frame, FEWEST_IMAGES, progress), BACKGROUND_FRAMES)]
    ((size, count),) = Counter(size for size, _ in frames).most_common(1)
    if 2 * count <= len(frames):
        raise InputError("a fixed camera's frames must have one size, but these images have several sizes")
    return Background.of([frame for own, frame in frames if own == size], size, ignored)


def _marks(order: list[int], load: Callable[[int], Picture], ignored: Mask | None) -> CameraMarks | None:
    looked_at = _usable(order, lambda index: reduced(load(index), ignored), 0, SILENT)
    return camera_marks([made for _, made in islice(looked_at, MARKS_SAMPLE)])


def _usable(
    order: list[int], make: Callable[[int], Made], fewest: int, progress: Progress
) -> Iterator[tuple[int, Made]]:
    count, fault = 0, ""
    for index in order:
        try:
            made = make(index)
        except ImageError as error:
            fault = f" ({error})"
            continue
        count += 1
        progress.advance()
        yield index, made
    if count < fewest:
        raise InputError(f"a common pose needs at least {fewest} usable images, and there are {count}{fault}")
