"""Reading any file as lazy images, whatever its format. All input goes through here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from congeal.errors import ImageError
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Image, check_counts, step_for
from congeal.image.picture import Picture
from congeal.image.views import Timeline
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading, format_of, unread_reason
from congeal.io.sidecars import with_sidecars

_PLAINLY = Reading()


def open_images(path: Path, how: Reading = _PLAINLY) -> list[Image]:
    """An image for each stage position, upright and at its own bit depth. The file stays open while one is in use.

    Raises ImageError, without the file's name.
    """
    format = format_of(path)
    try:
        with decoding(path):
            images: list[Image] = format.function(format.reader)(path, how)
            for image in images:
                check_counts(image.header.counts, len(images))
                image.header = replace(image.header, metadata=with_sidecars(image.header.metadata, path))
    except ImageError as error:
        if format.extra == "microscopy" and error.code == "unreadable" and path.exists():  # Its library cannot tell.
            raise ImageError(f"{error}; if it was cut short, copy it again") from error
        raise
    file = _Reopened(path.absolute(), how)
    for number, image in enumerate(images):
        image.reopen = image.reopen or partial(file.image, number)
    return images


def open_image(path: Path, how: Reading = _PLAINLY) -> Image:
    """A file's first image, for the commands that take one picture from each file. Raises ImageError."""
    if reason := unread_reason(path.name):
        raise ImageError(reason)
    first, *others = open_images(path, how)
    if others:
        first.header = replace(first.header, metadata=replace(first.header.metadata, images=1 + len(others)))
    return first


def read_picture(path: Path, how: Reading = _PLAINLY) -> Picture:
    """A file's first image as one picture. Raises ImageError."""
    return open_image(path, how).flattened()


def read_overview(
    path: Path, side: int, number: int = 0, how: Reading = _PLAINLY, channel: ChannelChoice = None
) -> Picture:
    """A projection of a file's image, reduced where that saves time, to no less than about `side` pixels."""
    image = open_images(path, replace(how, enough=side))[number]
    return image.projection(channel, step_for(image.header.size, 4 * side**2, 2 * side) if image.header.is_large else 1)


def timelines_of(images: Sequence[Image]) -> list[Timeline]:
    """The frames of each position of a file. Raises ImageError if the file holds no sequence that is whole."""
    metadata = images[0].header.metadata
    if metadata.images > 1 or metadata.spans_files:
        raise ImageError(
            "it holds several separate images of unequal size, is an animation, or spans several files; "
            "save the one sequence as a TIFF of its own"
        )
    return list(map(Timeline.of, images))


def timeline_of_files(paths: Sequence[Path], how: Reading) -> Timeline:
    """A sequence that has one file for each frame."""
    return Timeline(len(paths), partial(_nth_frame, [path.absolute() for path in paths], how))


def open_frame(path: Path, how: Reading) -> Image:
    """The image of a file that is one frame of a sequence. Raises ImageError."""
    first, *others = open_images(path, how)
    if others:
        raise ImageError("it holds several positions, so it cannot be a frame; register it by itself")
    return first


def _nth_frame(paths: Sequence[Path], how: Reading, index: int) -> Image:
    return open_frame(paths[index], how)


@dataclass(frozen=True)
class _Reopened:
    """A file in another process, where it is opened once for all of its images."""

    path: Path
    how: Reading

    @cached_property
    def _images(self) -> list[Image]:
        return open_images(self.path, self.how)

    def image(self, number: int) -> Image:
        return self._images[number]
