"""Image files into pictures: one decoder for each kind of file."""

import math
import os
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Pixels, unwrap
from congeal.geometry.warp import check_size
from congeal.image.metadata import Metadata, Resolution
from congeal.image.picture import Picture, full_scale, stretched
from congeal.io.images.damage import decoding, require_whole_jpeg
from congeal.io.images.exif import read_exif
from congeal.progress import log

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf"})
IMAGE_SUFFIXES = TIFF_SUFFIXES | {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".jp2", ".j2k",
    ".pgm", ".ppm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".avif",
}  # fmt: skip
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".mts"})
SLIDE_SUFFIXES = frozenset({".svs", ".qptiff"})
MICROSCOPE_SUFFIXES = SLIDE_SUFFIXES | {".czi", ".nd2", ".zarr"}
_UNREAD_SUFFIXES = frozenset({".lif", ".oib", ".oir", ".ims", ".vsi", ".ndpi", ".mrxs", ".scn"})
_ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")

# Pillow goes by content, so a PNG named .jpg opens. Naming the formats keeps its other parsers out.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "JPEG2000", "PPM", "AVIF", "HEIF")
_TRANSPOSED = (5, 6, 7, 8)  # EXIF orientations.
_pillow_limit = threading.Lock()


def read_picture(path: Path, *, labels: bool = False, all_pages: bool = False, enough: int | None = None) -> Picture:
    """A file's image, upright and at its own bit depth. Raises ImageError.

    With `labels`, the values are those stored, whatever they are shown as. A TIFF's channels and Z planes are all
    read, and with `all_pages` so are pages of any other kind. Where `enough` pixels along the longer side will do, a
    JPEG is decoded at a half, a quarter or an eighth.
    """
    with decoding(path):
        if kind := unread_kind(path):
            raise ImageError(kind)
        if path.suffix.lower() in TIFF_SUFFIXES:
            from congeal.io.images.tiff import read_tiff

            return upright(*read_tiff(path, labels=labels, all_pages=all_pages))
        return upright(*_read_with_pillow(path, enough, labels=labels))


def unread_kind(path: Path) -> str | None:
    """Why a file that holds images cannot be read as one picture, if its suffix tells."""
    if (suffix := path.suffix.lower()) in VIDEO_SUFFIXES:
        return (
            "a video is read only as the one input of congeal register; "
            "for other uses, save its frames with ffmpeg -i VIDEO frames/%05d.png"
        )
    if suffix in MICROSCOPE_SUFFIXES:
        return f"only congeal register and apply read {suffix} files; for other uses, save it as an OME-TIFF"
    if suffix in _UNREAD_SUFFIXES:
        return f"congeal does not read {suffix} files; save it as an OME-TIFF, with Fiji or bfconvert"
    return None


def is_zarr(path: Path) -> bool:
    """Whether it is a folder that holds a Zarr group or array, and so counts as one file."""
    return any(os.path.isfile(path / name) for name in _ZARR_FILES)  # noqa: PTH113, since a name may be too long.


def as_picture(image: Any) -> tuple[Picture, Callable[[Pixels], Any]]:
    """A path, array, PIL image or tensor as a picture, and the way back to the caller's kind of image."""
    if isinstance(image, Picture):
        return image, partial(_as_array, image.metadata)
    if isinstance(image, str | os.PathLike):
        try:
            picture = read_picture(Path(image))
        except ImageError as error:
            raise ImageError(f"{image}: {error}", error.code) from error
        if picture.metadata.pages > 1:
            warn_of_pages(os.fspath(image), picture.metadata.pages)
        return picture, partial(_as_array, picture.metadata)
    held = unwrap(image)
    metadata = Metadata(icc=image.info.get("icc_profile") if isinstance(image, Image.Image) else None)
    return Picture(held.pixels, held.colour, held.alpha, metadata), held.rewrap


@lru_cache(maxsize=4096)  # Once for a file, however often it is read.
def warn_of_pages(path: str, pages: int) -> None:
    log.warning("Only the first of the %d pages of %s is used.", pages, path)


def _as_array(metadata: Metadata, pixels: Pixels) -> Pixels:
    """(H, W) or (H, W, C). A Z stack has its file's axes, such as (Z, C, H, W)."""
    if metadata.tiff is not None and "Z" in metadata.tiff.axes and metadata.pages == 1 < math.prod(metadata.tiff.shape):
        pixels = np.moveaxis(pixels.reshape(*pixels.shape[:2], *metadata.tiff.shape, -1), (0, 1), (-3, -2))
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def upright(picture: Picture, orientation: int) -> Picture:
    """Apply an EXIF orientation, 1 to 8. Any other value changes nothing."""
    pixels, metadata = picture.pixels, picture.metadata
    if orientation in _TRANSPOSED:
        pixels, metadata = pixels.swapaxes(0, 1), metadata.transposed()
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return Picture(np.ascontiguousarray(pixels), picture.colour, picture.alpha, metadata)


def _read_with_pillow(path: Path, enough: int | None, *, labels: bool) -> tuple[Picture, int]:
    with _open(path) as image:
        check_size(size := image.size)
        if image.format in ("JPEG", "MPO"):
            require_whole_jpeg(image)
        elif image.format == "PNG":
            with _open(path) as again:
                again.verify()  # Decoding does not read the checksums.
        for step in 8, 4, 2:
            # A step that leaves part of a block over would move the far edge.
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
            pages=1 if phone_photo else getattr(image, "n_frames", 1),
            palette=palette,
            full_size=None if image.size == size else size[::-1] if orientation in _TRANSPOSED else size,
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


def as_mask(image: Any) -> Mask:
    """True where a mask image marks pixels to ignore."""
    if (ignored := _marked(image)).all():
        raise InputError("the mask hides everything; it should be white only where pixels are to be ignored")
    return ignored


def as_region(image: Any) -> Mask:
    """True where a mask image marks pixels to use."""
    if not (region := _marked(image)).any():
        raise InputError("the datum is empty; it should be white where the pose is to be measured")
    return region


def _marked(image: Any) -> Mask:
    """A mask image's bright part, or what is painted on a clear layer."""
    picture, _ = as_picture(image)
    if (painted := picture.visible()) is not None:
        return painted
    grey = picture.grey()
    return grey > grey.max() / 2
