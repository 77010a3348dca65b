"""What a microscope's file says about an image: its channels and its calibration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from congeal.errors import ChannelError

ChannelChoice = int | str | None
"""A channel's number from 0, or its name. None stands for all channels."""

RGB_NAMES = ("red", "green", "blue")


class Channel(NamedTuple):
    name: str = ""
    colour: tuple[int, int, int] | None = None  # In which a viewer shows it.
    excitation: float | None = None  # Wavelengths, in nanometres.
    emission: float | None = None


class Objective(NamedTuple):
    name: str = ""
    magnification: float | None = None
    aperture: float | None = None


class Calibration(NamedTuple):
    """The steps between pixels and planes in micrometres, and between time points in seconds. None is unknown."""

    x: float | None = None
    y: float | None = None
    z: float | None = None
    interval: float | None = None


@dataclass(frozen=True)
class Description:
    name: str = ""
    channels: tuple[Channel, ...] = ()  # Empty if the file lists none.
    calibration: Calibration = field(default_factory=Calibration)
    times: tuple[float, ...] = ()  # Of each time point in seconds, if they were measured.
    bits: int | None = None  # That the camera uses of each value.
    acquired: datetime | None = None
    objective: Objective | None = None

    def listed(self, count: int) -> tuple[Channel, ...]:
        """The channels of an image that has `count` of them."""
        return self.channels if len(self.channels) == count else (Channel(),) * count

    def names(self, count: int) -> list[str]:
        return [channel.name for channel in self.listed(count)]


def channel_index(choice: int | str, names: Sequence[str]) -> int:
    """The number of a chosen channel. A name matches in any letter case: whole, or else as a part of only one name."""
    choices = ", ".join(f"{number} ({name})" if name else str(number) for number, name in enumerate(names))
    if not isinstance(choice, str):
        if 0 <= choice < len(names):
            return choice
        named = f"; the channels are {choices}" if any(names) else ""
        raise ChannelError(f"the channel must be from 0 to {len(names) - 1}, not {choice}{named}")
    wanted, folded = choice.strip().casefold(), [name.strip().casefold() for name in names]
    found = [number for number, name in enumerate(folded) if name == wanted]
    found = found or [number for number, name in enumerate(folded) if wanted in name]
    if wanted and len(found) == 1:
        return found[0]
    fault = "several channels are" if wanted and found else "no channel is"
    raise ChannelError(f"{fault} named {choice!r}; choose one of {choices}")
