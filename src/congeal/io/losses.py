"""What an output lacks of its input. Whatever a file held is either written, or named here."""

from collections.abc import Iterable, Sequence

from congeal.image.lazy import Header
from congeal.io.formats.table import OME_ZARR, TIFFS, VOLUMES, Format, Writing
from congeal.notes import Note

_TAGGED = ("JPEG", "PNG", "WEBP", *TIFFS)
_MICROSCOPY = (*TIFFS, OME_ZARR.name)


def loss_notes(headers: Sequence[Header], format: Format, how: Writing, found: Iterable[str]) -> list[Note]:
    """Notes on what a file of these images lacks. Its writer has `found` some of that."""
    lost = sorted({*found, *(name for header in headers for name in _lost(header, format, how))})
    notes = [Note("not_kept", {"parts": ", ".join(lost)})] if lost else []
    if any(each.metadata.private for each in headers) and not (how.keep_location or how.stripped):
        notes.append(Note("location"))
    further = any(each.name == "further video streams" for each in headers[0].metadata.extras)
    return notes + [Note("streams_copied")] * (further and "further video streams" not in lost)


def _lost(header: Header, format: Format, how: Writing) -> list[str]:
    metadata, description, placement = header.metadata, header.description, header.metadata.placement
    on_map, is_picture = placement is not None and placement.system is not None, format.kind == "picture"
    own = (metadata.format,)
    parts = {
        "colour profile": (metadata.icc, _TAGGED),
        "EXIF": (metadata.exif and not how.stripped, _TAGGED),
        "XMP": (metadata.xmp and not how.stripped, _TAGGED),
        "no-data value": (metadata.nodata is not None and not (metadata.gdal_xml and is_picture), TIFFS),
        "band metadata": (metadata.gdal_xml and not is_picture, TIFFS),
        "position on the map": (on_map and not is_picture, TIFFS),
        "stage position": (placement and placement.is_on_stage, (*({*own} - {*VOLUMES}), *_MICROSCOPY)),
        "orientation in the scanner": (placement and placement.pose, VOLUMES),
        "channel names": (any(each.name for each in description.channels), _MICROSCOPY),
        "time stamps": (description.times, (*own, "OME-TIFF")),
    }
    named = [name for name, (present, formats) in parts.items() if present and format.name not in formats]
    return named + [each.name for each in metadata.extras if format.name not in each.kept_by]
