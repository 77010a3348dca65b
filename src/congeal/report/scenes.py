"""What is shown of one record. The viewer gets it as links and matrices, and the summary as drawn pictures."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform
from congeal.geometry.volume import planar_part
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.views import Timeline
from congeal.io.formats.table import Reading
from congeal.io.reading import read_overview
from congeal.io.results.layout import IMAGES
from congeal.io.results.records import Record
from congeal.report.previews import Levels

Role = Literal["input", "aligned", "reference"]
FAINTEST_TINT, FULL_TINT = 80, 150  # Grey values. The viewer's filter has them too.


@dataclass(frozen=True)
class LazyPicture:
    """A picture that is read only if it is needed."""

    key: Hashable
    read: Callable[[int], Picture] = field(compare=False)  # Given the longer side that will do. Raises ImageError.
    path: Path | None = None  # A file that holds just this picture, which a browser may be able to show.
    levels: Levels | None = None  # By default its own.

    @classmethod
    def of_file(
        cls, path: Path, series: int | None = None, how: Reading | None = None, channel: ChannelChoice = None
    ) -> LazyPicture:
        read = partial(read_overview, path, number=series or 0, how=how or Reading(), channel=channel)
        return cls((path, series, channel), read, path if channel is None else None)

    @classmethod
    def of_frame(
        cls, key: Hashable, frames: Timeline, index: int, channel: ChannelChoice = None, path: Path | None = None
    ) -> LazyPicture:
        return cls((key, index), lambda _: frames.projection(channel, index), path)

    @classmethod
    def of_picture(cls, key: Hashable, picture: Picture, levels: Levels | None = None) -> LazyPicture:
        return cls(key, lambda _: picture, levels=levels)


class Layer(NamedTuple):
    """An image that is stretched to `size`, and then moved onto the canvas."""

    image: LazyPicture
    size: Size
    mapping: Mapping = Transform.identity()
    written: Path | None = None  # A file that already holds the result.


class Shape(NamedTuple):
    outline: Matrix
    label: str
    text: str = ""  # For the list beside the picture.
    minor: bool = False  # It is drawn in another colour.


@dataclass(frozen=True)
class Scene:
    size: Size  # Of the canvas.
    input: Layer | None = None
    aligned: Layer | None = None
    reference: Layer | None = None
    tint: Layer | None = None  # Its grey values tint the aligned layer ever more.
    shapes: Sequence[Shape] = ()
    shapes_on_input: bool = False  # Otherwise they lie on the canvas.

    @classmethod
    def of(cls, record: Record, image: LazyPicture, out: Path | None, reference: Layer | None = None) -> Scene | None:
        """A record's input and its result. `out` is the output folder, unless the run wrote no images."""
        if record.input_size is None:
            return None
        own = Layer(image, record.input_size)
        if record.mapping is None or record.size is None:
            return cls(own.size if reference is None else reference.size, own, reference=_unmoved(reference))
        written = None if out is None or image.path is None else out / IMAGES / (record.output or record.file)
        return cls(record.size, own, Layer(image, own.size, planar_part(record.mapping), written), reference)


def _unmoved(layer: Layer | None) -> Layer | None:
    return layer and Layer(layer.image, layer.size)
