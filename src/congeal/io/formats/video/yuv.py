"""A frame's luma, chroma and alpha planes. A video is written from these, since the way through RGB loses values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import av
import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.io.formats.video.coding import PixelKind, in_format, quarter_turns

LUMA = "luma"
_PLANES = {LUMA: (0,), "chroma": (1, 2), "alpha": (3,)}
_SUBSAMPLINGS = {4: "420", 8: "422"}
_FULL_RANGE = 2  # As FFmpeg numbers it.


@dataclass(frozen=True)
class Yuv:
    """How a video's planes are stored. They are given as upright floats, in which 0 is black and has no colour."""

    first: Any  # The video's first frame.

    @classmethod
    def of(cls, frame: Any) -> Yuv | None:
        """None if the frame is grey or RGB."""
        stored = frame.format
        return cls(frame) if PixelKind.of(stored).colour and not (stored.is_rgb or stored.has_palette) else None

    @property
    def names(self) -> list[str]:
        return list(_PLANES)[: 2 + PixelKind.of(self.first.format).alpha]

    def plane(self, frame: Any, name: str) -> Pixels:
        """(H, W, 1), or (H, W, 2) for the chroma, whose resolution may be lower."""
        planes, (zero, scale) = in_format(frame, self._format, self.first).planes, self._levels(name)
        stored = np.stack([self._view(planes[number]) for number in _PLANES[name]], axis=2, dtype=np.float32)
        return np.rot90((stored - zero) * scale, quarter_turns(frame))

    def frame(self, planes: Mapping[str, Pixels]) -> Any:
        """The frame that has those planes."""
        turned = {name: np.rot90(each, -quarter_turns(self.first)) for name, each in planes.items()}
        frame = av.VideoFrame(turned[LUMA].shape[1], turned[LUMA].shape[0], self._format)
        frame.colorspace, frame.color_range = self.first.colorspace, self.first.color_range
        for name, values in turned.items():
            zero, scale = self._levels(name)
            stored = (values / scale + (zero + 0.5)).clip(0, 2**self._bits - 1)
            for sample, number in enumerate(_PLANES[name]):
                self._view(frame.planes[number])[:] = stored[..., sample]
        return frame

    @property
    def _bits(self) -> int:
        return PixelKind.of(self.first.format).bits

    @property
    def _format(self) -> str:
        """The frames' own format if it has a plane for each sample, and else the like one that has."""
        own, kind = self.first.format, PixelKind.of(self.first.format)
        if own.name.startswith("yuv") and not own.is_big_endian:
            return str(own.name)
        return f"yuv{'a' * kind.alpha}{_SUBSAMPLINGS.get(kind.chroma, '444')}p" + f"{kind.bits}le" * (kind.bits > 8)

    def _levels(self, name: str) -> tuple[float, float]:
        """The stored value of zero, and a factor that puts luma on the scale of RGB, in which a fill is given."""
        step, white = 2 ** (self._bits - 8), 255 if self._bits == 8 else 65535
        if name != LUMA:
            return 128 * step * (name == "chroma"), 1
        is_full = self.first.color_range == _FULL_RANGE or self._format.startswith("yuvj")
        return (0, white / (2**self._bits - 1)) if is_full else (16 * step, white / (219 * step))

    def _view(self, plane: Any) -> Pixels:
        rows = np.frombuffer(plane, np.uint8 if self._bits == 8 else np.uint16).reshape(plane.height, -1)
        return rows[:, : plane.width]
