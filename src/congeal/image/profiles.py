"""Colour profiles. One colour has other values in Display P3 than in sRGB."""

from dataclasses import replace

import numpy as np

from congeal.errors import ImageError
from congeal.image.picture import Picture


def in_one_profile(first: Picture, second: Picture) -> tuple[Picture, Picture]:
    """Both in sRGB if their profiles differ. A picture without a profile is taken to be in sRGB already."""
    return (first, second) if first.metadata.icc == second.metadata.icc else (in_srgb(first), in_srgb(second))


def in_srgb(picture: Picture) -> Picture:
    """Convert an integer RGB picture to sRGB. Grey and floating-point pictures are returned as they are."""
    if not picture.metadata.icc or picture.colour != "rgb" or picture.pixels.dtype not in (np.uint8, np.uint16):
        return picture
    import imagecodecs

    pixels = picture.pixels.copy()
    try:
        pixels[..., :3] = imagecodecs.cms_transform(
            np.ascontiguousarray(pixels[..., :3]),
            picture.metadata.icc,
            imagecodecs.cms_profile("srgb"),
            colorspace="rgb",
            outcolorspace="rgb",
            intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        )
    except imagecodecs.CmsError as error:
        raise ImageError(
            f"a colour profile is damaged or not for RGB ({error}); save the file again without it"
        ) from error
    return replace(picture, pixels=pixels, metadata=replace(picture.metadata, icc=None))
