"""The settings of `congeal register`, which pairs and sequences share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask
from congeal.hints import Hints, checked_axes
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Image
from congeal.io.arrays import as_mask, warn_of_unused
from congeal.io.formats.table import Reading
from congeal.io.listing import is_folder
from congeal.io.reading import open_images
from congeal.io.results.images import OutputSettings
from congeal.registration.settings import Settings

__all__ = ["Hints", "RegisterCommand", "Rejected", "Settings", "checked_axes"]

Rejected = Literal["copy", "blank", "interpolate", "best-guess"]


@dataclass(frozen=True)
class RegisterCommand:
    """Every option that affects the outputs. All of them are stored in `run.json`."""

    settings: Settings
    reference: Path | None = None
    channel: ChannelChoice | tuple[ChannelChoice, ...] = None  # Or one for each input, with the reference's first.
    mask: Path | None = None
    moving_mask: Path | None = None
    axes: str | None = None
    rejected: Rejected | None = None
    merge: bool = False
    transforms_only: bool = False
    output: OutputSettings = field(default_factory=OutputSettings)

    def channel_of(self, place: int) -> ChannelChoice:
        """The channel for the input that was given in that place."""
        return self.channel[place] if isinstance(self.channel, tuple) else self.channel

    def masks(self) -> tuple[Mask | None, Mask | None]:
        """What to ignore in the reference, and in the moving images."""
        first, second = (None if each is None else as_mask(each) for each in (self.mask, self.moving_mask))
        return first, second

    def reading(self, first: Literal["T", "Z"]) -> Reading:
        """How to read a file whose first unnamed axis is `first`. A guess of any others must not matter."""
        return Reading.guessing(first, self.axes, strict=self.settings.z_drift or self.output.format == "zarr")

    def open_reference(self, how: Reading) -> list[Image]:
        """The reference's image for each stage position. Raises InputError."""
        if (path := self.reference) is None:
            return []
        if is_folder(path):
            raise InputError(f"the reference must be one image, and {path} is a folder")
        try:
            images = open_images(path, how)
        except ImageError as error:
            raise InputError(f"{path}: {error}") from error
        warn_of_unused(str(path), images[0].header.metadata.images * images[0].header.counts.time)
        return images


def reference_for(position: int, positions: int, references: list[Image]) -> Image:
    """Each stage position is registered to the same position of the reference, or to its only one."""
    if len(references) not in (1, positions):
        raise ImageError(f"it has {positions} positions, and the reference has {len(references)}", "size_mismatch")
    return references[position % len(references)]
