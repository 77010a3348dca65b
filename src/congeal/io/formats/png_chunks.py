"""The chunks of a PNG that Pillow does not pass on: how its colours are coded, and its texts."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from congeal.io.formats.privacy import is_private, redacted_text
from congeal.io.formats.table import Writing

_COLOUR = b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI"  # The last three are for HDR.
_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
XMP_KEY = "XML:com.adobe.xmp"


class Chunk(NamedTuple):
    kind: bytes
    data: bytes

    @classmethod
    def of_text(cls, key: str, text: bytes) -> "Chunk":
        return cls(b"iTXt", key.encode("latin-1") + bytes(5) + text)

    def encoded(self) -> bytes:
        return struct.pack(">I", len(self.data)) + b"".join(self) + struct.pack(">I", zlib.crc32(b"".join(self)))


class PngExtras(NamedTuple):
    colour: tuple[Chunk, ...] = ()
    texts: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, image: Any, file: IO[bytes]) -> "PngExtras":
        """Without XMP and ImageMagick's copies of EXIF, which are read as such."""
        texts = ((key, str(text)) for key, text in image.text.items())
        kept = (each for each in texts if each[0] not in (XMP_KEY, "exif") and not each[0].startswith("Raw profile"))
        return cls(tuple(_colour_chunks(file)), tuple(kept))

    @property
    def private(self) -> bool:
        return any(is_private(key) or redacted_text(text) != text for key, text in self.texts)

    def chunks(self, how: Writing) -> list[Chunk]:
        texts = [] if how.stripped else list(self.texts)
        if not how.keep_location:
            texts = [(key, redacted_text(text)) for key, text in texts if not is_private(key)]
        return [*self.colour, *(Chunk.of_text(key, text.encode()) for key, text in texts)]


def with_chunks(png: bytes, chunks: Sequence[Chunk]) -> bytes:
    """An encoded PNG with further chunks after its header."""
    return b"".join([png[:_HEADER_BYTES], *(each.encoded() for each in chunks), png[_HEADER_BYTES:]])


def _colour_chunks(file: IO[bytes]) -> Iterator[Chunk]:
    start = _SIGNATURE_BYTES
    while True:
        file.seek(start)
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IDAT":
            return
        if kind in _COLOUR:
            yield Chunk(kind, file.read(length))
        start += length + 12
