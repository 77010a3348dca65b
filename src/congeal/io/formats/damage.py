"""Damaged files: their errors, and the kinds of damage that decoders accept without one."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
from PIL import Image, UnidentifiedImageError

from congeal.errors import ImageError

CUT_SHORT = "the file was cut short, or its header gives a false size; copy it again"

# What the decoders raise on damaged data. They share no base class.
_DAMAGE = (
    OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError, AssertionError,
    struct.error, zlib.error, cv2.error, Image.DecompressionBombError,
)  # fmt: skip
_JPEG_PIXELS_A_BYTE = 512  # At most: each block of 8 by 8 takes at least a bit.
_JPEG_END = b"\xff\xd9"


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is decoded into an ImageError."""
    try:
        if not path.stat().st_size:
            raise ImageError("the file is empty")
        yield
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("the file does not hold an image in a known format") from error
    except MemoryError as error:
        raise ImageError("it does not fit in memory, or its header gives a false size", "too_large") from error
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"the image data is damaged or unsupported ({error})"
        raise ImageError(" ".join(cause.split())) from error


def require_whole_jpeg(image: Any) -> None:
    """Refuse a truncated JPEG that was just opened. The decoder would fill in the missing part without an error."""
    start, length = image.fp.tell(), image.fp.seek(-1, os.SEEK_END) + 1
    ends_in_zeros = image.fp.read(1) == b"\0"
    image.fp.seek(start)
    unfinished = ends_in_zeros and _JPEG_END not in image.fp.read()
    if unfinished or image.width * image.height > _JPEG_PIXELS_A_BYTE * length:
        raise ImageError(CUT_SHORT)
