"""The settings of `congeal register` that pairs and sequences share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from congeal.geometry.arrays import Mask
from congeal.geometry.families import TransformChoice
from congeal.hints import NO_HINTS, Hints, check_stiffness
from congeal.image.description import ChannelChoice
from congeal.io.formats.pillow import as_mask
from congeal.registration.framing import Canvas
from congeal.runs.folder import fingerprint


@dataclass(frozen=True)
class RegisterSettings:
    transform: TransformChoice
    canvas: Canvas = "reference"
    channels: tuple[ChannelChoice, ...] = (None,)  # One for all inputs, or one for each that was given.
    mask: Path | None = None
    hints: Hints = NO_HINTS
    stiffness: float | None = None
    z_drift: bool = False
    axes: str | None = None

    def __post_init__(self) -> None:
        check_stiffness(self.transform, self.stiffness)

    def channel(self, place: int) -> ChannelChoice:
        """For the input that was given in that place."""
        return self.channels[place if len(self.channels) > 1 else 0]

    def stored(self) -> dict[str, Any]:
        """A setting that an earlier release lacks is None unless it is used, so that its runs can be carried on."""
        channel = self.channels if len(self.channels) > 1 else self.channels[0]
        chosen: dict[str, Any] = {"transform": self.transform, "canvas": self.canvas, "channel": channel}
        chosen |= {"mask": fingerprint(self.mask), "stiffness": self.stiffness}
        return chosen | asdict(self.hints) | {"z_drift": self.z_drift or None, "axes": self.axes}

    def ignored(self) -> Mask | None:
        return None if self.mask is None else as_mask(self.mask)
