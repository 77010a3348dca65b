"""The tags of a TIFF that congeal passes on without needing them: credits, and what instruments add."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tifffile import DATATYPE

from congeal.image.metadata import Metadata
from congeal.io.formats.privacy import redacted
from congeal.io.formats.table import Writing
from congeal.io.formats.tiff.geo import GDAL_METADATA, GEO_TAGS, RPC, without_statistics

SOFTWARE, XMP, GDAL_NODATA, EXIF, GPS = 305, 700, 42113, 34665, 34853
_FIRST_PRIVATE = 32768
_TEXTS = 269, 285, SOFTWARE, 315, 316  # The names of the document, the page, the program, the artist and the computer.
_FEI, _ZEISS = (34680, 34682), 34118  # Texts, whichever type they are stored as.
_SERIAL_NUMBER = 50735
_FEW = 16  # More numbers, or any bytes or long integers, may be a picture or point to another place in the file.
_NUMBERS = DATATYPE.SHORT, DATATYPE.SSHORT, DATATYPE.FLOAT, DATATYPE.DOUBLE, DATATYPE.RATIONAL, DATATYPE.SRATIONAL
# Those that are read in another place, or that repeat what is: the colour profile, ImageJ's, and Zeiss's in UTF-16.
_HANDLED = {*GEO_TAGS, RPC, GDAL_NODATA, EXIF, GPS, 34675, 50838, 50839, 34119}
_MICRO_MANAGER = 51123  # It describes one page, and makes readers look for an index that the output lacks.
_AT_ONE_SCALE = {_ZEISS, 51023, *range(65003, 65012)}  # Zeiss's, Fibics's and Gatan's calibrations.
_LENGTH = rb"([0-9.]+(?:[eE][-+]?[0-9]+)?)"
_WIDTH, _HEIGHT = (  # As FEI and MetaMorph write a pixel's size.
    re.compile(rb'(\bPixel%b=|"spatial-calibration-%b" type="float" value=")%b' % (*names, _LENGTH))
    for names in ((b"Width", b"x"), (b"Height", b"y"))
)


class Tag(NamedTuple):
    code: int
    kind: int
    count: int  # type: ignore[assignment]
    value: Any  # Bytes, for a text.


class Tags(NamedTuple):
    kept: tuple[Tag, ...] = ()
    dropped: bool = False  # Whether there are others.

    @classmethod
    def of(cls, page: Any) -> "Tags":
        wanted = [
            tag for tag in page.tags if tag.code in _TEXTS or (tag.code >= _FIRST_PRIVATE and tag.code not in _HANDLED)
        ]
        kept = [each for tag in wanted if tag.code != _MICRO_MANAGER and (each := _kept(page, tag))]
        return cls(tuple(kept), len(kept) < len(wanted))

    @property
    def private(self) -> bool:
        texts = (tag for tag in self.kept if isinstance(tag.value, bytes))
        return any(tag.code == _SERIAL_NUMBER or redacted(tag.value) != tag.value for tag in texts)

    def lose_calibration(self, metadata: Metadata) -> bool:
        """Whether some are left out since they give a pixel size that is no longer true."""
        return metadata.is_rescaled and any(tag.code in _AT_ONE_SCALE for tag in self.kept)

    def written(self, metadata: Metadata, how: Writing) -> Sequence[Tag]:
        """Those for an output. Without metadata, GDAL's still gives the values their scale."""
        left_out = {*(_AT_ONE_SCALE if metadata.is_rescaled else ()), *(() if how.keep_location else [_SERIAL_NUMBER])}
        return [
            tag._replace(value=corrected(tag.value, metadata, how)) if isinstance(tag.value, bytes) else tag
            for tag in self.kept
            if tag.code not in left_out and (tag.code == GDAL_METADATA or not how.stripped)
        ]


def corrected(text: bytes, metadata: Metadata, how: Writing) -> bytes:
    """A text of the input for its output: with the pixel size that it has now, and without what is private."""
    if metadata.is_rescaled and (width := _WIDTH.search(text)) and (height := _HEIGHT.search(text)):
        for pattern, size in zip((_WIDTH, _HEIGHT), metadata.spacing(float(width[2]), float(height[2])), strict=True):
            text = pattern.sub(rb"\g<1>%.6g" % size, text)
    return text if how.keep_location else redacted(text)


def stored_bytes(page: Any, code: int) -> bytes:
    """A tag's value as it is stored, since programs disagree on the encoding of text. Empty if there is no such tag."""
    if (tag := page.tags.get(code)) is None:
        return b""
    page.parent.filehandle.seek(tag.valueoffset)
    return page.parent.filehandle.read(tag.valuebytecount).rstrip(b"\0")


def _kept(page: Any, tag: Any) -> Tag | None:
    if tag.dtype == DATATYPE.ASCII or tag.code in (*_FEI, _ZEISS):
        text = stored_bytes(page, tag.code)
        return Tag(tag.code, DATATYPE.ASCII, 0, without_statistics(text) if tag.code == GDAL_METADATA else text)
    plain = tag.dtype in _NUMBERS and 0 < tag.count <= _FEW and isinstance(tag.value, int | float | tuple)
    return Tag(tag.code, tag.dtype, tag.count, tag.value) if plain else None
