"""JPEG, PNG and the other formats that hold one picture, through Pillow."""

import threading
from dataclasses import replace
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
from congeal.io.formats.exif import TRANSPOSED, has_private_tags, read_exif, upright
from congeal.io.formats.png_chunks import Chunk, PngExtras
from congeal.io.formats.privacy import is_private, redacted
from congeal.io.formats.table import FORMATS, PNG, Reading

# Pillow detects the format from the content, so a PNG named .jpg opens. This list disables its other parsers.
_PILLOW_FORMATS = tuple(name for name, format in FORMATS.items() if format.reader == PNG.reader)

_IPTC = 0x0404  # A Photoshop resource.
_HDR_TRANSFERS = 16, 18
_HEADER_BYTES = 2**16

_pillow_limit = threading.Lock()


def open_picture(path: Path, how: Reading) -> list[InMemory]:
    """The file is decoded at once. A JPEG is decoded at a half, a quarter or an eighth if that is `how.enough`."""
    picture, orientation = _decoded(path, how.enough, labels=how.labels)
    metadata = picture.metadata.transposed() if orientation in TRANSPOSED else picture.metadata
    return [InMemory.of(Picture(upright(picture.pixels, orientation), picture.colour, picture.alpha, metadata))]


def _decoded(path: Path, enough: int | None, *, labels: bool) -> tuple[Picture, int]:
    with _open(path) as image:
        check_size(size := image.size, strip=True)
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
        maximum = _stored_maximum(image, path, labels=labels)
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
        metadata = _with_extras(metadata, image, path)
    return Picture(pixels, colour, alpha, metadata), orientation


def _with_extras(metadata: Metadata, image: Any, path: Path) -> Metadata:
    """Add XMP and the texts of a file that has been decoded, and name what no output keeps."""
    info, native, private = image.info, None, has_private_tags(metadata.exif)
    if image.format == "PNG":
        with path.open("rb") as file:
            native = PngExtras.of(image, file)
        private |= native.private
        metadata = metadata.holding("text", "PNG", present=native.texts)
        metadata = metadata.holding("HDR coding", "PNG", present=b"cICP" in dict(native.colour))
    elif (coding := _hdr_coding(image, path)) is not None:
        native = PngExtras((Chunk(b"cICP", bytes([*coding, 0, 1])),))
        metadata = metadata.holding("HDR coding", "PNG")
    elif metadata.format == "JPEG" and (native := info.get("comment")):
        private |= redacted(native) != native
        metadata = metadata.holding("comment", "JPEG")
    xmp = xmp.encode() if isinstance(xmp := info.get("xmp"), str) else xmp or None
    metadata = metadata.holding("IPTC tags", present=_IPTC in info.get("photoshop", ()))
    further = image.format == "MPO" or info.get("depth_images") or info.get("aux")
    metadata = metadata.holding("embedded preview, depth map or HDR gain map", present=further)
    metadata = metadata.holding("thermal measurements", present=_has_thermal_data(image))
    return replace(metadata, native=native, xmp=xmp, private=private or is_private(str(xmp or "")))


def _has_thermal_data(image: Any) -> bool:
    """FLIR's cameras store the temperatures beside a picture in false colours."""
    return any(data.startswith(b"FLIR") for _, data in getattr(image, "applist", ()))


def _hdr_coding(image: Any, path: Path) -> tuple[int, int] | None:
    """The codes for the primaries and the transfer function of a HEIC or an AVIF, if that is PQ or HLG."""
    if image.format not in ("HEIF", "AVIF") or not (box := _box(path, b"colrnclx")):
        return None
    return (box[1], box[3]) if box[3] in _HDR_TRANSFERS else None


def _box(path: Path, name: bytes) -> bytes:
    """What follows the first box of that name in the header of a HEIC or an AVIF."""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).partition(name)[2]


def _resolution(image: Image.Image) -> Resolution | None:
    x, y = image.info.get("dpi", (0, 0))
    assumed = image.format in ("JPEG", "MPO") and not image.info.get("jfif_unit")  # Pillow then gives EXIF's, or 72.
    return Resolution(x, y) if x > 0 and y > 0 and not assumed else None


def _stored_maximum(image: Any, path: Path, *, labels: bool) -> int | None:
    """The value of white in a file whose values are stretched to 8 or 16 bits."""
    if image.format == "PNG" and labels and not image.has_transparency_data:
        return {"L;2": 3, "L;4": 15}.get(image.tile[0].args)
    if image.format == "AVIF" and (flags := _box(path, b"av1C")[2:3]) and flags[0] & 0x40:  # Its high bit depth.
        return 4095 if flags[0] & 0x20 else 1023
    if image.format == "PPM" and image.mode in ("L", "I", "RGB"):
        return image.tile[0].args[-1] if image.tile[0].codec_name != "raw" else 65535 if image.mode == "I" else 255
    return None


def _deep_pixels(image: Any, path: Path, maximum: int | None) -> Pixels | None:
    """The pixels of the kinds of file that Pillow would cut to 8 bits or rescale, or None for any other."""
    codec = None
    if image.format == "PNG" and ";16" in image.tile[0].args:
        codec = "png"
    elif image.format == "JPEG2000" and image.mode not in ("P", "PA", "CMYK"):
        codec = "jpeg2k"
    elif image.format == "AVIF" and maximum and not image.is_animated:
        codec = "avif"
    if codec is not None:
        import imagecodecs

        return np.atleast_3d(getattr(imagecodecs, f"{codec}_decode")(path.read_bytes()))
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        import pi_heif

        return np.atleast_3d(np.array(pi_heif.open_heif(path, convert_hdr_to_8bit=False)))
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
