"""JPEG, PNG and the other formats that hold one picture, through Pillow."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from congeal.geometry.arrays import Pixels, unwrap
from congeal.geometry.warp import check_size
from congeal.image.metadata import Metadata, Resolution
from congeal.image.picture import Picture, full_scale, stretched
from congeal.image.views import InMemory
from congeal.io.formats.damage import require_whole_jpeg
from congeal.io.formats.exif import TRANSPOSED, read_exif, upright
from congeal.io.formats.table import FORMATS, PNG, Reading

# Pillow detects the format from the content, so a PNG named .jpg opens. This list disables its other parsers.
_PILLOW_FORMATS = tuple(name for name, format in FORMATS.items() if format.reader == PNG.reader)

_pillow_limit = threading.Lock()


def open_picture(path: Path, how: Reading) -> list[InMemory]:
    """The file is decoded at once. A JPEG is decoded at a half, a quarter or an eighth if that is `how.enough`."""
    picture, orientation = _decoded(path, how.enough, labels=how.labels)
    metadata = picture.metadata.transposed() if orientation in TRANSPOSED else picture.metadata
    return [InMemory.of(Picture(upright(picture.pixels, orientation), picture.colour, picture.alpha, metadata))]


def _decoded(path: Path, enough: int | None, *, labels: bool) -> tuple[Picture, int]:
    with _open(path) as image:
        check_size(size := image.size)
        if image.format in ("JPEG", "MPO"):
            require_whole_jpeg(image)
        elif image.format == "PNG":
            with _open(path) as again:
                again.verify()  # Decoding does not read the checksums.
        for step in 8, 4, 2:
            # A step that does not divide the size would move the far edge.
            if enough and max(size) >= step * enough and not (size[0] % step or size[1] % step):
                image.draft(None, (size[0] // step, size[1] // step))
                break
        palette = bytes(image.getpalette() or ()) if labels and image.mode == "P" else None
        maximum = _stored_maximum(image, labels=labels)
        pixels = np.atleast_3d(np.asarray(image)) if palette else _deep_pixels(image, path, maximum)
        if pixels is None:
            held = unwrap(image)
            pixels, colour, alpha = held.pixels, held.colour, held.alpha
            pixels = pixels.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else pixels
            if labels and maximum:  # Pillow's stretching loses nothing, so this is exact.
                pixels = stretched(pixels, full_scale(pixels), maximum)
        else:
            colour, alpha = "rgb" if pixels.shape[2] > 2 else "grey", pixels.shape[2] in (2, 4)
            if maximum and not labels:
                pixels = stretched(pixels, maximum, full_scale(pixels))
        exif, orientation = read_exif(image)
        phone_photo = image.format == "MPO"  # A JPEG, followed by its preview or gain map.
        metadata = Metadata(
            format="JPEG" if phone_photo else str(image.format),
            icc=image.info.get("icc_profile"),
            exif=exif,
            images=1 if phone_photo else getattr(image, "n_frames", 1),
            palette=palette,
            full_size=None if image.size == size else size[::-1] if orientation in TRANSPOSED else size,
            resolution=_resolution(image),
            maximum=maximum if image.format == "PPM" else None,
            labels=labels,
        )
    return Picture(pixels, colour, alpha, metadata), orientation


def _resolution(image: Image.Image) -> Resolution | None:
    x, y = image.info.get("dpi", (0, 0))
    assumed = image.format in ("JPEG", "MPO") and not image.info.get("jfif_unit")  # Pillow then gives EXIF's, or 72.
    return Resolution(x, y) if x > 0 and y > 0 and not assumed else None


def _stored_maximum(image: Any, *, labels: bool) -> int | None:
    """The value of white in a file whose values Pillow stretches to 8 or 16 bits."""
    if image.format == "PNG" and labels and not image.has_transparency_data:
        return {"L;2": 3, "L;4": 15}.get(image.tile[0].args)
    if image.format == "PPM" and image.mode in ("L", "I", "RGB"):
        return image.tile[0].args[-1] if image.tile[0].codec_name != "raw" else 65535 if image.mode == "I" else 255
    return None


def _deep_pixels(image: Any, path: Path, maximum: int | None) -> Pixels | None:
    """The pixels of the two kinds of file that Pillow would cut to 8 bits, or None for any other."""
    if image.format == "PNG" and ";16" in image.tile[0].args:
        import imagecodecs

        return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    if image.format == "PPM" and image.mode == "RGB" and (maximum or 0) > 255:
        return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))[..., ::-1]
    return None


def _open(path: Path) -> Image.Image:
    """Read the header. Pillow's lower, process-wide size limit is lifted for just that long."""
    with _pillow_limit:
        _load_plugins()
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_PILLOW_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@cache
def _load_plugins() -> None:
    import pi_heif

    pi_heif.register_heif_opener()
