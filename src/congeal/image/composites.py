"""Series that are made of what is already at hand: a picture in memory, or other series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.image.description import RGB_NAMES, Channel, ChannelChoice, Description
from congeal.image.picture import Picture
from congeal.image.series import Box, Header, Index, Series
from congeal.image.volume import plane_numbers

_PRIMARIES = ((255, 0, 0), (0, 255, 0), (0, 0, 255))


class PictureSeries(Series):
    """An ordinary image. Looked at as a whole, it keeps its transparency and its no-data value."""

    def __init__(self, whole: Picture) -> None:
        self.whole, numbers = whole, plane_numbers(whole)
        if whole.colour == "cmyk" or numbers.shape[2] not in (1, 3, 4):
            numbers = numbers.transpose(0, 2, 1).reshape(-1, numbers.shape[1], 1)
        self._numbers, layout = numbers, whole.metadata.tiff
        self.header = Header(
            Index(1, *numbers.shape[:2]),
            (whole.size,),
            whole.pixels.dtype,
            numbers.shape[2],
            Description() if layout is None else layout.description,
            whole.metadata.icc,
        )

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return self.whole.pixels[box.slices][..., self._numbers[index.channel, index.z]]

    def look(
        self, channel: ChannelChoice, step: int = 1, box: Box | None = None, *, time: int = 0, z: int | None = None
    ) -> Picture:
        as_a_whole = step == 1 and box is None and z is None
        return self.whole.channel(channel) if as_a_whole else super().look(channel, step, box, z=z)


class Uniform(Series):
    """One value in every pixel."""

    def __init__(self, header: Header, value: int) -> None:
        self.header, self._value = header, value

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return np.full((*box.size[::-1], self.header.samples), self._value, self.header.dtype)


class Joined(Series):
    """The channels of several series of one size, in a type that holds them all. RGB becomes three channels."""

    def __init__(self, parts: Sequence[Series], description: Description) -> None:
        self._sources = [
            (part, channel, sample)
            for part in parts
            for channel, sample in np.ndindex(part.header.counts.channel, part.header.samples)
        ]
        first, dtype = parts[0].header, np.result_type(*(part.header.dtype for part in parts))
        counts = first.counts._replace(channel=len(self._sources))
        self.header = Header(counts, first.sizes[:1], dtype, 1, description, pyramidal=first.pyramidal)

    @classmethod
    def separating(cls, series: Series) -> Series:
        """One series, with a channel for each sample."""
        description = replace(series.header.description, channels=separate_channels(series.header))
        return series if series.header.samples == 1 else cls([series], description)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        part, channel, sample = self._sources[index.channel]
        return part.read(index._replace(channel=channel), box)[..., [sample]].astype(self.header.dtype, copy=False)


def separate_channels(header: Header) -> tuple[Channel, ...]:
    """A series' channels, as `Joined` has them."""
    channels = header.description.listed(header.counts.channel)
    if header.samples == 1:
        return channels
    samples = [*zip(RGB_NAMES, _PRIMARIES, strict=True), ("alpha", None)][: header.samples]
    return tuple(Channel(f"{each.name} {name}".strip(), colour) for each in channels for name, colour in samples)
