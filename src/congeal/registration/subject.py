"""What is matched of an image: one channel or all, without what is masked."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Image, step_for
from congeal.image.masks import has_proportions
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.image.volume import Volume
from congeal.registration.tiles import Slide
from congeal.registration.volume.pair import Planes
from congeal.registration.volume.scales import Loaded

_WHOLE_PIXELS, _WHOLE_SIDE = 2**26, 32_000  # A larger image is matched on an overview, and then on tiles,
_OVERVIEW_PIXELS, _OVERVIEW_SIDE = 2**22, 16_000  # and that overview is at most this large,
_STRIP_WIDTH = 128  # unless it would then be narrower than this.


@dataclass(frozen=True)
class Subject:
    """An image to be matched. It caches its overviews, so one reference serves many images. Threads may share it."""

    image: Image
    channel: ChannelChoice = None
    ignored: Mask | None = None
    _overviews: dict[int, Pyramid] = field(default_factory=dict, init=False, repr=False)
    _volume: list[Loaded] = field(default_factory=list, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def step(self) -> int:
        """The overview's reduction factor. It depends only on the image's size, and not on its file format."""
        size = self.image.header.size
        step = 1 if self.fits(_WHOLE_PIXELS) else step_for(size, _OVERVIEW_PIXELS, _OVERVIEW_SIDE)
        return step if min(size) >= step * _STRIP_WIDTH else step_for(size, _WHOLE_PIXELS, _WHOLE_SIDE)

    def fits(self, pixels: int) -> bool:
        width, height = self.image.header.size
        return width * height <= pixels and max(width, height) <= _WHOLE_SIDE

    def overview(self, step: int) -> Pyramid:
        """Raises ImageError if the image cannot be read, or is too narrow to be reduced so much."""
        if min(size := self.image.header.size) >= SMALLEST_SIDE > min(size) // step and step == self.step:
            limit = _WHOLE_SIDE // (2 * SMALLEST_SIDE)
            raise ImageError(f"it is over {limit} times as long as it is wide; cut it into pieces", "too_large")
        with self._lock:
            if step not in self._overviews:
                self._overviews[step] = Pyramid.of(self.image.projection(self.channel, step), self.ignored)
            return self._overviews[step]

    def planes(self, step: int = 1) -> Planes:
        return Planes(self.image, self.channel, partial(Pyramid.of, ignored=self.ignored), step)

    def volume(self) -> Loaded:
        """Raises ImageError."""
        with self._lock:
            if not self._volume:
                self._volume.append(Loaded.of(Volume(self.image, self.channel, self.ignored)))
            return self._volume[0]

    def slide(self, step: int) -> Slide:
        return Slide(self.image.header.size, partial(self.image.projection, self.channel), self.overview(step), step)

    def as_reference_for_frames(self) -> Subject:
        """Drop the channel or the mask if it does not apply: the reference may have one channel, or a wider field."""
        header = self.image.header
        fits = self.ignored is not None and has_proportions(self.ignored, header.size)
        return replace(
            self, channel=self.channel if header.has_channels else None, ignored=self.ignored if fits else None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Subject, (self.image, self.channel, self.ignored)
