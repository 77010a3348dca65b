"""The arrangement and the descriptions of a TIFF's pages, which its output keeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tifffile import PHOTOMETRIC

from congeal.geometry.transform import Transform
from congeal.image.lazy import Header
from congeal.image.metadata import Metadata
from congeal.io.formats.axes import UNNAMED
from congeal.io.formats.ome import OmeImage
from congeal.io.formats.privacy import public, redacted
from congeal.io.formats.table import TIFF, TIFFS, Writing
from congeal.io.formats.tiff.geo import RPC, TIE_POINTS
from congeal.io.formats.tiff.tags import SOFTWARE, Tags, corrected, stored_bytes

Dialect = Literal["plain", "imagej", "ome", "shaped"]  # The last is tifffile's own.
_IMAGEJ_EXTRAS = ("Info", "Labels", "Ranges", "LUTs", "Properties")  # Not ROIs or overlays, which would not move.
_IMAGEJ_DISPLAY = {"LUTs", "Ranges"}
_DESCRIPTION = 270
_IMAGEJ_ORIGIN = re.compile(rb"^[xy]origin=.*\n?", re.MULTILINE)
_IMAGEJ_SPACING = re.compile(rb"^([yz]?unit|spacing|zorigin)=.*\n?", re.MULTILINE)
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
    tags: Tags = field(default_factory=Tags)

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
        tags=Tags.of(first),
    )


def with_layout(metadata: Metadata, layout: TiffLayout, file: Any) -> Metadata:
    """Metadata with a layout for the TIFF writer, and with the names of what other formats, or all, would lose."""
    page, imagej = file.pages.first, file.imagej_metadata or {}
    described = layout.dialect == "plain" and any(layout.descriptions)
    texts = [*layout.descriptions, str(layout.extras).encode()] if layout.dialect != "ome" else []
    private = metadata.private or layout.tags.private or any(redacted(text) != text for text in texts)
    metadata = replace(metadata, native=layout, private=private)
    metadata = metadata.holding("descriptions", TIFF.name, present=described or layout.extras.keys() - _IMAGEJ_DISPLAY)
    metadata = metadata.holding("value scale", TIFF.name, present="cf" in imagej)
    metadata = metadata.holding("TIFF tags", *TIFFS, present=any(tag.code != SOFTWARE for tag in layout.tags.kept))
    metadata = metadata.holding("vendor tags", present=layout.tags.dropped)
    metadata = metadata.holding("ROIs and overlays", present=imagej.keys() & {"ROI", "Overlays"})
    has_points = metadata.placement is None and TIE_POINTS in page.tags
    metadata = metadata.holding("ground control points", present=has_points or RPC in page.tags)
    metadata = metadata.holding("label and macro images", present=file.is_svs and len(file.series) > 2)
    return metadata if layout.ome is None else layout.ome.added_to(metadata)


def without_stack(layout: TiffLayout) -> TiffLayout:
    """The layout of one plane that was saved with its stack's description. Only ImageJ's version and unit stay."""
    if layout.dialect != "imagej":
        return replace(layout, dialect="plain", descriptions=())
    lines = [line for line in layout.descriptions[0].splitlines(True) if line.startswith((b"ImageJ=", b"unit="))]
    return replace(layout, descriptions=(b"".join(lines),), extras={})


def extras_for(layout: TiffLayout, how: Writing) -> dict[str, Any]:
    """ImageJ's labels and info, or the keys of a shaped file, for an output."""
    extras = {key: value for key, value in layout.extras.items() if not how.stripped or key in _IMAGEJ_DISPLAY}
    return extras if how.keep_location else public(extras)


def first_description(layout: TiffLayout, header: Header, how: Writing) -> bytes:
    """The description of an output's first page, in any dialect but OME."""
    stored = corrected(layout.descriptions[0], header.metadata, how) if layout.descriptions else b""
    if layout.dialect != "imagej":
        return b"" if how.stripped or stored.startswith((b'{"shape"', b"shape=")) else stored
    stored, placement = _IMAGEJ_ORIGIN.sub(b"", stored), header.metadata.placement
    if stored and header.metadata.regridded:
        x, _, z, _ = header.description.calibration
        spacing = "\n" + "unit=um\n" * bool(x) + (f"spacing={z:.9g}\n" if z else "")
        stored = _IMAGEJ_SPACING.sub(b"", stored).rstrip(b"\n") + spacing.encode()
    if stored and placement is not None and placement.is_on_stage:
        x, y = Transform(placement.matrix).inverse().apply([0, 0]) + 0.5
        stored = stored.rstrip(b"\n") + f"\nxorigin={x:.6f}\nyorigin={y:.6f}\n".encode()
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
    return stored_bytes(page, _DESCRIPTION)
