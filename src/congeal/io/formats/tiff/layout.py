"""The arrangement and the descriptions of a TIFF's pages, which its output keeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tifffile import PHOTOMETRIC

from congeal.image.lazy import Header
from congeal.io.formats.axes import UNNAMED
from congeal.io.formats.tiff.ome_xml import OmeImage

Dialect = Literal["plain", "imagej", "ome", "shaped"]  # The last is tifffile's own.
_IMAGEJ_EXTRAS = ("Info", "Labels", "Ranges", "LUTs", "Properties")  # Not ROIs or overlays, which would not move.
_IMAGEJ_ORIGIN = re.compile(rb"^[xy]origin=.*\n?", re.MULTILINE)
_IMAGEJ_COUNT = re.compile(rb"^(images|frames|channels|slices|hyperstack)=(.*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class TiffLayout:
    """How a TIFF's pages are arranged, and what it says about them."""

    dialect: Dialect = "plain"
    axes: str = ""  # Of the pages, as the file or the user names them. They are outside each page's Y, X and samples.
    meaning: str = ""  # What each of those was taken for: T, C, Z, or another letter if it has one step.
    lengths: tuple[int, ...] = ()  # Of those axes.
    descriptions: tuple[bytes, ...] = ()  # As stored. One for each page if they differ, and otherwise the first.
    extras: dict[str, Any] = field(default_factory=dict)  # ImageJ's labels and LUTs, or the keys of a shaped file.
    ome: OmeImage | None = None
    inverted: bool = False  # It shows zero as white.
    planar: bool = False  # Each sample of a page is stored as a plane of its own.
    colormap: Any = None

    def shape(self, header: Header) -> tuple[int, ...]:
        """The lengths of `axes` in an output."""
        counts = dict(zip("TCZ", header.counts, strict=True))
        return tuple(
            self.lengths[place] if letter in counts and self.meaning.count(letter) > 1 else counts.get(letter, 1)
            for place, letter in enumerate(self.meaning)
        )


def read_layout(file: Any, pages: Sequence[Any], *, labels: bool) -> TiffLayout:
    """All of a layout but its axes and its OME-XML."""
    first, descriptions, extras = file.pages.first, [_description(file.pages.first)], {}
    dialect: Dialect = "ome" if file.is_ome else "imagej" if file.is_imagej else "shaped" if file.is_shaped else "plain"
    if dialect == "imagej":
        extras = {key: value for key, value in (file.imagej_metadata or {}).items() if key in _IMAGEJ_EXTRAS}
    elif dialect == "shaped":
        stored = (file.shaped_metadata or [{}])[0]
        extras = {key: value for key, value in stored.items() if key not in ("shape", "axes", "truncated")}
    elif dialect == "plain" and len(set(each_pages := [_description(each.aspage()) for each in pages])) > 1:
        descriptions = each_pages
    return TiffLayout(
        dialect,
        descriptions=tuple(descriptions),
        extras=extras,
        inverted=first.photometric == 0,
        planar=first.axes == "SYX" and first.photometric != PHOTOMETRIC.RGB,
        colormap=first.colormap if labels or dialect in ("imagej", "ome") else None,
    )


def without_stack(layout: TiffLayout) -> TiffLayout:
    """The layout of one plane that was saved with its stack's description. Only ImageJ's version and unit stay."""
    if layout.dialect != "imagej":
        return replace(layout, dialect="plain", descriptions=())
    lines = [line for line in layout.descriptions[0].splitlines(True) if line.startswith((b"ImageJ=", b"unit="))]
    return replace(layout, descriptions=(b"".join(lines),), extras={})


def first_description(layout: TiffLayout, header: Header, *, stripped: bool) -> bytes:
    """The description of an output's first page, in any dialect but OME."""
    stored = layout.descriptions[0] if layout.descriptions else b""
    if layout.dialect != "imagej":
        return b"" if stripped or stored.startswith((b'{"shape"', b"shape=")) else stored
    stored = _IMAGEJ_ORIGIN.sub(b"", stored)
    if not stored or has_imagej_counts(layout, header):
        return stored
    version, _, rest = _IMAGEJ_COUNT.sub(b"", stored).partition(b"\n")
    counts = "".join(f"{name}={count}\n" for name, count in _imagej_counts(header).items() if count > 1)
    return version + f"\nimages={header.planes}\n{counts}hyperstack=true\n".encode() + rest


def has_imagej_counts(layout: TiffLayout, header: Header) -> bool:
    """Whether ImageJ's description is still true of the axes. It is not once they are renamed, or Z has grown."""
    stored = {name.decode(): value.strip() for name, value in _IMAGEJ_COUNT.findall(b"".join(layout.descriptions[:1]))}
    if header.counts.channel == 1 and int(stored.get("channels", 1)) == header.samples:
        stored.pop("channels", None)  # ImageJ counts the samples of 16-bit RGB as channels.
    if any(letter in UNNAMED for letter in layout.axes):
        return int(stored.get("images", header.planes)) == header.planes
    return all(int(stored.get(name, 1)) == count for name, count in _imagej_counts(header).items())


def _imagej_counts(header: Header) -> dict[str, int]:
    return {"channels": header.counts.channel, "slices": header.counts.z, "frames": header.counts.time}


def _description(page: Any) -> bytes:
    """A page's description as bytes, since programs disagree on the encoding."""
    if (tag := page.tags.get("ImageDescription")) is None:
        return b""
    page.parent.filehandle.seek(tag.valueoffset)
    return page.parent.filehandle.read(tag.count).rstrip(b"\0")
