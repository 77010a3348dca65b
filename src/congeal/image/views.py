"""Images that are made of what is already at hand: an array in memory, or other images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from congeal.geometry.arrays import Matrix, Pixels
from congeal.image.description import RGB_NAMES, Channel, ChannelChoice, Description, channel_index
from congeal.image.lazy import CHANNEL, MAX_VALUES, TIME, Box, Companion, Header, Image, Index, Z
from congeal.image.metadata import Extra, Metadata
from congeal.image.picture import Picture, mean_picture

_STACK = 2**26  # Values. Only the first time point of a stack is matched, so a longer one is not worth reading.
_PRIMARIES = ((255, 0, 0), (0, 255, 0), (0, 0, 255))


class InMemory(Image):
    """An array (T, C, Z, H, W, samples)."""

    def __init__(self, header: Header, array: Pixels, companions: dict[str, Companion] | None = None) -> None:
        self.header, self._array, self._companions = header, array, companions or {}

    @property
    def companions(self) -> dict[str, Companion]:
        return self._companions

    @classmethod
    def of(cls, picture: Picture) -> InMemory:
        return cls(Header.of(picture), picture.pixels[None, None, None])

    @classmethod
    def of_planes(cls, planes: Pixels, axes: str, sample: Picture) -> InMemory:
        """From an array whose outer axes are named by `axes`, and whose planes are of the same kind as `sample`."""
        order = full_order(axes)
        array = planes.reshape(*[1] * (3 - len(axes)), *planes.shape[: len(axes)], *sample.pixels.shape)
        array = array.transpose(*map(order.index, "TCZ"), 3, 4, 5)
        return cls(replace(Header.of(sample), counts=Index(*array.shape[:3]), order=order), array)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return self._array[(*index, *box.slices)]


def full_order(axes: str) -> str:
    """An order of all of T, C and Z, in which those among `axes` keep theirs."""
    present = "".join(letter for letter in dict.fromkeys(axes) if letter in "TCZ")
    return "".join(letter for letter in "TCZ" if letter not in present) + present


def loaded(image: Image) -> Image:
    """A copy in memory, which no longer depends on a file. A slide or a long stack stays as it is."""
    header = image.header
    values = header.planes * math.prod(header.size) * header.samples
    if isinstance(image, InMemory) or header.is_slide or values > (MAX_VALUES if header.counts.time == 1 else _STACK):
        return image
    array = np.empty((*header.counts, *header.size[::-1], header.samples), header.dtype)
    for index in header.indices():
        array[index] = image.plane(index).pixels
    companions = {name: each._replace(image=loaded(each.image)) for name, each in image.companions.items()}
    return InMemory(replace(header, sizes=header.sizes[:1]), array, companions)


class Frame(Image):
    """One step of an image along an axis, such as one time point."""

    def __init__(self, whole: Image, axis: int, number: int) -> None:
        self._whole, self._axis, self._number = whole, axis, number
        self.header = replace(whole.header, counts=_with(whole.header.counts, axis, 1))

    @property
    def companions(self) -> dict[str, Companion]:
        count = self._whole.header.counts[self._axis]
        return {
            name: each._replace(image=Frame(each.image, self._axis, self._number))
            if each.image.header.counts[self._axis] == count
            else each
            for name, each in self._whole.companions.items()
        }

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return self._whole.read(_with(index, self._axis, self._number), box, level)


@dataclass(frozen=True)
class Timeline:
    """The frames of a sequence, each opened when it is asked for. Frames from separate files may differ in size."""

    count: int
    frame: Callable[[int], Image]  # May raise ImageError.
    times: Matrix | None = None  # In seconds.
    axis: int = TIME  # Along which the frames lie, if they are parts of one image.

    @classmethod
    def of(cls, image: Image) -> Timeline:
        """Without time points, the frames are the Z planes, as in serial sections, or else the channels."""
        axis = next((axis for axis in (TIME, Z, CHANNEL) if image.header.counts[axis] > 1), TIME)
        count, interval = image.header.counts[axis], image.header.description.calibration.interval
        times = image.times if axis == TIME or interval is None else interval * np.arange(count, dtype=np.float64)
        return cls(count, partial(Frame, image, axis), times, axis)

    def projection(self, channel: ChannelChoice, index: int) -> Picture:
        """What a frame's motion is estimated on. Raises ImageError."""
        frame = self.frame(index)
        if self.axis == CHANNEL and channel is not None:  # Each frame is a channel, so the choice is only checked.
            channel_index(channel, frame.header.description.names(self.count))
            channel = None
        pages = (Frame(frame, TIME, time) for time in range(frame.header.counts.time))  # A frame's file may be a burst.
        return mean_picture(each.projection(channel) for each in pages)


class Joined(Image):
    """The channels of several images of one size, in a type that holds them all. RGB becomes three channels."""

    def __init__(self, parts: Sequence[Image], description: Description, *, pyramidal: bool) -> None:
        self._sources = [
            (part, channel, sample)
            for part in parts
            for channel, sample in np.ndindex(part.header.counts.channel, part.header.samples)
        ]
        first, dtype = parts[0].header, np.result_type(*(part.header.dtype for part in parts))
        counts = first.counts._replace(channel=len(self._sources))
        extras = tuple(Extra(each.name) for part in parts for each in part.header.metadata.extras)
        metadata = Metadata("OME-TIFF", placement=first.metadata.placement, labels=first.metadata.labels, extras=extras)
        if len(marks := {part.header.metadata.nodata for part in parts}) == 1:
            metadata = replace(metadata, nodata=marks.pop())
        self.header = Header(
            counts, first.sizes[:1], dtype, description=description, metadata=metadata, pyramidal=pyramidal
        )

    @classmethod
    def separating(cls, image: Image) -> Image:
        """One image, with a channel for each sample."""
        description = replace(image.header.description, channels=separate_channels(image.header))
        return image if image.header.samples == 1 else cls([image], description, pyramidal=image.header.pyramidal)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        part, channel, sample = self._sources[index.channel]
        return part.read(index._replace(channel=channel), box)[..., [sample]].astype(self.header.dtype, copy=False)


def separate_channels(header: Header) -> tuple[Channel, ...]:
    """An image's channels, as `Joined` has them."""
    channels = header.description.listed(header.counts.channel)
    if header.samples == 1:
        return channels
    bands = header.description.listed(header.samples - header.alpha) if len(channels) == 1 else ()
    colours = list(map(Channel, RGB_NAMES, _PRIMARIES)) if header.colour == "rgb" else list(bands)
    samples = (colours or [Channel()] * (header.samples - header.alpha)) + [Channel("alpha")] * header.alpha
    return tuple(each._replace(name=f"{own.name} {each.name}".strip()) for own in channels for each in samples)


def _with(index: Index, axis: int, value: int) -> Index:
    return index._replace(**{Index._fields[axis]: value})
